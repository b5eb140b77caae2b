"""Parse a piece of a table: with NumPy's parser if it is clean, and else cell by cell."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.coding import GAP
from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, UINT64
from tensorcli.core.errors import Error, counted
from tensorcli.formats.text.cells import NUMBER_LIKE, Cell, is_word, on_one_line, split, value_of
from tensorcli.formats.text.clean import EXACT_IN_FLOAT, Table, parse_clean
from tensorcli.formats.text.layout import Layout, Left
from tensorcli.formats.text.lines import Piece, count_cells


@dataclass
class Counts:
    missing: int = 0
    blank: int = 0  # rows of bare separators that were skipped
    words: Counter[int] = field(default_factory=Counter)  # in each column of words, how many cells are that
    numbers: Counter[int] = field(default_factory=Counter)  # and how many look like numbers

    def add(self, other: Counts) -> None:
        self.missing, self.blank = self.missing + other.missing, self.blank + other.blank
        self.words += other.words
        self.numbers += other.numbers


class Rows(NamedTuple):
    values: Array  # flat, with `GAP` in each missing cell
    counts: Counts


class Surprise(Error):
    """A column that was blank in the first rows holds something that was not expected there."""

    def __init__(self, message: str, column: int, is_word: bool) -> None:
        super().__init__(message, column, is_word)
        self.column, self.is_word = column, is_word

    def __str__(self) -> str:
        return str(self.args[0])


def parse(layout: Layout, piece: Piece, floats: bool = False) -> Rows:
    """`floats` is for when other lines turned out to need them."""
    if piece.column is not None:
        return _parse_part(layout, piece, piece.column, floats)
    text = layout.without_comments(piece.text)
    has_open_quote = '"' in text and any(line.count('"') % 2 for line in piece.text.split("\n"))
    if text.strip() and not has_open_quote and (table := parse_clean(layout, text, floats)):
        return _from_table(table, 0)
    rows, blank = {}, 0
    for number, line in enumerate(
        layout.without_comments(on_one_line(piece.text, layout.separator)).split("\n"), piece.line
    ):
        row = split(line, layout.separator)
        if any(map(str.strip, row)) or line.strip() == '""':
            rows[number] = row
        elif len(row) > 1 and layout.blank_rows == "missing":
            rows[number] = [""] * layout.width
        elif len(row) > 1 and layout.blank_rows is None and layout.columns > 1 and len(row) >= layout.columns:
            raise Error(
                f"line {number} has only separators, which may be a spacer or a row of missing cells; "
                "use --blank-rows skip or --blank-rows missing"
            )
        elif len(row) > 1:
            blank += 1
    parsed = _by_cell(layout, rows, floats)
    parsed.counts.blank = blank
    return parsed


def _parse_part(layout: Layout, piece: Piece, first: int, floats: bool) -> Rows:
    """Some cells of a long line are parsed as a row of a narrower table."""
    stop = first + count_cells(piece.text, layout.separator)
    if stop > layout.width or (piece.ends_line and stop < layout.width):
        raise _wrong_length(layout, piece.line, stop, exactly=piece.ends_line)
    left_out = {column - first: reason for column, reason in layout.left_out.items() if first <= column < stop}
    own = layout._replace(width=stop - first, left_out=left_out, undecided=frozenset(), blank_rows="missing")
    if piece.text.strip() and (table := parse_clean(own, piece.text, floats)):
        return _from_table(table, first)
    return _by_cell(own, {piece.line: split(piece.text, layout.separator)}, floats, first)


def _from_table(table: Table, first_column: int) -> Rows:
    values, counts = table.values, _census(table.words, first_column)
    if table.missing is not None and table.missing.any():
        values, counts.missing = values.astype(FLOAT64, copy=False), int(np.count_nonzero(table.missing))
        values[table.missing] = GAP
    return Rows(values.reshape(-1), counts)


def _census(columns: dict[int, list[str]], first_column: int) -> Counts:
    counts = Counts()
    for column, cells in columns.items():
        numbers = len(NUMBER_LIKE.findall("\n".join(cells)))
        counts.numbers += Counter({first_column + column: numbers})
        counts.words[first_column + column] = len(cells) - cells.count("") - numbers
    return counts


def _by_cell(layout: Layout, rows: dict[int, list[str]], floats: bool, first_column: int = 0) -> Rows:
    cells = [cell for line, row in rows.items() for cell in _parse_row(layout, row, line, first_column)]
    worded = (column for column, reason in layout.left_out.items() if reason is Left.WORDS)
    counts = _census({at: [row[at] for row in rows.values() if at < len(row)] for at in worded}, first_column)
    counts.missing = cells.count(None)
    integers = [cell for cell in cells if isinstance(cell, int)]
    if len(integers) == len(cells) and not floats:
        for dtype in (BOOL,) if all(isinstance(cell, bool) for cell in cells) else (INT64, UINT64):
            with suppress(OverflowError):
                return Rows(np.array(integers, dtype), counts)
    for index, cell in enumerate(cells):
        if isinstance(cell, int) and abs(cell) > EXACT_IN_FLOAT and (abs(cell) >> 1023 or int(float(cell)) != cell):
            row_index, kept = divmod(index, layout.columns)
            column = [at for at in range(layout.width) if at not in layout.left_out][kept] + first_column
            place = f"line {list(rows)[row_index]}, column {column + 1}"
            raise Error(f"{place}: the table needs floats, which cannot hold {str(cell)[:40]} exactly")
    values = np.array([0 if cell is None else cell for cell in cells], FLOAT64)
    values[[cell is None for cell in cells]] = GAP
    return Rows(values, counts)


def _wrong_length(layout: Layout, line: int, length: int, exactly: bool = True) -> Error:
    cells = counted(length, "cell") + " or more" * (not exactly)
    return Error(
        f"line {line}, column {min(length, layout.width) + 1}: this row has {cells} and the others {layout.width}"
    )


def _parse_row(layout: Layout, row: list[str], line: int, first_column: int) -> list[Cell]:
    """A row may end early if only columns that are left out remain, where a separator keeps cells in their places."""
    ends_early = any(column not in layout.left_out or not layout.separator for column in range(len(row), layout.width))
    if ends_early or any(map(str.strip, row[layout.width :])):
        raise _wrong_length(layout, line, len(row))
    cells: list[Cell] = []
    for column, cell in enumerate(row[: layout.width]):
        try:
            if (reason := layout.left_out.get(column)) is None:
                cells.append(value_of(cell, layout.decimal_mark))
            elif reason is Left.EMPTY and cell.strip():
                raise Error(f"{cell.strip()[:40]!r} stands in a column that is empty above")
        except Error as error:
            message = f"line {line}, column {first_column + column + 1}: {error}"
            if reason is Left.EMPTY or (column in layout.undecided and is_word(cell)):
                raise Surprise(message, first_column + column, is_word(cell)) from None
            raise Error(message) from None
    return cells
