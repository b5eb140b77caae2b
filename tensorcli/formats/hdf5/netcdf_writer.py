"""Write netCDF-4: HDF5 in which every axis has a scale, and text attributes have a fixed length."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, listing
from tensorcli.core.files import File
from tensorcli.core.names import Names
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Sink
from tensorcli.formats import coordinates, registry
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.hdf5 import netcdf4
from tensorcli.formats.hdf5.writer import Hdf5Writer


class NetcdfWriter(Hdf5Writer):
    holds_sparse = False
    is_netcdf = True
    own_formats = ("netCDF-4",)
    _old_variables: tuple[str, ...] = ()
    _old_bounds: tuple[str, ...] = ()

    @classmethod
    def stored_type(cls, dtype: DType) -> DType:
        return netcdf4.stored_type(dtypes.widened(dtype))

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        if dtype.kind == "c":
            raise Error("netCDF has no complex numbers; write real(x) and imag(x), or use .h5")
        self.names.setdefault(name, Names((None,) * len(shape)))
        return super().dense(name, shape, dtype)

    def describe(self, name: str, attributes: Mapping[str, Any]) -> list[str]:
        return super().describe(name, {key: netcdf4.as_attribute(value) for key, value in attributes.items()})

    def carry(self, reader: Reader, source: str, name: str) -> None:
        super().carry(reader, source, name)
        self.shapes[name] = shape = self.root[name].shape
        self.describe(name, reader.attributes(source))
        self.label(name, reader.axes(source, shape) or Names((None,) * len(shape)))

    def complete_from(self, reader: Reader, names: Mapping[str, str]) -> None:
        """It has no links, and its scales come from the names."""
        for group in (group for group in reader.groups() if group in names):
            self.root.require_group(names[group] or "/")
            self.describe(names[group], reader.attributes(group))

    @classmethod
    def clashes(cls, old: File, names: list[str]) -> None:
        return None

    def expect(self, old: File) -> None:
        with suppress(Error), closing(registry.reader_for(old)(old, self.workspace, ReadOptions())) as reader:
            self._old_variables = tuple(self.full_name(it) for it in reader.names() if not reader.is_incidental(it))
            self._old_attributes = reader.attributes("")
            # Coordinates give way to the result's. Nothing would stand for their bounds.
            keys = [key for key in coordinates.POINTING if key != "coordinates"]
            named = {it for name in reader.names() for it in coordinates.pointed_to(reader.attributes(name), keys)}
            self._old_bounds = tuple(self.full_name(it) for it in sorted(named) if reader.find(it))

    def close(self) -> None:
        is_update = any(name in self.shapes for name in self._old_variables)
        lost = [name[1:] for name in (*self._old_variables, *self._old_bounds) if name not in self.shapes]
        if lost and (is_update or len(self._old_variables) > 1):
            raise Error(f"also holds {listing(lost)}, and a netCDF file is only replaced whole; write to a new file")
        if is_update:
            self.describe("", self._old_attributes)
        self.root.attrs["_NCProperties"] = np.bytes_(f"version=2,{netcdf4.OWN_MARK}")
        super().close()
