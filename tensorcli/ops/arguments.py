"""The arguments of functions that are not tensors: axes, shapes, numbers and dtypes."""

from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Axes, Shape, checked_axis, whole
from tensorcli.core.tensor import InMemory, Positions
from tensorcli.ir.graph import Constant, Map, Source, View, args_as_written, walk
from tensorcli.ir.schedule import Schedule
from tensorcli.ir.value import Value, describe

MOST_LISTED = 10_000


class NotYetKnown(Error):
    """An argument is a tensor, and its value is needed."""

    def __init__(self, message: str, value: Value) -> None:
        super().__init__(message)
        self.value = value


def _unfit(thing: Any, message: str, kinds: str) -> Error:
    is_number = isinstance(thing, Value) and not thing.shape and dtypes.kind(thing.dtype) in kinds
    return NotYetKnown(message, thing) if is_number else Error(message)


def as_known_list(thing: Any, role: str) -> Any:
    """As `as_list`, for what must be one if it is a vector."""
    if isinstance(listed := as_list(thing), Value) and len(listed.shape) == 1:
        message = f"{role} must be a number or a short list, not {describe(listed)}"
        raise NotYetKnown(message, listed) if listed.node.size <= MOST_LISTED else Misfit(message)
    return listed


def plain(thing: Any) -> Any:
    """A constant as a Python number; anything else as it is."""
    if isinstance(thing, Value) and isinstance(thing.node, Constant) and not thing.faults and not thing.missing:
        return thing.node.value.item()
    return thing


def as_list(thing: Any) -> Any:
    """A short vector that comes from no file, as `arange(0, 101, 2)` does, as a list; anything else as it is."""
    if not isinstance(thing, Value) or len(thing.shape) != 1 or thing.node.size > MOST_LISTED or thing.missing:
        return thing
    node, region = thing.checked(), whole(thing.shape)
    for each in walk([node], args_as_written):
        is_at_hand = isinstance(each, Source) and isinstance(each.tensor, InMemory | Positions)
        if not is_at_hand and not isinstance(each, Constant | Map | View):
            return thing
    return tuple(Schedule([node]).run(CPU, region, region, {})[0].tolist())


def as_integer(thing: Any, role: str) -> int:
    if type(thing := plain(thing)) is not int:
        raise _unfit(thing, f"{role} must be a whole number, not {describe(thing)}", "iu")
    return thing


def as_real(thing: Any, role: str) -> float:
    if not isinstance(thing := plain(thing), int | float) or (isinstance(thing, int) and thing.bit_length() > 1000):
        raise _unfit(thing, f"{role} must be a number, not {describe(thing)}", "iuf")
    return thing


def as_flag(thing: Any, role: str) -> bool:
    if not isinstance(thing := plain(thing), int):
        raise Error(f"{role} must be True or False, not {describe(thing)}")
    return bool(thing)


def as_integers(thing: Any, role: str) -> tuple[int, ...]:
    items = as_known_list(thing, role)
    return tuple(as_integer(item, role) for item in (items if isinstance(items, tuple) else [items]))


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
