"""Tell netCDF-4 from plain HDF5, and its variables from its bookkeeping."""

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from tensorcli.core.dtypes import FLOAT32, DType
from tensorcli.core.tensor import Padded, Tensor
from tensorcli.formats import cf
from tensorcli.formats.adapters import without
from tensorcli.formats.hdf5.common import attribute

BOOKKEEPING = (
    *("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates"),
    *("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"),
)
# Put before the name of a variable that shares it with a dimension which it does not describe.
DISGUISE = "_nc4_non_coord_"
BARE = "This is a netCDF dimension but not a netCDF variable"
# Our own files have no cell that was never written, so netCDF's default fills are numbers in them.
OWN_MARK = "writer=tensorcli"


def is_netcdf_file(root: h5py.File, name: str) -> bool:
    """Files from before 2016 carry no mark of their own, so the suffix counts too."""
    return "_NCProperties" in root.attrs or "_nc3_strict" in root.attrs or name.lower().endswith((".nc", ".nc4"))


def is_netcdf_variable(dataset: h5py.Dataset) -> bool:
    return "_Netcdf4Dimid" in dataset.attrs or "_Netcdf4Coordinates" in dataset.attrs


def is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return str(attribute(dataset, "NAME")).startswith(BARE)


def disguised(path: str) -> str:
    group, _, name = path.rpartition("/")
    return f"{group}/{DISGUISE}{name}"


class Dimensions:
    """An unlimited dimension is as long as its longest variable. Shorter ones are read as ending in fills."""

    def __init__(self) -> None:
        self._lengths: dict[Any, int] = {}

    def padded(self, dataset: h5py.Dataset, stored: Tensor) -> Tensor:
        if stored.shape != dataset.shape or stored.dtype.str[1:] not in cf.DEFAULT_FILLS:
            return stored
        shape = tuple(self._length(dataset, axis) for axis in range(dataset.ndim))
        fill = attribute(dataset, "_FillValue")
        fill = cf.DEFAULT_FILLS[stored.dtype.str[1:]] if fill is None else fill
        return stored if shape == stored.shape else Padded(stored, shape, fill)

    def _length(self, dataset: h5py.Dataset, axis: int) -> int:
        own: int = dataset.shape[axis]
        if dataset.maxshape[axis] is not None:
            return own
        scales = [dataset][axis:] if dataset.is_scale else dataset.dims[axis].values()
        return max([own, *map(self._longest, scales)])

    def _longest(self, scale: h5py.Dataset) -> int:
        if scale.id not in self._lengths:
            lengths = [scale.file[user].shape[axis] for user, axis in scale.attrs.get("REFERENCE_LIST", [])]
            self._lengths[scale.id] = max([*lengths, 0 if is_bare_dimension(scale) else len(scale)])
        return self._lengths[scale.id]


def descriptive(attributes: Mapping[str, Any], decoded: bool) -> dict[str, Any]:
    is_scale = attributes.get("CLASS") == b"DIMENSION_SCALE"
    hidden = tuple(name for name in BOOKKEEPING if is_scale or name not in ("CLASS", "NAME"))
    return without(attributes, (*hidden, *((*cf.ENCODING, "DIMENSION_LABELS") if decoded else ())))


def stored_type(dtype: DType) -> DType:
    return np.dtype("i1") if dtype.kind == "b" else FLOAT32 if dtype == np.float16 else dtype


def as_attribute(value: Any) -> Any:
    """None for what netCDF cannot hold."""
    if isinstance(value, str | bytes):
        return np.bytes_(value.encode(errors="replace") if isinstance(value, str) else value)
    array = np.asarray(value)
    if array.ndim == 1 and array.size and all(isinstance(item, str | bytes) for item in array.tolist()):
        return np.array(array.tolist(), h5py.string_dtype())
    return array.astype(stored_type(array.dtype)) if array.dtype.kind in "biuf" and array.ndim < 2 else None
