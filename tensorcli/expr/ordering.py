"""Functions of whole lanes: sorts, quantiles and running totals."""

from dataclasses import replace
from math import floor, inf, nan
from typing import Any

from tensorcli.core.dtypes import FLOAT64, INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import replaced
from tensorcli.expr import composite, missing, shaping
from tensorcli.expr.arguments import as_axis, as_flag, as_real
from tensorcli.expr.arithmetic import apply, compare, logical, where
from tensorcli.expr.casts import as_asked, astype
from tensorcli.expr.creation import coord, full
from tensorcli.expr.reductions import Over, accumulated, extreme, present, widened_for
from tensorcli.expr.value import Value, as_result, as_value, broadcast_operands, derived, typed
from tensorcli.kernels import elementwise, sorting
from tensorcli.plan import graph
from tensorcli.plan.graph import Node


def _along(a: Any, axis: Any, skip_nan: bool = False) -> tuple[Over, int]:
    """As in NumPy, a lane function without an axis works on the flattened tensor."""
    value = shaping.ravel(a) if axis is None else as_result(a)
    axis = as_axis(0 if axis is None else axis, value.shape)
    return Over(value, axis, skip_nan=skip_nan), axis


def sorted_lanes(
    a: Any, axis: Any, descending: bool, values: bool, indices: bool, most: int | None = None
) -> list[Value]:
    """The `most` first of each lane in stable order: their values, their indices, or both."""
    given = as_result(a)
    over, axis = _along(missing.with_gaps(given) if given.missing else given, axis)
    value, length = over.value, over.count if most is None else min(most, over.count)
    results = [value.dtype] * values + [INT64] * indices
    parts = graph.lanes(
        sorting.sort, [value.node], axis, length, results, descending=descending, values=values, indices=indices
    )
    in_order = replace(over.result(parts[0], value.bounds), nominal=value.nominal)
    if given.missing and values:
        in_order = missing.from_gaps(in_order, given)
    return [in_order] * values + [over.result(parts[-1], (0, max(0, over.count - 1)))] * indices


def sort(
    indices: bool, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = False
) -> Value:
    """`kind` and `stable` are accepted so that pasted code works: every sort is stable."""
    return sorted_lanes(a, axis, as_flag(descending, "descending"), not indices, indices)[0]


def running(name: str, skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None) -> Value:
    over, axis = _along(widened_for(a, dtype), axis, skip_nan)
    totals = accumulated(
        over,
        name,
        lambda node, wide: graph.lanes(sorting.accumulate, [node], axis, over.count, [wide], name=name, dtype=wide)[0],
    )
    totals = totals if totals.is_integer else over.rounded(totals)
    return as_asked(replace(totals, missing=None if skip_nan else over.missing), dtype)


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Value:
    over, axis = _along(arr, axis)
    value, picks = over.value, as_result(indices)
    if picks.dtype.kind not in "iu" or len(picks.shape) != len(value.shape):
        raise Error(
            f"the indices must be integers with {len(value.shape)} axes, like the tensor; add one with [:, None]"
        )
    if picks.node.size:
        over.require_elements("take_along_axis")
    outer = broadcast_operands(full(replaced(each.shape, [axis], 1), 0) for each in (value, picks))
    shape = composite.add(*outer).shape
    outside = logical("logical_or", compare("less", picks, -over.count), compare("greater_equal", picks, over.count))
    picks = picks.failing(outside.node, f"index {{value}}{{at}} is out of range for a lane of {over.count}", picks.node)
    places = graph.ufunc("remainder", [graph.cast(picks.node, INT64), graph.constant(over.count, INT64)], INT64)

    def taken(lanes: Node) -> Node:
        args = [graph.broadcast(node, replaced(shape, [axis], node.shape[axis])) for node in (lanes, places)]
        return graph.lanes(sorting.take, args, axis, picks.shape[axis], [lanes.dtype])[0]

    result = replace(over.result(taken(value.node)), missing=over.missing and taken(over.missing))
    return derived(result.node, [result, picks], value.bounds, value.nominal)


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
    over = Over(a, axis, keepdims, skip_nan)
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
    lanes = Over(value, over.axes[0] if len(over.axes) == 1 else -1, skip_nan=bool(over.skipped))
    return over.float_result(spoilt(over.result(graph.reshape(_between_neighbours(lanes, share).node, shape))))


def _between_neighbours(lanes: Over, share: float) -> Value:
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
    between = typed(graph.mapped(elementwise.interpolate, [value.node for value in neighbours], FLOAT64))
    return where(apply("isnan", None, last), nan, between)


def median(skip_nan: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return quantile(1, skip_nan, a, 0.5, axis, keepdims=keepdims)
