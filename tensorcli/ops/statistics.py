"""The figures of `info --stats`, and histograms."""

from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.sparse import Entries
from tensorcli.core.tensor import Array
from tensorcli.expr import composite, missing, reductions
from tensorcli.expr.arithmetic import apply, compare, floating, where
from tensorcli.expr.value import Value, as_result, typed
from tensorcli.kernels.elementwise import widen
from tensorcli.kernels.reducers import Moments
from tensorcli.plan import counting, graph, sparse
from tensorcli.plan.graph import Reduce
from tensorcli.plan.needs import Demands
from tensorcli.plan.planner import Planner
from tensorcli.plan.sweep import Blocks, Visit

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


def statistics(planner: Planner, value: Value, bins: int) -> Statistics:
    if not (size := value.node.size):
        return Statistics(None, None, nan, nan, 0, 0, 0, None)
    is_large = size * value.dtype.itemsize > planner.workspace.block_bytes
    if value.dtype.itemsize <= 2 and is_large and not graph.is_sparse(value.node) and not value.missing:
        return _from_census(*counting.census(planner, value.checked()), bins)
    planner.spool_streams([value.node])  # the histogram takes a second pass
    planner.keep_decoded([value.node], [value.node])
    gaps = reductions.count_nonzero(missing.is_missing(value)) if value.missing else as_result(0)
    value = missing.with_nan(floating(value)) if value.missing else value
    x = typed(graph.cast(value.checked(), dtypes.widened(value.dtype)))
    x = composite.absolute(x) if x.dtype.kind == "c" else x
    finite = x if x.is_integer else where(apply("isfinite", None, x), x, nan)
    counted = [x] if x.is_integer else [x, compare("equal", x, -inf), compare("equal", x, inf)]
    figures = [
        gaps,
        *(reductions.extreme(name, True, finite) for name in ("min", "max")),
        *map(reductions.count_nonzero, counted),
    ]
    moments = Reduce(Moments(skip_nan=not x.is_integer), finite.node, tuple(range(len(x.shape)))).parts
    results = planner.compute([*(graph.reshape(part, ()) for part in moments), *(figure.node for figure in figures)])
    count, mean, squares, absent, low, high, nonzero, *infinities = (result[()] for result in results)
    falling, rising = map(int, infinities or (0, 0))
    ends = [*[-inf] * bool(falling), *[low, high] * bool(count), *[inf] * bool(rising)] or [None]
    return Statistics(
        ends[0],
        ends[-1],
        float(mean) if count else nan,
        float(np.sqrt(squares / count)),
        size - int(nonzero),
        size - int(count) - falling - rising - int(absent) if not x.is_integer else 0,
        falling + rising,
        _histogram(planner, finite, _empty_histogram(low, high, bins)) if count else None,
        int(absent),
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


def _histogram(planner: Planner, finite: Value, empty: Histogram) -> Histogram:
    count = partial(_count, empty)
    if form := sparse.form_of(planner, [finite.node]):
        pieces = list(form.run(partial(_count_entries, count)))
        counts = sum(counts for counts, _ in pieces)
        if unstored := finite.node.size - sum(stored for _, stored in pieces):  # else zero may be out of range
            counts += count(form.fills[0]) * unstored
    else:
        counts = sum(planner.sweep([finite.node], Visit(partial(_count_blocks, count)), Demands()))
    return empty._replace(counts=counts)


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
