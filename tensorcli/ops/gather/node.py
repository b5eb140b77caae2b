"""A gather as a node, and the choice among the ways to do it.

Few picks, long slices and picks that follow each other are read straight from the source. Many short ones are taken
from a copy in memory. If that has no room, they are first gathered band by band, in the order of the source, so that
each band is read once. A block of the result is then one run from each band of that copy.
"""

from math import prod

from tensorcli.core.dtypes import INT64
from tensorcli.core.regions import Shape, changed_at, checked_shape, replaced
from tensorcli.ir import graph
from tensorcli.ir.computed import is_in_memory
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import kept
from tensorcli.ir.later import Eventually
from tensorcli.ir.needs import longest
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.sparsity import may_be_sparse
from tensorcli.ops.gather.dense import BAND, Gathered, Pattern, positions_in_a_call

MOST_BANDS = 1024


def gathered(node: Node, places: Node, axis: int, is_local: bool = False) -> Node:
    """`places` are integers in range. If they are local, neighbours among them mostly lie near each other."""
    shape = checked_shape(changed_at(node.shape, axis, *places.shape))
    if not prod(shape) or not node.size:
        return graph.zeros(shape, node.dtype)
    return Gather(node, places, shape, axis, Pattern.LOCAL if is_local else Pattern.SCATTERED).parts[0]


class Gather(Operation):
    reads_entries = nests = True

    def __init__(self, node: Node, places: Node, shape: Shape, axis: int, pattern: Pattern) -> None:
        super().__init__((node, places), shape, (node.dtype,), ())
        self.axis, self.pattern, self.holds_entries = axis, pattern, len(places.shape) == 1 and may_be_sparse(node)

    def of(self, node: Node, places: Node, pattern: Pattern | None = None) -> list[Node]:
        shape = changed_at(node.shape, self.axis, *places.shape)
        return Gather(node, places, shape, self.axis, pattern or self.pattern).parts

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        (node, places), axis, budget = map(plan.resolve, self.args), self.axis, plan.budget
        if len(places.shape) == 1 and (stored := plan.entries([node])):
            from tensorcli.ops.gather import sparse

            if picked := sparse.picked(stored, places, axis, budget):
                return picked
        needs, own, nbytes = plan.needs(node), plan.needs(places), node.size * node.dtype.itemsize
        if own.costly or own.chunk_weight:
            return self.of(node, kept("to fetch the places to pick", [places])[0])
        reads = places.size * positions_in_a_call(node, needs, axis) / node.shape[axis]  # of the whole source
        across = prod(replaced(longest(needs[:3]), [axis], 1)) * needs.weight
        has_whole_lanes = across * max(node.shape[axis], places.size) <= budget.tile_bytes
        if needs.span[axis] > 1 and not has_whole_lanes:
            return self.of(kept("to work on whole lanes", [node], plan.has_large_room(nbytes))[0], places)
        is_direct = reads <= 2 or has_whole_lanes or is_in_memory(node)
        is_awkward, repeats = not is_direct and self.pattern is not Pattern.BANDED, places.size > 2 * node.shape[axis]
        wants_a_copy = is_awkward and (self.pattern is Pattern.SCATTERED or repeats)
        is_small = repeats and nbytes <= budget.lane_bytes and not is_in_memory(node)  # blocks are then free
        if (wants_a_copy or is_small) and plan.has_large_room(nbytes):
            return self.of(kept("to pick from it in memory", [node], is_large=True)[0], places)
        if wants_a_copy and needs.costly:
            return self.of(kept("to compute once what many blocks need", [node])[0], places)
        if is_awkward:
            band = max(2, needs.chunk[axis], int(BAND * budget.lane_bytes // across))
            if (
                self.pattern is Pattern.SCATTERED
                and reads > 2 * places.size / node.shape[axis]
                and band < node.shape[axis]
            ):
                return self._by_bands(plan, node, places, band, min(MOST_BANDS, band // needs.run[axis] * 4))
        return [Source(Gathered(plan, self, node, places, axis, Pattern.LOCAL if has_whole_lanes else self.pattern))]

    def _by_bands(self, plan: Planning, node: Node, places: Node, band: int, fan: int) -> list[Node]:
        """If there are more bands than `fan`, their runs would be too short, so bands of bands come first."""
        from tensorcli.ops.sort.runs import sorted_in_runs

        def in_order(keys: Node, payload: Node | None) -> Node:
            return sorted_in_runs(plan.budget, keys, payload, descending=False, indices=True)[1]

        lengths = [band]
        while lengths[-1] * max(4, fan) < node.shape[self.axis]:
            lengths.append(lengths[-1] * max(4, fan))
        flat, ways_back = graph.cast(graph.reshape(places, (places.size,)), INT64), []
        for length in reversed(lengths):
            bands = graph.ufunc("floor_divide", [flat, graph.constant(length, INT64)], INT64)
            ways_back.append(in_order(in_order(bands, None), None))
            flat = in_order(bands, flat)
        for way_back in reversed(ways_back):
            (node,), flat = kept("to gather band by band", self.of(node, flat, Pattern.BANDED)), way_back
        return self.of(node, graph.reshape(flat, places.shape), Pattern.BANDED)
