"""Shrink a matrix for plotting. Each cell keeps its extremes and whether it held NaN, so that no outlier is lost."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.names import Column
from tensorcli.core.regions import Shape
from tensorcli.core.workspace import Workspace
from tensorcli.ir.entries import StoredEntries, flat_entries
from tensorcli.ir.graph import Node
from tensorcli.ir.jobs import Blocks, Job, OnBlocks, OnEntries, Work
from tensorcli.ir.operation import Planning
from tensorcli.kernels.elementwise import widen

LONGEST_LABEL = 13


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


class Ruler(NamedTuple):
    """An axis of a picture."""

    name: str
    length: int
    labels: Column | None = None

    def text_at(self, place: float) -> str:
        if not 0 <= (index := round(place)) < self.length:
            return ""
        if not (labels := self.labels):
            return str(index)
        (text,) = labels.texts([index])
        if text and labels.values.dtype.kind == "f" and not labels.is_time:
            return f"{float(text):.6g}"
        return text[:LONGEST_LABEL] if labels.is_text or labels.is_time else text


class Shrink(Job[Overview]):
    reason, takes_entries = "to find the extremes of each cell of the picture", True

    def __init__(self, matrix: Node, most: Shape) -> None:
        """At `most` so many cells along each of the two axes."""
        super().__init__(matrix)
        self._cells = tuple(map(min, matrix.shape, most, strict=True))
        pairs = zip(matrix.shape, self._cells, strict=True)
        self._edges = [np.array([-(-length * cell // n) for cell in range(n + 1)]) for length, n in pairs]

    def on_blocks(self, plan: Planning) -> Work:
        def absorb(tasks: Iterator[list[tuple[tuple[slice, ...], Overview]]], workspace: Workspace) -> Overview:
            result = self._blank()
            for place, part in chain.from_iterable(tasks):
                result.absorb(place, part)
            return result

        return OnBlocks(partial(_shrink, self._edges), absorb)

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work:
        visit = partial(flat_entries, self.nodes[0].shape[-1])
        return OnEntries(visit, lambda pieces, _: _from_entries(pieces, stored.fills[0], self._edges, self._blank()))

    def _blank(self) -> Overview:
        return Overview(np.full(self._cells, np.nan), np.full(self._cells, np.nan), np.zeros(self._cells, bool))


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


def _from_entries(pieces: Iterable[tuple[Array, Array]], fill: Array, edges: list[Array], result: Overview) -> Overview:
    stored = np.zeros(result.bad.shape)
    for positions, values in pieces:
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
    fill, bad = _finite_and_bad(fill)
    fills = np.where(has_gap, fill, np.nan)
    result.absorb((slice(None),), Overview(fills, fills, has_gap & bad))
    return result
