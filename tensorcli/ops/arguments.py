"""The arguments of functions that are not tensors: axes, shapes, numbers and dtypes."""

from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.regions import Axes, Shape, checked_axis
from tensorcli.ir.graph import Constant
from tensorcli.ir.value import Value, describe


def plain(thing: Any) -> Any:
    """A constant as a Python number; anything else as it is."""
    if isinstance(thing, Value) and isinstance(thing.node, Constant) and not thing.faults and not thing.missing:
        return thing.node.value.item()
    return thing


def as_integer(thing: Any, role: str) -> int:
    if type(thing := plain(thing)) is not int:
        raise Error(f"{role} must be a whole number, not {describe(thing)}")
    return thing


def as_real(thing: Any, role: str) -> float:
    if not isinstance(thing := plain(thing), int | float) or (isinstance(thing, int) and thing.bit_length() > 1000):
        raise Error(f"{role} must be a number, not {describe(thing)}")
    return thing


def as_flag(thing: Any, role: str) -> bool:
    if not isinstance(thing := plain(thing), int):
        raise Error(f"{role} must be True or False, not {describe(thing)}")
    return bool(thing)


def as_integers(thing: Any, role: str) -> tuple[int, ...]:
    return tuple(as_integer(item, role) for item in (thing if isinstance(thing, tuple) else [thing]))


def as_axis(thing: Any, shape: Shape) -> int:
    return checked_axis(as_integer(thing, "axis"), shape)


def as_axes(thing: Any, shape: Shape) -> Axes:
    """One axis or several; None means all."""
    if thing is None:
        return tuple(range(len(shape)))
    axes = tuple(checked_axis(axis, shape) for axis in as_integers(thing, "axis"))
    if len(set(axes)) < len(axes):
        raise Error("an axis is given twice")
    return axes


def as_dtype(thing: Any) -> DType:
    if isinstance(thing, str):
        return dtypes.named(thing)
    if not isinstance(thing, np.dtype):
        raise Error(f"expected a dtype such as float32, not {describe(thing)}")
    return thing
