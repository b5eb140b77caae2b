"""Evenly spaced numbers, and grids of them."""

from math import pi
from typing import Any

import numpy as np

from tensorcli.core.dtypes import FLOAT64, INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import changed_at
from tensorcli.ir.value import Value, as_result, broadcast_operands, describe
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_dtype, as_flag, as_integer
from tensorcli.ops.concat import stack
from tensorcli.ops.creation import full, positions
from tensorcli.ops.elementwise.arithmetic import apply, where
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.elementwise.composite import add, divide, equal, multiply, power, subtract
from tensorcli.ops.reduce.reducing import widened_for


def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: Any = 0
) -> Any:
    (count,), is_closed = shaping.as_shape(as_integer(num, "num")), as_flag(endpoint, "endpoint")
    first, last = (widened_for(it, FLOAT64) for it in (start, stop))
    step = divide(subtract(last, first), count - is_closed) if count > is_closed else as_result(float("nan"))
    numbers = shaping.along(positions(count), 0, 1 + len(subtract(last, first).shape))
    value = add(multiply(numbers, step if count > is_closed else subtract(last, first)), first)
    value = shaping.moveaxis(
        where(equal(numbers, count - 1), last, value) if is_closed and count > 1 else value, 0, axis
    )
    dtype = divide(start, stop).dtype if dtype is None else as_dtype(dtype)
    value = as_asked(apply("floor", None, value) if dtype.kind in "iu" else value, dtype)
    return (value, step) if as_flag(retstep, "retstep") else value


def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None, axis: Any = 0
) -> Value:
    return as_asked(power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


def hanning(M: Any) -> Value:
    if (count := as_integer(M, "M")) <= 1:
        return full(max(0, count), 1.0)
    return add(
        0.5,
        multiply(
            0.5, apply("cos", None, divide(multiply(pi, add(multiply(positions(count), 2), 1 - count)), count - 1))
        ),
    )


def broadcast_arrays(*args: Any) -> tuple[Value, ...]:
    values = broadcast_operands(map(as_result, args))
    shape = np.broadcast_shapes(*(value.shape for value in values))
    return tuple(shaping.broadcast_to(value, shape) for value in values)


def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise Error(f"indexing must be 'xy' or 'ij', not {describe(indexing)}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = (
        shaping.reshape(it, changed_at((1,) * len(xi), axis, as_result(it).node.size))
        for it, axis in zip(xi, axes, strict=True)
    )
    return tuple(lines) if as_flag(sparse, "sparse") else broadcast_arrays(*lines)


def indices(dimensions: Any, dtype: Any = INT64, sparse: Any = False) -> Any:
    grids = meshgrid(
        *(as_asked(positions(it), dtype) for it in shaping.as_shape(dimensions)), sparse=sparse, indexing="ij"
    )
    return grids if as_flag(sparse, "sparse") else stack(grids) if grids else full(0, 0, dtype)
