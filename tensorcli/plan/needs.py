"""What blocks a node needs to be computed well, and the blocks that a pass gets as a result."""

from collections.abc import Iterable
from functools import partial
from math import inf, prod
from typing import NamedTuple

from tensorcli.core.regions import Axes, Shape, enclosing_slab, grown
from tensorcli.core.workspace import Workspace

# How far reads may fall below their preferred length before a copy in another order is cheaper.
SHORTENING = 16


class Needs(NamedTuple):
    """Lengths for each axis of a node, and bytes for each of its elements."""

    whole: Shape  # a block must be a multiple of this, or work is repeated
    run: Shape  # a block should be this long, or reads are short
    chunk: Shape  # a task must be this long, or chunks are decoded again
    weight: float  # of the widest array on the way to the node
    chunk_weight: float = 0  # of the widest chunked input
    largest_chunk: int = 0  # in bytes
    costly: bool = False  # whether a reduction or a lane kernel is on the way

    @property
    def whole_bytes(self) -> float:
        return prod(self.whole) * self.weight

    @property
    def run_bytes(self) -> float:
        return prod(longest([self.whole, self.run])) * self.weight

    def crumbles(self, workspace: Workspace) -> bool:
        """Whether so few whole lanes fit in a tile that reading or writing across them takes too many calls."""
        if self.run_bytes <= max(workspace.tile_bytes, self.whole_bytes):
            return False
        return workspace.tile_bytes / prod(self.whole) < workspace.run_bytes / SHORTENING

    def chunks_fit(self, workspace: Workspace, block: Shape) -> bool:
        tile = longest([block, self.chunk])
        return prod(tile) * self.chunk_weight <= max(workspace.chunk_bytes, self.largest_chunk)

    def rearranged(self, axes: Iterable[int | None]) -> Needs:
        """The needs after a transpose. None adds an axis, and one that is left out is dropped."""
        axes = tuple(axes)
        whole, run, chunk = (tuple(1 if axis is None else old[axis] for axis in axes) for old in self[:3])
        return self._replace(whole=whole, run=run, chunk=chunk)

    def scaled(self, factor: float) -> Needs:
        return self._replace(weight=self.weight * factor, chunk_weight=self.chunk_weight * factor)


def no_needs(shape: Shape, weight: float) -> Needs:
    ones = (1,) * len(shape)
    return Needs(ones, ones, ones, weight)


def longest(shapes: Iterable[Shape]) -> Shape:
    return tuple(map(max, zip(*shapes, strict=True)))


def combined(all_needs: Iterable[Needs]) -> Needs:
    whole, run, chunk, *figures = zip(*all_needs, strict=True)
    return Needs(longest(whole), longest(run), longest(chunk), *map(max, figures))


def run_shape(workspace: Workspace, shape: Shape, itemsize: int, order: Axes | None = None) -> Shape:
    """The least block that is one read or write of a useful length."""
    fastest_first = reversed(range(len(shape)) if order is None else order)
    return grown((1,) * len(shape), shape, workspace.run_bytes // itemsize, fastest_first)


class Demands(NamedTuple):
    """What a pass asks for, beyond the needs of its nodes."""

    ordered: bool = False  # row-major slabs, in order
    result_bytes: int = 0  # handed back to the main thread for each element
    reduced: Axes = ()  # blocks should be deep along these axes, and follow each other along them


class Blocking(NamedTuple):
    """A task decodes a tile, and computes on its blocks one by one."""

    block: Shape
    tile: Shape


def choose_blocking(workspace: Workspace, shape: Shape, needs: Needs, demands: Demands) -> Blocking | None:
    """None if the inputs cannot be read well in the way demanded."""

    def rounded_up(lengths: Shape, steps: Shape) -> Shape:
        return tuple(min(size, -(-n // step) * step) for size, n, step in zip(shape, lengths, steps, strict=True))

    def tile_around(unit: Shape) -> Shape:
        tile = rounded_up(rounded_up(unit, needs.chunk), needs.whole)
        return enclosing_slab(tile, shape) if demands.ordered else tile

    def fits(unit: Shape) -> bool:
        # In one storage order a slab is one read whatever its length, so it can shrink to the cache at little cost.
        is_one_read = prod(needs.run) <= workspace.run_bytes and unit == enclosing_slab(unit, shape)
        limit = workspace.block_bytes if is_one_read else workspace.tile_bytes
        return prod(unit) * needs.weight <= limit and needs.chunks_fit(workspace, tile_around(unit))

    def slack(unit: Shape, axis: int) -> float:
        """How little is lost by halving a block along an axis."""
        length = unit[axis] / needs.whole[axis]
        if unit[axis] == shape[axis]:
            return length / 4  # a complete axis lets a read run on into the next one, so it is spared longer
        tops_up = preferred[axis] <= SHORTENING * needs.whole[axis]  # so few only lengthen a read along another axis
        return inf if tops_up else length

    unit = preferred = longest([needs.whole, needs.run])
    while not fits(unit) and unit != needs.whole:
        axis = max((axis for axis in range(len(shape)) if unit[axis] > needs.whole[axis]), key=partial(slack, unit))
        unit = (*unit[:axis], max(needs.whole[axis], unit[axis] // 2), *unit[axis + 1 :])
    unit = rounded_up(unit, needs.whole)
    if demands.ordered:
        unit = enclosing_slab(unit, shape)
        if prod(unit) * needs.weight > max(workspace.tile_bytes, needs.whole_bytes):
            return None
    tile = tile_around(unit)
    if needs.chunk_weight:
        starved = prod(tile) * SHORTENING < prod(tile_around(preferred)) and tile != enclosing_slab(tile, shape)
        crowded = prod(tile) * demands.result_bytes > workspace.memory // 4
        if starved or crowded or not needs.chunks_fit(workspace, tile):
            return None
    first = () if demands.ordered else demands.reduced
    column_major = not demands.ordered and bool(shape) and needs.run[0] > 1 and needs.run[-1] == 1
    axes = sorted(range(len(shape)), key=lambda axis: (axis not in first, axis if column_major else -axis))
    elements = workspace.block_bytes / max(needs.weight, demands.result_bytes / 3)
    tile = grown(tile, shape, elements, axes)
    block = grown(unit, tile, elements, axes)
    # A tile a little over one block would be cut into a block and a sliver.
    return Blocking(tile if prod(tile) < 1.5 * prod(block) else block, tile)
