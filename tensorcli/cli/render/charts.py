"""Lines, heat maps and histograms in the terminal."""

from collections.abc import Iterable
from math import ceil, floor

import numpy as np
from rich.console import Console
from rich.text import Text

from tensorcli.cli.messages import figure_text, printable
from tensorcli.cli.render.screen import print_lines
from tensorcli.core.arrays import Array
from tensorcli.core.regions import Shape
from tensorcli.ops.overview import Overview, Ruler
from tensorcli.ops.statistics import Histogram

MARGIN = 15  # for the labels of the vertical axis
HEIGHT = 14
MAP_HEIGHT = 24
PIPED_WIDTH = 100
# From dark blue through green to yellow, rising evenly in lightness.
PALETTE = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
BAD_COLOUR = "#ff2020"
BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


def _shares(values: Array, low: float, high: float) -> Array:
    """Where values lie from `low` to `high`, as 0 to 1. The halves keep the widest range from overflowing."""
    return np.nan_to_num((values / 2 - low / 2) / (high / 2 - low / 2)) if high > low else np.full(values.shape, 0.5)


def _range(cells: Overview) -> tuple[float, float]:
    return float(np.fmin.reduce(cells.low, None)), float(np.fmax.reduce(cells.high, None))


def _ends(ruler: Ruler) -> list[str]:
    return [printable(ruler.text_at(place)) for place in (0, ruler.length - 1)]


def _colour(share: float) -> str:
    stops = np.linspace(0, 1, len(PALETTE))
    return "#" + "".join(f"{round(np.interp(share, stops, channel)):02x}" for channel in PALETTE.T)


def _in_colour(shares: Array, bad: Array) -> tuple[list[Text], Text]:
    """The lines of a heat map, each of two rows of cells, and its colour bar."""
    scale = [_colour(level / 63) for level in range(64)]
    colours = np.where(bad, BAD_COLOUR, np.array(scale)[np.rint(63 * shares).astype(int)]).tolist()
    colours += [["default"] * len(colours[0])] * (len(colours) % 2)
    rows = [
        Text.assemble(*(("▀", f"{top} on {bottom}") for top, bottom in zip(upper, lower, strict=True)))
        for upper, lower in zip(colours[::2], colours[1::2], strict=True)
    ]
    return rows, Text.assemble(*(("█", colour) for colour in scale[::4]))


class Canvas:
    def __init__(self, console: Console) -> None:
        self._console, self._plain = console, console.options.ascii_only
        self._coloured = console.color_system in ("256", "truecolor") and not console.no_color and not self._plain
        self._width = max(8, (console.width if console.is_terminal else PIPED_WIDTH) - MARGIN)
        self._bad_mark = "x" if self._plain else "\N{MULTIPLICATION SIGN}"
        self.bins, self.line_cells = self._width, 2 * self._width

    def map_cells(self, shape: Shape) -> Shape:
        """A character is twice as tall as wide. In colour it shows two cells, one above the other."""
        width = min(self._width, max(MAP_HEIGHT, 2 * MAP_HEIGHT * shape[1] // shape[0]))
        height = min(MAP_HEIGHT, max(MAP_HEIGHT // 3, width * shape[0] // shape[1] // 2))
        return height * (1 + self._coloured), width

    def line(self, cells: Overview, ruler: Ruler) -> None:
        (low, high), count = _range(cells), cells.low.size
        width = self.line_cells
        if count < width:  # join the points
            places = np.linspace(0, count - 1, width)
            lows = highs = np.interp(places, np.arange(count), cells.low[0])
            columns = np.rint(np.arange(count) * (width - 1) / max(1, count - 1)).astype(int)
            lows[columns], bad = cells.low[0], np.isin(np.arange(width), columns[cells.bad[0]])
        else:
            lows, highs, bad = cells.low[0], cells.high[0], cells.bad[0]
        before = np.concatenate([[0], np.arange(width - 1)])
        joined = np.fmin(lows, highs[before]), np.fmax(highs, lows[before])
        bottoms, tops = (np.rint(_shares(ends, low, high) * (4 * HEIGHT - 1)) for ends in joined)
        levels = np.arange(4 * HEIGHT)[::-1, None]
        dots = (bottoms <= levels) & (levels <= tops) & ~np.isnan(lows)
        codes = (dots.reshape(HEIGHT, 4, -1, 2) * BRAILLE_BITS[:, None]).sum(axis=(1, 3))
        glyphs = " " + "".join("*" if self._plain else chr(0x2800 + code) for code in range(1, 256))
        rows = [Text("".join(glyphs[code] for code in row), "cyan") for row in codes]
        marks = bad.reshape(-1, 2).any(axis=1)
        self._frame(rows, map(figure_text, (high, low)), _ends(ruler), marks)
        self._legend(Text(), bool(bad.any()))

    def heat_map(self, cells: Overview, down: Ruler, across: Ruler) -> None:
        (low, high), (height, width) = _range(cells), self.map_cells((down.length, across.length))
        zoom = max(1, height // cells.low.shape[0]), max(1, width // cells.low.shape[1])
        parts = _shares(cells.standouts(), low, high), cells.bad
        shares, bad = (part.repeat(zoom[0], 0).repeat(zoom[1], 1) for part in parts)
        rows, bar = _in_colour(shares, bad) if self._coloured else self._in_shades(shares, bad)
        self._frame(rows, _ends(down), _ends(across))
        scale = Text() if np.isnan(low) else Text.assemble(f"{figure_text(low)} ", bar, f" {figure_text(high)}   ")
        self._legend(scale, bool(bad.any()), "█" * self._coloured)

    def _in_shades(self, shares: Array, bad: Array) -> tuple[list[Text], Text]:
        shades = ".:+*#" if self._plain else "·░▒▓█"
        picks = np.where(bad, len(shades), np.minimum(shares * len(shades), len(shades) - 1).astype(int))
        rows = [Text("".join((shades + self._bad_mark)[pick] for pick in row)) for row in picks]
        return rows, Text("".join(3 * shade for shade in shades))

    def histogram(self, histogram: Histogram, left_out: int) -> None:
        blocks, most = " ########" if self._plain else " ▁▂▃▄▅▆▇█", int(histogram.counts.max())
        # Rounded up, so that a bin of one element shows beside a bin of a billion.
        eighths = np.ceil(histogram.counts / most * 8 * HEIGHT).astype(int).repeat(self._width // len(histogram.counts))
        steps = np.clip(eighths - 8 * np.arange(HEIGHT)[::-1, None], 0, 8)
        rows = [Text("".join(blocks[step] for step in row), "cyan") for row in steps]
        low, high = histogram.low, histogram.high
        ends = (ceil(low), floor(high)) if histogram.of_integers else (low, high)
        self._frame(rows, map(figure_text, (most, 0)), map(figure_text, ends))
        if left_out:
            print_lines(self._console, [Text(f"{left_out:,} NaN or infinite, not counted", "red")])

    def _frame(self, rows: list[Text], vertical: Iterable[str], horizontal: Iterable[str], marks: Array = None) -> None:
        tick, side, corner, rule = "+|+-" if self._plain else "┤│└─"
        (top, bottom), (left, right) = vertical, horizontal
        labels = {len(rows) - 1: bottom, 0: top}
        self._margin, width = max(map(len, labels.values())) + 1, rows[0].cell_len
        lines = []
        for number, row in enumerate(rows):
            label, edge = (labels[number], tick) if number in labels else ("", side)
            lines.append(Text.assemble(f"{label} ".rjust(self._margin), (edge, "dim"), row))
            lines[-1].rstrip()
        marks = np.zeros(width, bool) if marks is None else marks
        base = [(self._bad_mark, "bold red") if marked else (rule, "dim") for marked in marks]
        lines += [Text.assemble((" " * self._margin + corner, "dim"), *base)]
        lines += [Text(" " * (self._margin + 1) + left + right.rjust(max(len(right) + 1, width - len(left))))]
        print_lines(self._console, lines)

    def _legend(self, scale: Text, has_bad: bool, swatch: str = "") -> None:
        key = Text.assemble((swatch or self._bad_mark, BAD_COLOUR), " NaN or infinite") if has_bad else Text()
        if line := scale + key:
            line.rstrip()
            print_lines(self._console, [Text(" " * (self._margin + 1)) + line])
