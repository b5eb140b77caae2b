"""Parse whole lines of a table: with NumPy's parser if they are clean, and else cell by cell."""

import re
import warnings
from contextlib import suppress
from math import nan
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, UINT64
from tensorcli.core.errors import Error, counted
from tensorcli.core.tensor import Array
from tensorcli.formats.text.cells import Cell, split, value_of, without_comments
from tensorcli.formats.text.layout import Layout

EXACT_IN_FLOAT = 2**53


class Rows(NamedTuple):
    values: Array  # flat
    missing: int
    blank: int  # rows of nothing but separators


def parse(layout: Layout, numbered_text: tuple[int, str], floats: bool = False) -> Rows:
    """The text comes with the number of its first line. `floats` is for when other lines turned out to need them."""
    first_line, text = numbered_text
    text = without_comments(text, layout.separator)
    if text.strip() and (values := _parse_clean(layout, text, floats)) is not None:
        return Rows(values, 0, 0)
    cells: list[Cell] = []
    lines, blank = [], 0
    for number, line in enumerate(text.split("\n"), first_line):
        row = split(line, layout.separator)
        if any(map(str.strip, row)) or line.strip() == '""':
            cells += _parse_row(layout, row, number)
            lines.append(number)
        else:
            blank += bool(line.strip(" ") and layout.separator)
    integers = [cell for cell in cells if isinstance(cell, int)]
    if len(integers) == len(cells) and not floats:
        if all(isinstance(cell, bool) for cell in cells):
            return Rows(np.array(cells, BOOL), 0, blank)
        for dtype in (INT64, UINT64):
            with suppress(OverflowError):
                return Rows(np.array(integers, dtype), 0, blank)
    for index, cell in enumerate(cells):
        if isinstance(cell, int) and abs(cell) > EXACT_IN_FLOAT and (abs(cell) >> 1023 or int(float(cell)) != cell):
            row_index, column = divmod(index, layout.columns)
            place = f"line {lines[row_index]}, column {column + layout.labelled + 1}"
            raise Error(f"{place}: the table needs floats, which cannot hold {str(cell)[:40]} exactly")
    return Rows(np.array([nan if cell is None else cell for cell in cells], FLOAT64), cells.count(None), blank)


def _parse_clean(layout: Layout, text: str, floats: bool) -> Array | None:
    if layout.decimal_mark == ",":
        if layout.separator == "," or "." in text:
            return None
        text = text.replace(",", ".")
    if layout.trailing:
        text = (text + "\n").replace(f"{layout.separator}" * layout.trailing + "\n", "\n")
    lines = text.split("\n")
    converters: Any = {0: lambda label: 0} if layout.labelled else None
    for dtype in (INT64, FLOAT64)[floats:]:
        with suppress(ValueError, OverflowError, Warning), warnings.catch_warnings(action="error"):
            table = np.loadtxt(lines, dtype, None, layout.separator, converters, ndmin=2, quotechar='"')
            if table.shape[1] != layout.width or (dtype == FLOAT64 and _may_be_inexact(table, text)):
                return None
            return table[:, layout.labelled :].reshape(-1)
    return None


def _may_be_inexact(table: Array, text: str) -> bool:
    if not (np.abs(table) >= EXACT_IN_FLOAT).any():
        return False
    return bool(np.isinf(table).any() or re.search(r"(?<![\d.])\d{16,}(?![\d.eE])", text))


def _parse_row(layout: Layout, row: list[str], line: int) -> list[Cell]:
    if len(row) < layout.width or any(map(str.strip, row[layout.width :])):
        column = min(len(row), layout.width) + 1
        raise Error(
            f"line {line}, column {column}: this row has {counted(len(row), 'cell')} and the others {layout.width}"
        )
    cells: list[Cell] = []
    try:
        for cell in row[layout.labelled : layout.width]:
            cells.append(value_of(cell, layout.decimal_mark))
    except Error as error:
        raise Error(f"line {line}, column {len(cells) + layout.labelled + 1}: {error}") from None
    return cells
