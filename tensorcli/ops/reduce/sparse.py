"""Reduce a sparse tensor from its entries. Only lanes that have some are visited, so the result is sparse too."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import FLOAT64, INT64, DType
from tensorcli.core.entries import Entries, segment_starts
from tensorcli.core.regions import Axes, Shape, replaced
from tensorcli.core.sparse import Coo
from tensorcli.core.workspace import Spool, Workspace
from tensorcli.ir import graph
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node, Reduce, Source
from tensorcli.ir.jobs import Job, OnEntries, Work
from tensorcli.ir.later import Eventually
from tensorcli.ir.operation import Planning
from tensorcli.ir.reducer import Reducer, State
from tensorcli.kernels.fold import fold_into, identity
from tensorcli.kernels.order import stable_order
from tensorcli.ops.reduce.reducers import Moments

# What an unfinished lane takes, with the copies made while merging.
LANE_BYTES = 256


class Partial(NamedTuple):
    """What is known of some lanes. The first gap in a lane is after the unbroken run of entries at its start."""

    lanes: Array
    count: Array  # of entries
    first: Array  # the index of the first entry
    unbroken: Array  # how many entries follow each other from there without a gap
    state: State

    def at(self, index: Array) -> Partial:
        lanes, count, first, unbroken, *state = (_picked(part, index) for part in (*self[:4], *self.state))
        return Partial(lanes, count, first, unbroken, tuple(state))


def _picked(figures: Array, index: Array) -> Array:
    if isinstance(index, slice):
        return figures[index]
    return figures.take(index, mode="wrap") if figures.strides[0] else figures  # all alike, in any order


class ReduceEntries(Job[list[Node]]):
    reason, decides, takes_entries = "to reduce the stored entries", "how many lanes have entries", True

    def __init__(self, call: Reduce, in_order: bool) -> None:
        """`in_order` is for lanes that follow each other, so that each is complete when the next begins."""
        super().__init__(*call.args)
        self._call, self._in_order = call, in_order

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work:
        call = self._call
        return OnEntries(
            partial(_reduce_entries, call.reducer, call.args[0].shape, call.axes, call.dtype),
            partial(self._collect, stored),
        )

    def _collect(self, stored: StoredEntries, pieces: Iterator[Partial | None], workspace: Workspace) -> list[Node]:
        call, reducer = self._call, self._call.reducer
        length, (fill,) = call.args[0].size // call.size, stored.fills
        spools = [Spool(workspace, dtype) for dtype in (INT64, *call.dtypes)]

        def finish(done: Partial) -> None:
            gaps, first_gap = length - done.count, np.where(done.first, 0, done.unbroken)
            of_gaps = reducer.repeated(np, np.broadcast_to(fill, gaps.shape), gaps, first_gap)
            both = zip(reducer.merge(np, done.state, of_gaps), done.state, strict=True)
            for spool, part in zip(spools, [done.lanes, *(np.where(gaps, *pair) for pair in both)], strict=True):
                spool.append(part)

        waiting: list[Partial] = []
        for piece in filter(None, pieces):
            waiting.append(piece)
            if self._in_order:
                merged = _merged(reducer, waiting)
                finish(merged.at(slice(-1)))
                waiting = [merged.at(slice(-1, None))]
            elif sum(len(each.lanes) for each in waiting) > 2 * len(waiting[0].lanes):
                waiting = [_merged(reducer, waiting)]
        if waiting:
            finish(_merged(reducer, waiting))
        lanes, *parts = (spool.tensor() for spool in spools)
        empty_lane = reducer.repeated(np, fill, np.array([length]), np.zeros(1, INT64))
        pairs = zip(parts, empty_lane, strict=True)
        return [Source(Coo(stored.tensor.name, call.shape, lanes, part, own[0])) for part, own in pairs]


def _reduce_entries(
    reducer: Reducer, shape: Shape, reduced: Axes, dtype: DType, entries: Entries, blocks: list[Array]
) -> Partial | None:
    if not len(entries.cols):
        return None
    lane_count = prod(replaced(shape, reduced, 1))

    def flat_position(axes: Sequence[int]) -> Array:
        """Each entry's row-major position, counting only some axes."""
        of_row = np.zeros_like(entries.rows)
        for axis in axes:
            along = entries.rows // prod(shape[axis + 1 : -1]) % shape[axis] if axis < len(shape) - 1 else 0
            of_row = of_row * shape[axis] + along
        return entries.each_row(of_row) + entries.cols if len(shape) - 1 in axes else entries.each_row(of_row)

    if reduced == (len(shape) - 1,) and not reducer.in_order:  # each row is a lane, and its entries lie together
        used = np.flatnonzero(counts := np.diff(entries.pointers))
        state = reducer.merge_segments(np, reducer.repeated(np, blocks[0], 1, used), entries.pointers[used])
        return Partial(entries.rows[used], counts[used], used, used, state)
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    lanes = entries.cols if kept == [len(shape) - 1] else flat_position(kept)
    if (
        len(shape) - 1 not in reduced
        and lane_count <= len(lanes)
        and (few := _in_few_lanes(reducer, dtype, lanes, blocks[0], lane_count))
    ):
        return few
    ones, lanes = np.broadcast_to(np.int64(1), lanes.shape), lanes.astype(INT64, copy=False)
    index = flat_position(reduced) if reducer.in_order else ones
    return _merged(reducer, [Partial(lanes, ones, index, ones, reducer.repeated(np, blocks[0], 1, index))])


def _in_few_lanes(reducer: Reducer, dtype: DType, lanes: Array, values: Array, lane_count: int) -> Partial | None:
    """Sums, extremes and variances of columns, which are common, need no sort."""

    def folded(name: str, own: DType, terms: Array) -> Array:
        fold_into(name, state := np.full(lane_count, identity(name, own), own), terms, lanes, 0)
        return state

    is_fold = reducer.folds_with in ("add", "maximum", "minimum") and values.dtype.kind != "c"
    if not is_fold and (reducer != Moments(skip_nan=False) or values.dtype.kind == "c"):
        return None
    used = np.flatnonzero(counts := folded("add", INT64, np.broadcast_to(np.int8(1), lanes.shape)))
    if is_fold:
        state: State = (folded(str(reducer.folds_with), dtype, values),)
    else:
        means = folded("add", FLOAT64, values) / counts
        deviations = np.subtract(values, mine := means.take(lanes, mode="wrap"), out=mine)
        errors = np.nan_to_num(folded("add", FLOAT64, deviations), nan=0, posinf=0, neginf=0) / counts  # of the means
        squares = folded("add", FLOAT64, np.square(deviations, out=deviations)) - errors * errors * counts
        state = counts.astype(FLOAT64), means + errors, np.maximum(squares, 0)
    return Partial(used, counts[used], used, used, tuple(part[used] for part in state))


def _merged(reducer: Reducer, pieces: Sequence[Partial]) -> Partial:
    """One row for each lane, from pieces that come in row-major order."""
    joined = pieces[0]
    if len(pieces) > 1:
        *figures, states = zip(*pieces, strict=True)
        lanes, count, first, unbroken = map(np.concatenate, figures)
        joined = Partial(lanes, count, first, unbroken, tuple(map(np.concatenate, zip(*states, strict=True))))
    if (joined.lanes[1:] < joined.lanes[:-1]).any():
        joined = joined.at(stable_order(np, joined.lanes[None])[0])
    starts = segment_starts(joined.lanes)
    unbroken = count = np.add.reduceat(joined.count, starts)
    if reducer.in_order:  # no other reducer cares where the gaps are
        # An entry continues its lane's first run if its index is as far ahead of the first as its rank is.
        lead = joined.first - (np.cumsum(joined.count) - joined.count)
        continues = lead == np.repeat(lead[starts], np.diff(starts, append=len(lead)))
        unbroken = np.add.reduceat(joined.unbroken * continues, starts)
    state = reducer.merge_segments(np, joined.state, starts)
    return Partial(joined.lanes[starts], count, joined.first[starts], unbroken, state)


def lowered(call: Reduce, plan: Planning) -> Eventually[list[Node]] | None:
    (arg,), stored = call.args, plan.entries(call.args)
    if not stored or (call.reducer.in_order and arg.dtype.kind == "c"):
        return None
    kept = [axis for axis in range(len(arg.shape)) if axis not in call.axes]
    in_order = all(axis < own or 1 in (arg.shape[axis], arg.shape[own]) for axis in kept for own in call.axes)
    if in_order or min(stored.tensor.stored, call.size) * LANE_BYTES <= plan.budget.memory:
        return ReduceEntries(call, in_order)
    order = [*kept, *call.axes]
    turned = type(call)(call.reducer, graph.transpose(arg, order), tuple(range(len(kept), len(order))))
    return [graph.untranspose(part, order) for part in turned.parts]
