"""Read the slices at some positions along an axis, in as few runs as is worth while."""

from enum import Enum
from itertools import pairwise
from math import prod

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.entries import segment_starts
from tensorcli.core.regions import Region, Shape, changed_at, grown, replaced, shape_of, whole
from tensorcli.ir.computed import Computed, is_in_memory
from tensorcli.ir.graph import Call, Node, Source
from tensorcli.ir.needs import Needs, longest
from tensorcli.ir.operation import Planning

# What the positions of a block, and their order, take for each.
PLACE_BYTES = 16
# The share of a lane's bytes that a band takes. A larger array would get fresh pages from the system each time.
BAND = 0.75


class Pattern(Enum):
    SCATTERED, LOCAL, BANDED = range(1, 4)


def positions_in_a_call(node: Node, needs: Needs, axis: int) -> int:
    """So many can be read for the price of one more read. That of a plain file is a third of a schedule's."""
    return max(needs.chunk[axis], needs.span[axis], needs.run[axis] // (3 if _is_plain(node, axis) else 1), 1)


def _is_plain(node: Node, axis: int) -> bool:
    is_row_major = isinstance(node, Source) and node.tensor.order == tuple(range(len(node.shape)))
    return is_row_major and not axis and isinstance(node, Source) and bool(node.reshaped((node.size,)))


class Gathered(Computed):
    def __init__(self, plan: Planning, call: Call, node: Node, places: Node, axis: int, pattern: Pattern) -> None:
        super().__init__(plan, call, [node, places])
        self._source, self._places = self.operands
        self._axis, self._rank, self._is_in_memory = axis, len(places.shape), is_in_memory(node)
        self._gap = positions_in_a_call(node, needs := self._source.needs, axis)
        flat = node.reshaped((node.size,)) if isinstance(node, Source) and _is_plain(node, axis) else None
        self._flat = flat.tensor if isinstance(flat, Source) else None

        def with_picks(lengths: Shape, picks: float) -> Shape:
            backwards = reversed(range(self._rank))
            return changed_at(lengths, axis, *grown((1,) * self._rank, places.shape, picks, backwards))

        share, across = places.size / node.shape[axis], prod(replaced(longest(needs[:3]), [axis], 1))
        pattern = Pattern.SCATTERED if self._is_in_memory else pattern  # no order of the picks is better
        wasted = 1 if self._is_in_memory or pattern is Pattern.BANDED else max(1, min(self._gap, 1 / share))
        chunk_picks = needs.chunk[axis] * share if pattern is Pattern.LOCAL else 1
        if pattern is Pattern.BANDED:  # a task takes a band's worth at once
            band = BAND * self.budget_bytes // (across * needs.weight)
            needs = needs._replace(chunk=longest(needs[:3]), chunk_weight=node.dtype.itemsize)
            chunk_picks = max(band, needs.chunk[axis])
        self.needs = needs._replace(
            span=(1,) * len(self.shape),
            run=with_picks(needs.run, needs.run[axis] * (share if pattern is Pattern.LOCAL else 1)),
            chunk=with_picks(needs.chunk, chunk_picks),
            weight=max(needs.weight * wasted, PLACE_BYTES * places.size / self.size),
        )

    def read(self, region: Region) -> Array:
        axis, own = self._axis, slice(self._axis, self._axis + self._rank)
        picks = np.asarray(self._places.read(region[own]), np.int64)
        around = (*region[:axis], range(1), *region[own.stop :])
        needs, (low, high) = self._source.needs, map(int, np.minmax(picks))
        most = max(needs.chunk[axis], int(self.budget_bytes // (prod(shape_of(around)) * needs.weight)))
        if self._is_in_memory or high - low < min(most, self._gap * picks.size):
            low *= not self._is_in_memory
            hull = self._source.read(changed_at(around, axis, range(low, high + 1)))
            return _taken(hull, picks - low if low else picks, axis)
        return self._in_runs(around, picks.reshape(-1), most).reshape(shape_of(region))

    def _in_runs(self, around: Region, picks: Array, most: int) -> Array:
        """About `most` positions of the source are held at once."""
        axis = self._axis
        order = np.arange(len(picks)) if (picks[1:] >= picks[:-1]).all() else np.argsort(picks)
        rising = picks[order]
        breaks = (np.diff(rising) > self._gap) | (np.diff(rising // most) > 0)
        edges = np.flatnonzero(np.concatenate([[True], breaks, [True]]))
        starts, stops = rising[edges[:-1]], rising[edges[1:] - 1] + 1
        offsets = np.cumsum(stops - starts) - (stops - starts)
        local = rising - np.repeat(starts - offsets, np.diff(edges))  # among the runs, joined
        if len(batches := segment_starts(offsets // most)) == 1:
            back = np.empty_like(local)
            back[order] = local
            joined = self._joined(around, starts, stops)
            return joined if np.array_equal(back, np.arange(len(back))) else _taken(joined, back, axis)
        result = np.empty(replaced(shape_of(around), [axis], len(picks)), self.dtype)
        for first, last in pairwise([*batches, len(starts)]):
            own, joined = slice(edges[first], edges[last]), self._joined(around, starts[first:last], stops[first:last])
            result[(*[slice(None)] * axis, order[own])] = _taken(joined, local[own] - offsets[first], axis)
        return result

    def _joined(self, around: Region, starts: Array, stops: Array) -> Array:
        if self._flat and around[1:] == whole(rest := self._source.shape[1:]):
            pieces = list(map(range, (starts * prod(rest)).tolist(), (stops * prod(rest)).tolist(), strict=True))
            return self._flat.read_pieces((), pieces).reshape(-1, *rest)
        runs = map(range, starts.tolist(), stops.tolist(), strict=True)
        blocks = [self._source.read(changed_at(around, self._axis, run)) for run in runs]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, self._axis)


def _taken(block: Array, picks: Array, axis: int) -> Array:
    """`take` is the faster, but would first copy all of a block that is not row-major."""
    if block.flags.c_contiguous:
        return np.asarray(block.take(picks, axis, mode="wrap"))
    return np.asarray(block[(*[slice(None)] * axis, picks)])
