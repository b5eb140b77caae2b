"""Reduce a sparse tensor from its entries. Only lanes that have some are visited, so the result is sparse too."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorcli.core.dtypes import INT64
from tensorcli.core.sparse import Coo, Entries, segment_starts
from tensorcli.core.tensor import Array
from tensorcli.core.workspace import Spool
from tensorcli.kernels.reducers import Extremum, Reducer, State, Ufunc
from tensorcli.kernels.sorting import stable_order
from tensorcli.plan import graph, sparse
from tensorcli.plan.graph import Node, Reduce, Source

if TYPE_CHECKING:
    from tensorcli.plan.planner import Planner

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


def reduce(planner: Planner, call: Reduce) -> list[Node] | None:
    """The parts of `call`, or None if it has to be done densely."""
    (arg,), reducer, workspace = call.args, call.reducer, planner.workspace
    form = sparse.form_of(planner, [arg])
    if not form or (isinstance(reducer, Extremum) and arg.dtype.kind == "c"):
        return None
    kept = [axis for axis in range(len(arg.shape)) if axis not in call.axes]
    in_order = all(
        axis < reduced or 1 in (arg.shape[axis], arg.shape[reduced]) for axis in kept for reduced in call.axes
    )
    if not in_order and min(form.stored.stored, call.size) * LANE_BYTES > workspace.memory:
        order = [*kept, *call.axes]
        turned = Reduce(reducer, graph.transpose(arg, order), tuple(range(len(kept), len(order))))
        return [graph.untranspose(part, order) for part in turned.parts]
    length, (fill,) = arg.size // call.size, form.fills
    spools = [Spool(workspace, dtype) for dtype in (INT64, *call.dtypes)]

    def finish(done: Partial) -> None:
        gaps, first_gap = length - done.count, np.where(done.first, 0, done.unbroken)
        filled = reducer.merge(np, done.state, reducer.repeated(np, np.broadcast_to(fill, gaps.shape), gaps, first_gap))
        parts = (np.where(gaps, with_gaps, without) for with_gaps, without in zip(filled, done.state, strict=True))
        for spool, part in zip(spools, [done.lanes, *parts], strict=True):
            spool.append(part)

    waiting: list[Partial] = []
    for piece in form.run(partial(_reduce_entries, call)):
        if piece:
            waiting.append(piece)
            if in_order:  # every lane but the last is complete
                merged = _merged(reducer, waiting)
                finish(merged.at(slice(-1)))
                waiting = [merged.at(slice(-1, None))]
            elif sum(len(each.lanes) for each in waiting) > 2 * len(waiting[0].lanes):
                waiting = [_merged(reducer, waiting)]
    if waiting:
        finish(_merged(reducer, waiting))
    lanes, *parts = (spool.tensor() for spool in spools)
    empty_lane = reducer.repeated(np, fill, np.array([length]), np.zeros(1, INT64))
    return [
        Source(Coo(form.stored.name, call.shape, lanes, part, own[0]))
        for part, own in zip(parts, empty_lane, strict=True)
    ]


def _reduce_entries(call: Reduce, entries: Entries, blocks: list[Array]) -> Partial | None:
    if not len(entries.cols):
        return None
    shape = call.args[0].shape

    def flat_position(axes: Sequence[int]) -> Array:
        """Each entry's row-major position, counting only some axes."""
        of_row = np.zeros_like(entries.rows)
        for axis in axes:
            along = entries.rows // prod(shape[axis + 1 : -1]) % shape[axis] if axis < len(shape) - 1 else 0
            of_row = of_row * shape[axis] + along
        return entries.each_row(of_row) + entries.cols if len(shape) - 1 in axes else entries.each_row(of_row)

    lanes = flat_position([axis for axis in range(len(shape)) if axis not in call.axes])
    if call.reducer == Ufunc("add", call.dtype) and len(shape) - 1 not in call.axes and call.size <= len(lanes):
        # Sums of columns, which are common, need no sort if there are few of them.
        counts, sums = np.bincount(lanes), np.zeros(call.size, call.dtype)
        np.add.at(sums, lanes, blocks[0].astype(call.dtype, copy=False))
        used = np.flatnonzero(counts)
        return Partial(used, counts[used], used, used, (sums[used],))
    ones = np.broadcast_to(np.int64(1), lanes.shape)
    index = flat_position(call.axes) if isinstance(call.reducer, Extremum) else ones
    return _merged(call.reducer, [Partial(lanes, ones, index, ones, call.reducer.repeated(np, blocks[0], 1, index))])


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
    if isinstance(reducer, Extremum):  # no other reducer cares where the gaps are
        # An entry continues its lane's first run if its index is as far ahead of the first as its rank is.
        lead = joined.first - (np.cumsum(joined.count) - joined.count)
        continues = lead == np.repeat(lead[starts], np.diff(starts, append=len(lead)))
        unbroken = np.add.reduceat(joined.unbroken * continues, starts)
    state = reducer.merge_segments(np, joined.state, starts)
    return Partial(joined.lanes[starts], count, joined.first[starts], unbroken, state)
