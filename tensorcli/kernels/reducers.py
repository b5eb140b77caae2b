"""Reductions, each as a way to reduce one block and a way to merge two results."""

from abc import ABC, abstractmethod
from math import prod
from typing import ClassVar

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from tensorcli.core.layout import row_major
from tensorcli.core.regions import Axes, Region, Shape
from tensorcli.core.tensor import Array, Namespace
from tensorcli.kernels.elementwise import select, widen
from tensorcli.kernels.keys import order_keys
from tensorcli.kernels.nonzero import count_true

type State = tuple[Array, ...]

# NumPy pays for each innermost loop, so a shorter axis than this is moved out of that place.
SHORT_AXIS = 32


def _as_stack(xp: Namespace, block: Array, axes: Axes, in_order: bool) -> tuple[Array, list[int]]:
    """A block as (outer, reduced, inner), laid out to reduce fast, and the order that its axes were put in."""
    order = sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]) * (block.shape[axis] > 1))
    reduced = list(axes) if in_order else [axis for axis in order if axis in axes]
    kept = [axis for axis in order if axis not in axes]
    last = max((order.index(axis) for axis in axes if block.shape[axis] > 1), default=0)
    start = sum(order.index(axis) < last for axis in kept)
    groups = kept[:start], reduced, kept[start:]
    order = [axis for group in groups for axis in group]
    outer, length, inner = (prod(block.shape[axis] for axis in group) for group in groups)
    stack = row_major(xp, block.transpose(order)).reshape(outer, length, inner)
    if inner < SHORT_AXIS and length < SHORT_AXIS < outer:
        stack = row_major(xp, stack.transpose(1, 0, 2)).reshape(1, length, outer * inner)
    elif 1 < inner < SHORT_AXIS <= length:
        stack = row_major(xp, stack.transpose(0, 2, 1)).reshape(outer * inner, length, 1)
    return stack, order


class Reducer(ABC):
    in_order: ClassVar[bool] = False  # whether it must see the elements in row-major order

    # Equal reducers make equal nodes. Dataclasses would do this too, and add 2 ms to every start.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    @abstractmethod
    def dtypes(self, dtype: DType) -> tuple[DType, ...]:
        """The dtype of each part of the state."""

    @abstractmethod
    def reduce_stack(self, xp: Namespace, stack: Array) -> State:
        """Reduce the middle axis of three."""

    @abstractmethod
    def merge(self, xp: Namespace, a: State, b: State) -> State: ...

    @abstractmethod
    def repeated(self, xp: Namespace, values: Array, times: Array, index: Array) -> State:
        """The state of each value taken `times` over, from `index` on. Sparse reductions start from these."""

    @abstractmethod
    def merge_segments(self, xp: Namespace, state: State, starts: Array) -> State:
        """Merge the neighbouring states from each of `starts` up to the next."""

    def reduce(self, xp: Namespace, block: Array, *, axes: Axes, shape: Shape, region: Region) -> State:
        """Reduce the `region` of a tensor of `shape`, keeping `axes` at length one."""
        stack, order = _as_stack(xp, block, axes, self.in_order)
        lengths = [1 if axis in axes else block.shape[axis] for axis in order]
        back = [order.index(axis) for axis in range(block.ndim)]
        return tuple(part.reshape(lengths).transpose(back) for part in self.reduce_stack(xp, stack))


class Ufunc(Reducer):
    """Fold with a binary ufunc, accumulating in `dtype`."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype

    def dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return (self.dtype,)

    def reduce_stack(self, xp: Namespace, stack: Array) -> State:
        (outer, length, inner), function, dtype = stack.shape, getattr(xp, self.name), self.dtype
        if self.name == "add" and stack.dtype == bool:
            return (count_true(xp, stack).astype(dtype),)
        if self.name == "add" and stack.dtype.kind in "iu" and length << 8 * stack.itemsize < 1 << 31:
            dtype = INT32
        must_be_pairwise = self.name == "add" and dtype.kind == "f" and stack.dtype != FLOAT32  # no bits to spare
        has_choice = xp is np and stack.size and dtype.kind != "c" and not must_be_pairwise
        if has_choice and self.name == "add" and (inner == 1 or stack.dtype.kind == "f"):
            folded = np.einsum("ijk->ik", stack, dtype=dtype, casting="unsafe")
        elif has_choice and inner == 1:  # this spends less on each lane than `reduce` does
            folded = function.reduceat(stack.reshape(-1), np.arange(0, outer * length, length), dtype=dtype)
        else:
            folded = function.reduce(stack, axis=1, dtype=dtype)
        return (folded.astype(self.dtype, copy=False),)

    def merge(self, xp: Namespace, a: State, b: State) -> State:
        return (getattr(xp, self.name)(a[0], b[0]),)

    def repeated(self, xp: Namespace, values: Array, times: Array, index: Array) -> State:
        values = values.astype(self.dtype, copy=False)
        repeat = {"add": xp.multiply, "multiply": xp.power}.get(self.name)
        return (repeat(values, xp.asarray(times, self.dtype)) if repeat and xp.any(times != 1) else values,)

    def merge_segments(self, xp: Namespace, state: State, starts: Array) -> State:
        return (getattr(xp, self.name).reduceat(state[0], starts),)


def _sum_of_squares(xp: Namespace, stack: Array) -> Array:
    if stack.dtype.kind == "c":
        return _sum_of_squares(xp, stack.real) + _sum_of_squares(xp, stack.imag)
    stack = stack.astype(xp.float64, copy=False)
    if stack.shape[2] == 1 and stack.shape[1] <= 8192:  # BLAS would split a longer one over its own threads
        return xp.vecdot(stack[..., 0], stack[..., 0])[:, None]
    return xp.einsum("ijk,ijk->ik", stack, stack)


class Squares(Ufunc):
    """The sum of squared magnitudes."""

    def __init__(self) -> None:
        super().__init__("add", FLOAT64)

    def reduce_stack(self, xp: Namespace, stack: Array) -> State:
        return (_sum_of_squares(xp, stack),)

    def repeated(self, xp: Namespace, values: Array, times: Array, index: Array) -> State:
        return (xp.square(xp.abs(values.astype(xp.result_type(values, FLOAT64)))) * times,)


class Moments(Reducer):
    """The count, the mean and the sum of squared deviations, merged by Chan's formula."""

    def __init__(self, skip_nan: bool) -> None:
        self.skip_nan = skip_nan

    def dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return FLOAT64, np.result_type(dtype, FLOAT64), FLOAT64

    def reduce_stack(self, xp: Namespace, stack: Array) -> State:
        count = xp.full((stack.shape[0], stack.shape[2]), float(stack.shape[1]))
        counted = ~nan if self.skip_nan and (nan := xp.isnan(stack)).any() else None
        if counted is not None:
            count = count_true(xp, counted).astype(FLOAT64)
            stack = select(xp, counted, stack, xp.zeros((), stack.dtype))
        deviations = stack.astype(self.dtypes(stack.dtype)[1], order="C")
        mean = deviations.sum(axis=1) / xp.maximum(count, 1)
        deviations -= mean[:, None]
        if counted is not None:
            deviations = select(xp, counted, deviations, xp.zeros((), deviations.dtype))
        return count, mean, _sum_of_squares(xp, deviations)

    def merge(self, xp: Namespace, a: State, b: State) -> State:
        count = a[0] + b[0]
        share, step = b[0] / xp.maximum(count, 1), b[1] - a[1]
        return count, a[1] + step * share, a[2] + b[2] + xp.abs(step) * (a[0] * share) * xp.abs(step)

    def repeated(self, xp: Namespace, values: Array, times: Array, index: Array) -> State:
        counts = ~(xp.isnan(values) & self.skip_nan)
        mean = xp.where(counts, values, 0).astype(self.dtypes(values.dtype)[1])
        return counts * xp.asarray(times, FLOAT64), mean, xp.abs(mean - mean)

    def merge_segments(self, xp: Namespace, state: State, starts: Array) -> State:
        counts, means, squares = state
        count = xp.add.reduceat(counts, starts)
        mean = xp.add.reduceat(counts * means, starts) / xp.maximum(count, 1)
        steps = xp.abs(means - xp.repeat(mean, xp.diff(starts, append=len(means))))
        return count, mean, xp.add.reduceat(squares + counts * steps * steps, starts)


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
        return _with_values(xp, stack, _locate(xp, keys, largest=False)[0])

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
