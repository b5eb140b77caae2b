"""Goals that do the same element-wise work on tensors of one shape, as the layers of a model do, become one goal.

Their inputs are stacked along a new first axis. There is then one plan and one compiled loop for them all, and a block
holds many small tensors.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from tensorcli.core.arrays import Array
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Sink, Stacked
from tensorcli.ir.graph import Constant, Map, Node, Source, args_as_written, tensor_of, walk
from tensorcli.ir.jobs import Goal

FEWEST = 4


def together(goals: Sequence[Goal]) -> tuple[list[Goal], list[Goal]]:
    """The goals that stand for several, and those that are left."""
    kinds: dict[Hashable, list[tuple[Goal, list[Node]]]] = {}
    for goal in goals:
        nodes = [*walk([goal.node], args_as_written)]
        kinds.setdefault(_kind(goal, nodes) or goal, []).append((goal, nodes))
    left = {goal for alike in kinds.values() if len(alike) < FEWEST for goal, _ in alike}
    return [_stacked(alike) for alike in kinds.values() if len(alike) >= FEWEST], [it for it in goals if it in left]


def _kind(goal: Goal, nodes: list[Node]) -> Hashable:
    """What is the same for goals that differ only in their tensors. None for one that must stay by itself."""
    shape, numbers, parts = goal.node.shape, {node: number for number, node in enumerate(nodes)}, list[Hashable]()
    if not shape or not goal.node.size or any(sink.sequential or sink.chunks for sink in goal.sinks):
        return None
    for node in nodes:
        if isinstance(node, Constant):
            parts.append(node)
        elif type(node) is Map and node.shape == shape:
            options = tuple(option for option in node.options if option[0] != "context")
            parts.append((node.kernel, node.dtype, options, *(numbers[arg] for arg in node.args)))
        elif (
            isinstance(node, Source)
            and node.shape == shape
            and not (node.holds_entries or node.tensor.stream or node.tensor.chunks)
        ):
            parts.append((node.dtype, node.tensor.order))
        else:
            return None
    return shape, *parts


def _stacked(alike: Sequence[tuple[Goal, list[Node]]]) -> Goal:
    (first, nodes), new = alike[0], dict[Node, Node]()
    for number, node in enumerate(nodes):
        if isinstance(node, Map):
            args = tuple(new.get(arg, arg) for arg in node.args)
            new[node] = Map(node.kernel, args, (len(alike), *node.shape), node.dtype, node.options, node.located)
        elif isinstance(node, Source):
            new[node] = Source(Stacked([tensor_of(own[number]) for _, own in alike]))
    label = f"{first.label} and {len(alike) - 1:,} like it" if first.label else ""
    return Goal(new[first.node], (_Unstacking([goal.sinks for goal, _ in alike]),), label)


class _Unstacking(Sink):
    def __init__(self, sinks: Sequence[Sequence[Sink]]) -> None:
        self._sinks = sinks

    def write(self, region: Region, block: Array) -> list[tuple[Sink, Any]]:
        pairs = zip(region[0], block, strict=True)
        return [(sink, sink.write(region[1:], own)) for place, own in pairs for sink in self._sinks[place]]

    def append(self, piece: list[tuple[Sink, Any]]) -> None:
        for sink, own in piece:
            if own is not None:
                sink.append(own)
