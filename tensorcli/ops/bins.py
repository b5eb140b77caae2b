"""Where values fall among sorted ones, and how many fall in each place."""

from collections.abc import Sequence
from copy import replace
from functools import partial
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, DType, index_for
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.layout import row_major
from tensorcli.core.loops import Loop
from tensorcli.core.tensor import InMemory, Padded
from tensorcli.ir import graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import Eventually, Later, any_length, call
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.value import Value, as_result, derived, describe, typed
from tensorcli.kernels.fold import STEP
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_flag, as_integer, plain
from tensorcli.ops.census import Census
from tensorcli.ops.concat import common_dtype, concatenate, joined
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import apply, logical_not, where
from tensorcli.ops.elementwise.casts import astype
from tensorcli.ops.elementwise.composite import add, both, clip, divide, either, equal, less, multiply, subtract
from tensorcli.ops.fold import folded_by
from tensorcli.ops.indexing import as_indices, in_range, picked
from tensorcli.ops.reduce.functions import extreme, quantifier, total
from tensorcli.ops.reduce.reducing import Reducing, accumulated, widened_for
from tensorcli.ops.scan import running

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

MOST_BINS = 1 << 22  # their edges are held in memory


def counts_of(codes: Node, length: int) -> Value:
    dtype = index_for(codes.size)  # narrower counters leave more of them in the cache
    ones = graph.broadcast(graph.constant(1, dtype), codes.shape)
    return typed(graph.cast(folded_by("add", dtype, ones, codes, length, 0), INT64), (0, codes.size))


def _sums_of(weights: Value, codes: Node, length: int) -> Value:
    """Integers add up exactly, and floats in float64."""
    return accumulated(Reducing(weights, 0), "add", lambda node, dtype: folded_by("add", dtype, node, codes, length, 0))


class Table:
    """Sorted values, as an option of a kernel. If they are evenly spaced, a rank can be computed."""

    def __init__(self, values: Array) -> None:
        self.values, self.line = values, None
        if values.dtype.kind == "f" and 2 < len(values) < MOST_BINS and np.isfinite(values).all():
            wide, steps = values.astype(FLOAT64), len(values) - 1
            scale = steps / (wide[-1] - wide[0])
            # A value further than this from a whole number of steps is surely between the same two edges.
            doubt = (
                np.abs((wide - wide[0]) * scale - np.arange(steps + 1)).max() + 4 * steps * np.finfo(values.dtype).eps
            )
            line = np.array([wide[0], scale, steps + 0.5, doubt], values.dtype)
            self.line = (
                line
                if doubt < 0.25 and np.isfinite([*line, values[-1] - values[0]]).all() and line[1] > 1e-30
                else None
            )


def ranks(xp: Namespace, values: Array, *, table: Table, side: str, dtype: DType) -> Array:
    if xp is not np or table.line is None or values.size < 64:
        return xp.searchsorted(table.values, values, side=side).astype(dtype, copy=False)
    found, flat = np.empty(values.size, dtype), row_major(np, values).reshape(-1)
    if _rank_evenly.pays(values.size * 2):
        _rank_evenly(flat, table.values, table.line, found, found.size, len(table.values), side=side)
        return found.reshape(values.shape)
    for part in (slice(start, start + STEP) for start in range(0, len(flat), STEP)):
        found[part], is_doubtful = _estimated(np, flat[part], *table.line)
        found[part][is_doubtful] = np.searchsorted(table.values, flat[part][is_doubtful], side=side)  # type: ignore[call-overload]
    return found.reshape(values.shape)


def _estimated(
    xp: Namespace, values: Array, origin: Array, scale: Array, top: Array, doubt: Array
) -> tuple[Array, Array]:
    """Each value's rank, and whether it is too near an edge to be sure of that."""
    steps = xp.maximum(xp.fmin((values - origin) * scale, top), -0.5)  # NaN goes last
    return xp.floor(steps).astype(np.int32) + 1, abs(steps - xp.rint(steps)) <= doubt


@Loop
def _rank_evenly(
    code: Code,
    values: Pointer,
    edges: Pointer,
    line: Pointer,
    found: Pointer,
    size: Number,
    count: Number,
    *,
    side: str,
) -> None:
    xp, figures = code.xp, line.each(code.span(0, 4))
    for span in code.batches(size, 8):
        found[span], is_doubtful = _estimated(xp, values[span], *figures)
        for lane in code.set_bits(is_doubtful.as_bits()):
            value = values[span.start + lane]
            edge = xp.minimum(xp.maximum(xp.rint((value - figures[0]) * figures[1]).astype(np.int64), 0), count - 1)
            found[span.start + lane] = edge + (value >= edges[edge] if side == "right" else value > edges[edge])


class Search(Operation):
    """A table that fits in memory is searched there. A longer one is sorted together with the values."""

    def __init__(self, table: Node, values: Node, proof: Node, side: str) -> None:
        super().__init__((table, values, proof), values.shape, (index_for(table.size),), ())
        self._side = side

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        table, values, proof = self.args
        fits = table.size * table.dtype.itemsize <= max(plan.budget.lane_bytes, plan.budget.memory // 8)
        fetching = Compute("to fetch the values to search among", [proof, table][: 1 + fits], "what they are")
        if fits:
            return Later(partial(_in_memory, self._side, self.dtype), fetching, values)
        return Later(partial(_by_sorting, self._side, self.dtype), fetching, table, values)


def _in_memory(side: str, dtype: DType, fetched: list[Array], values: Node) -> list[Node]:
    return [graph.mapped(ranks, [values], dtype, table=Table(fetched[1]), side=side, dtype=dtype)]


def _by_sorting(side: str, dtype: DType, _: list[Array], table: Node, values: Node) -> list[Node]:
    from tensorcli.ops.sort.lanes import sort
    from tensorcli.ops.unsort import unsort

    flat, is_right = graph.reshape(values, (values.size,)), side == "right"
    order = sort(True, typed(joined([table, flat] if is_right else [flat, table], 0)))
    is_edge = less(order, table.size) if is_right else less(flat.size - 1, order)
    passed = shaping.part(
        unsort(running("add", False, is_edge), order), 0, *((table.size, None) if is_right else (flat.size,))
    )
    return [graph.cast(graph.reshape(passed.node, values.shape), dtype)]


def _vector(thing: Any, name: str) -> Value:
    value = missing.with_nan(as_result(thing))
    if len(value.shape) != 1 and not (value.file_column and len(value.shape) == 2):
        raise Error(f"{name} must be a vector, and is {describe(value)}")
    return shaping.ravel(value)


def searched(table: Value, values: Value, side: str, unsorted: str | None) -> Value:
    """In the narrowest type for an index. `unsorted` is the error for a table that is; None if it cannot be."""
    dtype = dtypes.widened(common_dtype([table, values]))
    as_common = astype if dtypes.is_integer(dtype) else lambda it, dtype: derived(graph.cast(it.node, dtype), [it])
    edges, values = as_common(table, dtype), as_common(values, dtype)
    proof: Node = graph.constant(False, BOOL)
    if unsorted and table.node.size > 1:
        before, after = shaping.part(edges, 0, -1), shaping.part(edges, 0, 1, None)
        falls = either(
            less(after, before), both(apply("isnan", None, before), logical_not(apply("isnan", None, after)))
        )
        proof = quantifier("logical_or", falls.failing(falls.node, unsorted, before.node)).node
    if table.node.size and values.node.size:
        node = Search(edges.checked(), values.node, proof, side).parts[0]
    else:
        node = graph.zeros(values.shape, INT64)
    return derived(node, [values], (0, table.node.size))


def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Value:
    if side not in ("left", "right"):
        raise Error(f"side must be 'left' or 'right', not {describe(side)}")
    table = _vector(a, "what is searched")
    if sorter is not None:
        table = picked(table, in_range(_vector(sorter, "sorter"), table.node.size, "what is searched"), 0)
    return astype(
        searched(table, as_result(v), side, "what is searched is not sorted: it falls after {value}{at}"), INT64
    )


def digitize(x: Any, bins: Any, right: Any = False) -> Eventually[Value]:
    side, value, edges = "left" if as_flag(right, "right") else "right", as_result(x), _vector(bins, "bins")
    if not edges.node.size:
        return astype(searched(edges, value, side, None), INT64)
    falls = less(shaping.sliced(edges, (-1,)), shaping.sliced(edges, (0,)))
    rising = replace(where(falls, shaping.flip(edges), edges), nominal=edges.nominal)
    found = searched(rising, value, side, "the bins neither rise nor fall throughout: see {value}")
    return astype(where(falls, subtract(edges.node.size, found), found), INT64)


def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Eventually[Value]:
    codes, least = as_result(x), as_integer(minlength, "minlength")
    if len(codes.shape) != 1 and not (codes.file_column and len(codes.shape) == 2):
        raise Error(f"bincount needs a vector, and this is {describe(codes)}; flatten it with ravel")
    if least < 0:
        raise Error("minlength cannot be negative")
    if not codes.is_integer and codes.node.size:
        raise Error(f"bincount needs integers, and this is {describe(codes)}; see histogram, or unique")
    codes = shaping.ravel(codes)
    given = None if weights is None else shaping.ravel(weights)
    if given and given.shape != codes.shape:
        raise Misfit(f"there are {codes.node.size:,} values and {given.node.size:,} weights")
    if codes.missing:
        given, codes = where(missing.is_missing(codes), 0, given or 1), missing.replaced_by(codes, 0)
    codes = as_indices(astype(codes, np.dtype(np.uint8)) if codes.dtype == BOOL else codes).settled()

    def counted(ends: list[Array], codes: Value, given: Value | None) -> Value:
        length = _bins_for(least, ends)
        return _sums_of(given, codes.node, length) if given else counts_of(codes.node, length)

    if not codes.node.size:
        return counted([], codes, given)
    if codes.dtype.itemsize <= 2 and not given:
        return Later(partial(_from_census, least), Census(codes.node)).guessing(any_length(INT64))
    ends = Compute(
        "to find the greatest value", [extreme(name, False, codes).node for name in ("min", "max")], "what it is"
    )
    return Later(counted, ends, codes, given).guessing(any_length(counted([], codes, given).dtype))


def _bins_for(least: int, values: Sequence[Array]) -> int:
    if min(values, default=0) < 0:
        raise Error(f"bincount needs values that are not negative, and the least is {min(values)}; see unique")
    return shaping.as_shape(max(least, int(max(values, default=-1)) + 1))[0]


def _from_census(least: int, census: tuple[Array, Array]) -> Value:
    values, counts = census
    length, table = _bins_for(least, np.minmax(values)), np.zeros(int(values.max()) + 1, INT64)
    table[values] = counts
    return typed(Source(Padded(InMemory(table), (length,), 0)), (0, int(counts.sum())))


def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = False, weights: Any = None) -> tuple[Any, Any]:
    """NaN and missing cells fall in no bin, and have no say in the range."""
    value = as_result(a)
    given = None if weights is None else as_result(weights)
    if value.dtype.kind == "c":
        raise Error("histogram needs real numbers, not complex ones")
    if given and given.shape != value.shape:
        raise Misfit(f"the values have shape {value.shape} and the weights {given.shape}; they must be the same")
    value, given = missing.with_nan(shaping.ravel(value)).settled(), given and shaping.ravel(given)
    if isinstance(bins := plain(bins), str):
        raise Error(f"the rule {bins!r} is not offered; give a number of bins, or their edges")
    if isinstance(bins, Value | tuple):
        edges: Eventually[Value] = _vector(bins, "bins")
    else:
        edges = _even_edges(value, as_integer(bins, "bins"), range)
    return call(
        partial(_binned, isinstance(bins, int), as_flag(density or False, "density")), value, given, edges
    ), edges


def _even_edges(value: Value, count: int, limits: Any) -> Later[Value]:
    if not 0 < count <= MOST_BINS:
        raise Error(f"bins must be between 1 and {MOST_BINS:,}")
    if limits is None and value.node.size:
        ends = [extreme(name, True, value) for name in ("min", "max")]
    elif len(ends := [*shaping.as_tensors((0, 1) if limits is None else limits)]) != 2 or any(it.shape for it in ends):
        raise Error("range must be two numbers")
    dtype = FLOAT64 if value.is_integer else dtypes.widened(value.dtype)

    def spaced(found: list[Array]) -> Value:
        low, high = (
            (0.0, 1.0)
            if limits is None and np.isnan(found[0])
            else (it.astype(dtype if limits is None else FLOAT64)[()] for it in found)
        )
        if not (isfinite(low) and isfinite(high) and low <= high):
            raise Error(f"the range from {low} to {high} cannot be cut into bins; give a finite range=")
        low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
        edges = np.linspace(low, high, count + 1, dtype=dtype)
        if not (edges[1:] > edges[:-1]).all():
            raise Error(f"{dtype} has too few values from {low} to {high} for {count} bins")
        return typed(Source(InMemory(edges)))

    finding = Compute("to find the range", [missing.with_nan(it).checked() for it in ends], "what it is")
    return Later(spaced, finding).guessing(typed(graph.zeros((count + 1,), dtype)))


def _binned(is_even: bool, density: bool, value: Value, weights: Value | None, edges: Value) -> Value:
    count = edges.node.size
    if not count:
        raise Misfit("bins needs at least one edge")
    # The last bin includes its upper edge. One more bin on each side takes what lies outside.
    last, unsorted = shaping.part(edges, 0, -1, None), "the bins must rise, and fall after {value}{at}"
    if is_even:
        nudged = concatenate((shaping.part(edges, 0, -1), apply("nextafter", None, last, np.inf)))
        codes = searched(nudged, value, "right", None)
    else:
        codes = where(equal(value, last), count - 1, searched(edges, value, "right", unsorted))
    node = codes.checked()
    sums = shaping.part(_sums_of(weights, node, count + 1) if weights else counts_of(node, count + 1), 0, 1, -1)
    if not density:
        return sums
    widths = subtract(shaping.part(edges, 0, 1, None), shaping.part(edges, 0, -1))
    return divide(divide(sums, widened_for(widths, FLOAT64)), total("add", False, sums))


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Value:
    value, knots, heights = (widened_for(it, FLOAT64) for it in (x, _vector(xp, "xp"), _vector(fp, "fp")))
    if knots.shape != heights.shape or not (count := knots.node.size):
        raise Misfit(f"xp has shape {knots.shape} and fp {heights.shape}; they must be the same, and not empty")
    passed = searched(knots, replace(value, missing=None), "right", "xp must rise, and falls after {value}{at}")
    below, above = clip(subtract(passed, 1), 0, count - 1), clip(passed, 0, count - 1)
    x0, x1, y0, y1 = (picked(it, at, 0) for it in (knots, heights) for at in (below, above))
    slope = divide(subtract(y1, y0), subtract(x1, x0))
    between = add(multiply(slope, subtract(value, x0)), y0)
    between = where(
        apply("isnan", None, between), add(multiply(slope, subtract(value, x1)), y1), between
    )  # an infinity
    between = where(either(equal(value, x0), equal(y0, y1)), y0, between)
    result = where(
        less(value, x0), y0 if left is None else left, where(less(x1, value), y1 if right is None else right, between)
    )
    return replace(where(apply("isnan", None, value), np.nan, result), missing=value.missing)
