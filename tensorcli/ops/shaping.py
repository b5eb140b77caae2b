"""Slices, transposes and reshapes."""

from copy import replace
from math import prod
from typing import Any

from tensorcli.core.dtypes import BOOL
from tensorcli.core.errors import Error, Misfit, counted
from tensorcli.core.regions import Region, Shape, checked_shape
from tensorcli.ir import graph
from tensorcli.ir.later import require_real_lengths
from tensorcli.ir.value import Value, as_result
from tensorcli.ops.arguments import MOST_LISTED, as_axes, as_axis, as_integer, as_integers, plain


def sliced(value: Value, items: tuple[Any, ...]) -> Value:
    """NumPy's basic indexing: integers, slices, None and `...`."""
    region, axes = basic_index(value.shape, items)
    result = value.moved(lambda node: graph.view(node, region, axes))
    return replace(result, file_column=value.file_column and axes[-1:] == [len(value.shape) - 1])


def basic_index(shape: Shape, items: tuple[Any, ...]) -> tuple[Region, list[int | None]]:
    """What it takes, and the old axis of each new one."""
    region: list[range] = []
    axes: list[int | None] = []
    for item in expanded(items, shape):
        if item is None:
            axes.append(None)
            continue
        axis, length = len(region), shape[len(region)]
        if isinstance(item, slice):
            parts = [
                None if part is None else as_integer(part, "a slice") for part in (item.start, item.stop, item.step)
            ]
            if parts[2] == 0:
                raise Error("a slice's step cannot be zero")
            positions = range(length)[slice(*parts)]
            region.append(positions if len(positions) > 1 else range(positions.start, positions.start + len(positions)))
            axes.append(axis)
        elif -length <= (index := as_integer(item, "an index")) < length:
            region.append(range(index % length, index % length + 1))
        else:
            raise Misfit(f"index {index} is out of range for axis {axis} of shape {shape}")
    checked_shape([1] * len(axes))
    return tuple(region), axes


def is_tensor_index(item: Any) -> bool:
    return is_mask(item) or isinstance(plain(item), Value | tuple)


def is_mask(item: Any) -> bool:
    return isinstance(item, Value) and item.dtype == BOOL


def expanded(items: tuple[Any, ...], shape: Shape) -> list[Any]:
    """The index with `...`, or its unspoken end, as whole slices."""
    used = sum(len(item.shape) if is_mask(item) else item is not None and item is not ... for item in items)
    if used > len(shape):
        raise Error(
            f"{counted(used, 'index', 'indices')} for shape {shape}, which has {counted(len(shape), 'axis', 'axes')}"
        )
    gaps = [place for place, item in enumerate(items) if item is ...]
    if len(gaps) > 1:
        raise Error("an index can have only one ...")
    gap = gaps[0] if gaps else len(items)
    return [*items[:gap], *[slice(None)] * (len(shape) - used), *items[gap + 1 :]]


def transpose(a: Any, *order: Any, axes: Any = None) -> Value:
    value = as_result(a)
    given = order[0] if len(order) == 1 else order or axes
    axes = as_axes(given, value.shape)[:: -1 if given is None else 1]
    if len(axes) != len(value.shape):
        raise Error(f"transpose needs each axis of shape {value.shape} once")
    return value.moved(lambda node: graph.transpose(node, axes))


def swapaxes(a: Any, axis1: Any, axis2: Any) -> Value:
    shape = as_result(a).shape
    swap = {as_axis(old, shape): as_axis(new, shape) for old, new in ((axis1, axis2), (axis2, axis1))}
    return transpose(a, tuple(swap.get(axis, axis) for axis in range(len(shape))))


def moveaxis(a: Any, source: Any, destination: Any) -> Value:
    shape = as_result(a).shape
    olds, news = as_axes(source, shape), as_axes(destination, shape)
    if len(olds) != len(news):
        raise Error("moveaxis needs as many destinations as sources")
    order = [axis for axis in range(len(shape)) if axis not in olds]
    for new, old in sorted(zip(news, olds, strict=True)):
        order.insert(new, old)
    return transpose(a, tuple(order))


def reshape(a: Any, *lengths: Any, shape: Any = ()) -> Value:
    value = as_result(a)
    asked = new = as_integers(lengths[0] if len(lengths) == 1 else lengths or shape, "a length")
    if asked.count(-1) == 1 and (rest := -prod(asked)) > 0:
        new = tuple(value.node.size // rest if length == -1 else length for length in asked)
    if prod(new) != value.node.size or min(new, default=0) < 0:
        raise Misfit(f"shape {value.shape} has {counted(value.node.size, 'element')}, which do not make shape {asked}")
    return value.moved(lambda node: graph.reshape(node, checked_shape(new)))


def ravel(a: Any) -> Value:
    return reshape(a, -1)


def squeeze(a: Any, axis: Any = None) -> Value:
    shape = as_result(a).shape
    if axis is None:
        require_real_lengths(shape)
    axes = [axis for axis, length in enumerate(shape) if length == 1] if axis is None else as_axes(axis, shape)
    if any(shape[axis] != 1 for axis in axes):
        raise Misfit(f"only an axis of length 1 can be squeezed, and the shape is {shape}")
    return reshape(a, tuple(length for axis, length in enumerate(shape) if axis not in axes))


def expand_dims(a: Any, axis: Any) -> Value:
    value = as_result(a)
    longer = (*value.shape, *[1] * len(as_integers(axis, "axis")))
    added = as_axes(axis, longer)
    return sliced(value, tuple(None if at in added else slice(None) for at in range(len(longer))))


def flip(m: Any, axis: Any = None) -> Value:
    value = as_result(m)
    axes = as_axes(axis, value.shape)
    return sliced(value, tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(len(value.shape))))


def broadcast_to(array: Any, shape: Any) -> Value:
    value, shape = as_result(array), as_shape(shape)
    fits = (own in (1, length) for own, length in zip(value.shape[::-1], shape[::-1], strict=False))
    if len(value.shape) > len(shape) or not all(fits):
        raise Misfit(f"shape {value.shape} does not broadcast to {shape}")
    return value.moved(lambda node: graph.broadcast(node, shape))


def length(a: Any) -> int:
    shape = as_result(a).shape
    return shape[as_axis(0, shape)]


def as_shape(thing: Any) -> Shape:
    return checked_shape(as_integers(thing, "a length"))


def as_tensors(things: Any) -> tuple[Value, ...]:
    """The items of a list, or the rows of a tensor."""
    return tuple(map(as_result, things)) if isinstance(things, tuple) else unstack(things)


def part(value: Value, axis: int, *limits: int | None) -> Value:
    """A slice along one axis."""
    return sliced(value, (*[slice(None)] * axis, slice(*limits)))


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, to broadcast along one axis of so many."""
    return sliced(vector, (..., *[None] * (rank - 1 - axis)))


def unstack(x: Any, /, axis: Any = 0) -> tuple[Value, ...]:
    value = as_result(x)
    if value.shape[axis := as_axis(axis, value.shape)] > MOST_LISTED:
        raise Misfit(f"axis {axis} of shape {value.shape} is too long to take apart")
    return tuple(sliced(value, (*[slice(None)] * axis, place)) for place in range(value.shape[axis]))


def matrix_transpose(x: Any, /) -> Value:
    return swapaxes(x, -1, -2)


def size(a: Any, axis: Any = None) -> int:
    shape = as_result(a).shape
    return prod(shape[each] for each in as_axes(axis, shape))
