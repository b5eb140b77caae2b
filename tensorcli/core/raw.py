"""Tensors whose elements lie uncompressed at fixed strides in a run of bytes."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from operator import call

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.files import GAP_BYTES, Bytes, File, Stream
from tensorcli.core.layout import as_bytes, padded
from tensorcli.core.regions import Region, Shape, shape_of, whole
from tensorcli.core.tensor import Sink, Tensor

# The most that is read at once, gaps included, for a strided region.
SPAN_BYTES = 1 << 20


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def contiguous_runs(shape: Shape, strides: Shape, itemsize: int, offset: int) -> tuple[list[int], int]:
    """Where each unbroken run of a strided block starts, and their length in bytes."""
    run, rank = itemsize, len(shape)
    while rank and (shape[rank - 1] == 1 or strides[rank - 1] == run):
        rank -= 1
        run *= shape[rank]
    offsets = [offset]
    for length, stride in zip(shape[:rank], strides, strict=False):
        offsets = [start for outer in offsets for start in range(outer, outer + length * stride, stride)]
    return offsets, run


class Raw(Tensor):
    """`strides` are for a field of a record; by default the elements lie side by side."""

    reads_afresh = True

    def __init__(
        self, source: Bytes, offset: int, shape: Shape, stored: DType, fortran: bool = False, strides: Shape = ()
    ) -> None:
        self.source, self.offset, self.shape, self.stored = source, offset, shape, stored
        self.dtype = dtypes.native(stored)
        dense = dense_strides(shape[::-1], stored.itemsize)[::-1] if fortran else dense_strides(shape, stored.itemsize)
        self.strides = strides or dense
        self.order: tuple[int, ...] = tuple(sorted(range(len(shape)), key=lambda axis: -self.strides[axis]))

    @property
    def stream(self) -> Stream | None:
        return self.source if isinstance(self.source, Stream) and not self.source.buffered else None

    def reshaped(self, shape: Shape) -> Tensor | None:
        row_major = self.strides == dense_strides(self.shape, self.stored.itemsize)
        return Raw(self.source, self.offset, shape, self.stored) if row_major else None

    def read(self, region: Region) -> Array:
        block = np.empty([len(region[axis]) for axis in self.order], self.stored)
        if block.size:
            self._fill(block, self._start(region), tuple(self.strides[axis] * region[axis].step for axis in self.order))
        block = dtypes.with_plain_truths(block).astype(self.dtype, copy=False)
        return block.transpose([self.order.index(axis) for axis in range(block.ndim)])

    def read_pieces(self, lane: Region, pieces: Sequence[range]) -> Array:
        if self.strides[-1] != (itemsize := self.stored.itemsize):
            return super().read_pieces(lane, pieces)
        joined = np.empty(sum(map(len, pieces)), self.stored)
        room, start, read_into = as_bytes(joined), self._start((*lane, range(1))), self.source.read_into
        for piece in pieces:
            read_into(room[: len(piece) * itemsize], start + piece.start * itemsize)
            room = room[len(piece) * itemsize :]
        return dtypes.with_plain_truths(joined).astype(self.dtype, copy=False)

    def _start(self, region: Region) -> int:
        return self.offset + sum(axis.start * stride for axis, stride in zip(region, self.strides, strict=True))

    def _fill(self, block: Array, offset: int, strides: Shape) -> None:
        deque(self.source.at_once(call, self._reads(block, offset, strides)), 0)

    def _reads(self, block: Array, offset: int, strides: Shape) -> Iterator[Callable[[], None]]:
        span, gaps = block.itemsize, []
        for length, stride in zip(block.shape[::-1], strides[::-1], strict=True):
            if length > 1 and stride > span:
                gaps.append(stride - span)
            span += (length - 1) * stride
        if all(gap > GAP_BYTES for gap in gaps):
            runs = contiguous_runs(block.shape, strides, block.itemsize, offset)
            yield partial(self.source.read_runs, as_bytes(block), *runs)
        elif span <= SPAN_BYTES and max(gaps) <= GAP_BYTES:
            yield partial(self._read_through_gaps, block, offset, strides, span)
        elif len(block) == 1:
            yield from self._reads(block[0], offset, strides[1:])
        else:
            half = len(block) // 2
            yield from self._reads(block[:half], offset, strides)
            yield from self._reads(block[half:], offset + half * strides[0], strides)

    def _read_through_gaps(self, block: Array, offset: int, strides: Shape, span: int) -> None:
        spanned = np.empty(span, np.uint8)
        self.source.read_into(spanned.data, offset)
        block[...] = np.ndarray(block.shape, block.dtype, spanned, strides=strides)


class RawFile(Raw, Sink):
    """A row-major tensor in a file, which workers write their own blocks into."""

    travels = True

    def __init__(self, file: File, offset: int, shape: Shape, dtype: DType) -> None:
        super().__init__(file, offset, shape, dtype)
        self.file = file

    def write(self, region: Region, block: Array) -> None:
        data = as_bytes(block)
        offsets, run = contiguous_runs(shape_of(region), self.strides, self.dtype.itemsize, self._start(region))
        assert len(data) == len(offsets) * run
        for index, offset in enumerate(offsets):
            self.file.write(data[index * run : (index + 1) * run], offset)


class Cells(Tensor, Sink):
    """A tensor in a file as a grid of small cells, so that it can be written across the way that it is read."""

    def __init__(self, file: File, shape: Shape, dtype: DType, cell: Shape) -> None:
        self.shape, self.dtype, self._cell = shape, dtype, cell
        self._stored = RawFile(file, 0, (*shape_of(self._places(whole(shape))), *cell), dtype)
        self.nbytes = self._stored.size * dtype.itemsize
        self._paired = [axis for pair in enumerate(range(len(cell), 2 * len(cell))) for axis in pair]

    def _places(self, region: Region) -> Region:
        return tuple(range(axis[0] // n, axis[-1] // n + 1) for axis, n in zip(region, self._cell, strict=True))

    def read(self, region: Region) -> Array:
        places = self._places(region)
        block = self._stored.read((*places, *whole(self._cell))).transpose(self._paired)
        axes = [*zip(region, places, self._cell, strict=True)]
        block = block.reshape([len(at) * n for _, at, n in axes])
        return block[tuple(slice(own.start - at.start * n, own.stop - at.start * n, own.step) for own, at, n in axes)]

    def write(self, region: Region, block: Array) -> None:
        """Of whole cells, but at the far edges."""
        places = self._places(region)
        axes = [*zip(region, places, self._cell, self.shape, strict=True)]
        assert all(own.start == at.start * n and own.stop == min(size, at.stop * n) for own, at, n, size in axes)
        full = padded(block, tuple(len(at) * n for _, at, n, _ in axes))
        split = full.reshape([length for _, at, n, _ in axes for length in (len(at), n)])
        self._stored.write((*places, *whole(self._cell)), split.transpose(np.argsort(self._paired)))
