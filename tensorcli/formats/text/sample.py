"""The first lines of a table, from which its layout is told."""

import io
import re
from collections import Counter
from typing import NamedTuple

from tensorcli.core.files import Readable
from tensorcli.formats.text import lines
from tensorcli.formats.text.cells import is_number, on_one_line, without_comments

SAMPLE_CHARACTERS = 1 << 20
SAMPLE_ROWS = 500
LEAST_LINES, MOST_LINES = 8, 20 * SAMPLE_ROWS
WIDE_LINE = 1 << 16
KEPT_CELLS = 1000


class Sample(NamedTuple):
    """Very wide rows are narrowed: `hidden` cells are cut out of each, just before its last one."""

    lines: list[str]
    separator: str | None
    hidden: int = 0


def sample_of(file: Readable, size: int) -> Sample:
    with lines.as_text(file, size) as text:
        beginnings, is_wide = _beginnings(text)
    rows = [line for line in without_comments("\n".join(beginnings), ",;\t").split("\n") if line.strip()]
    has_numbers = any(character.isdigit() for line in rows[1:] for character in line[:200])
    separator = _separator(rows if has_numbers or len(rows) == len(beginnings) else [*filter(str.strip, beginnings)])
    if not is_wide:
        return Sample(on_one_line("\n".join(beginnings), separator).split("\n"), separator)
    with lines.as_text(file, size) as text:
        return _narrowed(text, beginnings, separator)


def _beginnings(text: io.TextIOWrapper) -> tuple[list[str], bool]:
    """The first lines, each cut off at some length, and whether any was."""
    found, characters, is_wide = list[str](), 0, False
    while len(found) < (MOST_LINES if characters < SAMPLE_CHARACTERS else LEAST_LINES):
        if not (rest := text.readline(WIDE_LINE)):
            break
        found.append(rest.removesuffix("\n"))
        characters += len(rest)
        while rest[-1:] != "\n" and (rest := text.readline(lines.LONG_LINE)):
            characters, is_wide = characters + len(rest), True
    return found, is_wide


def _narrowed(text: io.TextIOWrapper, beginnings: list[str], separator: str | None) -> Sample:
    counts, last_cells = list[int](), list[str]()
    for number in range(len(beginnings)):
        for part in lines.parts_of_line(text, number + 1, text.readline(WIDE_LINE), separator):
            counts[number:] = [(part.column or 0) + lines.count_cells(part.text, separator)]
            last_cells[number:] = part.text.rsplit(separator, 1)[-1:] or last_cells[number:] or [""]
    starts = [line.split(separator, KEPT_CELLS + 8)[:-1] for line in beginnings]
    width = Counter(count for count in counts if 2 * count > max(counts)).most_common(1)[0][0]
    kept = min(len(start) for start, count in zip(starts, counts, strict=True) if count == width) - 8
    hidden = max(0, width - 1 - max(1, kept))
    narrow = [
        (separator or " ").join([*start[: count - hidden - 1], last]) if count > hidden + 1 else line
        for line, start, count, last in zip(beginnings, starts, counts, last_cells, strict=True)
    ]
    return Sample(narrow, separator, hidden)


def _separator(rows: list[str]) -> str | None:
    """Judged by the later lines, as a title may hold anything."""
    rows = rows[:SAMPLE_ROWS]
    later = [re.sub(r'"[^"]*"', "", line[:10_000]) for line in rows[len(rows) // 2 :]]
    tabs_inside = any("\t" in line.strip() for line in later) or any(line.startswith("\t") for line in rows[:1])
    tabs_pad = not tabs_inside or all(re.search("[;,]\t", line) for line in later)
    marks = [
        mark
        for mark in (";,\t" if tabs_pad else "\t;,")
        if 2 * sum(mark in line for line in later) >= max(1, len(later))
    ]
    if marks[:2] == [";", ","] and not any(is_number(cell) for line in later for cell in line.split(";")):
        return ","  # the semicolons are in a column of words
    if marks[:1] == ["\t"] and any(map(_has_spaced_numbers, later)):
        return None
    return marks[0] if marks else None


def _has_spaced_numbers(line: str) -> bool:
    """Whether spaces separate some of a line's numbers, and so its tabs are only more white space."""
    cells = [cell.split() for cell in line.split("\t") if " " in cell and not is_number(cell)]
    return any(len(parts) > 1 and all(map(is_number, parts)) for parts in cells)
