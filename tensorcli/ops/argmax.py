"""`argmax` and `argmin`: the first extreme of each lane, and where it is."""

from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64, DType
from tensorcli.core.errors import Error, counted
from tensorcli.core.regions import Axes, Region, Shape, checked_axis
from tensorcli.ir.reducer import Reducer, State
from tensorcli.ir.value import Value
from tensorcli.kernels import extremes
from tensorcli.kernels.elementwise import select, widen
from tensorcli.kernels.keys import order_keys
from tensorcli.ops.elementwise.arithmetic import apply, compare, where
from tensorcli.ops.reduce.reducing import Reducing, never_winning


def extremum(largest: bool, skip_nan: bool, a: Any, axis: Any = None, keepdims: Any = False) -> tuple[Value, Value]:
    """Where each lane's first largest or smallest value is, and that value."""
    over = Reducing(a, axis, keepdims, skip_nan)
    over.require_elements("argmax" if largest else "argmin")
    value, worst = never_winning(over, largest)
    best, index = over.reduce(Extremum(largest, over.skip_nan), value.node)
    values, indices = over.result(best, over.value.bounds), over.result(index, (0, over.count - 1))
    if over.skip_nan:
        indices = where(apply("isnan", None, values), -1, indices)
    elif over.missing:  # if the worst number wins, it must be at the first cell that is there
        none_there, first = over.reduce(Extremum(False, False), over.missing)
        fallback = where(over.result(none_there), -1, over.result(first, (0, over.count - 1)))
        indices = where(compare("equal", values, worst), fallback, indices)
    return over.squeezed(indices), over.finish(values)


def arg_extreme(largest: bool, skip_nan: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return extremum(largest, skip_nan, a, axis, keepdims)[0]


def sample_axis(shape: Shape, axis: int | None, input_dims: int | None) -> int | None:
    """The axis to reduce, where the last `input_dims` axes are one sample and `axis` counts within it."""
    if input_dims is None:
        return axis
    if input_dims > len(shape):
        raise Error(
            f"--input-dims {input_dims} is more than the {counted(len(shape), 'axis', 'axes')} of shape {shape}"
        )
    batch = len(shape) - input_dims
    return batch + checked_axis(axis or 0, shape[batch:])


class Extremum(Reducer):
    """The first largest or smallest value and its row-major index. NaN wins unless it is skipped."""

    in_order = True

    def __init__(self, largest: bool, skip_nan: bool) -> None:
        self.largest, self.skip_nan = largest, skip_nan

    def dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return dtype, INT64

    def reduce(self, xp: Namespace, block: Array, *, axes: Axes, shape: Shape, region: Region) -> State:
        if block.dtype == bool and self.largest and len(axes) == block.ndim and not block.any():
            block = block[(*[slice(1)] * block.ndim, ...)]  # the first wins, so the rest need not be put in order
        values, local = super().reduce(xp, block, axes=axes, shape=shape, region=region)
        if all(len(region[axis]) == shape[axis] for axis in axes):
            return values, local
        index, stride = 0, 1
        for axis in axes[:0:-1]:
            local, offset = divmod(local, len(region[axis]))
            index, stride = index + (offset + region[axis].start) * stride, stride * shape[axis]
        return values, index + (local + region[axes[0]].start) * stride

    def reduce_stack(self, xp: Namespace, stack: Array) -> State:
        if xp is np and (found := extremes.in_a_loop(stack, self.largest, self.skip_nan)):
            return found
        if dtypes.is_narrow(stack.dtype) or xp is not np:  # only NumPy promises that the first NaN wins
            return self._by_keys(xp, stack)
        if stack.dtype.kind == "c" and self.skip_nan:
            return self._complex_without_nan(xp, stack)
        index, best = _locate(xp, stack, self.largest)
        is_known = best is not None and (stack.dtype.kind != "f" or (xp.abs(best) > 0).all())  # not which zero or NaN
        state = (best, index) if is_known else _with_values(xp, stack, index)
        if self.skip_nan and xp.isnan(state[0]).any():
            return self._by_keys(xp, stack)
        return state

    def _by_keys(self, xp: Namespace, stack: Array) -> State:
        keys = order_keys(xp, stack, descending=self.largest, nan_first=not self.skip_nan)
        if xp is np:
            return _with_values(xp, stack, _locate(xp, keys, largest=False)[0])
        wins, length = keys == xp.minimum.reduce(keys, axis=1)[:, None], stack.shape[1]  # `reduce` fills a GPU
        return _with_values(xp, stack, xp.minimum.reduce(xp.where(wins, xp.arange(length)[:, None], length), axis=1))

    def _complex_without_nan(self, xp: Namespace, stack: Array) -> State:
        best = (xp.fmax if self.largest else xp.fmin).reduce(stack, axis=1, keepdims=True)
        return _with_values(xp, stack, (stack == best).argmax(axis=1))

    def merge(self, xp: Namespace, a: State, b: State) -> State:
        first, second = widen(xp, a[0]), widen(xp, b[0])
        replace, earlier = self._beats(xp, second, first), b[1] < a[1]
        if earlier.any():  # blocks do not always come in element order
            replace |= earlier & ~self._beats(xp, first, second)
        return select(xp, replace, b[0], a[0]), select(xp, replace, b[1], a[1])

    def repeated(self, xp: Namespace, values: Array, times: Array, index: Array) -> State:
        return values, index

    def merge_segments(self, xp: Namespace, state: State, starts: Array) -> State:
        values, indices = state
        keys = order_keys(xp, values, descending=self.largest, nan_first=not self.skip_nan)
        best = xp.flatnonzero(keys == xp.repeat(xp.minimum.reduceat(keys, starts), xp.diff(starts, append=len(keys))))
        first = best[xp.searchsorted(best, starts)]
        return values[first], indices[first]

    def _beats(self, xp: Namespace, a: Array, b: Array) -> Array:
        better = a > b if self.largest else a < b
        if dtypes.is_integer(a.dtype):
            return better
        return better | (xp.isnan(a) < xp.isnan(b) if self.skip_nan else xp.isnan(a) > xp.isnan(b))


def _locate(xp: Namespace, stack: Array, largest: bool) -> tuple[Array, Array | None]:
    """The index of each extreme and, if it is found on the way, its value."""
    _, length, inner = stack.shape
    if inner == 1 or stack.dtype.kind == "c":
        return stack.argmax(axis=1) if largest else stack.argmin(axis=1), None
    # Off the last axis `max` is vectorised and `argmax` is not: weigh the matches so that the first is heaviest.
    best = stack.max(axis=1, keepdims=True) if largest else stack.min(axis=1, keepdims=True)
    matches = stack == best
    if stack.dtype.kind == "f" and xp.isnan(best).any():
        matches |= xp.isnan(stack)
    weights = xp.arange(length - 1, -1, -1).astype(np.min_scalar_type(length - 1))
    heaviest = (matches.view(xp.uint8) * weights[:, None]).max(axis=1)
    return (length - 1 - heaviest).astype(xp.int64), best[:, 0]


def _with_values(xp: Namespace, stack: Array, index: Array) -> State:
    outer, length, inner = stack.shape
    places = index + xp.arange(0, outer * length, length)[:, None]
    if inner > 1:
        places *= inner
        places += xp.arange(inner)
    return stack.reshape(-1).take(places), index
