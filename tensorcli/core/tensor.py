"""Tensors are read by region, and sinks are written by region."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64, DType
from tensorcli.core.files import Stream
from tensorcli.core.layout import row_major
from tensorcli.core.regions import (
    Axes,
    Grid,
    Region,
    Shape,
    as_index,
    changed_at,
    checked_shape,
    grown,
    shape_of,
    whole,
)


class Tensor(ABC):
    """A shape, a dtype, a way to read a region, and hints on which regions are cheap."""

    shape: Shape
    dtype: DType
    # The axes from slowest to fastest, where reading across them costs extra calls.
    order: Axes | None = None
    # The pieces that are decoded whole, however little of them is asked for.
    chunks: Shape | None = None
    # Whether each read gives a new array, which a kernel may write over.
    reads_afresh = False
    # Whether reading it is so much arithmetic that it repays the transfers.
    gains_from_a_gpu = False
    # What a plan calls it.
    label = ""
    # What the reader skipped or changed, for the summary.
    notes: tuple[str, ...] = ()
    # The numbers that it left out without the file showing them to be labels. Every command prints these.
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def read(self, region: Region) -> Array:
        """The elements at rising positions. Any thread may call this, and must not change the result."""

    def read_with(self, xp: Namespace, region: Region) -> Array:
        """For a GPU. One that `gains_from_a_gpu` gives an array that is there already."""
        return self.read(region)

    def read_pieces(self, lane: Region, pieces: Sequence[range]) -> Array:
        """Several unbroken pieces of one lane along the last axis, joined."""
        return np.concatenate([self.read((*lane, piece)).reshape(-1) for piece in pieces])

    def reshaped(self, shape: Shape) -> Tensor | None:
        """The same elements in another shape, if that needs no copy."""
        return None

    @property
    def stream(self) -> Stream | None:
        """The pipe behind this tensor, while it can be read only once and in order."""
        return None

    def parts(self) -> Iterable[Tensor]:
        """The tensors that it reads in its turn, if they may be temporaries."""
        return ()

    def ready(self) -> Tensor:
        """The tensor to compute on. A few formats must look at the values, and not only the header, to settle it."""
        return self

    @property
    def size(self) -> int:
        return prod(self.shape)


def chunkwise(tensor: Tensor, nbytes: int) -> Grid:
    """Regions of about so many bytes that cover a tensor, and decode each of its chunks once."""
    shape = tensor.shape
    unit = tuple(max(1, min(pair)) for pair in zip(tensor.chunks or (1,) * len(shape), shape, strict=True))
    return Grid(whole(shape), grown(unit, shape, nbytes // tensor.dtype.itemsize, reversed(range(len(shape)))))


def in_halves(read: Callable[[Region], Array], region: Region, axis: int) -> Array:
    half = len(region[axis]) // 2
    return np.concatenate(
        [read(changed_at(region, axis, at)) for at in (region[axis][:half], region[axis][half:])], axis
    )


class Positions(Tensor):
    """0, 1, 2 and so on."""

    def __init__(self, length: int) -> None:
        self.shape, self.dtype = checked_shape([length]), INT64

    def read(self, region: Region) -> Array:
        return np.arange(len(region[0]), dtype=INT64) * region[0].step + region[0].start


class Sink(ABC):
    """Somewhere for a result to go, block by block."""

    # Whether the blocks must be row-major slabs, in order.
    sequential = False
    # Whether a copy on another machine can do the `write`.
    travels = False
    # Whether short writes cost it next to nothing.
    in_memory = False
    # The pieces that it encodes whole.
    chunks: Shape | None = None

    @abstractmethod
    def write(self, region: Region, block: Array) -> Any:
        """Store or encode a block, on any thread. What it returns, unless None, goes to `append`."""

    def append(self, piece: Any) -> None:
        """Take what `write` returned, on one thread and in block order."""
        raise NotImplementedError

    def close(self) -> None:
        """Finish, after the last block."""


class InMemory(Tensor, Sink):
    in_memory = True
    label = "an array"

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def read(self, region: Region) -> Array:
        return self.array[(*as_index(region), ...)]

    def write(self, region: Region, block: Array) -> None:
        self.array[as_index(region)] = row_major(np, block) if block.ndim > 1 else block

    def reshaped(self, shape: Shape) -> Tensor:
        return type(self)(self.array.reshape(shape))


class Padded(Tensor):
    """Lengthened at the end of its axes with one value."""

    def __init__(self, stored: Tensor, shape: Shape, fill: Any) -> None:
        self.stored, self.shape, self.dtype = stored, shape, stored.dtype
        self.order, self.chunks, self._fill = stored.order, stored.chunks, fill
        self.label = stored.label

    def read(self, region: Region) -> Array:
        inside = [
            range(at.start, min(at.stop, end), at.step) for at, end in zip(region, self.stored.shape, strict=True)
        ]
        block = np.full(shape_of(region), self._fill, self.dtype)
        if all(inside):
            block[tuple(slice(len(axis)) for axis in inside)] = self.stored.read(tuple(inside))
        return block


class Stacked(Tensor):
    """Tensors of one shape and dtype, along a new first axis."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors, first = tensors, tensors[0]
        self.shape, self.dtype = (len(tensors), *first.shape), first.dtype
        self.order = None if first.order is None else (0, *(axis + 1 for axis in first.order))
        self.chunks = first.chunks and (1, *first.chunks)

    def parts(self) -> Iterable[Tensor]:
        return self._tensors

    def read(self, region: Region) -> Array:
        blocks = [self._tensors[place].read(region[1:]) for place in region[0]]
        return blocks[0][None] if len(blocks) == 1 else np.stack(blocks)
