"""How a file's stored numbers stand for values, and which of them stand for a missing cell."""

from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Tensor

# A NaN that no arithmetic gives. It stands for a missing cell where one array must hold both values and gaps: in a
# parsed table, and through a sort or a join. It is never written to an output.
GAP = np.uint32(0x7FD3A5C1).view(np.float32)


def is_gap(xp: Namespace, block: Array) -> Array:
    floats = block.real if block.dtype.kind == "c" else block
    bits = f"i{floats.itemsize}"
    return floats.view(bits) == int(GAP.astype(floats.dtype).view(bits))


class Marks:
    """The stored numbers that mean a missing cell. NaN among the `fills` means every NaN."""

    def __init__(self, fills: tuple[Any, ...] = (), least: Any = None, greatest: Any = None) -> None:
        self.fills, self.least, self.greatest = fills, least, greatest

    def __bool__(self) -> bool:
        return bool(self.fills) or self.least is not None or self.greatest is not None

    def find(self, xp: Namespace, block: Array) -> Array:
        tests = [block == fill if fill == fill else xp.isnan(block) for fill in self.fills]
        tests += [] if self.least is None else [block < self.least]
        tests += [] if self.greatest is None else [block > self.greatest]
        found = tests.pop()
        for test in tests:
            found |= test
        return found


class Coded(Tensor):
    """Decoding is part of the graph, so that one read serves both the values and the places of the missing cells.

    A value is `stored * scale + offset`, in `dtype`. A cell is missing where the kernel `find_missing` is true of
    `marked`, which is `stored` unless the file keeps a mask beside it.
    """

    def __init__(
        self,
        stored: Tensor,
        find_missing: Any,
        marked: Tensor | None = None,
        dtype: DType | None = None,
        scale: Any = None,
        offset: Any = None,
    ) -> None:
        self.stored, self.find_missing, self.marked = stored, find_missing, marked or stored
        self.shape, self.dtype = stored.shape, stored.dtype if dtype is None else dtype
        self.scale, self.offset = scale, offset

    def read(self, region: Region) -> Array:
        raise AssertionError("a coded tensor is read through its parts")
