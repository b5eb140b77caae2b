"""The range of an output and its NaN and Inf counts, taken from the blocks as they are written."""

from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Sink
from tensorcli.kernels.elementwise import widen


def _ends(block: Array) -> Array:
    """Three 16-bit floats that hold the least, the greatest and any NaN, found at the speed of integers."""
    bits = block.view(np.int16)
    return np.array([*np.minmax(bits), bits.view(np.uint16).max().view(np.int16)]).view(block.dtype)


class Count(Sink):
    """Of the true elements."""

    travels = True
    total = 0

    def write(self, region: Region, block: Array) -> int:
        return int(np.count_nonzero(block))

    def append(self, piece: int) -> None:
        self.total += piece


class Tally(Sink):
    """The minimum and maximum leave out NaN, and are None if nothing else is left or the values are complex."""

    travels = True

    def __init__(self) -> None:
        self.minimum: Any = None
        self.maximum: Any = None
        self.nan = self.inf = 0

    def write(self, region: Region, block: Array) -> tuple[Any, Any, int, int]:
        distinct = block[(*(slice(None if stride else 1) for stride in block.strides), ...)]  # if it is broadcast
        ends = widen(np, _ends(distinct) if block.itemsize == 2 and dtypes.is_narrow(block.dtype) else distinct)
        low, high = (None, None) if ends.dtype.kind == "c" else np.minmax(ends)
        if low is not None and high is not None and np.isfinite(low) and np.isfinite(high):
            return low, high, 0, 0
        block = widen(np, block)
        nan = int(np.count_nonzero(np.isnan(block)))
        if nan and low is not None:
            low, high = (
                (None, None) if nan == block.size else (np.fmin.reduce(block, None), np.fmax.reduce(block, None))
            )
        return low, high, nan, block.size - nan - int(np.count_nonzero(np.isfinite(block)))

    def append(self, piece: tuple[Any, Any, int, int]) -> None:
        low, high, nan, inf = piece
        self.nan, self.inf = self.nan + nan, self.inf + inf
        if low is not None:
            self.minimum = low if self.minimum is None else min(self.minimum, low)
            self.maximum = high if self.maximum is None else max(self.maximum, high)
