"""`view`: the same bytes as another dtype."""

from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import BOOL, DType
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.layout import row_major
from tensorcli.ir import graph
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.ops.arguments import as_dtype
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.casts import truth


def view(a: Any, dtype: Any = None) -> Value:
    value = as_result(a)
    if dtype is None or (new := as_dtype(dtype)) == value.dtype:
        return value
    if new == BOOL:
        return truth(view(value, np.dtype(np.uint8)))
    if value.nominal != value.dtype:
        raise Error(
            f"this {value.nominal} was widened to {value.dtype}, and a view would show that width; cast it first"
        )
    node, old = missing.refused(value, "a view").checked(), value.dtype.itemsize
    if new.itemsize == old:
        return typed(graph.mapped(same_bits, [node], new, dtype=new))
    if not value.shape or value.shape[-1] * old % new.itemsize:
        raise Misfit(f"the last axis of shape {value.shape} does not hold a whole number of {new}")
    count, shape = max(1, new.itemsize // old), (*value.shape[:-1], value.shape[-1] * old // new.itemsize)
    lanes = graph.reshape(node, (node.size // count, count))
    (node,) = LaneOperation.of(same_bytes, [lanes], 1, count * old // new.itemsize, [new], dtype=new)
    return typed(graph.reshape(node, shape))


def same_bits(xp: Namespace, block: Array, *, dtype: DType) -> Array:
    return block.view(dtype)


def same_bytes(xp: Namespace, lanes: Array, *, dtype: DType, length: int) -> tuple[Array]:
    return (row_major(xp, lanes).reshape(-1).view(dtype).reshape(len(lanes), length),)
