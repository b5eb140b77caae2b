"""Shapes, the regions cut from them, and grids of regions."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

from tensorcli.core.errors import Error, Misfit

type Shape = tuple[int, ...]
type Axes = tuple[int, ...]
type Region = tuple[range, ...]
type Place = tuple[int, ...]  # of a chunk, in the grid of them

MAX_RANK = 32


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def as_slice(positions: range) -> slice:
    # A falling range that ends at 0 has a negative stop, which a slice would count from the end.
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def as_index(region: Region) -> tuple[slice, ...]:
    return tuple(map(as_slice, region))


def flat_start(region: Region, shape: Shape) -> int:
    """The row-major position of a region's first element."""
    return sum(positions.start * prod(shape[axis + 1 :]) for axis, positions in enumerate(region))


def overlap(positions: range, start: int, stop: int) -> tuple[slice, slice]:
    """Where rising `positions` meet start..stop: as a slice of the positions, and of that interval."""
    first = len(range(positions.start, start, positions.step))
    last = min(len(positions), len(range(positions.start, stop, positions.step)))
    met = positions[first:last]
    return slice(first, last), slice(met.start - start, met.stop - start, met.step) if met else slice(0, 0)


def checked_shape(shape: Sequence[int]) -> Shape:
    """`shape`, if a tensor can have it."""
    if len(shape) > MAX_RANK:
        raise Error(f"rank {len(shape)} is above the limit of {MAX_RANK}")
    if any(length < 0 for length in shape):
        raise Error(f"shape {tuple(shape)} has a negative length")
    if prod(length or 1 for length in shape) >= 2**63:
        raise Misfit(f"shape {tuple(shape)} has more elements than an int64 can count")
    return tuple(map(int, shape))


def checked_axis(axis: int, shape: Shape) -> int:
    """`axis` counted from the front."""
    rank = len(shape)
    if not -rank <= axis < rank:
        choices = f"use {-rank} to {rank - 1}" if rank else "a 0-d tensor has no axes"
        raise Error(f"axis {axis} is out of range for shape {shape}; {choices}")
    return axis % rank


def replaced(shape: Shape, axes: Iterable[int], length: int) -> Shape:
    axes = set(axes)
    return tuple(length if axis in axes else old for axis, old in enumerate(shape))


def changed_at[Item](items: tuple[Item, ...], axis: int, *new: Item) -> tuple[Item, ...]:
    """A shape or a region with some axes, or none, in the place of one."""
    return (*items[:axis], *new, *items[axis + 1 :])


def grown(unit: Shape, bounds: Shape, elements: float, axes: Iterable[int]) -> Shape:
    """`unit` repeated along each of `axes` in turn, within `bounds`, up to about `elements`."""
    block = list(unit)
    for axis in axes:
        block[axis] = max(1, min(bounds[axis], block[axis] * max(1, int(elements // prod(block)))))
        if block[axis] < bounds[axis]:
            break
    return tuple(block)


def rounded_up(lengths: Shape, steps: Shape, bounds: Shape) -> Shape:
    return tuple(min(size, -(-n // step) * step) for size, n, step in zip(bounds, lengths, steps, strict=True))


def slab(shape: Shape, elements: float) -> Shape:
    """The block of up to `elements` that is contiguous in row-major order."""
    return grown((1,) * len(shape), shape, elements, reversed(range(len(shape))))


def enclosing_slab(block: Shape, shape: Shape) -> Shape:
    """The least row-major contiguous block that holds `block`."""
    first = next((axis for axis, length in enumerate(block) if length > 1), len(block))
    return block[: first + 1] + shape[first + 1 :]


class Grid:
    """A region cut into blocks. `order` lists the axes from slowest to fastest; row-major by default."""

    def __init__(self, region: Region, block: Shape, order: Axes = ()) -> None:
        self.region, self.block, self.order = region, block, order

    def __len__(self) -> int:
        return prod(-(-len(positions) // step) for positions, step in zip(self.region, self.block, strict=True))

    def __iter__(self) -> Iterator[Region]:
        return self._cut(self.region, self.order or tuple(range(len(self.block))))

    def _cut(self, region: Region, axes: Axes) -> Iterator[Region]:
        if not axes:
            yield region
            return
        axis, step = axes[0], self.block[axes[0]]
        for start in range(0, len(region[axis]), step):
            yield from self._cut((*region[:axis], region[axis][start : start + step], *region[axis + 1 :]), axes[1:])


def single_lanes(region: Region) -> Iterator[Region]:
    """For each lane along the last axis, its place on the other axes."""
    return iter(Grid(region[:-1], (1,) * (len(region) - 1)))
