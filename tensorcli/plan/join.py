"""Join nodes along an axis."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod

import numpy as np

from tensorcli.core.device import CPU
from tensorcli.core.regions import Region, Shape, checked_shape, overlap, replaced, shape_of
from tensorcli.core.sparse import Scattered
from tensorcli.core.tensor import Array, Tensor
from tensorcli.plan import sparse
from tensorcli.plan.graph import Node, Source
from tensorcli.plan.needs import longest
from tensorcli.plan.planner import Planner
from tensorcli.plan.schedule import Schedule


def join(planner: Planner, nodes: Sequence[Node], axis: int) -> Node:
    """The nodes have one dtype, and one shape but for `axis`. If all are sparse, so is the result."""
    shape = checked_shape(replaced(nodes[0].shape, [axis], sum(node.shape[axis] for node in nodes)))
    if not (parts := [node for node in nodes if node.size]):
        return Source(Joined(planner, nodes, axis, shape))
    forms = [form for node in parts if (form := sparse.form_of(planner, [node])) and not form.fills[0]]
    return Source(
        JoinedEntries(forms, axis, shape) if len(forms) == len(parts) else Joined(planner, parts, axis, shape)
    )


class Joined(Tensor):
    def __init__(self, planner: Planner, nodes: Sequence[Node], axis: int, shape: Shape) -> None:
        self.shape, self.dtype, self._axis = shape, nodes[0].dtype, axis
        self._edges = list(accumulate((node.shape[axis] for node in nodes), initial=0))
        planner.spool_streams(nodes)
        survey, nodes = planner.prepare(nodes), [planner.resolve(node) for node in nodes]
        self._schedules = [Schedule([node], planner.args_of) for node in nodes]
        all_needs = [survey.needs[node] for node in nodes]
        if any(needs.chunk_weight for needs in all_needs):
            self.chunks = longest(needs.chunk for needs in all_needs)
        run, own = all_needs[0].run, nodes[0].shape
        self.order = tuple(sorted(range(len(shape)), key=lambda at: 0 if run[at] == 1 else 1 + (run[at] == own[at])))

    def read(self, region: Region) -> Array:
        axis, edges, positions = self._axis, self._edges, region[self._axis]
        pieces = []
        for index in range(bisect_right(edges, positions[0]) - 1, bisect_left(edges, positions[-1] + 1)):
            _, inside = overlap(positions, edges[index], edges[index + 1])
            own = (*region[:axis], range(edges[index + 1] - edges[index])[inside], *region[axis + 1 :])
            if prod(shape_of(own)):
                pieces += self._schedules[index].run(CPU, own, own, {})
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis)


class JoinedEntries(Scattered):
    def __init__(self, forms: Sequence[sparse.Form], axis: int, shape: Shape) -> None:
        super().__init__("the result", shape, forms[0].fills[0].dtype, sum(form.stored.stored for form in forms))
        self._forms, self._axis = forms, axis

    def pieces(self, entries: int) -> Iterator[tuple[Array, Array]]:
        joint, offset = prod(self.shape[self._axis :]), 0
        for form in self._forms:
            own = prod(form.functions.base.shape[self._axis :])
            for positions, values in sparse.flat_entries(form):
                yield positions + positions // own * (joint - own) + offset, values
            offset += own
