"""Exact quantiles, from sorted lanes."""

from math import floor, inf, nan
from typing import Any

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import FLOAT64, INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import replaced
from tensorcli.ir import graph
from tensorcli.ir.value import Value, as_value, typed
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_real
from tensorcli.ops.creation import coord, full
from tensorcli.ops.elementwise import composite
from tensorcli.ops.elementwise.arithmetic import apply, compare, where
from tensorcli.ops.elementwise.casts import astype
from tensorcli.ops.reduce.functions import extreme
from tensorcli.ops.reduce.reducing import Reducing, present, widened_for
from tensorcli.ops.sort.lanes import sort


def quantile(scale: int, skip_nan: bool, a: Any, q: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    """Exact, with NumPy's linear interpolation. `q` runs from 0 to `scale`; a list of them adds a first axis."""
    if isinstance(q, tuple) and q:
        rows = [shaping.expand_dims(quantile(scale, skip_nan, a, one, axis, keepdims=keepdims), 0) for one in q]
        which, result = coord(full((len(q), *[1] * (len(rows[0].shape) - 1)), 0), 0), rows[0]
        for index, row in enumerate(rows):
            result = where(compare("equal", which, index), row, result)
        return result
    if not 0 <= (share := as_real(q, "q") / scale) <= 1:
        raise Error(f"q must be between 0 and {scale}")
    over = Reducing(a, axis, keepdims, skip_nan)
    (value, spoilt), shape = over.by_skipping_nan(), replaced(over.value.shape, over.axes, 1)
    if value.dtype.kind == "c":
        raise Error("a quantile needs real numbers, not complex ones")
    if not over.count:
        return over.float_result(full(shape, nan))
    if len(over.axes) != 1:
        kept = [axis for axis in range(len(shape)) if axis not in over.axes]
        value = shaping.reshape(
            shaping.transpose(value, (*kept, *over.axes)), (*(shape[axis] for axis in kept), over.count)
        )
    lanes = Reducing(value, over.axes[0] if len(over.axes) == 1 else -1, skip_nan=bool(over.skipped))
    return over.float_result(spoilt(over.result(graph.reshape(_between_neighbours(lanes, share).node, shape))))


def _between_neighbours(lanes: Reducing, share: float) -> Value:
    (axis,) = lanes.axes
    in_order = typed(sort(False, lanes.value, axis).node)

    def ranked(rank: Value | int) -> Value:
        if isinstance(rank, int):
            picked = typed(graph.along(in_order.node, axis, range(rank, rank + 1)))
        else:
            alone = where(compare("equal", coord(in_order, axis), rank), in_order, -inf)
            picked = extreme("max", False, alone, axis, keepdims=True)
        return widened_for(picked, FLOAT64)

    if isinstance(count := present(lanes), int):
        rank = share * (count - 1)
        neighbours = ranked(floor(rank)), ranked(min(floor(rank) + 1, count - 1)), as_value(rank - floor(rank))
        last = ranked(count - 1)  # NaN sorts last, and makes the answer NaN
    else:
        top = composite.maximum(composite.subtract(count, 1), 0)
        ranks = composite.multiply(top, share)
        below = astype(ranks, INT64)
        above = composite.minimum(composite.add(below, 1), top)
        neighbours = (last := ranked(below)), ranked(above), composite.subtract(ranks, below)
    between = typed(graph.mapped(interpolate, [value.node for value in neighbours], FLOAT64))
    return where(apply("isnan", None, last), nan, between)


def median(skip_nan: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return quantile(1, skip_nan, a, 0.5, axis, keepdims=keepdims)


def interpolate(xp: Namespace, low: Array, high: Array, share: Array) -> Array:
    """A quantile between two neighbours, rounded as NumPy rounds it, and right beside an infinity too."""
    gap = high - low
    near = xp.where(share < 0.5, low + gap * share, high - gap * (1 - share))
    weighted = xp.where(share == 0, low, low * (1 - share) + high * share)
    return xp.where(xp.isfinite(gap) & (share != 0.5), near, weighted)
