"""Raw values, whose dtype and shape the user gives."""

import re
from math import prod

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, UsageError, counted
from tensorcli.core.raw import Raw, RawFile
from tensorcli.core.regions import Shape, checked_shape
from tensorcli.core.tensor import Sink, Tensor
from tensorcli.formats.base import Reader, Writer
from tensorcli.formats.npy import Streamed
from tensorcli.formats.outlet import Outlet


def parse_layout(text: str) -> tuple[DType, Shape]:
    """Such as `uint16` or `>u2:-1,64,80`."""
    found = re.fullmatch(r"([<>=|]?)(\w+)(?::(-1|\d+)((?:[,x](?:-1|\d+))*))?", re.sub(r"[\s()]", "", text), re.ASCII)
    if not found or text.count("-1") > 1:
        raise UsageError(f"--as takes a dtype and perhaps a shape, as in uint16 or '>u2:-1,64,80', not {text!r}.")
    dtype = dtypes.named(found[2])
    if dtype.name in dtypes.PACKED_BITS or (found[1] == ">" and dtypes.is_ml(dtype)):
        raise UsageError(f"--as does not read {found[1]}{dtype}.")
    shape = tuple(map(int, re.split("[,x]", found[3] + found[4]))) if found[3] else (-1,)
    return dtype.newbyteorder(">") if found[1] == ">" else dtype, shape


class RawReader(Reader):
    format = "raw"

    def names(self) -> list[str]:
        return [""]

    def open(self, name: str) -> Tensor:
        (dtype, asked), offset = parse_layout(self.options.layout or ""), self.options.offset
        if (nbytes := self.file.size - offset) < 0:
            raise Error(f"has only {counted(self.file.size, 'byte')}, and --offset is {offset:,}")
        unit = abs(prod(asked)) * dtype.itemsize
        shape = checked_shape([nbytes // max(1, unit) if length == -1 else length for length in asked])
        if prod(shape) * dtype.itemsize != nbytes:
            needs = f"a multiple of {unit:,}" if -1 in asked else f"{unit:,}"
            after = f" after --offset {offset}" * bool(offset)
            raise Error(f"has {counted(nbytes, 'byte')}{after}, and shape {asked} of {dtype.name} needs {needs}")
        return Raw(self.file, offset, shape, dtype)


class RawWriter(Writer):
    """Row-major and little-endian."""

    holds_ml_dtypes = True

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        self.file.reserve(0, prod(shape) * dtype.itemsize)
        return RawFile(self.file, 0, shape, dtype)

    @classmethod
    def streamed(cls, outlet: Outlet, shape: Shape, dtype: DType) -> Sink:
        return Streamed(outlet, b"")
