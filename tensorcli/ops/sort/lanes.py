"""`sort` and `argsort`, and the choice among the ways to sort lanes that no block can hold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from tensorcli.core.dtypes import INT64
from tensorcli.core.regions import replaced
from tensorcli.ir import cost, graph
from tensorcli.ir.graph import Node
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import Eventually, awaited
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value, as_result
from tensorcli.ops.arguments import as_flag
from tensorcli.ops.elementwise import missing
from tensorcli.ops.reduce.reducing import along_one_axis
from tensorcli.ops.sort import one_lane
from tensorcli.ops.sort.kernels import sort_block
from tensorcli.ops.sort.runs import SortRuns, sorted_in_runs
from tensorcli.ops.take import take


def sorted_lanes(
    a: Any, axis: Any, descending: bool, values: bool, indices: bool, most: int | None = None
) -> list[Value]:
    """The `most` first of each lane in stable order: their values, their indices, or both."""
    given = as_result(a)
    over, axis = along_one_axis(missing.with_gaps(given) if given.missing else given, axis)
    value, length = over.value, over.count if most is None else min(most, over.count)
    results = [value.dtype] * values + [INT64] * indices
    parts = Sort.of(
        sort_block, [value.node], axis, length, results, descending=descending, values=values, indices=indices
    )
    in_order = replace(over.result(parts[0], value.bounds), nominal=value.nominal)
    if given.missing and values:
        in_order = missing.from_gaps(in_order, given)
    return [in_order] * values + [over.result(parts[-1], (0, max(0, over.count - 1)))] * indices


def sort(
    indices: bool, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = False
) -> Value:
    """`kind` and `stable` are accepted so that pasted code works: every sort is stable."""
    return sorted_lanes(a, axis, as_flag(descending, "descending"), not indices, indices)[0]


class Sort(LaneOperation):
    @property
    def _descending(self) -> bool:
        return bool(dict(self.options)["descending"])

    @property
    def _indices(self) -> bool:
        return bool(dict(self.options)["indices"])

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        """Each way has its cost for a byte, beyond that of reading it."""
        ways: dict[Callable[[], Eventually[list[Node]]], float] = {}
        if way := one_lane.way(self, plan):
            ways[way] = cost.INTO_MEMORY
        if segment := self._segment(plan):
            ways[partial(self._top, segment)] = cost.THROUGH_SCRATCH * self.length / segment
        ways[partial(super().lower, plan)] = cost.THROUGH_SCRATCH
        return cost.cheapest(ways)()

    def in_pieces(self, plan: Planning, args: list[Node]) -> list[Node]:
        parts = sorted_in_runs(plan.budget, args[0], None, self._descending, self._indices)[-len(self.dtypes) :]
        typed_parts = map(graph.cast, parts, self.dtypes, strict=True)
        return [graph.along(part, len(self.shape) - 1, range(self.length)) for part in typed_parts]

    def _segment(self, plan: Planning) -> int | None:
        """How much of each lane a block can take, if that is many times what is kept of it."""
        needs, budget = plan.needs(self.args[0]), plan.budget
        across = prod(replaced(needs.run, [self.axis], 1)) * max(needs.weight, 8)
        segment = int(min(max(64 * self.length, 2 * budget.block_bytes // across), budget.tile_bytes // across))
        return segment if 8 * self.length <= segment < self.args[0].shape[self.axis] else None

    def _top(self, segment: int) -> list[Node]:
        """The first few of a long lane are among the first few of its segments."""
        axis, count, descending, indices = self.axis, self.length, self._descending, self._indices
        job = SortRuns(self.args[0], None, axis, segment, count, descending, indices)
        values, *origins = awaited(job, job.like)
        results = [values.dtype, INT64][: 1 + indices]
        parts = Sort.of(sort_block, [values], axis, count, results, descending=descending, indices=indices)
        if indices:
            parts[1:] = LaneOperation.of(take, [graph.cast(origins[0], INT64), parts[1]], axis, count, [INT64])
        return parts[-len(self.dtypes) :]
