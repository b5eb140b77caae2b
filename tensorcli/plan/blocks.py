"""The blocks that a pass gets, from what its nodes need."""

from collections.abc import Sequence
from functools import partial
from math import inf, prod
from typing import NamedTuple

from tensorcli.core.budget import Budget
from tensorcli.core.regions import Shape, enclosing_slab, grown, rounded_up
from tensorcli.ir import cost
from tensorcli.ir.jobs import Traversal
from tensorcli.ir.needs import Needs, longest

FEW = 16
HALO_COST = 4  # of reading a byte of a halo, and of computing on it


class Blocking(NamedTuple):
    """A task decodes a tile, and computes on its blocks one by one."""

    block: Shape
    tile: Shape


def choose_blocking(budget: Budget, shape: Shape, needs: Needs, traversal: Traversal) -> Blocking | None:
    """None if the inputs cannot be read well in the way demanded."""

    def tile_around(unit: Shape) -> Shape:
        tile = rounded_up(rounded_up(unit, needs.chunk, shape), needs.span, shape)
        return enclosing_slab(tile, shape) if traversal.ordered else tile

    def fits(unit: Shape) -> bool:
        # In one storage order a slab is one read whatever its length, so it can shrink to the cache at little cost.
        is_one_read = prod(needs.run) <= budget.run_bytes and unit == enclosing_slab(unit, shape)
        stays_a_slab = unit != enclosing_slab(needs.span, shape)  # or else halving it would cut every row
        limit = budget.block_bytes if is_one_read and stays_a_slab else budget.tile_bytes
        return prod(unit) * needs.weight <= limit and needs.chunks_fit(budget, tile_around(unit))

    def slack(unit: Shape, axis: int) -> float:
        """How little is lost by halving a block along an axis."""
        length = unit[axis] / needs.span[axis]
        if unit[axis] == shape[axis]:
            return length / 4  # a complete axis lets a read run on into the next one, so it is spared longer
        tops_up = preferred[axis] <= FEW * needs.span[axis]  # so few only lengthen a read along another axis
        runs_on = needs.run[-1] > 1 and unit[axis + 1 :] == shape[axis + 1 :]  # so that whole rows lengthen its run
        return inf if tops_up else length * (prod(shape[axis + 1 :]) if runs_on else 1)

    unit = preferred = longest([needs.span, needs.run])
    while not fits(unit) and unit != needs.span:
        axis = max((axis for axis in range(len(shape)) if unit[axis] > needs.span[axis]), key=partial(slack, unit))
        unit = (*unit[:axis], max(needs.span[axis], unit[axis] // 2), *unit[axis + 1 :])
    unit = rounded_up(unit, needs.span, shape)
    if traversal.ordered:
        unit = enclosing_slab(unit, shape)
        if prod(unit) * needs.weight > max(budget.tile_bytes, needs.span_bytes):
            return None
    tile = tile_around(unit)
    if needs.chunk_weight:
        wanted = tile_around(preferred)
        run_bytes = budget.run_bytes * min(prod(tile) / prod(wanted), _run(tile, shape) / _run(needs.run, shape))
        has_short_runs = cost.repays_scratch(budget, run_bytes) and tile != enclosing_slab(tile, shape)
        crowded = prod(tile) * traversal.result_bytes > budget.memory // 4
        if has_short_runs or crowded or not needs.chunks_fit(budget, tile):
            return None
    first = () if traversal.ordered else traversal.reduced
    column_major = not traversal.ordered and bool(shape) and needs.run[0] > 1 and needs.run[-1] == 1
    axes = sorted(range(len(shape)), key=lambda axis: (axis not in first, axis if column_major else -axis))
    elements = budget.block_bytes / max(needs.weight, traversal.result_bytes / 3)
    tile = grown(tile, shape, elements, axes)
    block = grown(unit, tile, elements, axes)
    # A tile a little over one block would be cut into a block and a sliver.
    return Blocking(tile if prod(tile) < 1.5 * prod(block) else block, tile)


def deepened(budget: Budget, shape: Shape, needs: Needs, halos: Sequence[int]) -> Needs:
    """Blocks are to be several times as long as their halos, but not so deep that their rows become crumbs."""
    costs = {needs: inf}
    for times in (16, 8, 4, 2) if any(halos) else ():
        lengths = zip(shape, needs.span, halos, strict=True)
        span = tuple(min(size, times * halo) if halo and own == 1 else own for size, own, halo in lengths)
        if (room := budget.tile_bytes / needs.weight / prod(span)) >= 1:
            run_bytes = budget.run_bytes * min(1, room * prod(map(min, span, needs.run, strict=True)) / prod(needs.run))
            costs[needs._replace(span=span)] = HALO_COST / times + 2 * cost.of_runs(budget, run_bytes)
    return cost.cheapest(costs)


def cut_anew(
    budget: Budget, shape: Shape, needs: Needs, read: Shape, written: Shape, itemsize: int
) -> tuple[Shape, Shape]:
    """For units that are read and written across each other: the output's block, and the cell of a copy between them.

    A cell is what a tile of the input and a block of the output have in common.
    """
    block = grown(written, shape, budget.tile_bytes / itemsize, reversed(range(len(shape))))
    tile_bytes = budget.chunk_bytes if needs.chunk_weight else budget.tile_bytes
    tile = grown(read, rounded_up(block, read, shape), tile_bytes / needs.weight, reversed(range(len(shape))))
    return block, tuple(map(_share, tile, block, shape, strict=True))


def _share(tile: int, block: int, size: int) -> int:
    """The longest that fits in both, and leaves no rest of a tile unless that ends with its axis."""
    return next(length for length in range(min(tile, block), 0, -1) if tile == size or not tile % length)


def _run(block: Shape, shape: Shape) -> int:
    """How many of a block's elements lie side by side in row-major order."""
    cut = max((axis for axis, length in enumerate(block) if length < shape[axis]), default=0)
    return prod(block[cut:])
