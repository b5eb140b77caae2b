"""Casts that refuse to lose a value."""

from copy import replace
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, DType
from tensorcli.ir import graph
from tensorcli.ir.value import Value, as_result, as_value, derived, holds
from tensorcli.kernels import elementwise
from tensorcli.ops.arguments import as_dtype
from tensorcli.ops.elementwise import kernels


def truth(thing: Any) -> Value:
    """Where a value is not zero."""
    value = as_value(thing)
    if value.dtype == BOOL:
        return value
    return derived(graph.mapped(elementwise.is_nonzero, [value.node], BOOL), [value])


def as_asked(x: Any, dtype: Any) -> Value:
    """A cast that the user wrote, or none for None. An integer type is asked for in order to be written as one."""
    if dtype is None:
        return as_result(x)
    value = astype(x, dtype)
    if not value.missing or value.dtype.kind not in "iu":
        return value
    cause = f"{value.dtype} cannot hold the missing cell{{at}}; give such cells a value with nan_to_num"
    return replace(value, missing=None).failing(value.missing, cause)


def astype(x: Any, dtype: Any) -> Value:
    """Missing cells stay missing."""
    value, dtype = as_value(x), as_dtype(dtype)
    if dtype == BOOL:
        return truth(value)
    node = graph.cast(value.node, dtype)
    if _always_fits(value, dtype):
        return derived(node, [value], value.bounds if dtypes.is_integer(dtype) else None)
    lost = graph.mapped(kernels.lost_in_cast, [value.node, node], BOOL)
    return derived(node, [value]).failing(lost, f"{dtype} cannot hold {{value}}{{at}}", value.node)


def _always_fits(value: Value, dtype: DType) -> bool:
    if value.dtype == dtype:
        return True
    if dtypes.is_ml(dtype):
        return value.dtype == BOOL
    if not dtypes.is_integer(value.dtype):
        return bool(np.can_cast(dtypes.widened(value.dtype), dtype))
    if dtypes.is_integer(dtype):
        return holds(dtype, value.bounds)
    return bool(max(map(abs, value.bounds)) <= 2 ** (np.finfo(dtype).nmant + 1))
