"""Exact quantiles, from sorted lanes."""

from collections.abc import Iterator, Sequence
from math import floor, nan
from typing import Any

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import FLOAT64, INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import replaced
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.jobs import kept
from tensorcli.ir.value import Value, as_value, typed
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_known_list, as_real
from tensorcli.ops.concat import stack
from tensorcli.ops.creation import full
from tensorcli.ops.elementwise import composite
from tensorcli.ops.elementwise.arithmetic import apply, compare, where
from tensorcli.ops.reduce.reducing import Reducing, present, widened_for
from tensorcli.ops.sort.lanes import sort
from tensorcli.ops.take import taken


def quantile(scale: int, skip_nan: bool, a: Any, q: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    """Exact, with NumPy's linear interpolation. `q` runs from 0 to `scale`; a list of them adds a first axis."""
    q = as_known_list(q, "q")
    shares = [as_real(one, "q") / scale for one in (q if isinstance(q, tuple) and q else [q])]
    if not all(0 <= share <= 1 for share in shares):
        raise Error(f"q must be between 0 and {scale}")
    over = Reducing(a, axis, keepdims, skip_nan)
    (value, spoilt), shape = over.by_skipping_nan(), replaced(over.value.shape, over.axes, 1)
    if value.dtype.kind == "c":
        raise Error("a quantile needs real numbers, not complex ones")
    if over.groups:
        rows = stack(
            tuple(spoilt(it) for it in _of_groups(Reducing(value, over.groups, skip_nan=bool(over.skipped)), shares))
        )
    elif not over.count:
        rows = full((len(shares), *shape), nan)
    else:
        if len(over.axes) != 1:
            kept = [axis for axis in range(len(shape)) if axis not in over.axes]
            value = shaping.reshape(
                shaping.transpose(value, (*kept, *over.axes)), (*(shape[axis] for axis in kept), over.count)
            )
        lanes = Reducing(value, over.axes[0] if len(over.axes) == 1 else -1, skip_nan=bool(over.skipped))
        found = shaping.moveaxis(_between_neighbours(lanes, shares), lanes.axes[0], 0)
        rows = spoilt(over.result(graph.reshape(found.node, (len(shares), *shape))))
    finished = over.finish(over.rounded(rows), added_axes=1)
    return finished if isinstance(q, tuple) else shaping.sliced(finished, (0,))


def _between_neighbours(lanes: Reducing, shares: Sequence[float]) -> Value:
    """Each lane becomes its quantiles."""
    (axis,), many = lanes.axes, len(shares)
    in_order = sort(False, lanes.value, axis).node

    def along_lanes(numbers: Sequence[float]) -> Value:
        lengths = replaced((1,) * len(in_order.shape), [axis], len(numbers))
        return shaping.reshape(as_value(tuple(numbers)), lengths) if len(numbers) > 1 else as_value(numbers[0])

    def part(node: Node, start: int, length: int) -> Value:
        return widened_for(typed(graph.along(node, axis, range(start, start + length))), FLOAT64)

    def ranked(ranks: Sequence[int]) -> Value:
        """One rank, or those of one lane, are sliced out, so that a merge works out nothing else."""
        if len(ranks) > 1 and in_order.size > lanes.count:
            places = graph.broadcast(along_lanes(ranks).node, replaced(in_order.shape, [axis], many))
            return part(taken(in_order, places, axis), 0, many)
        picked, order = part(in_order, ranks[0], 1), along_lanes(range(len(ranks)))
        for place, rank in enumerate(ranks[1:], 1):
            picked = where(compare("equal", order, place), part(in_order, rank, 1), picked)
        return picked

    if isinstance(count := present(lanes), int):
        exact = [share * (count - 1) for share in shares]
        below, above = ranked([*map(floor, exact)]), ranked([min(floor(rank) + 1, count - 1) for rank in exact])
        fraction, last = along_lanes([rank - floor(rank) for rank in exact]), ranked([count - 1])
    else:
        top = composite.maximum(composite.subtract(count, 1), 0)
        ranks = composite.multiply(top, along_lanes([*shares, *shares]))
        whole_ranks = typed(graph.cast(ranks.node, INT64))
        places = composite.minimum(composite.add(whole_ranks, along_lanes([0] * many + [1] * many)), top)
        both = taken(in_order, graph.cast(places.node, INT64), axis)
        last, above = (below := part(both, 0, many)), part(both, many, many)
        fraction = part(composite.subtract(ranks, whole_ranks).node, 0, many)
    between = typed(graph.mapped(interpolate, [below.node, above.node, fraction.node], FLOAT64))
    return where(apply("isnan", None, last), nan, between)  # NaN sorts last, and makes the answer NaN


def _of_groups(lanes: Reducing, shares: Sequence[float]) -> Iterator[Value]:
    from tensorcli.ops.sets import reordered

    assert lanes.groups
    (axis,), (rising, starts) = lanes.axes, lanes.groups.in_order(lanes.value)
    rising = typed(kept("to keep the sorted groups", [rising.node])[0])
    top = composite.maximum(composite.subtract(present(lanes), 1), 0)

    def ranked(ranks: Value) -> Value:
        places = full(replaced(rising.shape, [axis], starts.node.size), composite.add(starts, ranks))
        return widened_for(reordered(rising, places, axis), FLOAT64)

    for share in shares:
        whole = typed(graph.cast((exact := composite.multiply(top, float(share))).node, INT64), top.bounds)
        ends = [ranked(it).checked() for it in (whole, composite.minimum(composite.add(whole, 1), top))]
        between = typed(graph.mapped(interpolate, [*ends, composite.subtract(exact, whole).node], FLOAT64))
        yield where(apply("isnan", None, ranked(top)), nan, between)


def median(skip_nan: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return quantile(1, skip_nan, a, 0.5, axis, keepdims=keepdims)


def interpolate(xp: Namespace, low: Array, high: Array, share: Array) -> Array:
    """A quantile between two neighbours, rounded as NumPy rounds it, and right beside an infinity too."""
    gap = high - low
    near = xp.where(share < 0.5, low + gap * share, high - gap * (1 - share))
    weighted = xp.where(share == 0, low, low * (1 - share) + high * share)
    return xp.where(xp.isfinite(gap) & (share != 0.5), near, weighted)
