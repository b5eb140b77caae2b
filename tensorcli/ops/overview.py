"""Shrink a matrix for plotting. Each cell keeps its extremes and whether it held NaN, so that no outlier is lost."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Array
from tensorcli.kernels.elementwise import widen
from tensorcli.plan import sparse
from tensorcli.plan.graph import Node
from tensorcli.plan.needs import Demands
from tensorcli.plan.planner import Planner
from tensorcli.plan.sweep import Blocks, Visit


class Overview(NamedTuple):
    low: Array  # NaN where a cell has no finite value
    high: Array
    bad: Array  # whether a cell holds NaN or an infinity

    def absorb(self, place: tuple[slice, ...], other: Overview) -> None:
        for own, part, merge in zip(self, other, (np.fmin, np.fmax, np.logical_or), strict=True):
            merge(own[place], part, out=own[place])

    def standouts(self) -> Array:
        """For each cell, the extreme that is farther from what is typical."""
        middles = (self.low / 2 + self.high / 2)[~np.isnan(self.low)]
        typical = np.median(middles) if middles.size else 0
        return np.where(self.high - typical >= typical - self.low, self.high, self.low)


def overview(planner: Planner, matrix: Node, most: Shape) -> Overview:
    """At `most` so many cells along each of the two axes."""
    cells = tuple(map(min, matrix.shape, most, strict=True))
    edges = [
        np.array([-(-length * cell // n) for cell in range(n + 1)])
        for length, n in zip(matrix.shape, cells, strict=True)
    ]
    result = Overview(np.full(cells, np.nan), np.full(cells, np.nan), np.zeros(cells, bool))
    if form := sparse.form_of(planner, [matrix]):
        _from_entries(form, edges, result)
        return result
    for task in planner.sweep([matrix], Visit(partial(_shrink, edges)), Demands()):
        for place, part in task:
            result.absorb(place, part)
    return result


def _finite_and_bad(block: Array) -> tuple[Array, Array]:
    block = widen(np, block)
    bad = ~np.isfinite(block)
    return np.where(bad, np.nan, block) if bad.any() else block, bad


def _shrink(edges: list[Array], blocks: Blocks) -> list[tuple[tuple[slice, ...], Overview]]:
    shrunk = []
    for region, (block,) in blocks:
        finite, bad = _finite_and_bad(block)
        parts, place = [finite, finite, bad], []
        for axis, positions in enumerate(region):
            first, last = np.searchsorted(edges[axis], [positions[0], positions[-1]], side="right") - 1
            starts = np.maximum(edges[axis][first : last + 1] - positions.start, 0)
            parts = [
                _reduce_cells(merge, part, starts, axis)
                for merge, part in zip((np.fmin, np.fmax, np.logical_or), parts, strict=True)
            ]
            place.append(slice(first, last + 1))
        shrunk.append((tuple(place), Overview(*parts)))
    return shrunk


def _reduce_cells(merge: np.ufunc, block: Array, starts: Array, axis: int) -> Array:
    if len(starts) > 8:
        return merge.reduceat(block, starts, axis)
    # `reduce` is vectorised and `reduceat` is not.
    return np.stack([merge.reduce(part, axis) for part in np.split(block, starts[1:], axis)], axis)


def _from_entries(form: sparse.Form, edges: list[Array], result: Overview) -> None:
    stored = np.zeros(result.bad.shape)
    for positions, values in sparse.flat_entries(form):
        at = tuple(
            np.searchsorted(own, along, side="right") - 1
            for own, along in zip(edges, divmod(positions, edges[1][-1]), strict=True)
        )
        finite, bad = _finite_and_bad(values)
        np.add.at(stored, at, 1)
        np.fmin.at(result.low, at, finite.astype(float))
        np.fmax.at(result.high, at, finite.astype(float))
        np.logical_or.at(result.bad, at, bad)
    has_gap = stored < np.outer(*map(np.diff, edges))
    fill, bad = _finite_and_bad(form.fills[0])
    fills = np.where(has_gap, fill, np.nan)
    result.absorb((slice(None),), Overview(fills, fills, has_gap & bad))
