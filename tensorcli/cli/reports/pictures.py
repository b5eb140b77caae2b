"""Lines, heat maps and histograms as PNG. This is the one home of matplotlib."""

import io
import warnings

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tensorcli.core.regions import Shape
from tensorcli.ops.overview import Overview
from tensorcli.ops.statistics import Histogram


class Picture:
    """There are fewer cells than pixels, so that none is lost in drawing."""

    bins, line_cells = 100, 1000

    def __init__(self, title: str) -> None:
        self._figure = Figure(figsize=(8, 5), dpi=150, layout="constrained")
        self._axes = self._figure.add_subplot()
        self._axes.set_title(title, parse_math=False, wrap=False)

    def map_cells(self, shape: Shape) -> Shape:
        return 256, 384

    def line(self, cells: Overview, length: int) -> bytes:
        count, axes = cells.low.size, self._axes
        places = (np.arange(count) + 0.5) * length / count - 0.5
        axes.plot(
            np.repeat(places, 2),
            np.stack([cells.low[0], cells.high[0]], 1).reshape(-1),
            ".-",
            ms=2 + 3 * (count < 100),
            lw=1,
        )
        if cells.bad.any():
            axes.vlines(
                places[cells.bad[0]], 0, 1, "red", lw=1, transform=axes.get_xaxis_transform(), label="NaN or infinite"
            )
            axes.legend(loc="upper right")
        axes.set(xlabel="index", ylabel="value")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return self._png()

    def heat_map(self, cells: Overview, shape: Shape) -> bytes:
        axes, colours = self._axes, colormaps["viridis"].with_extremes(bad="red")
        image = axes.imshow(
            np.where(cells.bad, np.nan, cells.standouts()),
            colours,
            aspect="equal" if 0.67 <= shape[1] / shape[0] <= 1.5 else "auto",
            interpolation="nearest",
            extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5),
        )
        self._figure.colorbar(image, label="value; red is NaN or infinite" if cells.bad.any() else "value")
        axes.set(xlabel="column", ylabel="row")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[:].set_position(("outward", 3))  # the frame would hide a cell at the edge
        return self._png()

    def histogram(self, histogram: Histogram, left_out: int) -> bytes:
        counts, margin = histogram.counts, 0.5 * (histogram.low == histogram.high)
        self._axes.stairs(
            counts, np.linspace(histogram.low - margin, histogram.high + margin, len(counts) + 1), fill=True
        )
        self._axes.set(
            xlabel=f"value ({left_out:,} NaN or infinite, not counted)" if left_out else "value", ylabel="count"
        )
        if counts.max() > 500 * counts[counts > 0].min():  # the lowest bar would be under a pixel
            self._axes.set_yscale("log")
            self._axes.set_ylim(bottom=0.5)
        return self._png()

    def _png(self) -> bytes:
        with (
            io.BytesIO() as file,
            warnings.catch_warnings(action="ignore"),
        ):  # a title may use glyphs that the font lacks
            self._figure.savefig(file, format="png")
            return file.getvalue()
