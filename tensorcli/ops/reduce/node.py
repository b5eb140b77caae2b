"""A reduction as a node."""

from tensorcli.core.regions import Axes
from tensorcli.core.sparse import Scattered
from tensorcli.ir import graph
from tensorcli.ir.computed import Assembly
from tensorcli.ir.graph import Node, Part, Reduce, Source
from tensorcli.ir.later import Eventually
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.reducer import Reducer


def reduced(reducer: Reducer, node: Node, axes: Axes) -> list[Node]:
    """The parts of a reduction. CSC is reduced as it is stored, unless the order of the elements matters."""
    if any(isinstance(it, Part) and isinstance(it.call, Assembly) for it in (node, *node.args[:1])):
        from tensorcli.ops.windows import folded_by_doubling

        if doubled := folded_by_doubling(reducer, node, axes):
            return [doubled]
    stored = node.tensor.transposed if isinstance(node, Source) and isinstance(node.tensor, Scattered) else None
    if stored is None or len(node.shape) != 2 or (reducer.in_order and len(axes) > 1):
        return Reduction(reducer, node, axes).parts
    parts = Reduction(reducer, Source(stored), tuple(1 - axis for axis in reversed(axes))).parts
    return [graph.transpose(part, (1, 0)) for part in parts]


class Reduction(Reduce, Operation):
    """It is lowered only if its argument is sparse."""

    reads_entries = True

    def lower(self, plan: Planning) -> Eventually[list[Node]] | None:
        from tensorcli.ops.reduce.sparse import lowered

        return lowered(self, plan)
