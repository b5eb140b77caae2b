"""Write names and labels as dimension scales. netCDF-4 is made of the same, with one for every axis."""

import posixpath
from collections.abc import Mapping
from itertools import count
from typing import Any

import h5py

from tensorcli.core.names import Column, Names
from tensorcli.core.regions import Shape
from tensorcli.formats import coordinates
from tensorcli.formats.hdf5 import netcdf4
from tensorcli.formats.hdf5.common import attributes
from tensorcli.formats.hdf5.tables import values_of


def attach(dataset: h5py.Dataset, names: Names, is_netcdf: bool) -> None:
    """Scales that the dataset had are detached, unless they hold the same labels."""
    group, scales = dataset.parent, list[h5py.Dataset]()
    for axis, length in enumerate(dataset.shape):
        name, column = names.axes[axis], names.labels(axis)
        scale = _dataset(group, name or f"dim_{axis}", (length,), column, is_netcdf) if column or is_netcdf else None
        if scale == dataset and "DIMENSION_LIST" not in dataset.attrs:
            _make_scale(dataset, column)
        if dataset.is_scale:
            return
        for old in (old for old in dataset.dims[axis].values() if old != scale):
            dataset.dims[axis].detach_scale(old)
        if scale is not None and scale != dataset:
            scales.append(_make_scale(scale, column))
            if scale not in dataset.dims[axis].values():
                dataset.dims[axis].attach_scale(scale)
        if not is_netcdf and dataset.dims[axis].label != (name or ""):
            dataset.dims[axis].label = name or ""
    _describe(dataset, names.attributes, is_netcdf)
    if is_netcdf:
        _add_others(dataset, names, scales)


def _add_others(dataset: h5py.Dataset, names: Names, scales: list[h5py.Dataset]) -> None:
    """The coordinates that are not the labels of an axis."""
    stated = coordinates.pointed_to(attributes(dataset), ["coordinates"])
    written = [name for name in stated if getattr(dataset.parent.get(name), "shape", None) == ()]
    for name, axes, column in names.coordinates:
        if name and name not in names.axes:
            own = [scales[axis] for axis in axes]
            other = _dataset(dataset.parent, name, tuple(map(len, own)), column, True, own)
            for axis, scale in zip(other.dims, own, strict=True):
                if not len(axis):
                    axis.attach_scale(scale)
            written += [posixpath.basename(other.name)] * (other != dataset)
    dataset.attrs.pop("coordinates", None)
    _describe(dataset, {"coordinates": " ".join(written)} if written else {}, True)


def _make_scale(dataset: h5py.Dataset, column: Column | None) -> h5py.Dataset:
    if not dataset.is_scale:
        dataset.make_scale(posixpath.basename(dataset.name) if column else f"{netcdf4.BARE}.{len(dataset):10}")
    return dataset


def _describe(dataset: h5py.Dataset, described: Mapping[str, Any], is_netcdf: bool) -> None:
    for key, value in described.items():
        if isinstance(value, str) and key not in dataset.attrs:
            dataset.attrs[key] = netcdf4.as_attribute(value) if is_netcdf else value


def _stored(column: Column, is_netcdf: bool) -> Any:
    values = coordinates.as_stored(column)
    if column.is_text:
        return values.astype(h5py.string_dtype())
    return values.astype(netcdf4.stored_type(values.dtype)) if is_netcdf else values


def _dataset(
    group: h5py.Group, name: str, shape: Shape, column: Column | None, is_netcdf: bool, scales: Any = None
) -> h5py.Dataset:
    """One that holds the labels: an old one, or else a new one by the first name that is free."""
    values, name = _stored(column, is_netcdf) if column else None, name.replace("/", "_")
    name = "_".join(name.split()) if scales else name  # they are listed with spaces between
    for own in (f"{name}_{number}" if number else name for number in count()):
        if group.get(own, getlink=True) is None:
            new = group.create_dataset(own, shape, "f4" if values is None else values.dtype, values)
            _describe(new, column.attributes if column else {}, is_netcdf)
            return new
        old = group.get(own)
        if isinstance(old, h5py.Dataset) and old.shape == shape and old.file == group.file and _holds(old, column):
            attached = [axis[0] for axis in old.dims if len(axis)]
            if not attached or attached == scales:
                return old
    raise AssertionError


def _holds(dataset: h5py.Dataset, column: Column | None) -> bool:
    if not column or netcdf4.is_bare_dimension(dataset):
        return not column and netcdf4.is_bare_dimension(dataset)
    return coordinates.are_same(values_of(dataset), attributes(dataset), column)
