"""The inverse of a sort, and so its backward pass."""

from dataclasses import replace

from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import checked_axis, checked_shape, replaced
from tensorcli.expr import missing
from tensorcli.expr.casts import as_asked
from tensorcli.expr.value import Value, typed
from tensorcli.kernels import sorting
from tensorcli.plan import graph


def unsort(values: Value, indices: Value, axis: int, size: int | None) -> Value:
    if values.shape != indices.shape:
        raise Error(f"the values have shape {values.shape} and the indices {indices.shape}; they must be the same")
    if indices.dtype.kind not in "iu":
        raise Error(f"the indices are {indices.dtype}, and must be integers")
    axis = checked_axis(axis, values.shape)
    length = values.shape[axis] if size is None else size
    if length < values.shape[axis]:
        raise Error(f"--size {size} is less than the {values.shape[axis]} values in each lane")
    shape = checked_shape(replaced(values.shape, [axis], length))
    if not values.node.size:
        return typed(graph.broadcast(graph.constant(0, values.dtype), shape))
    order = as_asked(indices, INT64).checked()
    columns = [
        graph.lanes(sorting.unsort, [it, order], axis, length, [it.dtype])[0] for it in missing.as_columns(values)
    ]
    return replace(typed(columns[0]), missing=columns[1] if values.missing else None)
