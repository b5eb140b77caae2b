"""Tensors that are stored in chunks, each coded by itself."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, DType
from tensorcli.core.regions import Grid, Place, Region, Shape, overlap, shape_of
from tensorcli.core.tensor import Sink


def chunks_met(region: Region, chunk: Shape) -> list[tuple[Place, tuple[slice, ...], tuple[slice, ...]]]:
    """Each chunk that holds some of a region: its place, which part of the region that is, and where it lies in it."""
    met = product(*map(_met_along, region, chunk, strict=True))
    return [tuple(zip(*axes, strict=True)) or ((), (), ()) for axes in met]


def _met_along(positions: range, length: int) -> list[tuple[int, slice, slice]]:
    if not positions or positions.step >= length:
        places = [position // length for position in positions]
    else:
        places = list(range(positions[0] // length, positions[-1] // length + 1))
    return [(place, *overlap(positions, place * length, (place + 1) * length)) for place in places]


def assembled(region: Region, chunk: Shape, dtype: DType, decoded: Callable[[list[Place]], Iterable[Array]]) -> Array:
    """A region, from the chunks that `decoded` gives for its places. One at an edge need not have its full size."""
    met = chunks_met(region, chunk)
    parts = (
        found[(*inner, ...)] for (*_, inner), found in zip(met, decoded([place for place, *_ in met]), strict=True)
    )
    if len(met) == 1:
        return native(next(parts), dtype)
    block = np.empty(shape_of(region), dtype, "F" if chunk[-1] < 16 < chunk[0] else "C")
    for (_, outer, _), part in zip(met, parts, strict=True):
        block[outer] = native(part, dtype)
    return block


def native(block: Array, dtype: DType) -> Array:
    if dtype.hasobject:
        return block
    return block.view(np.uint8) != 0 if dtype == BOOL else block.astype(dtype, copy=False).view(dtype)


class ChunkSink(Sink):
    """Whichever worker completes a chunk encodes it. Plans give it whole chunks, so few are ever unfinished."""

    chunks: Shape

    def __init__(self, shape: Shape, chunks: Shape) -> None:
        self.shape, self.chunks = shape, chunks
        self._unfinished: dict[Region, tuple[Array, int]] = {}
        self._lock = threading.Lock()

    @abstractmethod
    def encoded(self, region: Region, part: Array) -> Any:
        """Of the region of one chunk. What it gives goes to `append`, in a list."""

    def write(self, region: Region, block: Array) -> list[Any]:
        aligned = zip(region, self.chunks, self.shape, strict=True)
        around = tuple(range(axis.start // n * n, min(size, -(-axis.stop // n) * n)) for axis, n, size in aligned)
        finished = []
        for place in Grid(around, self.chunks):
            cuts = [overlap(own, at.start, at.stop) for own, at in zip(region, place, strict=True)]
            part = block[(*(outer for outer, _ in cuts), ...)]
            if part.shape != shape_of(place):
                part = self._joined(place, tuple(inner for _, inner in cuts), part)
            if part is not None:
                finished.append(self.encoded(place, part))
        return finished

    def _joined(self, place: Region, inner: tuple[slice, ...], part: Array) -> Array | None:
        with self._lock:
            chunk, filled = self._unfinished.pop(place, None) or (np.empty(shape_of(place), part.dtype), 0)
            chunk[inner] = part
            if filled + part.size == chunk.size:
                return chunk
            self._unfinished[place] = chunk, filled + part.size
        return None
