"""Tensors that are made, not read."""

from copy import replace
from functools import lru_cache
from math import ceil, isfinite
from typing import Any

from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.errors import Error
from tensorcli.core.tensor import Positions
from tensorcli.ir.graph import Source
from tensorcli.ir.later import contents
from tensorcli.ir.value import Value, as_result, typed, union
from tensorcli.ops.arguments import as_axis, as_real, plain
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.elementwise.composite import add, multiply
from tensorcli.ops.shaping import broadcast_to, sliced


@lru_cache(64)
def positions(length: int) -> Value:
    return typed(Source(Positions(length)), (0, max(0, length - 1)))


def coord(x: Any, axis: Any) -> Value:
    """Each element's own position along an axis."""
    shape = as_result(x).shape
    axis = as_axis(axis, shape)
    return broadcast_to(sliced(positions(shape[axis]), (..., *[None] * (len(shape) - 1 - axis))), shape)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Value:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (as_real(number, "a limit of arange") for number in (start, stop, step))
    if not step or not isfinite((stop - start) / step):
        raise Error("arange needs finite limits and a step that is not zero")
    if all(isinstance(number, int) for number in (start, stop, step)):
        length = int(-((start - stop) // step))
    else:
        length, step = ceil((stop - start) / step), float(start + step) - start  # the step that NumPy takes
    value = add(multiply(positions(max(0, length)), step), start)
    return as_asked(value, dtype)


def array(values: Any, /, dtype: Any = None) -> Value:
    """A list of tensors is stacked."""
    if isinstance(values, tuple) and any(isinstance(plain(it), Value) for it in contents(values)):
        from tensorcli.ops.concat import stack

        values = stack(tuple(map(array, values)))
    return as_asked(values, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    return broadcast_to(as_asked(fill_value, dtype), shape)


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Value:
    like = as_result(a)
    value = full(like.shape, fill_value, like.dtype if dtype is None else dtype)
    return replace(value, missing=union([value.missing, like.missing]))


def filled(fill_value: int, shape: Any, dtype: Any = FLOAT64) -> Value:
    return full(shape, fill_value, dtype)


def filled_like(fill_value: int, a: Any, dtype: Any = None) -> Value:
    return full_like(a, fill_value, dtype)
