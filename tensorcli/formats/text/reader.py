"""Read a table into a tensor, a few megabytes of lines at a time."""

import os
import re
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.coding import Coded, is_gap
from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from tensorcli.core.errors import Error, counted, listing
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Spool
from tensorcli.formats import registry
from tensorcli.formats.adapters import Converted
from tensorcli.formats.base import Reader
from tensorcli.formats.text import lines, rows
from tensorcli.formats.text.cells import is_number, split, without_comments
from tensorcli.formats.text.clean import EXACT_IN_FLOAT
from tensorcli.formats.text.detection import detect
from tensorcli.formats.text.layout import Layout, Left
from tensorcli.formats.text.rows import Counts, Surprise
from tensorcli.formats.text.sample import Sample, sample_of

if TYPE_CHECKING:
    from tensorcli.core.names import Names

WIDENING = (BOOL, INT64, UINT64, FLOAT64)
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|all):?")
MOST_FOOTNOTES = 10


class TextReader(Reader):
    goes_through_all = True
    format = "text"

    def names(self) -> list[str]:
        return [""]

    def open(self, name: str) -> Tensor:
        head, suffix = self.file.peek(0, 4096), os.path.splitext(self.name)[1].lower()
        if head.startswith(b"version https://git-lfs"):
            raise Error("is a Git LFS pointer and not the file itself; run git lfs pull")
        promised = suffix in registry.NEVER_WRITTEN or registry.SUFFIXES.get(suffix, "csv") not in registry.TEXT_FORMATS
        opening = f"is not a {suffix} file, nor in any other" if promised else "is not in any"
        foreign = Error(f"{opening} format that tensorcli reads: {registry.READABLE}")
        if any(byte < 9 for byte in head):
            raise foreign
        try:
            size, total = self._end_of_rows(sample := sample_of(self.file, self.file.size))
            sample = sample_of(self.file, size) if total else sample
            layout = detect(sample, self.options.header, self.options.blank_rows)
        except Error as error:
            raise foreign if promised else error from None
        if promised and (layout.headings or layout.left_out):
            raise foreign
        tensor = self._parse(layout, size)
        self._size = size
        tensor.warnings += (f"left out the last row, which is labelled {total}",) * bool(total)
        return tensor

    def axes(self, name: str, shape: Shape) -> Names | None:
        if not self._layout.headings and not self._layout.left_out:
            return None
        from tensorcli.formats.text.labels import names_of

        return names_of(self.file, self._size, self._layout, shape, self.identity)

    def _end_of_rows(self, sample: Sample) -> tuple[int, str]:
        """How many bytes come before any blank rows and any row of totals at the end, and the label of that row."""
        size, total, separator = self.file.size, "", sample.separator
        footnotes = 0
        for offset, line in lines.backward(self.file):
            cells = [cell.strip() for cell in split(line, separator) if cell.strip()]
            if not cells and line.strip() != '""' and self.options.blank_rows != "missing":
                size = size if footnotes and not total else offset
            elif cells and not total and TOTAL.fullmatch(cells[0]) and _is_lone_total(cells[0], line, sample):
                size, total = offset, cells[0]
            elif any(map(is_number, cells)):
                break
            elif without_comments(line, separator).strip():  # it goes only with a row of totals above it
                footnotes += 1
                if total or footnotes > MOST_FOOTNOTES or len(line) > 1000:
                    break
        return size, total

    def _parse(self, layout: Layout, size: int) -> Tensor:
        """Go by the first rows, and start again where later ones show those to have misled."""
        floats, strays = False, dict[int, Surprise]()
        while True:
            try:
                if parsed := self._parse_as(layout, size, floats):
                    break
                floats = True
            except Surprise as surprise:
                left_out = {column: reason for column, reason in layout.left_out.items() if column != surprise.column}
                if surprise.is_word:
                    left_out[surprise.column], strays[surprise.column] = Left.WORDS, surprise
                layout = layout._replace(left_out=left_out, undecided=layout.undecided - {surprise.column})
        spool, counts = parsed
        for column, numbers in counts.numbers.items():
            if column in strays:
                raise Error(str(strays[column]))
            if column and numbers > counts.words[column] > 0:
                raise Error(
                    f"column {column + 1} starts with words and then holds numbers; write NA for a missing cell"
                )
        self._layout = layout
        return self._finished(spool, layout, counts)

    def _parse_as(self, layout: Layout, size: int, floats: bool) -> tuple[Spool, Counts] | None:
        """None if integers that floats would round meet floats. Parsing them as floats then gives their place."""
        spool, total = Spool(self.workspace, FLOAT64 if floats else BOOL), Counts()
        with lines.as_text(self.file, size) as text:
            pieces, count = lines.pieces(text, layout.skipped, layout.separator), size // lines.PIECE_CHARACTERS + 1
            work = Pass(partial(rows.parse, layout, floats=floats), pieces, count, 48 << 20, holds_gil=True)
            with closing(self.workspace.run(work)) as results:
                for found in results:
                    total.add(found.counts)
                    if not (wider := self._appended(spool, found.values)):
                        return None
                    spool = wider
        return spool, total

    def _appended(self, spool: Spool, values: Array) -> Spool | None:
        """The spool with the values added, or a copy of it in a type that holds them all."""
        if not values.size:
            return spool
        types = (dtype for dtype in WIDENING if dtype in (spool.dtype, values.dtype) or dtype == FLOAT64)
        for dtype in (dtype for dtype in types if WIDENING.index(dtype) >= WIDENING.index(spool.dtype)):
            if _holds(dtype, values) and (wider := spool if dtype == spool.dtype else self._copied(spool, dtype)):
                wider.append(values)
                return wider
        return None

    def _copied(self, spool: Spool, dtype: DType) -> Spool | None:
        tensor, copy, step = spool.tensor(), Spool(self.workspace, dtype), 1 << 18
        for start in range(0, spool.length, step):
            if not _holds(dtype, values := tensor.read((range(start, min(spool.length, start + step)),))):
                return None
            copy.append(values)
        return copy

    def _finished(self, spool: Spool, layout: Layout, counts: Counts) -> Tensor:
        tensor = (spool if spool.length else Spool(self.workspace, FLOAT64)).tensor()
        if layout.columns > 1:
            tensor = tensor.reshaped((spool.length // layout.columns, layout.columns)) or tensor
        if counts.missing:
            tensor = Converted(tensor, FLOAT64, _plain_nan) if self.options.raw else Coded(tensor, is_gap)
        worded = [column + 1 for column, reason in sorted(layout.left_out.items()) if reason is not Left.EMPTY]
        skipped = [
            counted(layout.headings, "header line") if layout.headings else "",
            "a label column" if worded[:1] == [1] else "",
            f"the words of {_columns_text(others)}" if (others := [column for column in worded if column > 1]) else "",
            counted(counts.blank, "blank row") if counts.blank else "",
        ]
        notes = [
            f"skipped {', '.join(filter(None, skipped))}" if any(skipped) else "",
            counted(counts.missing, "missing cell") + " read as NaN" * self.options.raw if counts.missing else "",
        ]
        lost = (
            f"left out column {column + 1} as words, with {counted(numbers, 'cell')} that may be meant as a number"
            for column, numbers in sorted(counts.numbers.items())
        )
        tensor.notes, tensor.warnings = tuple(filter(None, notes)), (*layout.warnings, *lost)
        return tensor


def _holds(dtype: DType, values: Array) -> bool:
    if values.dtype in (dtype, BOOL):
        return True
    if dtype == FLOAT64:
        return max(-int(values.min()), int(values.max())) <= EXACT_IN_FLOAT
    return bool(dtype == UINT64 and values.dtype == INT64 and values.min() >= 0)


def _is_lone_total(label: str, line: str, sample: Sample) -> bool:
    """Not if the label is a category that other rows have too, nor if there is no other row."""
    others = [[cell.strip() for cell in split(other, sample.separator)] for other in sample.lines]
    others = [[*filter(None, cells)] for cells in others if any(map(is_number, cells))]
    is_in_sample = any(other.startswith(line[:200]) for other in sample.lines)
    return sum(cells[0] == label for cells in others) <= is_in_sample < len(others)


def _plain_nan(block: Array) -> Array:
    return np.where(is_gap(np, block), np.nan, block)


def _columns_text(numbers: list[int]) -> str:
    return f"column{'s' * (len(numbers) > 1)} {listing(map(str, numbers))}"
