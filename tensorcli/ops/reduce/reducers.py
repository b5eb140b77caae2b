"""Reductions, each as a way to reduce one block and a way to merge two results."""

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import FLOAT32, FLOAT64, INT32, DType
from tensorcli.ir.reducer import Reducer, State
from tensorcli.kernels.elementwise import select
from tensorcli.kernels.nonzero import count_true


class Ufunc(Reducer):
    """Fold with a binary ufunc, accumulating in `dtype`."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype, self.folds_with = name, dtype, name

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
    if xp is not np:
        return xp.add.reduce(stack * stack, axis=1)
    if stack.shape[2] == 1 and stack.shape[1] <= 8192:  # BLAS would split a longer one over its own threads
        return xp.vecdot(stack[..., 0], stack[..., 0])[:, None]
    return xp.einsum("ijk,ijk->ik", stack, stack)


class Squares(Ufunc):
    """The sum of squared magnitudes."""

    def __init__(self) -> None:
        super().__init__("add", FLOAT64)
        self.folds_with = None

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
        mean = xp.add.reduce(deviations, axis=1) / xp.maximum(count, 1)
        deviations -= mean[:, None]
        if counted is not None:
            deviations = select(xp, counted, deviations, xp.zeros((), deviations.dtype))
        squares = _sum_of_squares(xp, deviations)
        # The mean's own rounding counts only in a lane that is all but constant, where it would be the whole answer.
        if ((squares > 0) & (squares < count * xp.square(xp.abs(mean) * 2.0**-30))).any():
            error = xp.add.reduce(deviations, axis=1) / xp.maximum(count, 1)
            deviations -= error[:, None] if counted is None else error[:, None] * counted
            mean = xp.where(xp.isfinite(error), mean + error, mean)
            squares = xp.where(xp.isfinite(error), _sum_of_squares(xp, deviations), squares)
        return count, mean, squares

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
