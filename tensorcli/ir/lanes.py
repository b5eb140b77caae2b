"""Operations on whole lanes. Inside a block they are one kernel; this is what happens when no block can hold them."""

from collections.abc import Hashable, Sequence

from tensorcli.core.dtypes import DType
from tensorcli.ir import graph
from tensorcli.ir.graph import Kernel, Lanes, Node, Source
from tensorcli.ir.jobs import kept
from tensorcli.ir.later import Eventually
from tensorcli.ir.operation import Operation, Planning

# A hint that a call's arguments lie as well as they can, so that it runs inside a block whatever that takes.
PLACED = "placed"


class LaneOperation(Lanes, Operation):
    """The kernel takes 2-D blocks, one lane to a row, and returns a tuple of the same.

    It is also given its options and `length`, that of a result's lanes. The blocks are row-major, or column-major if
    they have few columns. For longer lanes than a block holds, fill in `in_pieces`, which gets them along the last
    axis; or `lower`, if the work can be done along any axis as it lies.
    """

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        args: Sequence[Node],
        axis: int,
        length: int,
        results: Sequence[DType],
        /,
        **options: Hashable,
    ) -> list[Node]:
        return cls(kernel, tuple(args), axis, length, tuple(results), tuple(options.items()), frozenset()).parts

    def hinted(self, hint: str, args: Sequence[Node] = (), axis: int | None = None) -> list[Node]:
        """The parts of the same call with one more hint, perhaps on other arguments."""
        args, axis = tuple(args or self.args), self.axis if axis is None else axis
        return type(self)(self.kernel, args, axis, self.length, self.dtypes, self.options, self.hints | {hint}).parts

    def in_pieces(self, plan: Planning, args: list[Node]) -> list[Node] | None:
        """The parts, for lanes along the last axis that are too long for a block. None if they cannot be cut."""
        return None

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        """The work is done on lanes that lie along the last axis, and the result is turned back."""
        order = [*(axis for axis in range(len(self.shape)) if axis != self.axis), self.axis]
        args = [graph.transpose(plan.resolve(arg), order) for arg in self.args]
        is_stored = all(isinstance(arg, Source) and not arg.tensor.chunks for arg in args)
        if any(
            needs.costly or max(needs.run[:-1] + needs.chunk[:-1], default=1) > 1 for needs in map(plan.needs, args)
        ):
            args, is_stored = kept("to lay each lane in one piece", args), True
        lanes = (node.shape[-1] * node.dtype.itemsize for node in (*args, graph.transpose(self.parts[-1], order)))
        if max(lanes) <= plan.budget.lane_bytes or not (parts := self.in_pieces(plan, args)):
            args = args if is_stored else kept("to lay each lane in one piece", args)
            parts = self.hinted(PLACED, args, len(order) - 1)
            if self.axis != len(order) - 1:  # in memory they can be turned back without one more copy
                is_large = plan.has_large_room(sum(part.size * part.dtype.itemsize for part in parts))
                parts = kept("to work on whole lanes", parts, is_large)
        return [graph.untranspose(part, order) for part in parts]
