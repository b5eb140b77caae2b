"""Tensors that store only some entries. Every axis but the last counts as rows of one tall matrix."""

import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import INT64
from tensorcli.core.entries import Entries, from_positions
from tensorcli.core.errors import Error, about
from tensorcli.core.regions import Region, Shape, shape_of
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.workspace import Workspace

# How many row pointers or positions are read at once, to find where rows lie.
INDEX_STEP = 1 << 16
LANDMARK_STEP = 1 << 12


def row_interval(shape: Shape, region: Region) -> range:
    """The rows from the first to the last that a region touches."""
    if not all(region):
        return range(0)
    first, last = (sum(axis[end] * prod(shape[at + 1 : -1]) for at, axis in enumerate(region[:-1])) for end in (0, -1))
    return range(first, last + 1)


class Portion(NamedTuple):
    """Some whole rows, or some columns of one."""

    rows: range
    cols: range | None
    entries: int


class Sparse(Tensor):
    """`stored` counts the entries, duplicates included, and `fill` is the value everywhere else."""

    lists_empty_rows = False

    def __init__(self, name: str, shape: Shape, dtype: dtypes.DType, stored: int, fill: Array = 0) -> None:
        self.name, self.shape, self.dtype, self.stored, self.fill = name, shape, dtype, stored, fill
        self.order, self.label = tuple(range(len(shape))), name

    @abstractmethod
    def spans(self, rows: range, entries: int) -> Iterator[range]:
        """`rows` cut into intervals of about so many entries."""

    @abstractmethod
    def entries(self, rows: range, cols: range | None = None) -> Entries:
        """The entries of some rows. Those before the first row's `cols` or after the last row's may be left out."""

    def portions(self, rows: range, entries: int) -> Iterator[Portion]:
        """Like `spans`, but a long row may be cut as well."""
        return (Portion(span, None, self.count(span)) for span in self.spans(rows, entries))

    def entries_in(self, portion: Portion) -> Entries:
        entries = self.entries(portion.rows, portion.cols)
        if portion.cols is None:
            return entries
        inside = slice(*np.searchsorted(entries.cols, np.array([portion.cols.start, portion.cols[-1] + 1])))
        cols, values = entries.cols[inside], entries.values[inside]
        return Entries(entries.rows, np.array([0, len(cols)]), cols, values)

    @abstractmethod
    def count(self, rows: range) -> int:
        """About how many entries some rows have."""

    def read(self, region: Region) -> Array:
        shape = shape_of(region)
        block = np.full(shape, self.fill, self.dtype) if self.fill else np.zeros(shape, self.dtype)
        for span in self.spans(row_interval(self.shape, region), 4 * INDEX_STEP):
            entries = self.entries(span, region[-1]).cropped(self.shape, region, shape)
            block.reshape(-1)[entries.positions(shape[-1])] = entries.values
        return block


class Member(NamedTuple):
    """One of the 1-D tensors that a sparse one is stored as, with the name to call it by in errors."""

    name: str
    tensor: Tensor

    def read(self, start: int, stop: int) -> Array:
        return self.tensor.read((range(start, stop),))

    def require_vector(self, integers: bool, length: int | None = None) -> None:
        shape, dtype = self.tensor.shape, self.tensor.dtype
        if len(shape) != 1:
            raise Error(f"{self.name} has shape {shape}, and must have one axis")
        if integers and dtype.kind not in "iu" and shape[0]:
            raise Error(f"{self.name} holds {dtype}, and must hold integers")
        if length is not None and shape[0] != length:
            raise Error(f"{self.name} has length {shape[0]:,}, and must have {length:,}")

    def indices(self, start: int, stop: int, limit: int) -> Array:
        """Elements that must lie from 0 up to `limit`."""
        indices = self.read(start, stop)
        least, greatest = np.minmax(indices) if indices.size else (0, -1)
        if least < 0 or greatest >= limit:
            bad = int(((indices < 0) | (indices >= limit)).argmax())
            raise Error(f"{self.name}[{start + bad}] is {indices[bad]}, outside 0 to {limit - 1}")
        return _as_indices(indices)

    def pointers(self, start: int, stop: int, most: int) -> Array:
        """Elements that must rise, to `most` at the highest."""
        pointers = self.read(start, stop)
        if pointers[0] < 0 or pointers[-1] > most or (pointers[1:] < pointers[:-1]).any():
            self.indices(start, stop, most + 1)
            bad = int((pointers[1:] < pointers[:-1]).argmax()) + 1
            raise Error(f"{self.name}[{start + bad}] falls from {pointers[bad - 1]} to {pointers[bad]}")
        return _as_indices(pointers)

    def require_zeros(self, start: int, stop: int) -> None:
        for first in range(start, stop, INDEX_STEP):
            if (used := np.flatnonzero(self.read(first, min(stop, first + INDEX_STEP)))).size:
                raise Error(f"{self.name}[{first + used[0]}] is past the last row's end, and is not zero padding")


def _as_indices(integers: Array) -> Array:
    return integers if integers.dtype.kind == "i" and integers.itemsize >= 4 else integers.astype(INT64)


def make_random_access(members: Sequence[Member]) -> None:
    for member in members:
        if stream := member.tensor.stream:
            stream.buffer()


class Csr(Sparse):
    """Compressed rows, checked as they are read. `canonical` promises sorted columns without duplicates."""

    lists_empty_rows = True

    def __init__(
        self, name: str, shape: Shape, pointers: Member, cols: Member, values: Member, canonical: bool = False
    ) -> None:
        pointers.require_vector(integers=True, length=prod(shape[:-1]) + 1)
        cols.require_vector(integers=True)
        values.require_vector(integers=False, length=cols.tensor.size)
        super().__init__(name, shape, values.tensor.dtype, values.tensor.size)
        self.members, self.canonical = (pointers, cols, values), canonical
        self._lock, self._checked = threading.Lock(), canonical
        self._landmarks: dict[int, Array | None] = {}

    def parts(self) -> Iterable[Tensor]:
        return (member.tensor for member in self.members)

    def spans(self, rows: range, entries: int) -> Iterator[range]:
        step = max(INDEX_STEP, entries // 2)
        for start in rows[::step]:
            span = range(start, min(rows.stop, start + step))
            if len(span) > INDEX_STEP and self.count(span) <= entries:
                yield span
                continue
            pointers = self.pointers(span)
            cuts = np.searchsorted(pointers, np.arange(int(pointers[0]), int(pointers[-1]), entries)) + start
            yield from (range(*pair) for pair in pairwise(sorted({start, *cuts.tolist(), span.stop})))

    def portions(self, rows: range, entries: int) -> Iterator[Portion]:
        for portion in super().portions(rows, entries):
            last = portion.rows[-1:]  # a long row always ends its span
            start, stop = self.pointers(last).tolist() if portion.entries > INDEX_STEP else (0, 0)
            with about(self.name):
                landmarks = self._landmarks_of(start, stop) if stop - start > max(2 * entries, INDEX_STEP) else None
            if landmarks is None:
                yield portion
                continue
            if len(portion.rows) > 1:
                yield Portion(portion.rows[:-1], None, portion.entries - (stop - start))
            step = max(1, entries // LANDMARK_STEP)
            for cuts in pairwise([*landmarks[::step].tolist(), self.shape[-1]]):
                yield Portion(last, range(*cuts), step * LANDMARK_STEP)

    def pointers(self, rows: range) -> Array:
        with about(self.name):
            with self._lock:
                if not self._checked:
                    self._check_ends()
            return self.members[0].pointers(rows.start, rows.stop + 1, self.stored)

    def _check_ends(self) -> None:
        make_random_access(self.members)
        pointers, *others = self.members
        if first := pointers.read(0, 1)[0]:
            raise Error(f"{pointers.name}[0] is {first}, and must be 0")
        length = pointers.tensor.size
        last = int(pointers.pointers(max(0, length - 2), length, self.stored)[-1])
        for member in others:
            member.require_zeros(last, self.stored)
        self._checked = True

    def count(self, rows: range) -> int:
        first, last = (int(self.pointers(range(row, row))[0]) for row in (rows.start, rows.stop))
        return last - first

    def entries(self, rows: range, cols: range | None = None) -> Entries:
        pointers, width = self.pointers(rows), self.shape[-1]
        with about(self.name):
            if cols and len(rows) == 1 and pointers[1] - pointers[0] > INDEX_STEP:
                pointers = self._narrowed(int(pointers[0]), int(pointers[1]), cols)
            start, stop = int(pointers[0]), int(pointers[-1])
            indices, values = self.members[1].indices(start, stop, width), self.members[2].read(start, stop)
            entries = Entries(np.arange(rows.start, rows.stop), pointers - np.int64(start), indices, values)
            if self.canonical or (len(indices) <= len(rows) and np.diff(pointers).max() <= 1):
                return entries
            disorder = np.zeros(len(indices) + 1, bool)
            np.less_equal(indices[1:], indices[:-1], out=disorder[1:-1])
            disorder[entries.pointers] = False
            if not disorder.any():
                return entries
            positions = entries.positions(width)
            order = np.argsort(positions, kind="stable")
            return from_positions(positions[order], values[order], width)

    def of_rows(self, rows: Array) -> Csr:
        """Any rows, in memory, by three short reads for each."""
        self.pointers(range(0))  # which checks the ends
        pointers, *others = self.members
        ends = pointers.tensor.read_pieces((), [range(row, row + 2) for row in rows.tolist()]).reshape(-1, 2)
        for row in rows[(ends[:, 0] < 0) | (ends[:, 0] > ends[:, 1]) | (ends[:, 1] > self.stored)].tolist():
            self.pointers(range(row, row + 1))  # which names the fault
        pieces = [range(*pair) for pair in ends.tolist()]
        arrays = [np.cumsum([0, *map(len, pieces)]), *(member.tensor.read_pieces((), pieces) for member in others)]
        members = [
            Member(f"the picked {it.name}", InMemory(array)) for it, array in zip(self.members, arrays, strict=True)
        ]
        return Csr(self.name, (len(rows), self.shape[-1]), members[0], members[1], members[2], self.canonical)

    def _narrowed(self, start: int, stop: int, cols: range) -> Array:
        """The part of a long row that holds `cols`, so that each block need not read all of the row."""
        if (landmarks := self._landmarks_of(start, stop)) is None:
            return np.array([start, stop])
        below, above = np.searchsorted(landmarks, [cols[0], cols[-1]], side="right")
        return np.minimum(start + np.array([max(0, below - 1), above]) * LANDMARK_STEP, stop)

    def _landmarks_of(self, start: int, stop: int) -> Array | None:
        with self._lock:
            if start not in self._landmarks:
                self._landmarks[start] = self._find_landmarks(start, stop)
            return self._landmarks[start]

    def _find_landmarks(self, start: int, stop: int) -> Array | None:
        """The columns of evenly spaced entries of a row, or None if it is out of order."""
        landmarks = []
        for first in range(start, stop, INDEX_STEP):
            cols = self.members[1].indices(first, min(stop, first + INDEX_STEP + 1), self.shape[-1])
            if (cols[1:] <= cols[:-1]).any():
                return None
            landmarks.append(cols[:INDEX_STEP:LANDMARK_STEP].copy())
        return np.concatenate(landmarks)


class Coo(Sparse):
    """Entries in the order of their row-major positions. Unlike CSR, it takes no room for an empty row."""

    def __init__(self, name: str, shape: Shape, positions: Tensor, values: Tensor, fill: Array = 0) -> None:
        super().__init__(name, shape, values.dtype, values.size, fill)
        self._positions, self._values = Member("positions", positions), Member("values", values)
        self._step = max(1024, self.stored // INDEX_STEP)

    def parts(self) -> Iterable[Tensor]:
        return self._positions.tensor, self._values.tensor

    @cached_property
    def _landmarks(self) -> Array:
        return self._positions.tensor.read((range(0, self.stored, self._step),))

    def spans(self, rows: range, entries: int) -> Iterator[range]:
        cuts = self._landmarks[:: max(1, entries // self._step)] // max(1, self.shape[-1])
        cuts = cuts[slice(*np.searchsorted(cuts, [rows.start, rows.stop]))]
        return (range(*pair) for pair in pairwise(sorted({rows.start, *cuts.tolist(), rows.stop})))

    def portions(self, rows: range, entries: int) -> Iterator[Portion]:
        width, step = self.shape[-1], max(1, entries // self._step)
        marks = self._landmarks[::step]
        for portion in super().portions(rows, entries):
            first = portion.rows[:1]  # a long row always starts its span
            low, high = np.searchsorted(marks, [first.start * width, first.stop * width])
            if (high - low) * step * self._step <= max(4 * entries, INDEX_STEP):
                yield portion
                continue
            for cuts in pairwise([0, *np.unique(marks[low:high] % width)[1:].tolist(), width]):
                yield Portion(first, range(*cuts), 2 * step * self._step)
            if rest := portion.rows[1:]:
                yield Portion(rest, None, self.count(rest))

    def count(self, rows: range) -> int:
        return (
            int(np.ptp(np.searchsorted(self._landmarks, np.array([rows.start, rows.stop]) * self.shape[-1])))
            * self._step
        )

    def entries(self, rows: range, cols: range | None = None) -> Entries:
        cols = cols or range(self.shape[-1])
        limits = [rows.start * self.shape[-1] + cols[0], rows[-1] * self.shape[-1] + cols[-1] + 1]
        below, above = np.searchsorted(self._landmarks, limits).tolist()
        start = max(0, below - 1) * self._step
        positions = self._positions.read(start, min(self.stored, above * self._step))
        first, stop = np.searchsorted(positions, limits).tolist()
        with about(self.name):
            return from_positions(positions[first:stop], self._values.read(start + first, start + stop), self.shape[-1])


class Scattered(Tensor):
    """Entries in any order, as in COO, CSC and Matrix Market. The planner sorts them into a `Coo` before use."""

    transposed: Csr | None = None  # CSC is the CSR of its transpose, which needs no sort
    fill: Array = 0

    def __init__(self, name: str, shape: Shape, dtype: dtypes.DType, stored: int) -> None:
        self.name, self.shape, self.dtype, self.stored = name, shape, dtype, stored
        self.label = name

    @abstractmethod
    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        """Row-major positions and their values, a task's worth at a time."""

    def read(self, region: Region) -> Array:
        raise AssertionError("scattered entries are sorted before they are read")
