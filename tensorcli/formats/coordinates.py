"""Labels from the tensors of a file, and CF's ways of saying which those are."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core import times
from tensorcli.core.arrays import Array
from tensorcli.core.coding import Coded
from tensorcli.core.names import Column
from tensorcli.core.regions import whole
from tensorcli.core.tensor import Tensor

# The attributes that stay true of any part of a tensor.
DESCRIPTIVE = ("units", "calendar", "long_name", "standard_name", "axis", "positive")
# Those that name other variables, which only describe this one.
POINTING = ("coordinates", "bounds", "climatology", "grid_mapping")


def as_text(value: Any) -> str:
    value = value.reshape(-1)[0] if isinstance(value, np.ndarray) and value.size == 1 else value
    return (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else value if isinstance(value, str) else ""
    )


def descriptive(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {key: text for key in DESCRIPTIVE if (text := as_text(attributes.get(key)))}


def pointed_to(attributes: Mapping[str, Any], keys: Iterable[str] = POINTING) -> list[str]:
    return [name for key in keys for name in as_text(attributes.get(key)).split()]


def texts_of(stored: Array) -> Array:
    """netCDF's older way with text is a last axis of characters."""
    if stored.dtype == "S1" and stored.ndim > 1:
        stored = np.strings.rstrip(np.ascontiguousarray(stored).view(f"S{stored.shape[-1]}")[..., 0])
    return np.array([as_text(item) for item in stored.reshape(-1).tolist()], object).reshape(stored.shape)


def column_of(tensor: Tensor, attributes: Mapping[str, Any], source: Hashable) -> Column:
    described = descriptive(attributes)
    return Column(partial(_times if times.is_time(described) else _decoded, tensor), described, source)


def _times(tensor: Tensor) -> Array:
    gaps = np.ma.filled(~np.isfinite(values := _decoded(tensor)) | (values == times.NOT_A_TIME), True)
    return np.ma.array(values, mask=gaps) if gaps.any() else values


def _decoded(tensor: Tensor) -> Array:
    if not isinstance(tensor, Coded):
        return tensor.read(whole(tensor.shape)) if tensor.size else np.zeros(tensor.shape, tensor.dtype)
    values = _decoded(tensor.stored).astype(tensor.dtype)
    values = values if tensor.scale is None else values * tensor.dtype.type(tensor.scale)
    values = values if tensor.offset is None else values + tensor.dtype.type(tensor.offset)
    gaps = tensor.find_missing(np, _decoded(tensor.marked)) if tensor.find_missing else np.False_
    return np.ma.array(values, mask=gaps) if gaps.any() else values


def as_stored(column: Column) -> Array:
    """Missing labels are NaN, or empty text."""
    if column.is_text:
        return np.ma.filled(column.values, "")
    is_masked = np.ma.is_masked(column.values)
    return np.ma.filled(column.values.astype(float), np.nan) if is_masked else np.asarray(column.values)


def are_same(values: Array, attributes: Mapping[str, Any], column: Column) -> bool:
    """Whether a variable in a file holds these labels, as far as its dtype can."""
    if any(descriptive(attributes).get(key) != column.attributes.get(key) for key in ("units", "calendar")):
        return False
    if values.dtype.kind == (own := as_stored(column)).dtype.kind == "f":
        return np.array_equal(values, own.astype(values.dtype), equal_nan=True)
    return values.dtype.kind in "biufO" and np.array_equal(values, own)
