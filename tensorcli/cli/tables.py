"""Tables that fit the terminal without cutting a number short. This and `charts` are the homes of rich."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tensorcli.cli.messages import printable

if TYPE_CHECKING:
    from rich.progress import Progress

UNLIMITED = 1 << 16
# The narrowest that a column of names is folded to, before other columns move to a table of their own.
FOLDED_WIDTH = 24
GAP = 2


class Column(NamedTuple):
    heading: str
    style: str = ""
    right: bool = False
    folds: bool = False  # may wrap, and is repeated if the table has to be split


def terminal(stderr: bool = False) -> Console:
    """Markup and emoji codes are off, so names stay text. What goes to a file or a pipe is never wrapped."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = UNLIMITED
    return console


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def print_table(console: Console, columns: Sequence[Column], rows: Sequence[Mapping[str, str | Text]]) -> None:
    """Rows are keyed by heading. Empty columns are left out, and those that do not fit go to a table below."""
    cells = {
        column: [cell if isinstance(cell := row.get(column.heading, ""), Text) else text(cell) for row in rows]
        for column in columns
    }
    widths = {
        column: max(cell_len(column.heading), *(cell.cell_len for cell in own))
        for column, own in cells.items()
        if any(own)
    }
    keys = [column for column in widths if column.folds][:1]
    room = console.width - sum(min(widths[key], FOLDED_WIDTH) for key in keys)
    groups: list[list[Column]] = [[]]
    for column in widths:
        needed = sum(
            GAP + (min(widths[c], FOLDED_WIDTH) if c.folds else widths[c])
            for c in [*groups[-1], column]
            if c not in keys
        )
        if needed > room and groups[-1]:
            groups.append([*keys])
        groups[-1].append(column)
    for number, group in enumerate(groups):
        shown = [row for row in range(len(rows)) if not number or any(cells[c][row] for c in group if c not in keys)]
        if number:
            console.print()
        _print_group(console, {column: [cells[column][row] for row in shown] for column in group}, widths)


def _print_group(console: Console, cells: Mapping[Column, Sequence[Text]], natural: Mapping[Column, int]) -> None:
    widths = {column: natural[column] for column in cells}
    excess = sum(widths.values()) + GAP * (len(widths) - 1) - console.width
    for column in reversed([column for column in cells if column.folds]):
        cut = max(
            0, min(excess, widths[column] - FOLDED_WIDTH // 2 if len(cells) < 3 else widths[column] - FOLDED_WIDTH)
        )
        widths[column], excess = widths[column] - cut, excess - cut
    lines = [_line(widths, [text(column.heading, "bold") for column in cells])]
    lines.append(
        Text(
            ("-" if console.options.ascii_only else "\N{BOX DRAWINGS LIGHT HORIZONTAL}")
            * (sum(widths.values()) + GAP * (len(widths) - 1)),
            "dim",
        )
    )
    for row in zip(*cells.values(), strict=True):
        wrapped = [
            list(cell.wrap(console, width, overflow="fold")) if cell.cell_len > width else [cell]
            for cell, width in zip(row, widths.values(), strict=True)
        ]
        for level in range(max(map(len, wrapped))):
            lines.append(_line(widths, [own[level] if level < len(own) else Text() for own in wrapped], styled=True))
    print_lines(console, lines)


def _line(widths: Mapping[Column, int], row: Sequence[Text], styled: bool = False) -> Text:
    """Laid out here, as rich's own table takes seconds over ten thousand rows."""
    line = Text()
    for (column, width), cell in zip(widths.items(), row, strict=True):
        padding = " " * (width - cell.cell_len)
        line.append(padding * column.right)
        line.append(cell.plain, column.style if styled else "") if not cell.style and not cell.spans else line.append(
            cell
        )
        line.append(padding * (not column.right) + " " * GAP)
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
