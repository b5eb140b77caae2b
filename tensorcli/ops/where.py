"""The coordinates of the true elements."""

from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.expr import composite, missing, shaping
from tensorcli.expr.reductions import count_nonzero
from tensorcli.expr.value import Value, typed
from tensorcli.kernels import nonzero
from tensorcli.plan import graph
from tensorcli.plan.compress import compress
from tensorcli.plan.planner import Planner


def count(condition: Value, limit: int | None) -> Value:
    hits = count_nonzero(condition)
    return hits if limit is None else composite.minimum(hits, min(limit, condition.node.size))


def where(planner: Planner, condition: Value, source: Value | None, limit: int | None) -> list[Value]:
    """The coordinates and, if a `source` is given, its elements there."""
    shape, columns = condition.shape, []
    if source:
        try:
            columns = missing.as_columns(source := shaping.broadcast_to(source, shape))
        except Error:
            raise Error(
                f"--values takes the first input, whose shape {source.shape} does not broadcast "
                f"to the condition's {shape}"
            ) from None
    positions, *values = compress(planner, missing.condition(condition).checked(), [None, *columns], limit)
    (rows,) = graph.lanes(
        nonzero.coordinates, [graph.transpose(positions, [0, None])], 1, len(shape), [INT64], shape=shape
    )
    return [typed(rows, (0, max(shape, default=0))), *([missing.from_columns(values, source)] if source else [])]
