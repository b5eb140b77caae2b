"""`sort` and `argsort`."""

from copy import replace
from functools import partial
from typing import Any

from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.ir.graph import Node
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import Eventually
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value, as_result
from tensorcli.ops.arguments import as_flag, as_integer
from tensorcli.ops.elementwise import missing
from tensorcli.ops.reduce.reducing import along_one_axis
from tensorcli.ops.sort.kernels import sort_block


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


def top_k(a: Any, k: Any, /, *, axis: Any = -1, mode: Any = "largest", sorted: Any = True) -> tuple[Value, ...]:
    if mode not in ("largest", "smallest") or (count := as_integer(k, "k")) < 0:
        raise Error("top_k takes a k that is not negative, and the mode 'largest' or 'smallest'")
    return tuple(sorted_lanes(a, axis, mode == "largest", True, True, count))


class Sort(LaneOperation):
    """Most sorts fit in a block, and need not import the ways for those that do not."""

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        from tensorcli.ops.sort import ways

        return ways.cheapest(self, plan, by_whole_lanes=partial(super().lower, plan))

    def in_pieces(self, plan: Planning, args: list[Node]) -> list[Node]:
        from tensorcli.ops.sort import ways

        return ways.by_merging(self, plan, args[0])
