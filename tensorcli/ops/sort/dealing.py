"""Sort one long lane by dealing it into buckets, in memory or in scratch, and sorting each bucket as it is read.

A sample cuts the range of the keys into buckets that are about equally full. Each run of the lane is dealt by itself,
and stays in its place. A bucket is then one piece from each run, in the order that its elements came in, so the sort is
stable. A value that fills more than a bucket gets one to itself, which needs no sorting and can be read in parts.
Every element is sorted once, and no step runs on one thread. If the sample misleads, another way is taken.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorcli.core import dtypes, loops
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.budget import Budget
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import INT64, index_for
from tensorcli.core.layout import row_major
from tensorcli.core.loops import Loop
from tensorcli.core.regions import Region, as_slice
from tensorcli.core.transposes import CACHE_LINE_BYTES
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Blocks, Chore, Directly, Job, OnBlocks, Work
from tensorcli.ir.later import Eventually, Later
from tensorcli.ir.operation import Planning
from tensorcli.ir.temporary import Temporary
from tensorcli.kernels.keys import order_keys, signed
from tensorcli.ops.sort import merge
from tensorcli.ops.sort.kernels import sort_block

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

SHORTEST = 1 << 24  # a shorter lane does not repay compiling
BUCKET = 1 << 18  # elements, unless that makes too many
MOST_BUCKETS = 2048
FEW_VALUES = 256  # NumPy sorts so few in memory faster than they are dealt
BIN_BITS = 18  # the range of the keys is cut evenly into bins, and a bucket is some neighbouring bins
PLACES, NEIGHBOURS = 2048, 32  # of the sample
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and fall in step with no length of a row


class Buckets(NamedTuple):
    least: int  # the key that the second bin starts at: the first and the last are for what lies outside the sample
    greatest: int
    shift: int
    of_bins: Array
    uniform: dict[int, int]  # those that are to hold one key, and that key

    @property
    def number(self) -> int:
        return int(self.of_bins[-1]) + 1


def suits(lane: Node, indices: bool, budget: Budget) -> bool:
    """The buckets must be small beside what a task reads, and the table of their pieces small beside the budget."""
    run = _run_length(lane, indices, budget)
    table_bytes = lane.size // run * MOST_BUCKETS * 4
    fits = lane.size <= run * MOST_BUCKETS // 2 and table_bytes <= max(1 << 20, budget.memory // 16)
    is_here = budget.device is CPU and budget.has_room_for_loops and not budget.shared
    return is_here and fits and lane.size >= SHORTEST and lane.dtype.itemsize > 1


def dealt(lane: Node, descending: bool, indices: bool, plan: Planning) -> Later[list[Node] | None]:
    """The sorted values and perhaps their indices, or None. The lane is stored, and cheap to read anywhere."""
    tensor, run = graph.tensor_of(lane), _run_length(lane, indices, plan.budget)
    has_rival = not indices and plan.has_large_room(lane.size * lane.dtype.itemsize)

    def sampled(workspace: Workspace) -> Eventually[list[Node] | None]:
        starts = (np.arange(PLACES) * GOLDEN % 1 * lane.size).astype(np.int64)
        pieces = [range(start, min(start + NEIGHBOURS, lane.size)) for start in np.sort(starts).tolist()]
        sample = tensor.read_pieces((), pieces)
        if has_rival and np.count_nonzero(np.diff(np.sort(sample.view(f"u{sample.itemsize}")))) < FEW_VALUES:
            return None
        buckets = _buckets(sample, descending, lane.size, run)
        return Deal(lane, buckets, run, descending, indices) if buckets and loops.are_available() else None

    usual = Deal(lane, Buckets(0, 0, 0, np.zeros(1, np.uint16), {}), run, descending, indices)
    return Chore("", "", Directly(sampled, usual=usual))


def _run_length(lane: Node, indices: bool, budget: Budget) -> int:
    return merge.run_length(budget, lane.size, max(lane.dtype.itemsize, 8 * indices))


def _buckets(sample: Array, descending: bool, size: int, run: int) -> Buckets | None:
    keys = np.sort(order_keys(np, sample, descending))
    least, greatest = int(keys[0]), int(keys[-1])
    if not dtypes.is_integer(sample.dtype) and greatest == signed(keys.itemsize)[2]:  # NaN gets the last bin to itself
        greatest = int(order_keys(np, np.array([np.inf], sample.dtype))[0])
        least = min(least, greatest)
    shift = max(0, (greatest - least).bit_length() - BIN_BITS)
    bins = _bins(np, keys, *np.array([least, greatest, shift], keys.dtype))
    counts = np.bincount(bins, minlength=(greatest - least >> shift) + 3)
    wanted = min(MOST_BUCKETS, -(-size // min(BUCKET, max(1, run // 8))))
    starts = np.diff((np.cumsum(counts) - counts) * wanted // (len(keys) + 1), prepend=0) > 0
    crowded = np.flatnonzero(counts * size > len(keys) * run // 2)
    firsts, lasts = np.searchsorted(bins, crowded), np.searchsorted(bins, crowded, side="right") - 1
    if (keys[firsts] != keys[lasts]).any():
        return None
    starts[crowded] = starts[np.minimum(crowded + 1, len(starts) - 1)] = True
    of_bins = np.cumsum(starts).astype(np.uint16)
    return Buckets(least, greatest, shift, of_bins, dict(zip(of_bins[crowded].tolist(), keys[firsts], strict=True)))


def _bins(xp: Namespace, keys: Array, least: Array, greatest: Array, shift: Array) -> Array:
    unsigned = f"u{keys.itemsize}"
    inside = (xp.minimum(xp.maximum(keys, least), greatest) - least).view(unsigned) >> shift.view(unsigned)
    return inside.astype(xp.int32) + (keys >= least) + (keys > greatest)


class Deal(Job[list[Node] | None]):
    reason, decides = "to deal the elements into buckets", "how full each bucket is"

    def __init__(self, lane: Node, buckets: Buckets, run: int, descending: bool, indices: bool) -> None:
        super().__init__(lane)
        self._buckets, self._run, self._descending, self._indices = buckets, run, descending, indices

    def on_blocks(self, plan: Planning) -> Work:
        (lane,), buckets, run = self.nodes, self._buckets, self._run
        types = [lane.dtype, index_for(lane.size)][: 1 + self._indices]
        is_large = plan.has_large_room(lane.size * sum(dtype.itemsize for dtype in types))
        stores = [plan.temporary(lane.shape, dtype, is_large) for dtype in types]

        def read_by_ranks(edges: Array) -> list[Node]:
            return [*map(Source, _InBuckets(stores, edges, buckets, run, self._descending).parts)]

        def collect(tasks: Iterator[list[Array | None]], workspace: Workspace) -> list[Node] | None:
            table = np.empty((-(-lane.size // run), buckets.number + 1), np.int32)
            for row, edges in zip(table, chain.from_iterable(tasks), strict=True):
                if edges is None:
                    return None
                row[:] = edges
            fullest = np.delete(np.diff(table.sum(0)), [*buckets.uniform]).max(initial=0)
            return read_by_ranks(table) if fullest <= run else None

        visit = partial(_deal_runs, stores, buckets, run, self._descending)
        return OnBlocks(visit, collect, span=(min(run, lane.size),), usual=read_by_ranks(np.zeros((1, 2), np.int32)))


def _deal_runs(
    stores: Sequence[Temporary], buckets: Buckets, run: int, descending: bool, blocks: Blocks
) -> list[Array | None]:
    """For each run, where each bucket's piece starts, and the last one ends. None if a uniform one is not."""
    found: list[Array | None] = []
    for (region,), (block,) in blocks:
        for start in range(0, len(block), run):
            values, places = row_major(np, block[start : start + run]), region[start : start + run]
            dealt = [it.array[as_slice(places)] if it.in_memory else np.empty(len(places), it.dtype) for it in stores]
            edges, owners = np.zeros(buckets.number + 2, np.int32), np.empty(len(values), np.uint32)
            figures = len(values), places.start, len(edges), buckets.least, buckets.greatest, buckets.shift
            _deal(values, buckets.of_bins, owners, edges, *figures, *dealt, descending=descending)
            for store, part in zip(stores, dealt, strict=True):
                if not store.in_memory:
                    store.write((places,), part)
            pieces = ((dealt[0][edges[number] : edges[number + 1]], key) for number, key in buckets.uniform.items())
            found.append(
                edges[:-1] if all((order_keys(np, it, descending) == key).all() for it, key in pieces) else None
            )
    return found


@Loop
def _deal(
    code: Code,
    values: Pointer,
    of_bins: Pointer,
    owners: Pointer,
    edges: Pointer,
    count: Number,
    origin: Number,
    edge_count: Number,
    least: Number,
    greatest: Number,
    shift: Number,
    *dealt: Pointer,
    descending: bool,
) -> None:
    """The counts are kept two places on, and the cursors one, so that each cursor ends as the next bucket's start."""
    limits = [it.astype(signed(values.dtype.itemsize)[0]) for it in (least, greatest, shift)]
    for span in code.batches(count, 8):
        owners[span] = _bins(code.xp, order_keys(code.xp, values[span], descending), *limits)
    for span in code.batches(count, 8):
        for lane, owner in enumerate([of_bins[it] for it in owners.each(span)]):
            owners[span.start + lane] = owner
            (edges + 2)[owner] += 1
    for edge in code.range(2, edge_count):
        edges[edge] += edges[edge - 1]
    for span in code.batches(count, 8):
        places = []
        for cursor in [edges + 1 + owner for owner in owners.each(span)]:
            places.append(cursor[0])
            cursor[0] = places[-1] + 1
        for target, elements in zip(dealt, (values[span], origin + span.positions(INT64)), strict=False):
            for lane, place in enumerate(places):
                target[place] = elements[lane]
                (target + place + CACHE_LINE_BYTES // target.dtype.itemsize).prefetch()


class _InBuckets(merge.ByRanks):
    def __init__(self, stores: Sequence[Temporary], table: Array, buckets: Buckets, run: int, descending: bool) -> None:
        """`table` has a row for each run, with where each bucket's piece of it starts."""
        super().__init__(stores, stores[0].size, run, descending)
        self._stores, self._table, self._edges, self._uniform = stores, table, table.sum(0), buckets.uniform

    def _ranks(self, lane: Region, group: range, first: int, stop: int) -> list[Array]:
        low, high = (np.searchsorted(self._edges, [first, stop - 1], side="right") - 1).tolist()
        cuts = self._table[:, low : high + 2].astype(np.int64)
        if low in self._uniform:
            cuts[:, 0] = self._cut(low, first)
        if high in self._uniform:
            cuts[:, -1] = self._cut(high, stop)
        places = cuts + np.arange(len(cuts))[:, None] * self.step
        keys, *payload = blocks = [_by_buckets(store, places) for store in self._stores]
        edges = cuts.sum(0)
        for number, (start, end) in enumerate(pairwise((edges - edges[0]).tolist()), low):
            if number not in self._uniform and end - start > 1:
                bucket = keys[None, start:end]
                bucket[:], *order = sort_block(
                    np, bucket, descending=self.descending, length=end - start, indices=bool(payload)
                )
                for block in payload:
                    block[start:end] = block[start:end].take(order[0][0], mode="wrap")
        return [block[first - edges[0] : stop - edges[0]] for block in blocks]

    def _cut(self, bucket: int, rank: int) -> Array:
        """Where in each run a uniform bucket reaches a rank."""
        starts, lengths = self._table[:, bucket], self._table[:, bucket + 1] - self._table[:, bucket]
        return starts + np.clip(rank - self._edges[bucket] - (np.cumsum(lengths) - lengths), 0, lengths)


def _by_buckets(store: Temporary, places: Array) -> Array:
    """The pieces between `places`, which has a row for each run, joined bucket by bucket."""
    lengths = np.diff(places)
    if store.in_memory:
        source, starts = store.array, places[:, :-1]
    else:
        source = store.read_pieces((), [range(*ends) for ends in places[:, [0, -1]].tolist()])
        starts = np.cumsum(lengths).reshape(lengths.shape) - lengths
    _join(source, joined := np.empty(lengths.sum(), store.dtype), starts.T.copy(), lengths.T.copy(), lengths.size)
    return joined


@Loop
def _join(code: Code, source: Pointer, target: Pointer, starts: Pointer, lengths: Pointer, count: Number) -> None:
    filled = code.variable(0)
    for piece in code.range(count):
        (target + filled.value).copy_from(source + starts[piece], lengths[piece])
        filled.value += lengths[piece]
