"""Join tensors along an axis, or along a new one."""

from collections.abc import Sequence

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.errors import Error
from tensorcli.core.regions import checked_axis, replaced
from tensorcli.expr import missing
from tensorcli.expr.casts import astype
from tensorcli.expr.shaping import expand_dims
from tensorcli.expr.value import Value, typed
from tensorcli.plan.join import join
from tensorcli.plan.planner import Planner


def concat(planner: Planner, named: Sequence[tuple[str, Value]], axis: int, stack: bool) -> Value:
    """Dtypes combine as in NumPy, but a value that the common one cannot hold is an error."""
    first_name, first = named[0]
    if not first.shape and not stack:
        raise Error(f"{first_name} is a single number, with no axis to join along; add --stack")
    axis = checked_axis(axis, (*first.shape, 1) if stack else first.shape)
    free = [] if stack else [axis]
    for name, value in named:
        if replaced(value.shape, free, 0) != replaced(first.shape, free, 0):
            rule = "--stack needs one shape" if stack else f"they may differ only along axis {axis}"
            raise Error(f"{name} has shape {value.shape} and {first_name} has {first.shape}; {rule}")
    types = {value.dtype for _, value in named}
    if len(types) > 1:
        types = {dtypes.widened(dtype) if dtypes.is_ml(dtype) else dtype for dtype in types}
    dtype = np.result_type(*types)
    if all(map(dtypes.is_integer, types)) and not dtypes.is_integer(dtype):
        dtype = dtypes.INT64
    parts = [(name, astype(expand_dims(value, axis) if stack else value, dtype)) for name, value in named]
    if not any(part.missing for _, part in parts):
        return typed(join(planner, [part.checked(f" of {name}") for name, part in parts], axis))
    joined = join(planner, [missing.with_gaps(part).checked(f" of {name}") for name, part in parts], axis)
    return missing.from_gaps(typed(joined), typed(parts[0][1].node))
