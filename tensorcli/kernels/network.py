"""Sort rows by a bitonic network in a compiled loop: the same comparisons whatever the values, and never a branch.

Comparing whole vectors is cheap, and comparing the lanes of one is not. So the keys are laid out in tiles of vectors,
and are counted down each column of a tile before the next: most steps then pair one vector with another. The columns
are sorted first, then the columns of a tile are merged, and then the tiles. Every comparison puts the lesser key first,
so a tile that is missing at the end needs no steps. The steps are a table, so one loop serves every length.
"""

from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64, DType
from tensorcli.core.layout import aligned, row_major
from tensorcli.core.loops import Loop
from tensorcli.kernels.keys import from_keys, order_keys, signed

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

VECTOR_BYTES = 32
SHORTEST, LONGEST = 256, 1 << 16
LEVELS = 3  # of the network, in one trip through memory: their 8 vectors stay in registers
CACHED = 512  # vectors that stay in the first cache
# Few processors have a minimum of 64-bit integers. With this added, packed keys are floats in the same order.
AS_FLOAT = 1 << 61
MOST_TILES = 8  # more would waste less on padding, and take more steps across lanes


class Kind(IntEnum):
    """Of a step. From 1 to LEVELS, it is so many levels between vectors."""

    FIRST = 0  # sort the columns of each 2**LEVELS vectors
    FLIPS = LEVELS  # plus the levels: they start a merge, so the upper half is taken backwards
    LANES = 2 * LEVELS + 1  # every level between the lanes of a vector
    MIRROR = LANES + 1  # and up: start to merge 2, 4 or more columns of a tile, or in the end two tiles


class Step(NamedTuple):
    kind: int
    first: int  # vector
    turns: int
    distance: int = 0  # between the vectors of a turn; in a mirror, from the first to the last


def pays(xp: Namespace, rows: Array, with_order: bool = False) -> bool:
    """For other lengths and sizes of element, NumPy's sorts are as fast."""
    is_suited = xp is np and rows.itemsize in (2, 4) and SHORTEST <= rows.shape[1] <= LONGEST
    return is_suited and _sort_rows.pays(rows.size * (2.5 if with_order or rows.itemsize == 2 else 1.5))


def sorted_rows(rows: Array, descending: bool = False, values: bool = True, order: bool = False) -> list[Array]:
    """Their values, their stable order, or both. Without the order, zeros lose their sign and NaNs their bits."""
    count, width = rows.shape
    position_bits = (width - 1).bit_length() * order
    key = signed(next(size for size in (2, 4, 8) if 8 * size >= 8 * rows.itemsize + position_bits))[0]
    lanes = VECTOR_BYTES // key.itemsize
    tile = max(lanes, 1 << LEVELS, 1 << ((width - 1) // lanes // MOST_TILES).bit_length())
    vectors = -(-width // (tile * lanes)) * tile
    tile = vectors & -vectors
    steps, room = _steps(vectors, tile, lanes), aligned([(2 * vectors + 1) * lanes], key)
    results = [np.empty((count * wanted, width), dtype) for wanted, dtype in ((values, rows.dtype), (order, INT64))]
    shape = count, width, tile, vectors, position_bits
    _sort_rows(
        row_major(np, rows),
        *results,
        room,
        steps,
        len(steps),
        *shape,
        descending=descending,
        values=values,
        order=order,
    )
    return [result for result, wanted in zip(results, (values, order), strict=True) if wanted]


# The steps


@lru_cache(64)
def _steps(vectors: int, tile: int, lanes: int) -> Array:
    starts, lane_levels = range(0, vectors, tile), lanes.bit_length() - 1
    steps: list[Step] = []
    for first in starts:
        steps += _sorting(first, tile)
        for level in range(lane_levels):
            steps += Step(Kind.MIRROR + level, first, tile // 2, tile - 1), *_merging(first, tile, tile)
    for size in (tile << level for level in range(1, (len(starts) - 1).bit_length() + 1)):
        mirrored = [(first, first ^ size - tile) for first in starts]
        steps += (Step(Kind.MIRROR + lane_levels, a, tile, b - a + tile - 1) for a, b in mirrored if a < b < vectors)
        for distance in (size >> level for level in range(2, (size // tile).bit_length())):
            steps += (Step(1, at, tile, distance) for at in starts if not at & distance and at + distance < vectors)
        for first in starts:
            steps += Step(Kind.LANES, first, tile), *_merging(first, tile, tile)
    return np.array(steps, INT64)


def _sorting(first: int, count: int) -> Iterator[Step]:
    """Each column of so many vectors."""
    if count > CACHED:
        yield from _sorting(first, count // 2)
        yield from _sorting(first + count // 2, count // 2)
        yield from _merging(first, count, count, flips=True)
        return
    yield Step(Kind.FIRST, first, count >> LEVELS, 1)
    for level in range(LEVELS + 1, count.bit_length()):
        yield from _merging(first, count, 1 << level, flips=True)


def _merging(first: int, count: int, span: int, flips: bool = False) -> Iterator[Step]:
    """Each `span` of so many vectors. A part that the cache holds is finished before the next is touched."""
    if span == 1:
        return
    levels = LEVELS if span > CACHED else (span.bit_length() - 2) % LEVELS + 1
    distance = span >> levels
    yield Step(levels + Kind.FLIPS * flips, first, count >> levels, distance)
    part = min(count, max(distance, CACHED))
    for start in range(first, first + count, part):
        yield from _merging(start, part, distance)


# The loop


@partial(Loop, weight=6)
def _sort_rows(
    code: Code,
    rows: Pointer,
    in_order: Pointer,
    positions: Pointer,
    room: Pointer,
    steps: Pointer,
    step_count: Number,
    count: Number,
    width: Number,
    tile: Number,
    vectors: Number,
    position_bits: Number,
    *,
    descending: bool,
    values: bool,
    order: bool,
) -> None:
    key, lanes = room.dtype, VECTOR_BYTES // room.dtype.itemsize
    tiles, turned = _Tiles(code, room, lanes), room + (vectors + 1) * lanes
    scale = (code.number(1) << position_bits).astype(key)
    for start in code.range(0, count * width, width):
        for vector in code.range(width // lanes, vectors):
            tiles[vector] = code.number(min(signed(key.itemsize)[2], 2 * AS_FLOAT), key)
        for span in code.spans(width, lanes):
            keys = order_keys(code.xp, (rows + start)[span], descending).astype(key)
            keys = keys << position_bits.astype(key) | span.positions(key) if order else keys
            room[span] = keys + AS_FLOAT if key.itemsize == 8 else keys
        for step in code.range(0, step_count * len(Step._fields), len(Step._fields)):
            tiles.take_step(*(steps[step + field] for field in range(len(Step._fields))))
        for vector in code.range(0, vectors, lanes):
            within = vector & tile - 1
            for lane, column in enumerate(code.transposed([tiles[vector + at] for at in range(lanes)])):
                turned[code.span((vector - within) * lanes + lane * tile + within, lanes)] = column
        if order:
            for at in code.range(width):
                (positions + start)[at] = position = (turned[at] & scale - 1).astype(INT64)
                if values:
                    (in_order + start)[at] = (rows + start)[position]
        else:
            for span in code.spans(width, lanes):
                (in_order + start)[span] = _unkeyed(code, turned[span], rows.dtype, descending)


def _unkeyed(code: Code, keys: Number, dtype: DType, descending: bool) -> Array:
    return from_keys(code.xp, keys.astype(signed(dtype.itemsize)[0]), dtype=dtype, descending=descending)


class _Tiles:
    """The keys, by vectors."""

    def __init__(self, code: Code, keys: Pointer, lanes: int) -> None:
        self._code, self._keys, self._lanes = code, keys, lanes

    def __getitem__(self, vector: Number) -> Number:
        return self._keys[self._code.span(vector * self._lanes, self._lanes)]

    def __setitem__(self, vector: Number, keys: Number) -> None:
        self._keys[self._code.span(vector * self._lanes, self._lanes)] = keys

    def take_step(self, kind: Number, first: Number, count: Number, distance: Number) -> None:
        code, lanes = self._code, self._lanes
        for case in range(Kind.MIRROR + lanes.bit_length()):
            with code.when(kind == case):
                for turn in code.range(count):
                    if case == Kind.FIRST:
                        self._sort_columns(first + (turn << LEVELS))
                    elif case < Kind.LANES:
                        self._merge_columns((case - 1) % LEVELS + 1, case > Kind.FLIPS, first, turn, distance)
                    elif case == Kind.LANES:
                        self[first + turn] = self._merged_lanes(self[first + turn], lanes)
                    else:
                        self._mirror(first + turn, first + distance - turn, 2 << case - Kind.MIRROR)

    def _ordered(self, a: Number, b: Number) -> tuple[Number, Number]:
        xp = self._code.xp
        if a.itemsize < 8:
            return xp.minimum(a, b), xp.maximum(a, b)
        x, y = a.view(np.float64), b.view(np.float64)
        return xp.where(x < y, x, y).view(a.dtype), xp.where(y < x, x, y).view(a.dtype)

    def _compare(self, vectors: list[Number], *differences: int) -> None:
        """One level for each: a vector meets the one whose number differs in those bits."""
        for bits in differences:
            for at in (at for at in range(len(vectors)) if at < at ^ bits):
                vectors[at], vectors[at ^ bits] = self._ordered(vectors[at], vectors[at ^ bits])

    def _sort_columns(self, first: Number) -> None:
        vectors = [self[first + at] for at in range(1 << LEVELS)]
        for levels in range(1, LEVELS + 1):
            self._compare(vectors, (1 << levels) - 1, *(1 << level for level in reversed(range(levels - 1))))
        for at, vector in enumerate(vectors):
            self[first + at] = vector

    def _merge_columns(self, levels: int, flips: bool, first: Number, turn: Number, distance: Number) -> None:
        within, half = turn & distance - 1, 1 << levels - 1
        start = first + (turn - within << levels)
        places = [start + at * distance + within for at in range(2 * half)]
        if flips:
            places[half:] = [start + at * distance + (within ^ distance - 1) for at in range(half, 2 * half)]
        vectors = [self[place] for place in places]
        later = (1 << level for level in reversed(range(levels - 1)))
        self._compare(vectors, 2 * half - 1 if flips else half, *later)
        for place, vector in zip(places, vectors, strict=True):
            self[place] = vector

    def _mirror(self, low: Number, high: Number, group: int) -> None:
        """Each `group` of columns against itself, backwards. One that is wider than a tile is two tiles."""
        lanes = self._lanes
        backwards = [lane ^ min(group, lanes) - 1 for lane in range(lanes)]
        lesser, greater = self._ordered(self[low], self[high].shuffled(backwards))
        if group > lanes:
            self[low], self[high] = lesser, greater.shuffled(backwards)
            return
        self[low] = self._merged_lanes(self._blend(lesser, greater, group // 2), group // 2)
        self[high] = self._merged_lanes(self._blend(greater, lesser, group // 2).shuffled(backwards), group // 2)

    def _merged_lanes(self, vector: Number, group: int) -> Number:
        while group := group // 2:
            partners = vector.shuffled([lane ^ group for lane in range(self._lanes)])
            vector = self._blend(*self._ordered(vector, partners), group)
        return vector

    def _blend(self, low: Number, high: Number, bit: int) -> Number:
        return low.shuffled([lane + self._lanes * bool(lane & bit) for lane in range(self._lanes)], high)
