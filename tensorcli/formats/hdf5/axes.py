"""Find the names of a tensor's axes: in dimension scales, in NeXus's attributes, and in AnnData's and 10x's tables."""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import h5py
import numpy as np

from tensorcli.core.errors import Error
from tensorcli.core.names import ROWS, Column, Coordinate, Names
from tensorcli.core.regions import Shape
from tensorcli.formats import coordinates
from tensorcli.formats.base import Reader
from tensorcli.formats.hdf5 import anndata_rules, netcdf4, tables
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, attribute, attributes

type Table = tuple[Column, dict[str, Column]]


def _labels(reader: Reader, item: Any, name: str, axes: tuple[int, ...], shape: Shape) -> list[Coordinate]:
    """What cannot be read, or has another shape, is no label."""
    lengths = tuple(shape[axis] for axis in axes)
    if not isinstance(item, h5py.Dataset) or netcdf4.is_bare_dimension(item):
        return []
    source = reader.identity, item.name
    if h5py.check_string_dtype(item.dtype):
        fits = item.shape == lengths or (item.dtype == "S1" and item.shape[:-1] == lengths)
        return [Coordinate(name, axes, Column(partial(tables.values_of, item), {}, source))] * fits
    with suppress(Error):
        if (tensor := reader.open(item.name)).shape == lengths:
            return [Coordinate(name, axes, coordinates.column_of(tensor, attributes(item), source))]
    return []


def _scales(dataset: h5py.Dataset) -> list[tuple[str | None, list[h5py.Dataset]]]:
    """For each axis, its name and its scales."""
    if dataset.is_scale:
        return [(posixpath.basename(dataset.name), [dataset]), *[(None, [])] * (dataset.ndim - 1)]
    for key in {"DIMENSION_LIST", "DIMENSION_LABELS"} & {*dataset.attrs}:
        if dataset.attrs.get_id(key).shape != (dataset.ndim,):  # the library would read past its buffer
            return []
    found = [(axis.label, [it for it in axis.values() if it.name]) for axis in dataset.dims]
    return [(label or (posixpath.basename(own[0].name) if own else None), own) for label, own in found]


def of_scales(reader: Reader, dataset: h5py.Dataset, shape: Shape) -> Names | None:
    if len(scales := _scales(dataset)) != len(shape):
        return None
    axes, found = tuple(name for name, _ in scales), list[Coordinate]()
    for axis, (name, own) in enumerate(scales):
        for place, scale in enumerate(own):
            found += _labels(reader, scale, posixpath.basename(scale.name) if place else str(name), (axis,), shape)
    for name in dict.fromkeys(coordinates.pointed_to(described := attributes(dataset), ["coordinates"])):
        if name not in axes and isinstance(item := dataset.parent.get(name), h5py.Dataset):
            spanned = [own for own, _ in _scales(item)][: -1 if item.dtype == "S1" else None]
            if spanned and {*spanned} <= {*axes} - {None}:
                found += _labels(reader, item, posixpath.basename(name), tuple(map(axes.index, spanned)), shape)
    return Names(axes, tuple(found), coordinates.descriptive(described)) if any(axes) else None


def of_nexus(reader: Reader, dataset: h5py.Dataset, group: h5py.Group, name: str, shape: Shape) -> Names | None:
    """An axis of the edges of bins, which is one longer, gives only its name."""
    signal = attribute(group, "signal")
    stated = dataset.attrs.get(
        "axes", group.attrs.get("axes", group.attrs.get(f"{name}_axes")) if name == signal else None
    )
    words = [
        word
        for text in coordinates.texts_of(np.array(stated, object, ndmin=1))
        for word in re.findall(r"[^\s:,\[\]]+", text)
    ]
    if len(words) != len(shape):
        return None
    axes = tuple(word if word != "." and words.count(word) == 1 else None for word in words)
    found = (it for axis, own in enumerate(axes) if own for it in _labels(reader, group.get(own), own, (axis,), shape))
    return Names(axes, tuple(found), coordinates.descriptive(attributes(dataset))) if any(axes) else None


def _of_tables(keys: tuple[str, ...], shape: Shape, read: Callable[[str, int], Table]) -> Names:
    axes, found = [posixpath.basename(key) for key in keys], list[Coordinate]()
    for axis, key in enumerate(keys):
        with suppress(*LIBRARY_ERRORS):
            index, columns = read(key, shape[axis])
            columns = {f"{name}_1" if name == axes[axis] else name: column for name, column in columns.items()}
            found += (Coordinate(name, (axis,), column) for name, column in ({axes[axis]: index} | columns).items())
    return Names((*axes, *[None] * (len(shape) - len(axes))), tuple(found))


def of_anndata(reader: Reader, root: h5py.File, name: str, shape: Shape) -> Names | None:
    def read(key: str, length: int) -> Table:
        index, columns = tables.read(root[key], length, source := (reader.identity, key))
        rows = Column(partial(np.arange, length), {"reader": reader, "root": root, "table": key}, source)
        return index, columns | {ROWS: rows}

    keys = anndata_rules.tables_of(name)
    return _of_tables(keys, shape, read) if 0 < len(keys) <= len(shape) else None


def of_tenx(reader: Reader, matrix: h5py.Group, shape: Shape) -> Names:
    source = reader.identity, matrix.name
    return _of_tables(("var", "obs"), shape, lambda key, length: tables.read_tenx(matrix, key, length, source))
