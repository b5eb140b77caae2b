"""`take_along_axis`."""

from dataclasses import replace
from typing import Any

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import replaced
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.value import Value, as_result, broadcast_operands, derived
from tensorcli.kernels.nonzero import gather
from tensorcli.ops.creation import full
from tensorcli.ops.elementwise import composite
from tensorcli.ops.elementwise.arithmetic import compare, logical
from tensorcli.ops.reduce.reducing import along_one_axis


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Value:
    over, axis = along_one_axis(arr, axis)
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
        return LaneOperation.of(take, args, axis, picks.shape[axis], [lanes.dtype])[0]

    result = replace(over.result(taken(value.node)), missing=over.missing and taken(over.missing))
    return derived(result.node, [result, picks], value.bounds, value.nominal)


def take(xp: Namespace, lanes: Array, indices: Array, *, length: int) -> tuple[Array]:
    """Indices out of range are reported separately."""
    return (gather(xp, lanes, indices),)
