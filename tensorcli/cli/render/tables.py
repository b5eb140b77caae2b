"""Tables that fit the terminal without cutting a number short."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tensorcli.cli.render.screen import Line, Screen, Span, cells, plain, text

# How narrow a column of words, or of names, may get before other columns move to a table of their own.
FOLDED_WIDTH = 24
KEY_WIDTH = 10
GAP = 2


class Column(NamedTuple):
    heading: str
    style: str = ""
    right: bool = False
    key: bool = False  # names the rows, in every part of a split table; a long name gets a line of its own
    folds: bool = False  # may wrap
    splits: bool = False  # a table that is too wide is split before this column
    tree: bool = False  # its rows explain each other, so every part of a split table keeps them all
    elides: bool = False  # a long name is shortened, and keeps to its line


def count_text(count: int) -> Line:
    """A count of something bad, which catches the eye unless it is zero."""
    return text(f"{count:,}", "bold red" if count else "dim")


def print_table(screen: Screen, columns: Sequence[Column], rows: Sequence[Mapping[str, str | Line]]) -> None:
    """Rows are keyed by heading. Empty columns are left out, and those that do not fit go to a table below."""
    entries = {column: [_entry(row.get(column.heading, ""), column) for row in rows] for column in columns}
    widths = {column: max(len(column.heading), *map(cells, own)) for column, own in entries.items() if any(own)}
    for number, part in enumerate(_parts(widths, screen.width)):
        shown = list(zip(*(entries[column] for column in part), strict=True))
        if number:
            screen.print()
            shown = [row for row in shown if part[0].tree or any(row[part[0].key :])]
        screen.print_lines(_lines(screen, _narrowed(part, widths, screen.width), shown))


def _entry(content: str | Line, column: Column) -> Line:
    return text(content, column.style) if isinstance(content, str) else content


def _span(widths: Iterable[int]) -> int:
    return sum(width + GAP for width in widths) - GAP


def _least(column: Column, width: int) -> int:
    return min(
        width, FOLDED_WIDTH if column.folds or (column.key and column.elides) else KEY_WIDTH if column.key else width
    )


def _parts(widths: Mapping[Column, int], room: int) -> list[list[Column]]:
    """The columns of each table. Splitting where a column asks for it is better than narrowing others."""
    key, too_wide = [column for column in widths if column.key], _span(widths.values()) > room
    parts = [[column] for column in widths][:1]
    for column in list(widths)[1:]:
        overflows = _span(_least(own, widths[own]) for own in (*parts[-1], column)) > room
        if not column.key and parts[-1] != key and (overflows or (column.splits and too_wide)):
            parts.append([*key])
        parts[-1].append(column)
    return parts


def _narrowed(part: Sequence[Column], natural: Mapping[Column, int], room: int) -> dict[Column, int]:
    """Narrow the columns that allow it, the last first, until the table fits."""
    widths = {column: natural[column] for column in part}
    for column in reversed(part):
        excess = max(0, _span(widths.values()) - room)
        widths[column] = max(widths[column] - excess, _least(column, widths[column]))
    return widths


def _lines(screen: Screen, widths: Mapping[Column, int], rows: Iterable[Sequence[Line]]) -> Iterator[Line]:
    """Laid out here, as rich's own table takes seconds over ten thousand rows."""
    yield _line(widths, [text(column.heading, "bold") for column in widths])
    yield text(("-" if screen.ascii_only else "─") * _span(widths.values()), "dim")
    for row in rows:
        pieces: list[list[Line]] = []
        for entry, (column, width) in zip(row, widths.items(), strict=True):
            if cells(entry) <= width:
                pieces.append([entry])
            elif column.elides:
                pieces.append([_elided(entry, width, "~" if screen.ascii_only else "\N{HORIZONTAL ELLIPSIS}")])
            elif column.key:  # a name is kept whole, so that it can be copied
                yield _line(widths, row[: len(pieces) + 1])
                pieces = [[] for _ in range(len(pieces) + 1)]
            else:
                pieces.append(screen.folded(entry, width))
        yield from (_line(widths, level) for level in zip_longest(*pieces, fillvalue=()) if any(level))


def _elided(entry: Line, width: int, mark: str) -> Line:
    """Its long words are cut first, since any part may be what tells it from the next name. Then its middle goes."""
    name = plain(entry)
    cut = [re.sub(rf"([^\W\d_]{{{kept}}})[^\W\d_]{{2,}}", rf"\1{mark}", name) for kept in range(10, 2, -1)]
    cut += [cut[-1][: kept // 4] + mark + cut[-1][kept // 4 - kept :] for kept in range(width - 1, 0, -1)]
    shorter = ((Span(it, entry[-1].style),) for it in cut)
    return next(line for line in shorter if cells(line) <= width)


def _line(widths: Mapping[Column, int], row: Sequence[Line]) -> Line:
    line, blank = list[Span](), 0
    for (column, width), entry in zip(widths.items(), row, strict=False):
        padding = max(0, width - cells(entry))
        before, after = (padding, 0) if column.right else (0, padding)
        blank += before
        if entry:  # blanks are held back until then, so that none ends the line
            line += Span(" " * blank), *entry
            blank = 0
        blank += after + GAP
    return tuple(line)
