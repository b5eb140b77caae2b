"""The inverse of a sort, and so its backward pass."""

from collections.abc import Iterator
from copy import replace
from functools import partial
from itertools import chain
from math import inf
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import BOOL, INT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.layout import FEW_COLUMNS, row_major
from tensorcli.core.regions import (
    Grid,
    Shape,
    as_index,
    checked_shape,
    replaced,
    single_lanes,
    slab,
    whole,
)
from tensorcli.core.workspace import Workspace
from tensorcli.ir import cost, graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Blocks, Job, OnBlocks, Traversal, Work, run_through
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import Later, awaited
from tensorcli.ir.operation import Planning
from tensorcli.ir.temporary import Temporary
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.kernels.elementwise import is_nonzero
from tensorcli.kernels.nonzero import flat_places
from tensorcli.ops.arguments import as_axis, as_integer
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.sort.kernels import exchanged
from tensorcli.ops.sort.runs import sorted_in_runs


def unsort(a: Any, order: Any, /, axis: Any = -1, size: Any = None) -> Value:
    values, indices = as_result(a), as_result(order)
    if values.shape != indices.shape:
        raise Misfit(f"the values have shape {values.shape} and the indices {indices.shape}; they must be the same")
    if indices.dtype.kind not in "iu":
        raise Error(f"the indices are {indices.dtype}, and must be integers")
    axis = as_axis(axis, values.shape)
    length = values.shape[axis] if size is None else as_integer(size, "size")
    if length < values.shape[axis]:
        raise Misfit(f"--size {size} is less than the {values.shape[axis]} values in each lane")
    shape = checked_shape(replaced(values.shape, [axis], length))
    if not values.node.size:
        return typed(graph.zeros(shape, values.dtype))
    order = as_asked(indices, INT64).checked()
    columns = [Unsort.of(put_back, [it, order], axis, length, [it.dtype])[0] for it in missing.as_columns(values)]
    return replace(typed(columns[0]), missing=columns[1] if values.missing else None)


def check_range(least: int, greatest: int, length: int) -> None:
    if least < 0 or greatest >= length:
        fix = "; after a sort with --top or --bottom, give the old length with --size" if least >= 0 else ""
        raise Error(f"index {least if least < 0 else greatest} is out of range for a lane of {length}{fix}")


def check_distinct(ordered: Array) -> None:
    if (repeats := ordered[..., 1:] == ordered[..., :-1]).any():
        first = int(ordered[..., 1:][repeats][0])
        raise Error(f"index {first} repeats in a lane, so the indices do not come from a sort")


def put_back(xp: Namespace, values: Array, indices: Array, *, length: int) -> tuple[Array]:
    """Put each value at its index, in lanes of zeros."""
    if not values.size:
        return (xp.zeros((len(values), length), values.dtype),)
    least, greatest = map(int, xp.minmax(indices))
    check_range(least, greatest, length)
    if values.shape[1] == length <= FEW_COLUMNS and values.itemsize <= 8:
        keys = indices.astype(xp.int8)
        lanes, ordered = exchanged(xp, keys, [values, keys], length)
        check_distinct(ordered)
        return (lanes,)
    lanes, taken = (xp.zeros((len(values), length), dtype) for dtype in (values.dtype, bool))
    places = row_major(xp, flat_places(xp, indices, length)).reshape(-1)
    taken.reshape(-1)[places] = True
    if xp.count_nonzero(taken) < places.size:
        check_distinct(xp.sort(indices))
    lanes.reshape(-1)[places] = row_major(xp, values).reshape(-1)
    return (lanes,)


class Unsort(LaneOperation):
    def in_pieces(self, plan: Planning, args: list[Node]) -> list[Node]:
        budget, like = plan.budget, graph.zeros((*args[0].shape[:-1], self.length), self.dtype)

        def by_sorting(values: Node, indices: Node) -> Later[list[Node]]:
            return SpreadOut(sorted_in_runs(budget, indices, values, descending=False, indices=True), like.shape)

        def by_scattering(values: Node, indices: Node) -> Later[list[Node]]:
            return Later(
                lambda done, *args: done or by_sorting(*args), Scatter(values, indices, like.shape), values, indices
            ).seldom_reading()

        fits = plan.has_large_room(like.size * (like.dtype.itemsize + 1))
        ways = {by_scattering: cost.INTO_MEMORY if fits else inf, by_sorting: 2 * cost.THROUGH_SCRATCH}
        return awaited(cost.cheapest(ways)(*args), [like])


class Scatter(Job[list[Node] | None]):
    """Put each value straight in its place. Gives None if an index repeats, which sorting then finds."""

    reason = "to put each value in its place, in memory"

    def __init__(self, values: Node, indices: Node, shape: Shape) -> None:
        super().__init__(values, indices)
        self._shape = shape

    def on_blocks(self, plan: Planning) -> Work:
        shape, values = self._shape, self.nodes[0]
        # Only the places of zeros need marking. The others show by themselves, which saves a cache miss for each.
        lanes, zeros = (plan.temporary(shape, dtype, is_large=True) for dtype in (values.dtype, BOOL))

        def place(blocks: Blocks) -> None:
            for region, (elements, indices) in blocks:
                check_range(int(indices.min()), int(indices.max()), shape[-1])
                for lane, local in zip(single_lanes(region), np.ndindex(indices.shape[:-1]), strict=True):
                    at = tuple(axis.start for axis in lane)
                    lanes.array[at][indices[local]] = elements[local]
                    zeros.array[at][indices[local][~is_nonzero(np, elements[local])]] = True

        def count(tasks: Iterator[None], workspace: Workspace) -> list[Node] | None:
            run_through(tasks, workspace)
            cuts = map(as_index, Grid(whole(shape), slab(shape, workspace.budget.block_bytes // 4)))
            taken = sum(np.count_nonzero(is_nonzero(np, lanes.array[cut]) | zeros.array[cut]) for cut in cuts)
            return [Source(lanes)] if taken == values.size else None

        return OnBlocks(place, count, usual=[Source(lanes)])


class SpreadOut(Job[list[Node]]):
    """Write values that are in the order of their indices, with zeros between them."""

    reason = "to spread the values out to their places"

    def __init__(self, indices_and_values: list[Node], shape: Shape) -> None:
        super().__init__(*indices_and_values)
        self._shape = shape

    def on_blocks(self, plan: Planning) -> Work:
        store = plan.temporary(self._shape, self.nodes[1].dtype)
        traversal = Traversal(ordered=True, result_bytes=8 + store.dtype.itemsize)
        return OnBlocks(list, partial(self._write, store), traversal=traversal, outcome=[Source(store)])

    def _write(self, store: Temporary, tasks: Iterator[Blocks], workspace: Workspace) -> None:
        length, step = self._shape[-1], max(1, workspace.budget.block_bytes // store.dtype.itemsize)
        written = 0  # in the current lane
        for region, (positions, elements) in chain.from_iterable(tasks):
            for lane, local in zip(single_lanes(region), np.ndindex(positions.shape[:-1]), strict=True):
                at, written = positions[local], written if region[-1].start else 0
                check_range(int(at[0]), int(at[-1]), length)
                check_distinct(np.append(written - 1, at))
                stop = length if region[-1].stop == self.nodes[0].shape[-1] else int(at[-1]) + 1
                for start in range(written, stop, step):
                    block = np.zeros(min(step, stop - start), store.dtype)
                    inside = slice(*np.searchsorted(at, [start, start + len(block)]))
                    block[at[inside] - start] = elements[local][inside]
                    store.write((*lane, range(start, start + len(block))), block.reshape(*[1] * len(lane), -1))
                written = stop
