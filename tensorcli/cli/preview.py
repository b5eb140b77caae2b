"""A tensor's corners with their indices, as wide as the terminal allows."""

from collections.abc import Callable
from math import floor, log10, prod
from typing import Any

import numpy as np
from rich.text import Text

from tensorcli.cli.messages import exact_text, figure_text, shape_text
from tensorcli.cli.screen import print_lines, terminal
from tensorcli.cli.tables import GAP
from tensorcli.core.dtypes import DType, kind
from tensorcli.core.regions import Region, Shape, overlap, shape_of
from tensorcli.core.tensor import Array, Sink
from tensorcli.plan import graph
from tensorcli.plan.graph import Node
from tensorcli.plan.planner import Planner

MOST_ROWS = 20
MOST_PAGES = 4
MOST_DIGITS = 10  # beyond which floats get an exponent
ROWS_TO_A_PAGE = 6
PIPED_WIDTH = 120


def _ends(length: int, most: int) -> list[range]:
    return [range(length)] if length <= most else [range((most + 1) // 2), range(length - most // 2, length)]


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


class Preview(Sink):
    """The corners are either caught from blocks as they pass, or read alone. Axes before the last two make pages."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self._shape, self._dtype, self._console = shape, dtype, terminal()
        self._width = self._console.width if self._console.is_terminal else PIPED_WIDTH
        pages = [page for ends in _ends(prod(shape[:-2]), MOST_PAGES) for page in ends] if prod(shape) else []
        self._pages = {page: tuple(map(int, np.unravel_index(page, shape[:-2]))) for page in pages}
        limits = MOST_ROWS if len(pages) == 1 else ROWS_TO_A_PAGE, self._width // 3
        self._ends = [_ends(length, most) for length, most in zip(shape[-2:], limits, strict=False)]
        corners: list[Region] = [tuple(range(at, at + 1) for at in page) for page in self._pages.values()]
        for ends in self._ends:
            corners = [(*corner, end) for corner in corners for end in ends]
        self._corners = {corner: np.zeros(shape_of(corner), dtype) for corner in corners}

    def write(self, region: Region, block: Array) -> None:
        for corner, values in self._corners.items():
            if all(own.start < at.stop and at.start < own.stop for own, at in zip(corner, region, strict=True)):
                cuts = [overlap(own, at.start, at.stop) for own, at in zip(corner, region, strict=True)]
                values[tuple(outer for outer, _ in cuts)] = block[tuple(inner for _, inner in cuts)]

    def read(self, planner: Planner, node: Node) -> None:
        views = [graph.view(node, corner, range(len(corner))) for corner in self._corners]
        self._corners = dict(zip(self._corners, planner.compute(views), strict=True))

    def pages(self) -> dict[Shape, Array]:
        """Each page's corners, pushed together."""
        corners, pages = iter(self._corners.values()), {}
        for page in self._pages.values():
            if len(self._ends) == 2:
                joined = np.block([[next(corners) for _ in self._ends[1]] for _ in self._ends[0]])
                pages[page] = joined.reshape(joined.shape[-2:])
            else:
                pages[page] = np.concatenate([values.reshape(-1, 1) for values in corners])
        return pages

    def indices(self) -> list[list[int]]:
        return [[index for end in ends for index in end] for ends in self._ends]

    def show(self) -> None:
        dots = "..." if self._console.options.ascii_only else "\N{HORIZONTAL ELLIPSIS}"
        pages = self.pages()
        if not pages or not self._shape:
            alone = exact_text(pages[()][0, 0]) if pages else f"(empty, {shape_text(self._shape)})"
            print_lines(self._console, [Text(alone)])
            return
        rows, cols = [*self.indices(), [0]][:2]
        spell = (_in_full if len(self._shape) == 1 else _rounded)(np.stack(list(pages.values())))
        cells = {page: [[spell(x) for x in row] for row in values] for page, values in pages.items()}
        widths = [
            max(len(str(col)), *(len(row[at]) for table in cells.values() for row in table))
            for at, col in enumerate(cols)
        ]
        shown = self._fitting(widths, len(str(rows[-1])), len(dots))

        def line(label: str, row: list[str], heading: bool = False) -> Text:
            result = Text().append(label.rjust(max(len(dots), len(str(rows[-1])))), "dim")
            for before, at in zip([-1, *shown], shown, strict=False):
                if before >= 0 and cols[at] > cols[before] + 1:
                    result.append(" " * GAP + dots, "dim")
                is_faint, is_bad = heading or row[at] in ("0", "False", dots), "nan" in row[at] or "inf" in row[at]
                result.append(row[at].rjust(widths[at] + GAP), "dim" if is_faint else "bold red" if is_bad else "")
            result.rstrip()
            return result

        lines: list[Text] = []
        for number, (page, table) in zip(self._pages, cells.items(), strict=True):
            if number and number - 1 not in self._pages:
                lines += [Text(), Text(dots, "dim")]
            if page:
                lines += [*[Text()] * bool(lines), Text(f"[{', '.join(map(str, page))}, :, :]", "bold")]
            if len(self._shape) > 1:
                lines.append(line("", list(map(str, cols)), heading=True))
            for before, index, row in zip([-1, *rows], rows, table, strict=False):
                lines += [line(dots, [dots] * len(cols))] * (index > before + 1) + [line(str(index), row)]
        print_lines(self._console, lines)

    def _fitting(self, widths: list[int], label: int, dots: int) -> list[int]:
        """Which of the columns to show: as many from each end as there is room for."""
        shown = list(range(len(widths)))
        room = self._width - max(label, dots)
        if sum(widths) + GAP * len(widths) > room or len(self._ends[-1]) > 1:
            while len(shown) > 2 and sum(widths[at] + GAP for at in shown) + GAP + dots > room:
                del shown[len(shown) // 2]
        return shown
