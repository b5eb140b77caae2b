"""The range of an output and its NaN and Inf counts, taken from the blocks as they are written."""

from typing import Any

import numpy as np

from tensorcli.core.regions import Region
from tensorcli.core.tensor import Array, Sink
from tensorcli.kernels.elementwise import widen


class Tally(Sink):
    """The minimum and maximum leave out NaN, and are None if nothing else is left or the values are complex."""

    travels = True

    def __init__(self) -> None:
        self.minimum: Any = None
        self.maximum: Any = None
        self.nan = self.inf = 0

    def write(self, region: Region, block: Array) -> tuple[Any, Any, int, int]:
        block = widen(np, block)
        low, high = (None, None) if block.dtype.kind == "c" else (block.min(), block.max())
        if low is not None and high is not None and np.isfinite(low) and np.isfinite(high):
            return low, high, 0, 0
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
