"""Lines, heat maps and histograms as PNG. This is the one home of matplotlib."""

import io
import warnings

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tensorcli.cli.messages import printable
from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error
from tensorcli.core.regions import Shape
from tensorcli.ops.overview import Overview, Ruler
from tensorcli.ops.statistics import Histogram

PLAINLY_SEEN = 100  # cells along an axis
MOST_RINGS = 20


def _require_drawable(*values: Array) -> None:
    """matplotlib's axes overflow near the largest float."""
    if (np.abs(values) > 1e300).any():
        raise Error("values beyond 1e300 cannot be drawn to a file; limit them, as in -e 'clip(x, -1e9, 1e9)'")


def _mark(axis: Axis, ruler: Ruler) -> None:
    axis.set_label_text(printable(ruler.name), parse_math=False)
    axis.set_major_locator(MaxNLocator(5 if ruler.labels else 10, integer=True))
    if ruler.labels:
        axis.set_major_formatter(lambda place, _: printable(ruler.text_at(place)).replace("$", r"\$"))


class Picture:
    """There are fewer cells than pixels, so that none is lost in drawing."""

    bins, line_cells = 100, 1000

    def __init__(self, title: str) -> None:
        self._figure = Figure(figsize=(8, 5), dpi=150, layout="constrained")
        self._axes = self._figure.add_subplot()
        self._axes.spines[["top", "right"]].set_visible(False)
        self._axes.set_title(title, parse_math=False, wrap=False)

    def map_cells(self, shape: Shape) -> Shape:
        return 256, 384

    def line(self, cells: Overview, ruler: Ruler) -> bytes:
        _require_drawable(cells.low, cells.high)
        count, axes = cells.low.size, self._axes
        places = (np.arange(count) + 0.5) * ruler.length / count - 0.5
        extremes = np.stack([cells.low[0], cells.high[0]], 1).reshape(-1)
        axes.plot(np.repeat(places, 2), extremes, ".-", ms=5 if count < 100 else 2, lw=1)
        if cells.bad.any():
            full_height = axes.get_xaxis_transform()
            axes.vlines(places[cells.bad[0]], 0, 1, "red", lw=1, transform=full_height, label="NaN or infinite")
        axes.set(ylabel="value")
        _mark(axes.xaxis, ruler)
        return self._png()

    def heat_map(self, cells: Overview, rows: Ruler, columns: Ruler) -> bytes:
        shape = rows.length, columns.length
        _require_drawable(cells.low, cells.high)
        axes, colours = self._axes, colormaps["viridis"].with_extremes(bad="red")
        values = np.where(cells.bad, np.nan, cells.standouts())
        image = axes.imshow(
            values,
            colours,
            aspect="equal" if 0.67 <= shape[1] / shape[0] <= 1.5 else "auto",
            interpolation="nearest",
            extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5),
        )
        if max(values.shape) > PLAINLY_SEEN:
            self._ring(cells.bad, shape, "red", "NaN or infinite")
            self._ring(cells.high == np.fmax.reduce(cells.high, None), shape, "darkorange", "maximum")
            self._ring(cells.low == np.fmin.reduce(cells.low, None), shape, "deepskyblue", "minimum")
        self._figure.colorbar(image, label="value; red is NaN or infinite" if cells.bad.any() else "value")
        _mark(axes.xaxis, columns)
        _mark(axes.yaxis, rows)
        axes.spines[:].set_position(("outward", 3))  # the frame would hide a cell at the edge
        return self._png()

    def _ring(self, marked: Array, shape: Shape, colour: str, label: str) -> None:
        """Circle a few cells that are too small to catch the eye."""
        if 0 < marked.sum() <= MOST_RINGS:
            rows, cols = ((np.argwhere(marked) + 0.5) * shape / marked.shape - 0.5).T
            self._axes.scatter(cols, rows, 90, facecolors="none", edgecolors=colour, clip_on=False, label=label)

    def histogram(self, histogram: Histogram, left_out: int) -> bytes:
        _require_drawable(histogram.low, histogram.high)
        counts, margin = histogram.counts, 0.5 * (histogram.low == histogram.high)
        edges = np.linspace(histogram.low - margin, histogram.high + margin, len(counts) + 1)
        self._axes.stairs(counts, edges, fill=True)
        remark = f" ({left_out:,} NaN or infinite, not counted)" if left_out else ""
        self._axes.set(xlabel=f"value{remark}", ylabel="count")
        if counts.max() > 500 * counts[counts > 0].min():  # the lowest bar would be under a pixel
            self._axes.set_yscale("log")
            self._axes.set_ylim(bottom=0.5)
        return self._png()

    def _png(self) -> bytes:
        if self._axes.get_legend_handles_labels()[0]:
            self._figure.legend(loc="outside lower left", ncols=3, frameon=False)  # inside, it could hide an outlier
        # A title may use glyphs that the font lacks.
        with io.BytesIO() as file, warnings.catch_warnings(action="ignore"):
            self._figure.savefig(file, format="png")
            return file.getvalue()
