"""Functions that lengthen, shorten or turn a tensor. All are slices, joins and gathers, so none makes a copy."""

from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import changed_at
from tensorcli.core.sparse import Coo
from tensorcli.core.tensor import InMemory
from tensorcli.ir import graph
from tensorcli.ir.graph import Source
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import GUESSED_LENGTH, Eventually, Later, call
from tensorcli.ir.sparsity import may_be_sparse
from tensorcli.ir.value import Value, as_result, describe, typed
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes, as_axis, as_integer, as_integers, plain
from tensorcli.ops.assignment import assigned
from tensorcli.ops.bins import searched
from tensorcli.ops.concat import concatenate
from tensorcli.ops.creation import array as stacked_list
from tensorcli.ops.creation import full, positions
from tensorcli.ops.elementwise.arithmetic import where
from tensorcli.ops.elementwise.casts import as_asked, astype
from tensorcli.ops.elementwise.composite import add, clip, floor_divide, less, minimum, multiply, remainder, subtract
from tensorcli.ops.indexing import along_axis, as_indices, compress, flatnonzero, in_range, picked
from tensorcli.ops.reduce.functions import total
from tensorcli.ops.scan import running
from tensorcli.ops.shaping import as_tensors, part
from tensorcli.ops.sort.lanes import sort

# So many copies are joined. More are gathered.
FEW_COPIES = 16


def at_least(rank: int, *arys: Any) -> Any:
    def widened(value: Value) -> Value:
        shape = (1,) * (min(rank, 2) - len(value.shape)) + value.shape
        return shaping.reshape(value, shape + (1,) * (rank - len(shape)))

    values = tuple(widened(as_result(it)) for it in arys)
    return values[0] if len(values) == 1 else values


def _joined(parts: list[Value], axis: int, dtype: Any = None) -> Value:
    result = parts[0] if len(parts) == 1 else concatenate(tuple(parts), axis)
    return as_asked(result, dtype)


def stacked(rank: int, axis: int, tup: Any, *, dtype: Any = None) -> Value:
    """`vstack`, `hstack` or `dstack`."""
    parts = [at_least(rank, it) for it in as_tensors(tup)]
    return as_asked(concatenate(tuple(parts), min(axis, len(parts[0].shape) - 1) if parts else 0), dtype)


def column_stack(tup: Any) -> Value:
    return concatenate(
        tuple(it if len(it.shape) > 1 else shaping.reshape(it, (it.node.size, 1)) for it in as_tensors(tup)), 1
    )


def append(arr: Any, values: Any, axis: Any = None) -> Value:
    return concatenate((arr, values), axis)


def roll(a: Any, shift: Any, axis: Any = None) -> Value:
    value = as_result(a)
    if axis is None:
        return shaping.reshape(roll(shaping.ravel(value), shift, 0), value.shape)
    shifts, axes = as_integers(shift, "shift"), as_integers(axis, "axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise Error("roll needs one shift, or one for each axis")
    for steps, each in islice(zip(cycle(shifts), cycle(axes)), max(len(shifts), len(axes))):
        each = as_axis(each, value.shape)
        if cut := -steps % max(1, value.shape[each]):
            value = concatenate((part(value, each, cut, None), part(value, each, cut)), each)
    return value


def tile(A: Any, reps: Any) -> Value:
    value, counts = as_result(A), shaping.as_shape(reps)
    value = shaping.reshape(value, (1,) * (len(counts) - len(value.shape)) + value.shape)
    for axis, count in enumerate(counts, len(value.shape) - len(counts)):
        shape = shaping.as_shape(changed_at(value.shape, axis, (length := value.shape[axis]) * count))
        if length <= 1 and not may_be_sparse(value.node):
            value = shaping.broadcast_to(value, shape)
        elif 0 < count <= FEW_COPIES:
            value = _joined([value] * count, axis)
        else:
            value = picked(value, remainder(positions(shape[axis]), max(1, length)), axis, is_local=True)
    return value


def repeat(a: Any, repeats: Any, axis: Any = None) -> Eventually[Value]:
    (value, axis), counts = (
        along_axis(a, axis),
        as_indices(as_asked(repeats, INT64) if shaping.is_mask(repeats) else repeats),
    )
    if type(count := plain(counts)) is int:
        (length,) = shaping.as_shape(value.shape[axis] * count if count >= 0 else count)
        return picked(value, floor_divide(positions(length), max(1, count)), axis, is_local=True)
    if counts.shape not in ((), (1,), (value.shape[axis],)):
        raise Misfit(f"repeats of shape {counts.shape} do not fit axis {axis} of shape {value.shape}")
    counts = counts.failing(less(counts, 0).node, "a slice cannot be repeated {value} times{at}", counts.node).settled()
    counts = shaping.broadcast_to(counts, (value.shape[axis],))

    def repeated(length: list[Array], value: Value, ends: Value) -> Value:
        return picked(value, searched(ends, positions(int(length[0])), "right", None), axis, is_local=True)

    counting = Compute("to add up the repeats", [total("add", False, counts).checked()], "how many there are")
    guess = typed(graph.zeros(changed_at(value.shape, axis, GUESSED_LENGTH), value.dtype))
    return Later(repeated, counting, value, running("add", False, counts)).guessing(guess)


def _pairs(thing: Any, rank: int, role: str) -> list[tuple[Value, ...]]:
    """What goes before and after along each axis, in any of NumPy's short forms."""
    rows = thing if isinstance(thing, tuple) and thing and isinstance(thing[0], tuple) else (thing,)
    pairs = [(row if isinstance(row, tuple) else (row,)) for row in rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise Error(f"{role} must be a number, a pair, or a pair for each of the {rank} axes")
    return [(as_result(pair[0]), as_result(pair[-1])) for pair in pairs * (rank // len(pairs))]


def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Value:
    value = as_result(array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Error(f"mode must be 'constant', 'edge', 'wrap', 'reflect' or 'symmetric', not {describe(mode)}")
    fills = _pairs(constant_values, len(value.shape), "constant_values")
    for axis, pair in enumerate(_pairs(pad_width, len(value.shape), "pad_width")):
        (before, after), length = shaping.as_shape(pair), value.shape[axis]
        if not before + after:
            continue
        if mode == "constant":
            margins = [_filled(value, axis, *each) for each in zip((before, after), fills[axis], strict=True)]
        elif length:
            outside = subtract(positions(before), before), add(positions(after), length)
            margins = [picked(value, _folded_in(it, length, mode), axis, is_local=True) for it in outside]
        else:
            raise Misfit(f"axis {axis} of shape {value.shape} has nothing to pad with")
        value = concatenate((margins[0], value, margins[1]), axis)
    return value


def _filled(like: Value, axis: int, length: int, fill: Value) -> Value:
    shape = changed_at(like.shape, axis, length)
    if plain(fill) == 0 and may_be_sparse(like.node):
        return typed(Source(Coo("the padding", shape, *(InMemory(np.empty(0, it)) for it in (INT64, like.dtype)))))
    return full(shape, fill, like.dtype)


def _folded_in(outside: Value, length: int, mode: str) -> Value:
    if mode == "edge" or length == 1:
        return clip(outside, 0, length - 1)
    if mode == "wrap":
        return remainder(outside, length)
    period = 2 * length - 2 * (mode == "reflect")
    within = remainder(outside, period)
    return minimum(within, subtract(period - (mode == "symmetric"), within))


def delete(arr: Any, obj: Any, axis: Any = None) -> Eventually[Value]:
    value, axis = along_axis(arr, axis)
    if type(index := plain(obj)) is int:
        (place,) = shaping.basic_index(value.shape, (*[slice(None)] * axis, index))[0][axis]
        return concatenate((part(value, axis, place), part(value, axis, place + 1, None)), axis)
    index = stacked_list(obj) if isinstance(obj, tuple) else obj
    return call(partial(compress, axis=axis), assigned(full(value.shape[axis], True), (index,), False), value)


def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Eventually[Value]:
    (value, axis), new = along_axis(arr, axis), astype(as_result(values), as_result(arr).dtype)
    new = shaping.reshape(new, (1,) * (len(value.shape) - len(new.shape)) + new.shape)
    places = shaping.sliced(positions(value.shape[axis]), (obj,)) if isinstance(obj, slice) else as_result(obj)
    if len(places.shape) > 1:
        raise Error(f"insert needs a position or a vector of them, not {describe(places)}")
    if not places.shape:  # NumPy then takes the first axis of the values for the new slices
        new = shaping.moveaxis(new, 0, axis)
    return call(partial(_inserted, axis), value, flatnonzero(places) if shaping.is_mask(places) else places, new)


def _inserted(axis: int, value: Value, places: Value, new: Value) -> Value:
    length, count = value.shape[axis], new.shape[axis] if places.node.size == 1 else places.node.size
    new = shaping.broadcast_to(new, changed_at(value.shape, axis, count))
    if type(place := plain(places)) is int and abs(place) <= length:
        return concatenate((part(value, axis, place), new, part(value, axis, place, None)), axis)
    places = as_indices(places)
    places = in_range(where(less(places, 0), add(places, length), places), length + 1, f"a lane of {length}", least=0)
    keys = multiply(shaping.broadcast_to(places, (count,)), 2), add(multiply(positions(length), 2), 1)
    return picked(concatenate((new, value), axis), sort(True, concatenate(keys)), axis, is_local=True)


def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Value:
    value, turns = as_result(m), as_integer(k, "k") % 4
    if len(pair := as_axes(axes, value.shape)) != 2:
        raise Error("rot90 needs two axes")
    flipped = shaping.flip(value, ((), pair[1], pair, pair[0])[turns])
    return shaping.swapaxes(flipped, *pair) if turns % 2 else flipped
