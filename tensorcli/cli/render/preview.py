"""A tensor's corners with their indices, as wide as the terminal allows."""

from collections.abc import Callable
from math import floor, log10
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from tensorcli.api.corners import Corners
from tensorcli.cli.messages import exact_text, figure_text, printable
from tensorcli.cli.render.screen import print_lines, terminal
from tensorcli.cli.render.tables import GAP
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import kind
from tensorcli.core.errors import shape_text

MOST_DIGITS = 10  # beyond which floats get an exponent
PIPED_WIDTH = 120
LONGEST_LABEL = 24


def _in_full(values: Array) -> Callable[[Any], str]:
    """Every digit, padded so that the decimal points of a column line up."""

    def fraction(number: Any) -> int:
        return len("".join(exact_text(number).partition(".")[1:]))

    longest = max(map(fraction, values.flat))
    return lambda number: exact_text(number) + " " * (longest - fraction(number))


def _rounded(values: Array) -> Callable[[Any], str]:
    """One notation for all floats, with five digits of the largest and at least two of the smallest."""
    if kind(values.dtype) != "f":
        return figure_text
    sizes = np.abs(values.astype(float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    top, bottom = (floor(log10(size)) for size in (sizes.max(), sizes.min())) if sizes.size else (0, 0)
    decimals, notation = max(0, 4 - top, 1 - bottom), ".4e"
    if max(top, 0) + decimals < MOST_DIGITS:
        needed = next(n for n in range(decimals + 1) if (sizes.round(n) == sizes.round(decimals)).all())
        notation = f".{needed}f"
    return lambda number: format(float(number), notation if number else "g")


def _short(label: str, dots: str) -> str:
    label = printable(label)
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - len(dots)] + dots


def room_for_corners(console: Console) -> int:
    return console.width if console.is_terminal else PIPED_WIDTH


def show_corners(corners: Corners) -> None:
    console, shape = terminal(), corners.shape
    dots = "..." if console.options.ascii_only else "\N{HORIZONTAL ELLIPSIS}"
    pages = corners.pages()
    if not pages or not shape:
        alone = exact_text(pages[()][0, 0]) if pages else f"(empty, {shape_text(shape)})"
        print_lines(console, [Text(alone)])
        return
    rows, cols = [*corners.indices(), [0]][:2]
    *page_labels, row_labels, col_labels = [{}, *corners.labels, {}] if len(shape) == 1 else [{}, *corners.labels]
    headings = [_short(col_labels.get(col, str(col)), dots) for col in cols]
    starts = [_short(row_labels.get(row, str(row)), dots) for row in rows]
    margin = max(len(dots), *map(len, starts))
    spell = (_in_full if len(shape) == 1 else _rounded)(np.stack(list(pages.values())))
    cells = {page: [[spell(x) for x in row] for row in values] for page, values in pages.items()}
    widths = [
        max(len(it), *(len(row[at]) for table in cells.values() for row in table)) for at, it in enumerate(headings)
    ]
    shown = _fitting(widths, room_for_corners(console) - margin, len(dots), len(corners.ends[-1]) > 1)

    def line(label: str, row: list[str], heading: bool = False) -> Text:
        result = Text().append(label.rjust(margin), "dim")
        for before, at in zip([-1, *shown], shown, strict=False):
            if before >= 0 and cols[at] > cols[before] + 1:
                result.append(" " * GAP + dots, "dim")
            is_faint, is_bad = heading or row[at] in ("0", "False", dots), "nan" in row[at] or "inf" in row[at]
            result.append(row[at].rjust(widths[at] + GAP), "dim" if is_faint else "bold red" if is_bad else "")
        result.rstrip()
        return result

    lines: list[Text] = []
    for number, (page, table) in zip(corners.page_numbers, cells.items(), strict=True):
        if number and number - 1 not in corners.page_numbers:
            lines += [Text(), Text(dots, "dim")]
        if page:
            known = zip(corners.axes, page_labels[1:], page, strict=False)
            title = "".join(printable(f"  {name} {own[at]}") for name, own, at in known if own)
            lines += [*[Text()] * bool(lines), Text(f"[{', '.join(map(str, page))}, :, :]{title}", "bold")]
        if len(shape) > 1:
            lines.append(line("", headings, heading=True))
        for before, index, start, row in zip([-1, *rows], rows, starts, table, strict=False):
            lines += [line(dots, [dots] * len(cols))] * (index > before + 1) + [line(start, row)]
    print_lines(console, lines)


def _fitting(widths: list[int], room: int, dots: int, has_gap: bool) -> list[int]:
    """Which of the columns to show: as many from each end as there is room for."""
    shown = list(range(len(widths)))
    if sum(widths) + GAP * len(widths) > room or has_gap:
        while len(shown) > 2 and sum(widths[at] + GAP for at in shown) + GAP + dots > room:
            del shown[len(shown) // 2]
    return shown
