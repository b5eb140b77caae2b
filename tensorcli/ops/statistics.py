"""The figures of `info --stats`, and histograms."""

from collections.abc import Iterator
from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.budget import Budget
from tensorcli.core.entries import Entries
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node
from tensorcli.ir.jobs import Blocks, Compute, Job, OnBlocks, OnEntries, Work
from tensorcli.ir.later import Eventually, Later
from tensorcli.ir.operation import Planning
from tensorcli.ir.sparsity import is_sparse
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.kernels.elementwise import widen
from tensorcli.ops.census import Census
from tensorcli.ops.elementwise import composite, missing
from tensorcli.ops.elementwise.arithmetic import apply, compare, floating, where
from tensorcli.ops.reduce.functions import count_nonzero, extreme
from tensorcli.ops.reduce.node import Reduction
from tensorcli.ops.reduce.reducers import Moments

# Up to so many, a vectorised comparison for each is faster than `bincount`.
FEW_BINS = 24


class Histogram(NamedTuple):
    """Bins of one width from `low` to `high`. An integer's own bin runs from half below it to half above."""

    low: float
    high: float
    counts: Array
    of_integers: bool


class Statistics(NamedTuple):
    """The minimum and maximum leave out NaN; the rest leave out infinities too. Complex values count by magnitude."""

    min: Any
    max: Any
    mean: float
    std: float
    zeros: int
    nan: int
    inf: int
    histogram: Histogram | None
    missing: int = 0


def statistics(value: Value, bins: int, budget: Budget) -> Eventually[Statistics]:
    if not (size := value.node.size):
        return Statistics(None, None, nan, nan, 0, 0, 0, None)
    is_large = size * value.dtype.itemsize > budget.block_bytes
    if value.dtype.itemsize <= 2 and is_large and not is_sparse(value.node) and not value.missing:
        return Later(lambda census: _from_census(census[0], census[1], bins), Census(value.checked()))
    gaps = count_nonzero(missing.is_missing(value)) if value.missing else as_result(0)
    value = missing.with_nan(floating(value)) if value.missing else value
    x = typed(graph.cast(value.checked(), dtypes.widened(value.dtype)))
    x = composite.absolute(x) if x.dtype.kind == "c" else x
    finite = x if x.is_integer else where(apply("isfinite", None, x), x, nan)
    counted = [x] if x.is_integer else [x, compare("equal", x, -inf), compare("equal", x, inf)]
    figures = [gaps, *(extreme(name, True, finite) for name in ("min", "max")), *map(count_nonzero, counted)]
    moments = Reduction(Moments(skip_nan=not x.is_integer), finite.node, tuple(range(len(x.shape)))).parts
    nodes = [*(graph.reshape(part, ()) for part in moments), *(figure.node for figure in figures)]
    first = Compute(
        "to find the range, the mean and the counts", nodes, "that range, over which a histogram is counted"
    )
    return Later(_with_histogram, finite.node, bins, first)


def _with_histogram(finite: Node, bins: int, results: list[Array]) -> Eventually[Statistics]:
    count, mean, squares, absent, low, high, nonzero, *infinities = (result[()] for result in results)
    falling, rising = map(int, infinities or (0, 0))
    ends = [*[-inf] * bool(falling), *[low, high] * bool(count), *[inf] * bool(rising)] or [None]
    figures = Statistics(
        ends[0],
        ends[-1],
        float(mean) if count else nan,
        float(np.sqrt(squares / count)),
        finite.size - int(nonzero),
        finite.size - int(count) - falling - rising - int(absent) if infinities else 0,
        falling + rising,
        None,
        int(absent),
    )
    if not count:
        return figures
    return Later(
        lambda histogram: figures._replace(histogram=histogram), CountBins(finite, _empty_histogram(low, high, bins))
    )


def _from_census(values: Array, counts: Array, bins: int) -> Statistics:
    values = widen(np, values)
    numbers, finite, weights = values[~np.isnan(values)], values[kept := np.isfinite(values)], counts[kept]
    mean, std, histogram = nan, nan, None
    if finite.size:
        mean = float(np.average(finite.astype(float), weights=weights))
        std = float(np.sqrt(np.average((finite.astype(float) - mean) ** 2, weights=weights)))
        histogram = _empty_histogram(*np.minmax(finite), bins)
        np.add.at(histogram.counts, _places(histogram, finite).astype(np.intp), weights)
    low, high = np.minmax(numbers) if numbers.size else (None, None)
    zeros, nans, infinities = (int(counts[mask].sum()) for mask in (values == 0, np.isnan(values), np.isinf(values)))
    return Statistics(low, high, mean, std, zeros, nans, infinities, histogram)


def _empty_histogram(low: Any, high: Any, bins: int) -> Histogram:
    start, stop = float(low), float(high)
    if of_integers := dtypes.is_integer(low.dtype) and stop - start < 2**40 and max(-start, stop) < 2**51:
        # Each bin takes the same number of integers; otherwise the bars would form a comb.
        width = -(-(int(high) - int(low) + 1) // bins)
        bins = -(-(int(high) - int(low) + 1) // width)
        start, stop = start - 0.5, start - 0.5 + width * bins
    elif not (stop / 2 - start / 2) / bins:  # one value, or a range too small to divide
        bins = 1
    return Histogram(start, stop, np.zeros(bins, np.intp), of_integers)


class CountBins(Job[Histogram]):
    reason, takes_entries = "to count a histogram", True

    def __init__(self, finite: Node, empty: Histogram) -> None:
        super().__init__(finite)
        self._empty, self._count = empty, partial(_count, empty)

    def on_blocks(self, plan: Planning) -> Work:
        return OnBlocks(partial(_count_blocks, self._count), lambda counts, _: self._empty._replace(counts=sum(counts)))

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work:
        def total(results: Iterator[tuple[Array, int]], workspace: Workspace) -> Histogram:
            pieces = list(results)
            counts = sum(counts for counts, _ in pieces)
            if unstored := self.nodes[0].size - sum(length for _, length in pieces):  # else zero may be out of range
                counts += self._count(stored.fills[0]) * unstored
            return self._empty._replace(counts=counts)

        return OnEntries(partial(_count_entries, self._count), total)


def _places(histogram: Histogram, values: Array) -> Array:
    """Each value's bin, with a fraction. The halves keep a range as wide as the whole type from overflowing."""
    low, high, bins = histogram.low, histogram.high, len(histogram.counts)
    plain = values.dtype == np.float32 and 1e-30 < high - low < 1e30
    places = values - np.float32(low) if plain else np.multiply(values, 0.5, dtype=np.float64) - low / 2
    if bins > 1:
        places /= ((high - low) if plain else (high / 2 - low / 2)) / bins
    return np.clip(places, 0, bins - 1, out=places)


def _count(histogram: Histogram, block: Array) -> Array:
    """NaN goes to a bin past the last."""
    if not block.size:
        return np.zeros_like(histogram.counts)
    places, bins = _places(histogram, widen(np, np.ravel(block, "K"))), len(histogram.counts)
    if bins > FEW_BINS:
        return np.bincount(np.fmin(places, bins, out=places).astype(np.intp), minlength=bins + 1)[:bins]
    places = (np.fmin(places, bins) if np.isnan(places.max()) else places).astype(np.uint8)
    return np.array([np.count_nonzero(places == place) for place in range(bins)])


def _count_blocks(count: partial[Array], blocks: Blocks) -> Array:
    return sum(count(block) for _, (block,) in blocks)


def _count_entries(count: partial[Array], entries: Entries, blocks: list[Array]) -> tuple[Array, int]:
    return count(blocks[0]), len(blocks[0])
