"""Fold the slices along an axis into groups, by a code from 0 up for each. Groups, bins and scatters all rest on it.

If a task can hold the states of all groups, it folds its own blocks, and the tasks' states are merged in order. If not,
the slices are gathered in the order of their codes, so that any range of groups can be folded by itself.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import DType
from tensorcli.core.entries import Entries
from tensorcli.core.regions import Region, Shape, changed_at, replaced, shape_of, whole
from tensorcli.core.sparse import Scattered
from tensorcli.core.tensor import Tensor, in_halves
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.computed import Computed, assembled
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Call, Node, Source
from tensorcli.ir.jobs import Blocks, Compute, Job, OnBlocks, OnEntries, Traversal, Work, kept, unchanged
from tensorcli.ir.later import Eventually, Later, awaited
from tensorcli.ir.needs import longest
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.sparsity import may_be_sparse
from tensorcli.ir.temporary import Temporary
from tensorcli.kernels.fold import along, canonical, fold_into, identity, partly_folded

# More sums of a sparse tensor than this are written as CSR.
MOST_DENSE = 1 << 27


def folded_by(name: str, dtype: DType, node: Node, codes: Node, groups: int, axis: int, rest: Any = None) -> Node:
    """By the ufunc `name`, in `dtype`. Each group starts from `rest`, or else from the ufunc's identity."""
    shape, first = changed_at(node.shape, axis, groups), identity(name, dtype) if rest is None else rest
    start = graph.constant(first, dtype)
    return (
        Fold(node, codes, start, shape, name, axis).parts[0] if node.size and groups else graph.broadcast(start, shape)
    )


class Fold(Operation):
    reads_entries = True

    def __init__(self, node: Node, codes: Node, start: graph.Constant, shape: Shape, name: str, axis: int) -> None:
        super().__init__((node, codes), shape, (start.dtype,), ())
        self.name, self.axis, self.first, self.start = name, axis, start, start.value
        self.holds_entries = name == "add" and self.size > MOST_DENSE and may_be_sparse(node)

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        (node, codes), budget = self.args, plan.budget
        room = max(budget.lane_bytes, budget.memory // 8)
        if (stored := plan.entries([node])) and stored.keeps_zeros and budget.allows(32 * codes.size):
            fetching = Compute("to fetch the keys", [codes], "which groups there are")
            if not self.holds_entries and self.size * (self.dtype.itemsize + 8 * (self.name != "add")) <= 2 * room:
                return Later(FoldEntries, self, fetching)
            if self.name in ("add", "logical_or") and not self.start:
                return Later(lambda stored, found: [Source(Regrouped(self, stored, found[0]))], stored, fetching)
        if (state_bytes := self._state_bytes(plan)) > room:
            return [self._in_order(plan)]
        folds = [self]
        for other in plan.ready:
            if isinstance(other, Fold) and other is not self and self._goes_with(other, plan):
                together = sum(it.size * it.dtype.itemsize for it in (*folds, other))
                if max(together, state_bytes + other._state_bytes(plan)) <= room:
                    folds, state_bytes = [*folds, other], state_bytes + other._state_bytes(plan)
        if self.size * self.dtype.itemsize > room:
            plan.evaluator(node), plan.evaluator(codes)  # in a pipe's order, every state would stay open
        own, *others = awaited(FoldBlocks(folds, state_bytes), parts := [it.parts[0] for it in folds])
        for part, found in zip(parts[1:], others, strict=True):
            plan.replace(part, found)
        return [own]

    def _state_bytes(self, plan: Planning) -> int:
        lengths = changed_at(longest(plan.needs(self.args[0])[:3]), self.axis, self.shape[self.axis])
        return prod(lengths) * self.dtype.itemsize

    def _goes_with(self, other: Fold, plan: Planning) -> bool:
        """Whether one pass serves both, as it does for a sum and the count of the cells that are there."""
        is_alike = (other.args[1], other.axis, other.shape) == (self.args[1], self.axis, self.shape)
        is_plain = is_alike and not any(may_be_sparse(it.args[0]) for it in (self, other))
        return is_plain and not any(plan.needs(it.args[0]).costly for it in (self, other))

    def _in_order(self, plan: Planning) -> Node:
        from tensorcli.ops.gather.node import gathered
        from tensorcli.ops.sort.runs import sorted_in_runs

        node, codes = self.args
        is_vector = node.size == codes.size
        payload = graph.reshape(node, codes.shape) if is_vector else None
        rising, moved = kept("to put the keys in order", sorted_in_runs(plan.budget, codes, payload, False, True))
        rows = graph.reshape(moved, node.shape) if is_vector else gathered(node, moved, self.axis)
        return assembled(Segments, [rows, rising], self.shape, self.dtype, self.name, self.axis, self.first)


type States = dict[tuple[int, Region], tuple[Array, int]]  # by fold and part of the result, with their slices' count


class FoldBlocks(Job[list[Node]]):
    reason = "to fold the elements into their groups"

    def __init__(self, folds: Sequence[Fold], state_bytes: int) -> None:
        """They have the same codes, axis and shape."""
        (node, codes), rank = folds[0].args, len(folds[0].shape)
        spread = graph.broadcast(graph.transpose(codes, [0, *[None] * (rank - 1 - folds[0].axis)]), node.shape)
        super().__init__(*(fold.args[0] for fold in folds), spread)
        self._folds, self._state_bytes = folds, state_bytes

    def on_blocks(self, plan: Planning) -> Work:
        axis, starts = self._folds[0].axis, [(fold.name, fold.start) for fold in self._folds]
        groups, stores = self._folds[0].shape[axis], [plan.temporary(it.shape, it.dtype) for it in self._folds]
        return OnBlocks(
            partial(_fold_blocks, starts, axis, groups),
            partial(self._merge, stores),
            unchanged if plan.budget.device is CPU else partial(partly_folded, starts, axis, groups),
            Traversal(False, 0, (axis,), self._state_bytes),
            outcome=[*map(Source, stores)],
        )

    def _merge(self, stores: Sequence[Temporary], tasks: Iterator[States], workspace: Workspace) -> None:
        states: States = {}
        for (which, place), (state, count) in (item for task in tasks for item in task.items()):
            fold = self._folds[which]
            if (which, place) in states:
                earlier, earlier_count = states.pop((which, place))
                state, count = getattr(np, fold.name)(earlier, state, out=earlier), earlier_count + count
            state = np.require(state, requirements="W")  # one that came over a network may not be
            if count < self.nodes[0].shape[fold.axis]:
                states[which, place] = state, count
            else:
                stores[which].write(place, canonical(state))


def _fold_blocks(starts: Sequence[tuple[str, Array]], axis: int, groups: int, blocks: Blocks) -> States:
    states: States = {}
    for region, (*values, codes) in blocks:
        place = changed_at(region, axis, range(groups))
        for which, ((name, start), block) in enumerate(zip(starts, values, strict=True)):
            state, count = states.get((which, place)) or (np.full(shape_of(place), start, start.dtype), 0)
            fold_into(name, state, block, along(codes, axis), axis)
            states[which, place] = state, count + len(region[axis])
    return states


class Segments(Computed):
    """Its arguments are the slices and their codes, in the order of those."""

    def __init__(
        self, plan: Planning, call: Call, args: list[Node], name: str, axis: int, start: graph.Constant
    ) -> None:
        super().__init__(plan, call, args)
        self._name, self._axis, self._start = name, axis, start.value
        needs, share = self.operands[0].needs, args[1].size / self.shape[axis]
        run, chunk = (changed_at(it, axis, max(1, min(self.shape[axis], int(it[axis] / share)))) for it in needs[1:3])
        weight = max(self.dtype.itemsize, needs.weight * share)
        self.needs = needs._replace(run=run, chunk=chunk, weight=weight, costly=True)

    def read(self, region: Region) -> Array:
        (rows, codes), axis, groups = self.operands, self._axis, region[self._axis]
        hull = changed_at(region, axis, range(groups[0], groups[-1] + 1))
        if groups.step > 1 and len(groups) > 1 and prod(shape_of(hull)) * self.dtype.itemsize > self.budget_bytes:
            return in_halves(self.read, region, axis)
        every = range(codes.shape[0])
        first, stop = (
            bisect_left(every, code, key=lambda at: codes.read((every[at : at + 1],))[0])
            for code in (groups[0], groups[-1] + 1)
        )
        state = np.full(shape_of(hull), self._start, self.dtype)
        across = prod(replaced(shape_of(region), [axis], 1)) * max(8, rows.needs.weight)
        step = max(1, int(self.budget_bytes // across))
        for at in (every[start : min(stop, start + step)] for start in range(first, stop, step)):
            local = np.subtract(codes.read((at,)), groups[0], dtype=np.int64)
            fold_into(self._name, state, rows.read(changed_at(region, axis, at)), local, axis)
        return canonical(state)[changed_at((slice(None),) * state.ndim, axis, slice(None, None, groups.step))]


def _places(
    shape: Shape, axis: int, groups: int, codes: Array, entries: Entries, blocks: list[Array]
) -> tuple[Array, Array]:
    """Each entry's row-major position in the result, and its value."""
    if axis == len(shape) - 1:
        return entries.each_row(entries.rows * groups) + codes.take(entries.cols, mode="wrap"), blocks[0]
    rest, inner = np.divmod(entries.rows, prod(shape[axis + 1 : -1]))
    outer, along = np.divmod(rest, shape[axis])
    rows = (outer * groups + codes[along]) * prod(shape[axis + 1 : -1]) + inner
    return entries._replace(rows=rows).positions(shape[-1]), blocks[0]


class FoldEntries(Job[list[Node]]):
    """There is one state, which the calling thread keeps."""

    reason, takes_entries = "to fold the stored entries into their groups", True

    def __init__(self, fold: Fold, fetched: list[Array]) -> None:
        super().__init__(fold.args[0])
        self._fold, self._codes = fold, fetched[0].astype(np.int64)

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work:
        fold = self._fold
        store = plan.temporary(fold.shape, fold.dtype, plan.has_large_room(fold.size * fold.dtype.itemsize))
        visit = partial(_places, self.nodes[0].shape, fold.axis, fold.shape[fold.axis], self._codes)
        return OnEntries(visit, partial(self._collect, store), outcome=[Source(store)])

    def _collect(self, store: Temporary, pieces: Iterator[tuple[Array, Array]], workspace: Workspace) -> None:
        fold, join = self._fold, getattr(np, self._fold.name)
        state, counts = np.full(fold.shape, fold.start), None if fold.name == "add" else np.zeros(fold.shape, np.int64)
        for places, values in pieces:
            join.at(state.reshape(-1), places, values.astype(fold.dtype, copy=False))
            if counts is not None:
                np.add.at(counts.reshape(-1), places, 1)
        if counts is not None:  # a zero that is not stored takes part too
            sizes = np.bincount(self._codes, minlength=fold.shape[fold.axis])
            join(
                state,
                fold.dtype.type(0),
                out=state,
                where=counts < sizes.reshape(-1, *[1] * (state.ndim - 1 - fold.axis)),
            )
        store.write(whole(fold.shape), canonical(state))


class Regrouped(Scattered):
    """Sums that are too many to hold, and are sparse. Entries that meet in one place add up."""

    def __init__(self, fold: Fold, stored: StoredEntries, codes: Array) -> None:
        super().__init__(stored.tensor.name, fold.shape, fold.dtype, stored.tensor.stored)
        self._source = stored
        self._visit = partial(_places, stored.functions.shape, fold.axis, fold.shape[fold.axis], codes.astype(np.int64))

    def parts(self) -> Iterable[Tensor]:
        return (self._source.tensor,)

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        return workspace.run(self._source.visited(workspace.budget, self._visit))
