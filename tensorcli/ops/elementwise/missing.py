"""Missing cells: how they act as conditions, how they are written, and how they get through a sort or a join."""

from copy import replace
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.coding import GAP, is_gap
from tensorcli.core.dtypes import BOOL, FLOAT32, DType
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.value import Value, as_result, derived, negated
from tensorcli.kernels import elementwise
from tensorcli.ops.elementwise.casts import astype, truth


def replaced_by(value: Value, filler: Any) -> Value:
    """The value with a number of its own type in each missing cell, which is then missing no longer."""
    if not value.missing:
        return value
    if value.dtype == BOOL:
        name, mask = ("logical_or", value.missing) if filler else ("logical_and", negated(value.missing))
        return replace(value, node=graph.ufunc(name, [value.node, mask], BOOL), missing=None)
    operands = [negated(value.missing), value.node, graph.constant(filler, value.dtype)]
    bounds = (min(value.bounds[0], filler), max(value.bounds[1], filler)) if value.is_integer else value.bounds
    return replace(value, node=graph.mapped(elementwise.select, operands, value.dtype), bounds=bounds, missing=None)


def condition(thing: Any) -> Value:
    """Where a value is neither zero nor missing."""
    return replaced_by(truth(thing), False)


def refused(value: Value, user: str) -> Value:
    """For what has no answer if a cell is missing."""
    cause = f"{user} cannot skip the missing cell{{at}}; give such cells a value with nan_to_num"
    return replace(value, missing=None).failing(value.missing, cause) if value.missing else value


def float_for(dtype: DType) -> DType:
    """The type in which NaN can stand beside a type's values."""
    return np.result_type(dtypes.widened(dtype), FLOAT32)


def _as_floats(value: Value) -> Value:
    floats = astype(value, float_for(value.dtype))
    cause = "{value}{at} is too large for the floats that missing cells need; nan_to_num(x) or --raw keeps the integers"
    faults = (fault if fault in value.faults else fault._replace(cause=cause) for fault in floats.faults)
    return replace(floats, faults=tuple(faults))


def with_nan(value: Value) -> Value:
    """NaN in each missing cell. Integers and bools that can be missing become floats."""
    if not value.missing:
        return value
    return replaced_by(_as_floats(value) if value.is_integer else value, np.nan)


def as_written(value: Value) -> Value:
    return replaced_by(value, False) if value.dtype == BOOL else with_nan(value)


def with_gaps(value: Value) -> Value:
    """One array of floats for the values and the missing cells, which `from_gaps` takes apart again."""
    return replaced_by(_as_floats(value), GAP.astype(float_for(value.dtype)))


def from_gaps(moved: Value, like: Value) -> Value:
    """`moved` has the elements of `with_gaps(like)` in other places."""
    gaps = graph.mapped(is_gap, [moved.node], BOOL)
    return replace(
        moved, node=graph.cast(moved.node, like.dtype), nominal=like.nominal, bounds=like.bounds, missing=gaps
    )


def as_columns(value: Value) -> list[Node]:
    """The checked values and, if there is one, their mask."""
    return [value.settled().node, *([graph.broadcast(value.missing, value.shape)] if value.missing else [])]


def from_columns(columns: list[Node], like: Value) -> Value:
    return replace(like, node=columns[0], missing=columns[1] if like.missing else None, faults=(), file_column=False)


def is_missing(x: Any) -> Value:
    value = as_result(x)
    found = derived(graph.broadcast(value.missing or graph.constant(False, BOOL), value.shape), [value])
    return replace(found, missing=None, tests_missing=bool(value.missing))
