"""NumPy's indexing by tensors, lists and masks, and the functions that are made of it."""

from copy import replace
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.dtypes import BOOL, INT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Shape, changed_at
from tensorcli.ir import graph
from tensorcli.ir.later import Eventually, Later, any_length, call
from tensorcli.ir.sparsity import may_be_sparse
from tensorcli.ir.value import Value, as_result, describe, typed, union
from tensorcli.kernels.elementwise import ElementError
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axis, as_integer, as_list, plain
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import where
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.elementwise.composite import add, clip, either, equal, less, less_equal, multiply, remainder
from tensorcli.ops.gather.node import gathered
from tensorcli.ops.select import Select, masked
from tensorcli.ops.shaping import expanded, is_mask, is_tensor_index, sliced


def picked(value: Value, places: Value, axis: int, is_local: bool = False) -> Value:
    """The slices at `places`, which are in range."""
    node = places.checked()
    return value.moved(lambda each: gathered(each, node, axis, is_local))


def as_indices(thing: Any) -> Value:
    value = as_result(thing)
    if value.dtype.kind not in "iu" and value.node.size:
        raise Error(f"an index must hold integers or bools, and this is {describe(value)}")
    return as_asked(value, value.dtype if value.node.size else INT64)


def in_range(thing: Any, length: int, what: str, least: int | None = None) -> Value:
    """Indices from `least` up to `length`, checked and counted from the front. By default they may be negative."""
    value, least = as_indices(thing), -length if least is None else least
    if value.node.size and (value.bounds[0] < least or value.bounds[1] >= length):
        outside = either(less(value, least), less_equal(length, value))
        value = value.failing(outside.node, f"index {{value}}{{at}} is out of range for {what}", value.node).settled()
        try:
            as_list(shaping.ravel(value))  # those that are at hand fail now
        except ElementError as error:
            raise Misfit(str(error)) from None
        if not length:
            raise Misfit(f"every index is out of range for {what}")
    node = graph.cast(value.checked(), INT64) if value.dtype.itemsize == 8 else value.checked()
    if value.bounds[0] < 0 > least:
        node = graph.mapped(_from_the_front, [graph.cast(node, INT64)], INT64, length=length)
    return typed(node, (0, max(0, min(length - 1, np.iinfo(node.dtype).max))))


def _from_the_front(xp: Any, indices: Any, *, length: int) -> Any:
    return indices + (indices >> 63 & length)


def flatnonzero(a: Any) -> Later[Value]:
    condition = missing.condition(as_result(a))
    bounds = (0, max(0, condition.node.size - 1))
    found = Later(lambda columns: typed(graph.cast(columns[0], INT64), bounds), Select(condition.checked(), [None]))
    return found.guessing(typed(any_length(INT64).node, bounds))


class Index(NamedTuple):
    """An index with tensors, taken apart: first `basic`, then a transpose, and then picks along neighbouring axes."""

    basic: tuple[Any, ...]
    order: list[int]
    axis: int  # the first of those that are picked from
    tensors: list[Value]
    lengths: list[Shape]  # of the axes that each tensor picks from

    @classmethod
    def of(cls, shape: Shape, items: tuple[Any, ...]) -> Index:
        items = tuple(as_result(item) if isinstance(item, tuple) else item for item in items)
        basic, tensors, lengths, picked_axes, old, new = list[Any](), list[Value](), list[Shape](), list[int](), 0, 0
        for item in expanded(items, shape):
            if not is_tensor_index(item):
                basic.append(item)
                old, new = old + (item is not None), new + (item is None or isinstance(item, slice))
                continue
            own = shape[old : old + (len(item.shape) if is_mask(item) else 1)]
            if is_mask(item) and item.shape != own:
                raise Misfit(f"a mask of shape {item.shape} does not fit shape {shape} at axis {old}")
            tensors.append(item if is_mask(item) else in_range(item, own[0], f"axis {old} of shape {shape}"))
            lengths.append(own)
            basic += [slice(None)] * len(own) or [None]
            picked_axes += range(new, new + max(1, len(own)))
            old, new = old + len(own), new + max(1, len(own))
        places = [place for place, item in enumerate(items) if is_tensor_index(item) or type(plain(item)) is int]
        axis = picked_axes[0] if places[-1] - places[0] < len(places) else 0  # NumPy's rule for picks that lie apart
        others = [at for at in range(new) if at not in picked_axes]
        return cls(tuple(basic), [*others[:axis], *picked_axes, *others[axis:]], axis, tensors, lengths)

    @property
    def rank(self) -> int:
        return sum(max(1, len(own)) for own in self.lengths)

    @property
    def is_one_mask(self) -> bool:
        return len(self.tensors) == 1 and is_mask(self.tensors[0])

    def turned(self, value: Value) -> Value:
        return shaping.transpose(sliced(value, self.basic), tuple(self.order))

    def merged(self, turned: Value) -> Value:
        """With the axes that are picked from as one."""
        own = slice(self.axis, self.axis + self.rank)
        shape = (*turned.shape[: own.start], prod(turned.shape[own]), *turned.shape[own.stop :])
        return turned if shape == turned.shape else shaping.reshape(turned, shape)

    def places(self) -> Eventually[Value]:
        """Along that one axis."""
        each = [flatnonzero(tensor) if is_mask(tensor) else tensor for tensor in self.tensors]
        return call(partial(_row_major, [*map(prod, self.lengths)]), each)


def _row_major(lengths: list[int], indices: list[Value]) -> Value:
    try:
        np.broadcast_shapes(*(index.shape for index in indices))
    except ValueError:
        shapes = " and ".join(str(index.shape) for index in indices)
        raise Misfit(
            f"indices of shapes {shapes} do not broadcast; for every pair of them, write x[ix_(i, j)]"
        ) from None
    pairs = zip(lengths[1:], indices[1:], strict=True)
    return reduce(lambda flat, pair: add(multiply(flat, pair[0]), pair[1]), pairs, indices[0])


def indexed(value: Value, items: tuple[Any, ...]) -> Eventually[Value]:
    index = Index.of(value.shape, items)
    turned, tensors, axis = index.turned(value), index.tensors, index.axis
    if index.is_one_mask and tensors[0].shape and (index.rank == len(turned.shape) or not may_be_sparse(value.node)):
        return masked(turned, tensors[0], axis)
    is_outer = all(len(it.shape) == len(tensors) and it.shape[at] == it.node.size for at, it in enumerate(tensors))
    if is_outer and not any(map(is_mask, tensors)):
        for offset, tensor in enumerate(tensors):
            turned = picked(turned, shaping.ravel(tensor), axis + offset)
        return turned
    return call(partial(picked, axis=axis, is_local=index.is_one_mask), index.merged(turned), index.places())


def along_axis(a: Any, axis: Any) -> tuple[Value, int]:
    value = shaping.ravel(a) if axis is None else as_result(a)
    return value, as_axis(0 if axis is None else axis, value.shape)


def with_mode(indices: Any, length: int, mode: Any, what: str, least: int | None = None) -> Value:
    if mode not in ("raise", "wrap", "clip"):
        raise Error(f"mode must be 'raise', 'wrap' or 'clip', not {describe(mode)}")
    value = as_result(indices)
    value = as_indices(as_asked(value, INT64) if value.dtype == BOOL else value)
    if mode != "raise" and length:
        value = remainder(value, length) if mode == "wrap" else clip(value, 0, length - 1)
    return in_range(value, length, what, least)


def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Value:
    value, axis = along_axis(a, axis)
    return picked(value, with_mode(indices, value.shape[axis], mode, f"axis {axis} of shape {value.shape}"), axis)


def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Value:
    if not (options := choices if isinstance(choices, tuple) else shaping.unstack(choices)):
        raise Error("choose needs at least one choice")
    numbers = as_result(a)
    which = with_mode(missing.replaced_by(numbers, 0), len(options), mode, f"{len(options)} choices", least=0)
    result = where(equal(which, 0), options[0], options[-1])
    for number, option in enumerate(options[1:-1], 1):
        result = where(equal(which, number), option, result)
    return replace(result, missing=union([result.missing, numbers.missing]))


def item(a: Any, *place: Any) -> Eventually[Value]:
    value, place = as_result(a), place[0] if len(place) == 1 and isinstance(place[0], tuple) else place
    if len(place) not in (1, len(value.shape)) and (place or value.node.size != 1):
        raise Misfit(f"item needs one element, or a position in shape {value.shape}")
    integers = tuple(as_integer(it, "a position") for it in place)
    return sliced(shaping.ravel(value) if len(place) == 1 else value, integers or (0,) * len(value.shape))


def compress(condition: Any, a: Any, axis: Any = None) -> Eventually[Value]:
    (value, axis), keep = along_axis(a, axis), missing.condition(as_result(condition))
    if len(keep.shape) != 1 or keep.node.size > value.shape[axis]:
        raise Misfit(f"a condition of shape {keep.shape} does not fit axis {axis} of shape {value.shape}")
    whole = (slice(None),) * axis
    return indexed(sliced(value, (*whole, slice(keep.node.size))), (*whole, keep))


def nonzero(a: Any) -> tuple[Eventually[Value], ...]:
    if not (shape := as_result(a).shape):
        raise Error("nonzero needs a tensor with an axis; add one with [None]")
    flat = flatnonzero(a)
    return tuple(call(partial(_coordinate, shape, axis), flat) for axis in range(len(shape)))


def _coordinate(shape: Shape, axis: int, flat: Value) -> Value:
    node = graph.cast(flat.checked(), INT64)
    for name, number in (("floor_divide", prod(shape[axis + 1 :])), ("remainder", shape[axis] if axis else 1)):
        node = graph.ufunc(name, [node, graph.constant(number, INT64)], INT64) if number > 1 else node
    return typed(node if shape[axis] > 1 else graph.zeros(node.shape, INT64), (0, max(0, shape[axis] - 1)))


def _is_column_major(order: Any) -> bool:
    if order not in ("C", "F"):
        raise Error(f"order must be 'C' or 'F', not {describe(order)}")
    return bool(order == "F")


def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Value, ...]:
    step, lengths = -1 if _is_column_major(order) else 1, shaping.as_shape(shape)
    flat = in_range(indices, prod(lengths), f"shape {lengths}", least=0)
    return tuple(_coordinate(lengths[::step], axis, flat) for axis in range(len(lengths)))[::step]


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Value:
    step, lengths, given = -1 if _is_column_major(order) else 1, shaping.as_shape(dims), shaping.as_tensors(multi_index)
    if len(given) != len(lengths) or not given:
        raise Error(f"shape {lengths} takes {len(lengths)} indices, not {len(given)}")
    indices = [
        with_mode(index, length, mode, f"axis {axis} of shape {lengths}", least=0)
        for axis, (index, length) in enumerate(zip(given, lengths, strict=True))
    ]
    return as_asked(_row_major([*lengths][::step], indices[::step]), INT64)


def ix_(*args: Any) -> Eventually[tuple[Value, ...]]:
    def spread(vectors: list[Value]) -> tuple[Value, ...]:
        ones = (1,) * len(vectors)
        return tuple(shaping.reshape(it, changed_at(ones, axis, it.node.size)) for axis, it in enumerate(vectors))

    vectors = [*map(as_result, args)]
    if any(len(vector.shape) != 1 for vector in vectors):
        raise Error("ix_ takes vectors")
    return call(spread, [flatnonzero(vector) if is_mask(vector) else as_indices(vector) for vector in vectors])
