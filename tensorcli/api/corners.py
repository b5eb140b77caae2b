"""The corners of a tensor, which are all that a terminal has room for."""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Region, Shape, overlap, shape_of
from tensorcli.core.tensor import Sink
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.jobs import Compute

if TYPE_CHECKING:
    from tensorcli.core.names import Names

MOST_ROWS = 20
MOST_PAGES = 4
ROWS_TO_A_PAGE = 6


def _ends(length: int, most: int) -> list[range]:
    return [range(length)] if length <= most else [range((most + 1) // 2), range(length - most // 2, length)]


class Corners(Sink):
    """The corners are either caught from blocks as they pass, or read alone. Axes before the last two make pages."""

    def __init__(self, shape: Shape, dtype: DType, width: int, names: Names | None = None) -> None:
        self.shape = shape
        pages = [page for ends in _ends(prod(shape[:-2]), MOST_PAGES) for page in ends] if prod(shape) else []
        self.page_numbers = {page: tuple(map(int, np.unravel_index(page, shape[:-2]))) for page in pages}
        limits = MOST_ROWS if len(pages) == 1 else ROWS_TO_A_PAGE, width // 3
        self.ends = [_ends(length, most) for length, most in zip(shape[-2:], limits, strict=False)]
        corners: list[Region] = [tuple(range(at, at + 1) for at in page) for page in self.page_numbers.values()]
        for ends in self.ends:
            corners = [(*corner, end) for corner in corners for end in ends]
        # The labels that are shown, by axis and position.
        self.labels: list[dict[int, str]] = [{} for _ in shape]
        for axis in range(len(shape)):
            if names and (column := names.labels(axis)):
                places = sorted({at for corner in corners for at in corner[axis]})
                self.labels[axis] = dict(zip(places, column.texts(places), strict=True))
        self.axes = names.axes if names else (None,) * len(shape)
        self._corners = {corner: np.zeros(shape_of(corner), dtype) for corner in corners}

    def write(self, region: Region, block: Array) -> None:
        for corner, values in self._corners.items():
            if all(own.start < at.stop and at.start < own.stop for own, at in zip(corner, region, strict=True)):
                cuts = [overlap(own, at.start, at.stop) for own, at in zip(corner, region, strict=True)]
                values[tuple(outer for outer, _ in cuts)] = block[tuple(inner for _, inner in cuts)]

    def read(self, settle: Callable[[Compute], list[Array]], node: Node) -> None:
        views = [graph.view(node, corner, range(len(corner))) for corner in self._corners]
        self._corners = dict(zip(self._corners, settle(Compute("to fetch the corners", views)), strict=True))

    def pages(self) -> dict[Shape, Array]:
        """Each page's corners, pushed together."""
        corners, pages = iter(self._corners.values()), {}
        for page in self.page_numbers.values():
            if len(self.ends) == 2:
                joined = np.block([[next(corners) for _ in self.ends[1]] for _ in self.ends[0]])
                pages[page] = joined.reshape(joined.shape[-2:])
            else:
                pages[page] = np.concatenate([values.reshape(-1, 1) for values in corners])
        return pages

    def indices(self) -> list[list[int]]:
        return [[index for end in ends for index in end] for ends in self.ends]
