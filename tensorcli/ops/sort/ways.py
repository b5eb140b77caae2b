"""The ways to sort lanes that no block can hold, and the choice among them."""

from collections.abc import Callable
from functools import partial
from math import prod

from tensorcli.core.dtypes import INT64
from tensorcli.core.regions import replaced
from tensorcli.ir import cost, graph
from tensorcli.ir.graph import Node
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import Eventually, awaited
from tensorcli.ir.operation import Planning
from tensorcli.ops.sort import one_lane
from tensorcli.ops.sort.runs import SortRuns, sorted_in_runs
from tensorcli.ops.take import taken

type Way = Callable[[], Eventually[list[Node]]]


def cheapest(sort: LaneOperation, plan: Planning, by_whole_lanes: Way) -> Eventually[list[Node]]:
    """Each way has its cost for a byte, beyond that of reading it."""
    ways: dict[Way, float] = {}
    if way := one_lane.way(sort, plan):
        ways[way] = cost.INTO_MEMORY
    if segment := _segment(sort, plan):
        ways[partial(_top, sort, segment)] = cost.THROUGH_SCRATCH * sort.length / segment
    ways[by_whole_lanes] = cost.THROUGH_SCRATCH
    return cost.cheapest(ways)()


def by_merging(sort: LaneOperation, plan: Planning, lanes: Node) -> list[Node]:
    parts = sorted_in_runs(plan.budget, lanes, None, *_descending_and_indices(sort))[-len(sort.dtypes) :]
    typed_parts = map(graph.cast, parts, sort.dtypes, strict=True)
    return [graph.along(part, len(sort.shape) - 1, range(sort.length)) for part in typed_parts]


def _descending_and_indices(sort: LaneOperation) -> tuple[bool, bool]:
    options = dict(sort.options)
    return bool(options["descending"]), bool(options["indices"])


def _segment(sort: LaneOperation, plan: Planning) -> int | None:
    """How much of each lane a block can take, if that is many times what is kept of it."""
    needs, budget = plan.needs(sort.args[0]), plan.budget
    across = prod(replaced(needs.run, [sort.axis], 1)) * max(needs.weight, 8)
    segment = int(min(max(64 * sort.length, 2 * budget.block_bytes // across), budget.tile_bytes // across))
    if needs.costly:  # it is cheaper to compute in thinner blocks than to store
        segment = max(segment, min(8 * sort.length, budget.tile_bytes // 8))
    return segment if 8 * sort.length <= segment < sort.args[0].shape[sort.axis] else None


def _top(sort: LaneOperation, segment: int) -> list[Node]:
    """The first few of a long lane are among the first few of its segments."""
    axis, count, (descending, indices) = sort.axis, sort.length, _descending_and_indices(sort)
    job = SortRuns(sort.args[0], None, axis, segment, count, descending, indices)
    values, *origins = awaited(job, job.like)
    results = [values.dtype, INT64][: 1 + indices]
    parts = sort.of(sort.kernel, [values], axis, count, results, descending=descending, indices=indices)
    if indices:
        parts[1] = taken(graph.cast(origins[0], INT64), parts[1], axis)
    return parts[-len(sort.dtypes) :]
