"""Gathers of a sparse tensor. Rows, and columns that keep their order, are picked as they are read."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from math import prod

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.budget import Budget
from tensorcli.core.entries import Entries
from tensorcli.core.regions import changed_at
from tensorcli.core.sparse import Csr, Scattered, Sparse
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import Later

# So many entries can be read for the price of one more read, and of one row of uncompressed CSR.
ENTRIES_IN_A_CALL, ROW_OF_A_FILE = 1 << 14, 1 << 9


def picked(stored: StoredEntries, places: Node, axis: int, budget: Budget) -> Later[list[Node]] | None:
    """None if the places do not fit in memory."""
    if not budget.allows(64 * places.size):
        return None
    fetching = Compute("to fetch the places to pick", [places], "which elements are picked")
    return Later(partial(_picked, axis, budget), stored, fetching)


def _picked(axis: int, budget: Budget, stored: StoredEntries, fetched: list[Array]) -> list[Node]:
    picks, shape = fetched[0].astype(np.int64), stored.functions.shape
    steps = np.diff(picks)
    is_few = (
        len(picks) * (ROW_OF_A_FILE if _is_plain(stored) else ENTRIES_IN_A_CALL) <= 16 * stored.tensor.stored
        or stored.tensor.stored <= budget.task_entries
    )
    if not stored.crops and not axis and len(shape) == 2 and (is_few or (steps >= 0).all()):
        return [Source(PickedRows(stored, picks))]
    if not stored.crops and axis == len(shape) - 1 > 0 and (steps > 0).all() and budget.allows(32 * shape[axis]):
        return [Source(PickedColumns(stored, picks))]
    return [Source(PickedEntries(stored, picks, axis))]


def _is_plain(stored: StoredEntries) -> bool:
    return isinstance(stored.tensor, Csr) and not any(member.chunks for member in stored.tensor.parts())


def _most_repeats(picks: Array) -> int:
    return 1 if (picks[1:] > picks[:-1]).all() else int(np.unique_counts(picks).counts.max())


def _expanded(starts: Array, counts: Array) -> Array:
    """The ranges of those starts and lengths, one after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


class _Picked(Sparse):
    lists_empty_rows = True

    def __init__(self, stored: StoredEntries, picks: Array, axis: int) -> None:
        self._source, self._picks, (fill,) = stored, picks, stored.fills[0]
        shape = changed_at(stored.functions.shape, axis, len(picks))
        super().__init__(stored.tensor.name, shape, fill.dtype, stored.tensor.stored * _most_repeats(picks), fill)

    def parts(self) -> Iterable[Tensor]:
        return (self._source.tensor,)


class PickedRows(_Picked):
    def __init__(self, stored: StoredEntries, picks: Array) -> None:
        super().__init__(stored, picks, 0)
        self._per_row = max(1, stored.tensor.stored // stored.tensor.shape[0])
        self._is_rising = bool((picks[1:] >= picks[:-1]).all())

    def spans(self, rows: range, entries: int) -> Iterator[range]:
        cuts, picks = {*rows[:: max(1, 2 * entries // self._per_row)], rows.stop}, self._picks[rows.start : rows.stop]
        if self._is_rising and len(picks):  # so that rows far longer than the mean are seen too
            starts = [span.start for span in self._source.tensor.spans(range(picks[0], picks[-1] + 1), entries)]
            cuts.update((np.searchsorted(picks, starts) + rows.start).tolist())
        return (range(*ends) for ends in pairwise(sorted(cuts)))

    def count(self, rows: range) -> int:
        return len(rows) * self._per_row

    def entries(self, rows: range, cols: range | None = None) -> Entries:
        picks = self._picks[rows.start : rows.stop]
        if isinstance(source := self._source.tensor, Csr) and not self._is_rising and _is_plain(self._source):
            entries = source.of_rows(picks).entries(range(len(picks)))
            values = self._source.values_of(entries._replace(rows=picks[entries.rows]))
            return entries._replace(rows=entries.rows + rows.start, values=values)
        wanted = picks if (picks[1:] > picks[:-1]).all() else np.unique(picks)
        gap, most = (max(1, entries // self._per_row) for entries in (ENTRIES_IN_A_CALL, 64 * ENTRIES_IN_A_CALL))
        breaks = (np.diff(wanted) > gap) | (np.diff((wanted - wanted[0]) // most) > 0)
        runs = [self._rows(run) for run in np.split(wanted, np.flatnonzero(breaks) + 1)]
        counts, columns, values = runs[0] if len(runs) == 1 else map(np.concatenate, zip(*runs, strict=True))
        if wanted is not picks:
            ranks = np.searchsorted(wanted, picks)
            places, counts = _expanded((np.cumsum(counts) - counts)[ranks], counts[ranks]), counts[ranks]
            columns, values = columns[places], values[places]
        return Entries(
            np.arange(rows.start, rows.stop), np.cumulative_sum(counts, include_initial=True), columns, values
        )

    def _rows(self, wanted: Array) -> tuple[Array, Array, Array]:
        """How many entries each has, and their columns and values. Only these may fail a check."""
        entries = self._source.tensor.entries(range(wanted[0], wanted[-1] + 1))
        counts, is_wanted = (np.zeros(wanted[-1] + 1 - wanted[0], dtype) for dtype in (np.int64, bool))
        counts[entries.rows - wanted[0]], is_wanted[wanted - wanted[0]] = np.diff(entries.pointers), True
        entries = entries.filtered(entries.each_row(is_wanted[entries.rows - wanted[0]]))
        return counts[wanted - wanted[0]], entries.cols, self._source.values_of(entries)


class PickedColumns(_Picked):
    def __init__(self, stored: StoredEntries, picks: Array) -> None:
        super().__init__(stored, picks, len(stored.functions.shape) - 1)
        self.lists_empty_rows = stored.tensor.lists_empty_rows
        self._numbers = np.full(stored.functions.shape[-1], -1, np.int32 if len(picks) < 2**31 else np.int64)
        self._numbers[picks] = np.arange(len(picks))

    def spans(self, rows: range, entries: int) -> Iterator[range]:
        return self._source.tensor.spans(rows, entries)

    def count(self, rows: range) -> int:
        return self._source.tensor.count(rows)

    def entries(self, rows: range, cols: range | None = None) -> Entries:
        entries = self._source.of_rows(rows)
        numbers = self._numbers.take(entries.cols, mode="wrap")
        return entries._replace(cols=numbers).filtered(numbers >= 0)


class PickedEntries(Scattered):
    """Each entry goes to every place that picks it."""

    def __init__(self, stored: StoredEntries, picks: Array, axis: int) -> None:
        self._source, self._axis, self._order, self.fill = stored, axis, np.argsort(picks), stored.fills[0][0]
        self._rising, self._repeats = picks[self._order], _most_repeats(picks)
        shape = changed_at(stored.functions.shape, axis, len(picks))
        super().__init__(stored.tensor.name, shape, self.fill.dtype, stored.tensor.stored * self._repeats)

    def parts(self) -> Iterable[Tensor]:
        return (self._source.tensor,)

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        length, inner = self._source.functions.shape[self._axis], prod(self.shape[self._axis + 1 :])
        step = max(1, workspace.budget.task_entries // self._repeats)
        for listed, stored in self._source.flat(workspace):
            for start in range(0, len(listed), step):
                rest, offsets = np.divmod(listed[start : start + step], inner)
                outer, along = np.divmod(rest, length)
                first = np.searchsorted(self._rising, along)
                counts = np.searchsorted(self._rising, along, side="right") - first
                bases = np.repeat(outer * len(self._order) * inner + offsets, counts)
                yield (
                    bases + self._order[_expanded(first, counts)] * inner,
                    np.repeat(stored[start : start + step], counts),
                )
