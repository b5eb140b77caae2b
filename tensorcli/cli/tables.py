"""Tables that fit the terminal without cutting a number short. Only `cli` draws with rich."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import TextIOWrapper
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tensorcli.cli.messages import printable

if TYPE_CHECKING:
    from rich.progress import Progress

UNLIMITED = 1 << 16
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


def terminal(stderr: bool = False) -> Console:
    """Markup and emoji codes are off, so names stay text. What goes to a file or a pipe is never wrapped."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if isinstance(console.file, TextIOWrapper):  # a name need not be in the terminal's character set
        console.file.reconfigure(errors="backslashreplace")
    if not console.is_terminal:
        console.width = UNLIMITED
    return console


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def count_text(count: int) -> Text:
    """A count of something bad, which catches the eye unless it is zero."""
    return Text(f"{count:,}", "bold red" if count else "dim")


def print_table(console: Console, columns: Sequence[Column], rows: Sequence[Mapping[str, str | Text]]) -> None:
    """Rows are keyed by heading. Empty columns are left out, and those that do not fit go to a table below."""
    cells = {column: [_cell(row.get(column.heading, ""), column) for row in rows] for column in columns}
    widths = {
        column: max(cell_len(column.heading), *(cell.cell_len for cell in own))
        for column, own in cells.items()
        if any(own)
    }
    for number, part in enumerate(_parts(widths, console.width)):
        shown = list(zip(*(cells[column] for column in part), strict=True))
        if number:
            console.print()
            shown = [row for row in shown if part[0].tree or any(row[part[0].key :])]
        print_lines(console, list(_lines(console, _narrowed(part, widths, console.width), shown)))


def _cell(content: str | Text, column: Column) -> Text:
    return content if isinstance(content, Text) else text(content, column.style)


def _span(widths: Iterable[int]) -> int:
    return sum(width + GAP for width in widths) - GAP


def _least(column: Column, width: int) -> int:
    return min(width, KEY_WIDTH if column.key else FOLDED_WIDTH if column.folds else width)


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


def _lines(console: Console, widths: Mapping[Column, int], rows: Iterable[Sequence[Text]]) -> Iterator[Text]:
    """Laid out here, as rich's own table takes seconds over ten thousand rows."""
    yield _line(widths, [text(column.heading, "bold") for column in widths])
    yield Text(("-" if console.options.ascii_only else "─") * _span(widths.values()), "dim")
    for row in rows:
        pieces: list[list[Text]] = []
        for cell, (column, width) in zip(row, widths.items(), strict=True):
            if cell.cell_len <= width:
                pieces.append([cell])
            elif column.key:  # a name is kept whole, so that it can be copied
                yield _line(widths, row[: len(pieces) + 1])
                pieces = [[] for _ in range(len(pieces) + 1)]
            else:
                pieces.append(list(cell.wrap(console, width, overflow="fold")))
        yield from (_line(widths, level) for level in zip_longest(*pieces, fillvalue=Text()) if any(level))


def _line(widths: Mapping[Column, int], row: Sequence[Text]) -> Text:
    line = Text()
    for (column, width), cell in zip(widths.items(), row, strict=False):
        padding = " " * (width - cell.cell_len)
        before, after = (padding, "") if column.right else ("", padding)
        line.append(before).append_text(cell).append(after + " " * GAP)
    line.rstrip()
    return line


def print_lines(console: Console, lines: Sequence[Text]) -> None:
    """Lines that are laid out already. One that is too wide is left to the terminal to wrap."""
    if console.color_system is None:
        console.file.write("".join(f"{line.plain}\n" for line in lines))
    else:
        for line in lines:
            console.print(line, soft_wrap=True)


def progress_bar() -> "Progress":
    from rich.progress import Progress

    bar = Progress(
        console=terminal(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    )
    bar.add_task("")
    bar.start()
    return bar
