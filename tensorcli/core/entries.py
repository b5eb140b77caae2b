"""The entries of some rows of a sparse tensor, as arrays."""

from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, INT64, index_for
from tensorcli.core.errors import Error
from tensorcli.core.loops import Loop
from tensorcli.core.regions import Region, Shape

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

# Up to this many entries a row, a running count is cheaper than a search for each row.
NARROW_ROW = 16


class Entries(NamedTuple):
    """The entries of some rows, in row-major order and each place once. Rows without any may be left out."""

    rows: Array
    pointers: Array  # where each row starts among the entries, and where the last one ends
    cols: Array
    values: Array

    def each_row(self, per_row: Array) -> Array:
        """One figure for each row, repeated for each of its entries."""
        starts, stops = self.pointers[:-1], self.pointers[1:]
        if len(self.rows) > 4 * len(self.cols):  # most are empty, and `repeat` would pay for each
            used = np.flatnonzero(stops > starts)
            per_row, starts, stops = (array.take(used, mode="wrap") for array in (per_row, starts, stops))
        return np.repeat(per_row, stops - starts)

    def positions(self, width: int) -> Array:
        """Each entry's row-major position."""
        positions = self.each_row(self.rows * width)
        positions += self.cols
        return positions

    def picked_from(self, array: Array, shape: Shape) -> Array:
        """For each entry of a tensor of `shape`, the element of an array that broadcasts to it."""
        lengths, places = (1,) * (len(shape) - array.ndim) + array.shape, np.zeros_like(self.rows)
        for axis, length in enumerate(lengths[:-1]):
            if length > 1:
                places = places * length + self.rows // prod(shape[axis + 1 : -1]) % length
        if lengths[-1] == 1:
            return self.each_row(array.reshape(-1)[places]) if array.size > 1 else array.reshape(())
        cols = self.cols if array.size == lengths[-1] else self.each_row(places * lengths[-1]) + self.cols
        return array.reshape(-1).take(cols, mode="wrap")

    def filtered(self, keep: Array) -> Entries:
        if keep.all():
            return self
        if self.values.itemsize <= 8 and _filter.pays(2 * len(keep)):
            return self._filtered_in_a_loop(keep)
        if np.count_nonzero(keep) > 0.85 * len(keep):  # a mask copies its long runs whole
            cols, values = self.cols[keep], self.values[keep]
            return Entries(self.rows, self.pointers - count_before(~keep, self.pointers), cols, values)
        kept = np.flatnonzero(keep)
        cols, values = self.cols.take(kept, mode="wrap"), self.values.take(kept, mode="wrap")
        return Entries(self.rows, count_before(keep, self.pointers, kept), cols, values)

    def _filtered_in_a_loop(self, keep: Array) -> Entries:
        count = np.count_nonzero(keep)
        bits = self.values.view(f"u{self.values.itemsize}")
        old = [np.ascontiguousarray(it) for it in (self.pointers, self.cols, bits)]
        new = [
            np.empty(size, it.dtype) for size, it in zip((len(self.pointers), count + 1, count + 1), old, strict=True)
        ]
        _filter(
            np.ascontiguousarray(keep),
            len(keep),
            len(self.pointers),
            np.empty(len(keep) + 1, index_for(len(keep))),
            *old,
            *new,
        )
        return Entries(self.rows, new[0], new[1][:count], new[2][:count].view(self.values.dtype))

    def between(self, start: int, stop: int) -> Entries:
        """The rows from `start` up to `stop`, numbered from there."""
        first, last = np.searchsorted(self.rows, [start, stop])
        if not start and last == len(self.rows):
            return self
        pointers = self.pointers[first : last + 1]
        inside = slice(pointers[0], pointers[-1])
        return Entries(self.rows[first:last] - start, pointers - pointers[0], self.cols[inside], self.values[inside])

    def within(self, cols: range) -> Entries:
        """The entries in some rising columns, numbered among those."""
        numbers, among = _rank_in(cols, self.cols)
        return self._replace(cols=numbers).filtered(among)

    def cropped(self, shape: Shape, region: Region, new_shape: Shape) -> Entries:
        """The entries at the rising positions of `region`, numbered as in a tensor of `new_shape`."""
        if len(shape) > 1 and prod(shape[:-2]) == 1 and all(0 in it for it in region[:-2]) and region[-2].step == 1:
            kept = self.between(region[-2].start, region[-2].start + len(region[-2]))
        else:
            rows, inside = np.zeros_like(self.rows), np.ones(len(self.rows), bool)
            for axis, positions in enumerate(region[:-1]):
                index, among = _rank_in(positions, self.rows // prod(shape[axis + 1 : -1]) % shape[axis])
                rows, inside = rows * new_shape[axis] + index, inside & among
            kept = self if inside.all() else self.filtered(self.each_row(inside))
            kept = kept._replace(rows=rows[inside], pointers=np.append(kept.pointers[:-1][inside], len(kept.cols)))
        keeps_columns = not region[-1].start and region[-1].step == 1 and region[-1].stop >= shape[-1]
        return kept if keeps_columns else kept.within(region[-1])


def count_before(mask: Array, places: Array, trues: Array | None = None) -> Array:
    """How many of `mask` are true before each place. `trues` are their positions, if those are at hand."""
    if len(places) * NARROW_ROW > len(mask):
        totals = np.zeros(len(mask) + 1, INT64)
        totals[1:] = mask
        return np.cumsum(totals, out=totals).take(places, mode="wrap")
    return np.searchsorted(np.flatnonzero(mask) if trues is None else trues, places)


def _rank_in(positions: range, numbers: Array) -> tuple[Array, Array]:
    """Each number's index among rising `positions`, and whether it is one of them."""
    among = numbers < positions.stop
    if positions.start or positions.step > 1:
        offsets = numbers.astype(INT64) - positions.start
        numbers = offsets // positions.step
        among &= (offsets >= 0) & (numbers * positions.step == offsets)
    return numbers, among


def segment_starts(keys: Array) -> Array:
    """Where each stretch of equal keys begins."""
    return np.flatnonzero(np.concatenate([[len(keys) > 0], keys[1:] != keys[:-1]]))


def from_positions(positions: Array, values: Array, width: int) -> Entries:
    """Entries from row-major positions that do not fall. Those at one position add up."""
    if (positions[1:] == positions[:-1]).any():
        starts = segment_starts(positions)
        positions, values = positions[starts], _sums(values, starts)
    rows = positions // max(width, 1)
    starts = segment_starts(rows)
    return Entries(rows[starts], np.append(starts, len(rows)), positions - rows * width, values)


def _sums(values: Array, starts: Array) -> Array:
    if values.dtype == BOOL:
        return np.logical_or.reduceat(values, starts)
    wide = np.result_type(dtypes.widened(values.dtype), np.float64)
    estimates = np.add.reduceat(values.astype(wide), starts)
    if dtypes.is_integer(values.dtype):
        sums = np.add.reduceat(values, starts, dtype=values.dtype)
        lost = np.abs(sums - estimates) > 2.0 ** (8 * values.itemsize - 2)
    else:
        sums = estimates.astype(values.dtype)
        lost = np.isfinite(estimates) != np.isfinite(sums)
    if lost.any():
        raise Error(f"duplicate entries add up to {estimates[lost][0]:g}, which {values.dtype} cannot hold")
    return sums


@Loop
def _filter(code: Code, keep: Pointer, count: Number, pointer_count: Number, before: Pointer, *arrays: Pointer) -> None:
    """Each entry is copied to the next free place, which moves on only if it is kept. So nothing branches."""
    pointers, cols, values, new_pointers, new_cols, new_values = arrays
    filled = code.variable(0)
    for span in code.batches(count, 4):
        for lane, (is_kept, col, value) in enumerate(zip(*(it.each(span) for it in (keep, cols, values)), strict=True)):
            before[span.start + lane], new_cols[filled.value], new_values[filled.value] = filled.value, col, value
            filled.value += is_kept
    before[count] = filled.value
    for row in code.range(pointer_count):
        new_pointers[row] = before[pointers[row]]
