"""`x[index] = y`, as a new value: `y` is spread out to the shape of `x`, and a mask chooses between the two."""

from collections.abc import Callable
from copy import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Region, Shape, changed_at, shape_of
from tensorcli.ir import graph
from tensorcli.ir.computed import Computed, assembled
from tensorcli.ir.graph import Call, Node
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import Eventually, call
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.ops import shaping
from tensorcli.ops.creation import positions
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import chosen
from tensorcli.ops.elementwise.casts import astype
from tensorcli.ops.elementwise.composite import both, equal, less_equal, maximum, remainder, subtract
from tensorcli.ops.fold import folded_by
from tensorcli.ops.indexing import Index, indexed, picked
from tensorcli.ops.reduce.functions import count_nonzero
from tensorcli.ops.scan import running


def assigned(value: Value, items: tuple[Any, ...], new: Any) -> Eventually[Value]:
    """As in NumPy, `x` keeps its dtype, and the last of several values for one place stays."""
    new = astype(as_result(new) if isinstance(new, tuple) else new, value.dtype)
    if not any(map(shaping.is_tensor_index, items)):
        return _in_slices(items, value, new)
    index = Index.of(value.shape, items)
    turned = index.turned(value)
    if index.is_one_mask:
        changed = _under_mask(index, turned, new)
    else:
        changed = call(partial(_scattered, index.axis), index.merged(turned), index.places(), new)
    return call(partial(_put_back, index._replace(tensors=[]), turned.shape), value, changed)


def updated(value: Value, items: tuple[Any, ...], operate: Callable[[Any, Any], Any], other: Any) -> Eventually[Value]:
    """`x[index] += other` and its like. With a mask and one number, nothing needs to be picked."""
    if (
        value.is_integer
        and not operate(
            typed(graph.zeros((1, 1), value.dtype)), typed(graph.constant(1, as_result(other).dtype))
        ).is_integer
    ):
        raise Error(f"this would put floats into {value.dtype} elements; cast the variable first, as in x = float32(x)")
    if not any(map(shaping.is_tensor_index, items)):
        return assigned(value, items, operate(shaping.sliced(value, items), other))
    index = Index.of(value.shape, items)
    if not index.is_one_mask or as_result(other).shape:
        return call(assigned, value, items, call(operate, indexed(value, items), other))
    turned = index.turned(value)
    changed = chosen(_aligned(index, turned), astype(operate(turned, other), value.dtype), turned)
    return _put_back(index, turned.shape, value, changed)


def _put_back(index: Index, shape: Shape, value: Value, changed: Value) -> Value:
    changed = shaping.reshape(changed, shape) if changed.shape != shape else changed
    return _in_slices(index.basic, value, changed.moved(lambda node: graph.untranspose(node, index.order)))


def _fitted(new: Value, shape: Shape) -> Value:
    """With an axis for each of `shape`, of the same length or of one."""
    spare = len(new.shape) - len(shape)
    lengths = (1,) * -spare + new.shape[max(0, spare) :]
    if set(new.shape[: max(0, spare)]) - {1} or any(own not in (1, n) for own, n in zip(lengths, shape, strict=True)):
        raise Misfit(f"shape {new.shape} cannot be assigned to elements of shape {shape}")
    return shaping.reshape(new, lengths)


def _in_slices(items: tuple[Any, ...], value: Value, new: Value) -> Value:
    region, axes = shaping.basic_index(value.shape, items)
    new = _fitted(new, tuple(1 if axis is None else len(region[axis]) for axis in axes))
    if not all(region):
        return value
    new = shaping.reshape(new, tuple(new.shape[axes.index(at)] if at in axes else 1 for at in range(len(region))))
    new = shaping.flip(new, tuple(axis for axis, at in enumerate(region) if at.step < 0))
    region = tuple(at if at.step > 0 else at[::-1] for at in region)
    if shape_of(region) == value.shape:
        return replace(shaping.broadcast_to(new, value.shape), nominal=value.nominal)
    cut = [axis for axis, at in enumerate(region) if len(at) < value.shape[axis]]
    masks = (shaping.along(_among(value.shape[axis], region[axis]), axis, len(region)) for axis in cut)
    shape = tuple(1 if own == 1 else length for own, length in zip(new.shape, value.shape, strict=True))
    inside = tuple(range(1) if own == 1 else at for own, at in zip(new.shape, region, strict=True))
    return chosen(reduce(both, masks), new.moved(partial(placed, shape, inside)), value)


def _among(length: int, taken: range) -> Value:
    every = positions(length)
    between = both(less_equal(taken[0], every), less_equal(every, taken[-1]))
    return between if taken.step == 1 else both(between, equal(remainder(every, taken.step), taken[0] % taken.step))


def placed(shape: Shape, region: Region, node: Node) -> Node:
    """A node at the rising positions of a region, among zeros."""
    return node if node.shape == shape else assembled(_Placed, [node], shape, node.dtype, region)


class _Placed(Computed):
    def __init__(self, plan: Planning, call: Call, args: list[Node], region: Region) -> None:
        super().__init__(plan, call, args)
        self._region, self.needs = region, self.operands[0].needs

    def read(self, region: Region) -> Array:
        here, there = zip(*map(_shared, region, self._region, strict=True), strict=True)
        if shape_of(there) == shape_of(region):
            return self.operands[0].read(there)
        block = np.zeros(shape_of(region), self.dtype)
        if all(there):
            block[tuple(slice(at.start, at.stop, at.step) for at in here)] = self.operands[0].read(there)
        return block


def _shared(a: range, b: range) -> tuple[range, range]:
    """The places in each of the positions that both have."""
    skipped = len(range(a.start, b.start, a.step))
    first = next((at for at in a[skipped : skipped + b.step] if at in b), None)
    if first is None:
        return range(0), range(0)
    step = int(np.lcm(a.step, b.step))
    count = len(range(first, min(a[-1], b[-1]) + 1, step))
    here, there = (range(it.index(first), len(it), step // it.step)[:count] for it in (a, b))
    return here, there


def _aligned(index: Index, turned: Value) -> Value:
    after = len(turned.shape) - index.axis - index.rank
    return shaping.sliced(missing.condition(index.tensors[0]), (..., *[None] * after))


def _under_mask(index: Index, turned: Value, new: Value) -> Eventually[Value]:
    axis, mask, shape = index.axis, missing.condition(index.tensors[0]), index.merged(turned).shape
    given = ((1,) * len(shape) + new.shape)[axis - len(shape)]
    new = _fitted(new, changed_at(shape, axis, given))
    if given == 1:
        return chosen(
            _aligned(index, turned), shaping.reshape(new, changed_at(new.shape, axis, *[1] * index.rank)), turned
        )

    def spread(count: list[Array], mask: Value, turned: Value, new: Value, aligned: Value) -> Value:
        if int(count[0]) != given:
            raise Misfit(f"the mask picks {int(count[0]):,} places, and there are {given:,} values for them")
        ranks = shaping.reshape(maximum(subtract(running("add", False, mask), 1), 0), mask.shape or (1,))
        return chosen(aligned, picked(new, ranks, axis, is_local=True), turned) if given else turned

    counting = Compute("to count the places of a mask", [count_nonzero(mask).checked()], "how many there are")
    later = call(spread, counting, mask, turned, new, _aligned(index, turned))
    return later if isinstance(later, Value) else later.guessing(turned)


def _scattered(axis: int, merged: Value, places: Value, new: Value) -> Value:
    shape, count = changed_at(merged.shape, axis, *places.shape), places.node.size
    new, own = _fitted(new, shape), slice(axis, axis + len(places.shape))
    if not count or not merged.node.size:
        return merged
    codes = shaping.ravel(places).checked()
    last = typed(
        folded_by("maximum", INT64, positions(count).node, codes, merged.shape[axis], 0, rest=-1), (-1, count - 1)
    )
    before, after = new.shape[:axis], new.shape[own.stop :]
    if set(new.shape[own]) <= {1}:
        spread = shaping.reshape(new, (*before, 1, *after))
    else:
        rows = shaping.reshape(shaping.broadcast_to(new, (*before, *places.shape, *after)), (*before, count, *after))
        spread = picked(rows, maximum(last, 0), axis)
    return chosen(shaping.along(less_equal(0, last), axis, len(merged.shape)), spread, merged)
