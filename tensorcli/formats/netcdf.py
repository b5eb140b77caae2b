"""netCDF values, decoded as the netCDF4 library does; and netCDF-3 files, whose headers SciPy reads."""

import os
import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tensorcli.core.dtypes import FLOAT32, DType
from tensorcli.core.errors import Error
from tensorcli.core.files import File
from tensorcli.core.passes import Pass
from tensorcli.core.raw import Raw
from tensorcli.core.regions import Grid, Region, grown, whole
from tensorcli.core.tensor import Array, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats.adapters import Converted, without
from tensorcli.formats.base import Reader, ReadOptions

MASKING = ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max")
ENCODING = (*MASKING, "scale_factor", "add_offset", "_Unsigned")

# What a cell holds if it was never written.
DEFAULT_FILLS = {
    **{"i1": -127, "i2": -32767, "i4": -2147483647, "i8": -9223372036854775806},
    **{"u1": 255, "u2": 65535, "u4": 4294967295, "u8": 18446744073709551614},
    **{"f4": 9.969209968386869e36, "f8": 9.969209968386869e36},
}


def decoded(stored: Tensor, encoding: Mapping[str, Any], workspace: Workspace) -> Tensor:
    return Decoded(stored, encoding, workspace) if stored.dtype.str[1:] in DEFAULT_FILLS else stored


class Decoded(Converted):
    """Unsigned, masked with NaN, scaled and offset, in that order."""

    def __init__(self, stored: Tensor, encoding: Mapping[str, Any], workspace: Workspace) -> None:
        self._workspace, self._integers = workspace, stored.dtype
        if stored.dtype.kind == "i" and str(encoding.get("_Unsigned")).lower() == "true":
            self._integers = np.dtype(f"u{stored.dtype.itemsize}")
        marks = {
            name: _exactly(encoding[name], stored.dtype).view(self._integers) for name in MASKING if name in encoding
        }
        marks = {name: values for name, values in marks.items() if values.size}
        self._fills = [*marks.get("_FillValue", []), *marks.get("missing_value", [])]
        # Bytes have too few values to give one up unasked.
        if "_FillValue" not in marks and stored.dtype.itemsize > 1 and self._integers == stored.dtype:
            self._fills.append(stored.dtype.type(DEFAULT_FILLS[stored.dtype.str[1:]]))
        limits = marks.get("valid_range", ())
        self._lows = limits[:1] if len(limits) == 2 else marks.get("valid_min", ())[:1]
        self._highs = limits[1:] if len(limits) == 2 else marks.get("valid_max", ())[:1]
        self._scale, self._offset = (_number(encoding.get(name)) for name in ("scale_factor", "add_offset"))
        factors = [factor for factor in (self._scale, self._offset) if factor is not None]
        self._float: DType = np.result_type(self._integers, *factors, FLOAT32)
        # Integers stay integers unless they declare missing cells, or `ready` finds some. int64 must hold some.
        self.has_missing = bool(factors or stored.dtype.kind == "f" or (marks and stored.dtype.itemsize < 8))
        super().__init__(stored, self._float if self.has_missing else self._integers)

    def __getstate__(self) -> dict[str, Any]:
        return without(vars(self), ("_workspace",))

    def ready(self) -> Tensor:
        if not self.has_missing and self.size:
            unit = tuple(map(min, self.chunks or (1,) * len(self.shape), self.shape, strict=True))
            grid = Grid(
                whole(self.shape), grown(unit, self.shape, self._workspace.block_bytes, reversed(range(len(unit))))
            )
            scan = Pass(self._any_missing, grid, len(grid), 3 * int(np.prod(grid.block)) * self.dtype.itemsize)
            with closing(self._workspace.runner.run(scan)) as found:
                if any(found):
                    self.has_missing, self.dtype = True, self._float
        return self

    def read(self, region: Region) -> Array:
        block = self.stored.read(region).view(self._integers)
        if not self.has_missing:
            return block
        values, missing = block.astype(self.dtype), self._missing(block)
        if block.dtype.kind in "iu" and block.itemsize == 8 and ((np.abs(values) > 2.0**53) & ~missing).any():
            raise Error("a variable has both missing cells and integers too large for a float; read it with --raw")
        if self._scale is not None:
            values *= self._scale
        if self._offset is not None:
            values += self._offset
        if missing.any():
            np.copyto(values, np.nan, where=missing)
        return values

    def _missing(self, block: Array) -> Array:
        missing = np.zeros(block.shape, bool)
        for compare, marks in ((np.equal, self._fills), (np.less, self._lows), (np.greater, self._highs)):
            for mark in marks:
                missing |= compare(block, mark)
        return missing

    def _any_missing(self, region: Region) -> bool:
        return bool(self._missing(self.read(region)).any())


def _exactly(value: Any, dtype: DType) -> Array:
    """An attribute in its variable's type. One that the type cannot hold is ignored, as netCDF4 ignores it."""
    values = np.asarray(value).reshape(-1)
    if values.dtype.kind in "iuf" and np.array_equal(values.astype(dtype), values, equal_nan=True):
        return values.astype(dtype)
    return np.empty(0, dtype)


def _number(value: Any) -> Any:
    values = np.asarray(value).reshape(-1)
    return values[0] if values.dtype.kind in "iuf" and values.size == 1 else None


class Netcdf3Reader(Reader):
    format = "netCDF-3"

    def __init__(self, file: File, workspace: Workspace, options: ReadOptions) -> None:
        from scipy.io import netcdf_file

        super().__init__(file, workspace, options)
        if file.read(3, 1) == b"\x05":
            raise Error("is netCDF's CDF-5 variant, which SciPy does not read; convert it with nccopy -k nc4")
        # SciPy maps the file. Only where each variable lies is taken from that, and its values are read by offset.
        with warnings.catch_warnings(action="ignore"), open(os.dup(file.fd), "rb") as handle:
            try:
                with netcdf_file(handle, mmap=True) as parsed:
                    self._layouts = {name: _layout(variable.data) for name, variable in parsed.variables.items()}
                    self._attributes = {name: _text(item._attributes) for name, item in parsed.variables.items()}
                    self._attributes[""] = _text(parsed._attributes)
            except ValueError, TypeError, LookupError, OverflowError, MemoryError, AttributeError:
                raise Error("is a netCDF-3 file that is cut short or damaged") from None

    def names(self) -> list[str]:
        return list(self._layouts)

    def open(self, name: str) -> Tensor:
        offset, shape, dtype, strides = self._layouts[name]
        stored = Raw(self.file, offset, shape, dtype, strides=strides)
        return stored if self.options.raw else decoded(stored, self._attributes[name], self.workspace)

    def attributes(self, name: str) -> Mapping[str, Any]:
        return without(self._attributes[name], () if self.options.raw else ENCODING)


def _layout(mapped: Array) -> tuple[int, tuple[int, ...], DType, tuple[int, ...]]:
    start = mapped
    while isinstance(start.base, np.ndarray):
        start = start.base
    return mapped.ctypes.data - start.ctypes.data, mapped.shape, mapped.dtype, mapped.strides


def _text(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in attributes.items()
    }
