"""Parse lines with NumPy's parser. It knows nothing of missing cells, so those are found first and given a zero."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import FLOAT64, INT64
from tensorcli.formats.text.cells import is_missing
from tensorcli.formats.text.layout import Layout, Left

EXACT_IN_FLOAT = 2**53
NEWLINE, SPACE, ZERO = b"\n 0"
LONGEST_MARK = 8  # a cell of up to so many bytes is looked up as one integer


class Table(NamedTuple):
    values: Array  # one row for each line, without the columns that are left out
    missing: Array | None
    words: dict[int, list[str]]  # the cells of each column of words


def parse_clean(layout: Layout, text: str, floats: bool) -> Table | None:
    """None if anything is unusual. The lines are then parsed cell by cell, which also names what is wrong."""
    if layout.decimal_mark == ",":
        if layout.separator == "," or "." in text:
            return None
        text = text.replace(",", ".")
    if not (filled := _with_zeros(layout, text)):
        return None
    text, missing = filled
    lines = text.split("\n")
    for dtype in (INT64, FLOAT64)[floats:]:
        cells: dict[int, list[str]] = {at: [] for at, reason in layout.left_out.items() if reason is not Left.EMPTY}
        converters: Any = {at: lambda cell, keep=kept.append: keep(cell) or 0 for at, kept in cells.items()}
        with suppress(ValueError, OverflowError):
            table = np.loadtxt(lines, dtype, None, layout.separator, converters or None, ndmin=2, quotechar='"')
            if '"' in text and len(table) != sum(map(bool, map(str.strip, lines))):
                return None  # a quote took in other lines
            if table.shape[1] != layout.width or (missing is not None and missing.shape != table.shape):
                return None
            if (dtype == FLOAT64 or missing is not None) and _may_be_inexact(table, text):
                return None
            words = {at: own for at, own in cells.items() if layout.left_out[at] is Left.WORDS}
            return Table(_kept(layout, table), None if missing is None else _kept(layout, missing), words)
    return None


def _kept(layout: Layout, table: Array) -> Array:
    return np.delete(table, list(layout.left_out), axis=1) if layout.left_out else table


def _may_be_inexact(table: Array, text: str) -> bool:
    if not ((table >= EXACT_IN_FLOAT) | (table <= -EXACT_IN_FLOAT)).any():
        return False
    return bool(np.isinf(table).any() or re.search(r"(?<![\d.])\d{16,}(?![\d.eE])", text))


def _with_zeros(layout: Layout, text: str) -> tuple[str, Array | None] | None:
    """The text with a zero in each missing cell, and which cells those are. No missing cell ends in a digit."""
    data = np.frombuffer(f"\n{text.strip('\n')}\n".encode(), np.uint8)
    is_break = data == NEWLINE
    for mark in (layout.separator or " \t").encode():
        is_break |= data == mark
    is_odd_end = is_break[1:] & (data[:-1] - np.uint8(ZERO) > 9)
    empty_columns = [at for at, reason in layout.left_out.items() if reason is Left.EMPTY]
    if not layout.separator:
        is_odd_end &= ~is_break[:-1]
    if not is_odd_end.any():
        return None if empty_columns else (text, None)
    breaks: Array = np.flatnonzero(is_break)
    starts, stops = breaks[:-1] + 1, breaks[1:]
    if not layout.separator or "\n\n" in text:
        is_cell = (stops > starts) | (
            bool(layout.separator) & ((data[starts - 1] != NEWLINE) | (data[stops] != NEWLINE))
        )
        starts, stops = starts[is_cell], stops[is_cell]
    if len(starts) % layout.width or ('"' in text and (data[stops[layout.width - 1 :: layout.width]] != NEWLINE).any()):
        return None if empty_columns else (text, None)  # a quoted cell may hold a separator
    starts, stops = starts.reshape(-1, layout.width), stops.reshape(-1, layout.width)
    is_empty = starts == stops
    if not is_empty[:, empty_columns].all():
        return None
    may_be_bare = layout.blank_rows != "missing" and is_empty[:, 0].any()
    if may_be_bare and is_empty[is_empty[:, 0]].all(axis=1).any():
        return None
    is_odd = is_odd_end[stops - 1] & ~is_empty
    is_odd[:, list(layout.left_out)] = False
    missing = is_empty.copy()
    if is_odd.any():
        data = data.copy()
        missing[is_odd] = _zero_marks(data, starts[is_odd], stops[is_odd])
    is_empty[:, [at for at in layout.left_out if at not in empty_columns]] = False
    if not missing.any():
        return text, None
    return np.insert(data, starts[is_empty], ZERO).tobytes().decode(), missing


def _unquoted(cell: str) -> str:
    return re.sub(r'^"(.*)" *$', r"\1", cell)


def _zero_marks(data: Array, starts: Array, stops: Array) -> Array:
    """Overwrite with zeros those cells that are marks such as NA, and give which they were."""
    places = starts[:, None] + np.arange(LONGEST_MARK)
    inside = places < stops[:, None]
    keys = np.where(inside, data.take(places, mode="clip"), SPACE).view(np.uint64)[:, 0]
    distinct, which = np.unique(keys, return_inverse=True)
    if len(distinct) > 64:  # they are numbers in quotes, or the like
        return np.zeros(len(keys), bool)
    marks = np.array([is_missing(_unquoted(key.tobytes().decode(errors="replace"))) for key in distinct])
    found = marks[which] & (stops - starts <= LONGEST_MARK)
    data[places[inside & found[:, None]]] = ZERO
    return found
