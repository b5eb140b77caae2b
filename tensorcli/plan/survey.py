"""Find the barriers in a graph: the nodes that need a pass of their own before the rest can be fused."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from tensorcli.core.budget import Budget
from tensorcli.core.regions import Shape, replaced, shape_of
from tensorcli.core.sparse import Scattered
from tensorcli.ir.computed import Computed
from tensorcli.ir.graph import ArgsOf, Call, Constant, Lanes, Map, Node, Part, Reduce, Source, View, walk
from tensorcli.ir.lanes import PLACED
from tensorcli.ir.later import Awaited
from tensorcli.ir.needs import Needs, combined, longest, no_needs, run_shape
from tensorcli.ir.sparsity import note_sparse
from tensorcli.kernels import elementwise
from tensorcli.plan.blocks import FEW

# A request to a server should be so many times as long as a read of a file.
REQUEST_RUNS = 32


class Choices(NamedTuple):
    """What the planner has settled against the first look of things."""

    dense: frozenset[Node] = frozenset()  # reductions of sparse tensors that need every element after all
    apart: frozenset[Node] = frozenset()  # nodes that fit in a block, but not beside the rest of their pass


class Survey:
    """`needs` holds every node that can be computed now, and `barriers` what the others are waiting for."""

    def __init__(self, budget: Budget, roots: Iterable[Node], args_of: ArgsOf, choices: Choices) -> None:
        self.budget, self.args_of, self._choices = budget, args_of, choices
        self.sparse: dict[Node, Node] = {}
        self.needs: dict[Node, Needs] = {}
        self.barriers: dict[Node, None] = {}  # an ordered set
        for node in walk(roots, args_of):
            args = args_of(node)
            note_sparse(self.sparse, node, args, combinations=True)
            if apart := [arg for arg in args if isinstance(arg, Part) and arg in choices.apart and arg in self.needs]:
                self.barriers.update(dict.fromkeys(apart))
            elif all(arg in self.needs for arg in args) and (needs := self._needs(node, args)):
                self.needs[node] = needs._replace(weight=max(needs.weight, node.dtype.itemsize))

    def _needs(self, node: Node, args: Sequence[Node]) -> Needs | None:
        match node:
            case _ if node.size == 0 or (not any(arg.size for arg in args) and not isinstance(node, Source | Awaited)):
                return no_needs(node.shape, 1)
            case Call() if node in self._choices.apart:
                pass
            case Source() if not isinstance(node.tensor, Scattered):
                return self._source(node)
            case Map():
                return self._map(node, args)
            case View():
                return self._view(node, args[0])
            case Part():
                return self.needs[args[0]]
            case Reduce() | Lanes() if not self.is_sparse_reduction(node) and self._fits(
                node, needs := self.call_needs(node)
            ):
                return needs
        self.barriers[node] = None
        return None

    def is_sparse_reduction(self, node: Node) -> bool:
        return isinstance(node, Reduce) and self.args_of(node)[0] in self.sparse and node not in self._choices.dense

    def _source(self, node: Source) -> Needs:
        tensor, itemsize = node.tensor, node.dtype.itemsize
        if isinstance(tensor, Computed):
            return tensor.needs.of_a_source(self.budget)
        needs = no_needs(node.shape, itemsize)
        if tensor.chunks:
            chunk = tuple(map(min, tensor.chunks, node.shape, strict=True))
            return needs._replace(chunk=chunk, chunk_weight=itemsize, largest_chunk=prod(tensor.chunks) * itemsize)
        if tensor.order is not None:
            weight = itemsize / REQUEST_RUNS if self.budget.waits_for_servers else itemsize
            return needs._replace(run=run_shape(self.budget, node.shape, weight, tensor.order))
        return needs

    def _view(self, node: View, arg: Node) -> Needs:
        needs = self.needs[arg]

        def thinned(lengths: Shape) -> Shape:
            return tuple(min(len(axis), -(-n // abs(axis.step))) for axis, n in zip(node.region, lengths, strict=True))

        span = tuple(map(min, needs.span, shape_of(node.region), strict=True))
        needs = needs.scaled(prod(needs.span) / prod(span))  # part of a lane costs as much as all of it
        return needs._replace(span=span, run=thinned(needs.run), chunk=thinned(needs.chunk)).rearranged(node.axes)

    def _map(self, node: Map, args: Sequence[Node]) -> Needs | None:
        parts: dict[Node, Needs | None] = {}
        for arg in args:
            needs = self.needs[arg].rearranged(_aligned(arg, node))
            parts[arg] = needs if arg.size == node.size else self._stretched(node, arg, needs)
        if None in parts.values():
            return None
        needs = combined([no_needs(node.shape, 1), *filter(None, parts.values())])
        largest = max(args, key=lambda arg: arg.size)
        if prod(needs.run) == 1 and largest.size * largest.dtype.itemsize > self.budget.tile_bytes:
            # All are broadcast, so blocks suit the reads of the largest, and use each of those a few times.
            lengths = zip(node.shape, _aligned(largest, node), strict=True)
            runs = (min(length, FEW) if axis is None else self.needs[largest].run[axis] for length, axis in lengths)
            needs = needs._replace(run=tuple(runs))
        spans = {arg: part.span_bytes for arg, part in parts.items() if part and prod(part.span) > 1}
        if len(spans) > 1 and needs.span_bytes > 2 * max(self.budget.lane_bytes, *spans.values()):
            self.barriers[min(spans, key=lambda arg: arg.size)] = None  # lanes that cross each other
            return None
        return needs

    def _stretched(self, node: Map, arg: Node, needs: Needs) -> Needs | None:
        """A broadcast argument is computed again for each block, unless a block spans the axes that it lacks."""
        budget, trivial = self.budget, no_needs(node.shape, 1)
        padded = (1,) * (len(node.shape) - len(arg.shape)) + arg.shape
        spanned = tuple(length if own == 1 else 1 for length, own in zip(node.shape, padded, strict=True))
        stretched = needs.scaled(arg.size / node.size)._replace(span=longest([needs.span, spanned]))
        if needs.costly:
            if stretched.run_bytes <= budget.tile_bytes and stretched.chunks_fit(budget, stretched.span):
                return stretched
        elif not needs.chunk_weight:
            # A block holds several uses of each element if it spans the lacking axes, or else if the argument is small.
            first = next((axis for axis, length in enumerate(spanned) if length > 1), 0)
            few_bytes = budget.block_bytes // 16
            is_shared = (
                prod(node.shape[first:]) * needs.weight <= budget.tile_bytes or arg.size * needs.weight <= few_bytes
            )
            seldom_repeated = is_shared and prod(spanned) * needs.weight <= few_bytes
            too_large_to_keep = arg.size * arg.dtype.itemsize > budget.lane_bytes
            if seldom_repeated or too_large_to_keep or self._is_at_hand(arg):
                return trivial
        self.barriers[arg] = None
        return None

    def _is_at_hand(self, node: Node) -> bool:
        """Whether keeping a copy of `node` would gain nothing."""
        while isinstance(node, View) or (isinstance(node, Map) and node.kernel is elementwise.broadcast):
            (node,) = self.args_of(node)
        return isinstance(node, Source | Constant)

    def call_needs(self, call: Call) -> Needs:
        """The needs of a reduction or lane kernel that runs inside a block."""
        kept = [None if axis in call.axes else axis for axis in range(len(call.shape))]
        args = [self.needs[arg].rearranged(kept).scaled(arg.size / call.size) for arg in self.args_of(call)]
        needs = combined(args)._replace(costly=True)
        if not isinstance(call, Lanes):
            return needs
        weight = max(needs.weight, call.dtype.itemsize)
        return needs._replace(span=replaced(needs.span, call.axes, call.length), weight=weight)

    def _fits(self, call: Call, needs: Needs) -> bool:
        budget = self.budget
        if isinstance(call, Reduce):
            spanned_anyway = self.needs[self.args_of(call)[0]].span_bytes >= needs.span_bytes and prod(needs.run) == 1
            fits = needs.run_bytes <= budget.tile_bytes or spanned_anyway
        else:
            assert isinstance(call, Lanes)
            long = needs.span_bytes > budget.lane_bytes
            # It is the input's lanes that are read, and they may be longer than the result's, as in a top-k.
            length = max(call.length, self.args_of(call)[0].shape[call.axis])
            read = needs.scaled(call.length / length)._replace(span=replaced(needs.span, call.axes, length))
            fits = not long and not read.lies_across_storage(budget)
        return (isinstance(call, Lanes) and PLACED in call.hints) or (fits and needs.chunks_fit(budget, needs.span))


def _aligned(arg: Node, node: Node) -> list[int | None]:
    """The axis of an argument that runs along each of a node's, or None where it is broadcast."""
    added: list[int | None] = [None] * (len(node.shape) - len(arg.shape))
    return added + [None if length == 1 else axis for axis, length in enumerate(arg.shape)]
