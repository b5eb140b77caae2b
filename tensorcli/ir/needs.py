"""What blocks a node needs to be computed well."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from tensorcli.core.budget import Budget
from tensorcli.core.regions import Axes, Shape, grown
from tensorcli.ir import cost


class Needs(NamedTuple):
    """Lengths for each axis of a node, and bytes for each of its elements."""

    span: Shape  # a block must be a multiple of this, or work is repeated
    run: Shape  # a block should be this long, or reads are short
    chunk: Shape  # a task must be this long, or chunks are decoded again
    weight: float  # of the widest array on the way to the node
    chunk_weight: float = 0  # of the widest chunked input
    largest_chunk: int = 0  # in bytes
    costly: bool = False  # whether a reduction or a lane kernel is on the way

    @property
    def span_bytes(self) -> float:
        return prod(self.span) * self.weight

    @property
    def run_bytes(self) -> float:
        return prod(longest([self.span, self.run])) * self.weight

    def lies_across_storage(self, budget: Budget) -> bool:
        """Whether so few whole lanes fit in a tile that reading or writing across them takes too many calls."""
        if self.run_bytes <= max(budget.tile_bytes, self.span_bytes):
            return False
        return cost.repays_scratch(budget, budget.tile_bytes / prod(self.span))

    def chunks_fit(self, budget: Budget, block: Shape) -> bool:
        tile = longest([block, self.chunk])
        return prod(tile) * self.chunk_weight <= max(budget.chunk_bytes, self.largest_chunk)

    def rearranged(self, axes: Iterable[int | None]) -> Needs:
        """The needs after a transpose. None adds an axis, and one that is left out is dropped."""
        axes = tuple(axes)
        span, run, chunk = (tuple(1 if axis is None else old[axis] for axis in axes) for old in self[:3])
        return self._replace(span=span, run=run, chunk=chunk)

    def of_a_source(self, budget: Budget) -> Needs:
        """As a file's would be, which has either runs or chunks, and no chunk too large for a task."""
        if not self.chunk_weight:
            return self
        chunk = [*longest([self.run, self.chunk])]
        while prod(chunk) > 1 and prod(chunk) * self.chunk_weight > max(budget.chunk_bytes, self.largest_chunk):
            chunk[chunk.index(max(chunk))] = -(-max(chunk) // 2)
        return self._replace(run=self.span, chunk=tuple(chunk))

    def scaled(self, factor: float) -> Needs:
        return self._replace(weight=self.weight * factor, chunk_weight=self.chunk_weight * factor)


def no_needs(shape: Shape, weight: float) -> Needs:
    ones = (1,) * len(shape)
    return Needs(ones, ones, ones, weight)


def longest(shapes: Iterable[Shape]) -> Shape:
    return tuple(map(max, zip(*shapes, strict=True)))


def combined(all_needs: Iterable[Needs]) -> Needs:
    span, run, chunk, *figures = zip(*all_needs, strict=True)
    return Needs(longest(span), longest(run), longest(chunk), *map(max, figures))


def run_shape(budget: Budget, shape: Shape, itemsize: float, order: Axes | None = None) -> Shape:
    """The least block that is one read or write of a useful length."""
    fastest_first = reversed(range(len(shape)) if order is None else order)
    return grown((1,) * len(shape), shape, budget.run_bytes // itemsize, fastest_first)
