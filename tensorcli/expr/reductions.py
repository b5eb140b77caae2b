"""Reductions. Each is a reducer's state, finished by element-wise steps."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, nan, prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from tensorcli.core.errors import Error
from tensorcli.core.regions import Axes, replaced
from tensorcli.expr import bounds, composite, missing
from tensorcli.expr.arguments import as_axes, as_flag, as_real, plain
from tensorcli.expr.arithmetic import apply, compare, floating, overflowing, where
from tensorcli.expr.casts import as_asked, truth
from tensorcli.expr.creation import full
from tensorcli.expr.shaping import squeeze
from tensorcli.expr.value import Value, as_result, derived, holds, typed, union
from tensorcli.kernels import elementwise
from tensorcli.kernels.reducers import Extremum, Moments, Reducer, Squares, Ufunc
from tensorcli.plan import graph
from tensorcli.plan.graph import Node


class Over:
    """A value and the axes that a function works over."""

    def __init__(self, a: Any, axis: Any, keepdims: Any = True, skip_nan: bool = False) -> None:
        value = as_result(a)
        self.axes: Axes = tuple(sorted(as_axes(axis, value.shape)))
        self.keepdims = as_flag(keepdims, "keepdims")
        self.skip_nan = skip_nan and not value.is_integer
        self.missing = value.missing and graph.broadcast(value.missing, value.shape)
        self.count = prod(value.shape[axis] for axis in self.axes)
        # Faults are checked before they spread, as their position is still known; unless a branch may discard them.
        self.value = replace(value, faults=tuple(fault for fault in value.faults if not fault.in_branch)).settled()
        self._faults = tuple(
            fault._replace(
                mask=self.reduce(Ufunc("logical_or", BOOL), graph.broadcast(fault.mask, value.shape))[0],
                cause=fault.cause.replace("{value}", "a value"),
                culprit=None,
            )
            for fault in value.faults
            if fault.in_branch
        )

    def reduce(self, reducer: Reducer, node: Node) -> list[Node]:
        return graph.reduced(reducer, node, self.axes)

    def count_of(self, mask: Node) -> Value:
        return self.result(self.reduce(Ufunc("add", INT64), mask)[0], (0, self.count))

    @property
    def skipped(self) -> Node | None:
        """The cells that do not count: those that are missing and, for a `nan` function, NaN."""
        return union([self.missing, apply("isnan", None, self.value).node if self.skip_nan else None])

    def skipping(self, filler: Any) -> Value:
        """The value with a number that changes nothing in the cells that do not count."""
        if not (skipped := self.skipped):
            return self.value
        wide = graph.cast(self.value.node, dtypes.widened(self.value.dtype))
        return missing.replaced_by(replace(self.value, node=wide, missing=skipped), filler)

    def by_skipping_nan(self) -> tuple[Value, Callable[[Value], Value]]:
        """For what can skip only NaN: floats with NaN in the missing cells, and a way to give a real NaN its due."""
        if not self.missing:
            return self.value, lambda result: result
        floats = missing.with_nan(widened_for(self.value, FLOAT64) if self.value.is_integer else self.value)
        if self.skip_nan or self.value.is_integer:
            return floats, lambda result: result
        real_nan = self.count_of(missing.condition(apply("isnan", None, self.value)).node)
        return floats, lambda result: where(real_nan, nan, result)

    def require_elements(self, name: str) -> None:
        if not self.count:
            raise Error(f"{name} of an empty axis has no answer: the shape is {self.value.shape}")

    def result(self, node: Node, limits: elementwise.Bounds | None = None) -> Value:
        """A value for a node that still has the reduced axes, with no cell missing yet."""
        return replace(typed(node, limits), faults=self._faults)

    def squeezed(self, value: Value) -> Value:
        return value if self.keepdims else squeeze(value, self.axes)

    def finish(self, value: Value) -> Value:
        """A reduction's result, which is missing where its whole lane is."""
        empty = compare("equal", self.count_of(self.missing), self.count).node if self.missing and self.count else None
        return self.squeezed(replace(value, missing=empty))

    def float_result(self, value: Value) -> Value:
        return self.finish(self.rounded(value))

    def rounded(self, value: Value) -> Value:
        """Round what was accumulated in 64 bits to the input's own type."""
        dtype = FLOAT64 if self.value.is_integer else dtypes.widened(self.value.dtype)
        dtype = dtype if value.dtype.kind == "c" else np.finfo(dtype).dtype
        return derived(graph.cast(value.node, dtype), [value])


def accumulated(over: Over, name: str, run: Callable[[Node, DType], Node]) -> Value:
    """Sums or products, by `run`: of floats in float64, and of integers exactly."""
    value = over.skipping(int(name == "multiply"))
    if not value.is_integer:
        wide = graph.cast(value.node, dtypes.widened(value.dtype))
        return over.result(run(wide, np.result_type(wide.dtype, FLOAT64)))
    dtype = UINT64 if value.dtype.kind == "u" else INT64
    count = (0, over.count)
    limits = bounds.multiply(value.bounds, count) if name == "add" else bounds.power(value.bounds, count)
    node = run(value.node, dtype)
    if holds(dtype, limits):
        return over.result(node, limits)
    return overflowing(over.result(node), graph.mapped(elementwise.wrapped, [node, run(value.node, FLOAT64)], BOOL))


def _folded(over: Over, name: str) -> Value:
    return accumulated(over, name, lambda node, dtype: over.reduce(Ufunc(name, dtype), node)[0])


def widened_for(a: Any, dtype: Any) -> Value:
    """With `dtype=float64`, a result must not be rounded to a narrower input's type on the way."""
    value = as_result(a)
    wanted = as_asked(as_result(0), dtype).dtype
    if dtypes.is_integer(wanted):
        return as_asked(value, dtype) if not value.is_integer else value
    return derived(graph.cast(value.node, np.result_type(dtypes.widened(value.dtype), FLOAT64)), [value])


def total(name: str, skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    over = Over(widened_for(a, dtype), axis, keepdims, skip_nan)
    value = _folded(over, name)
    value = value if value.is_integer else over.rounded(value)
    return as_asked(over.squeezed(value) if skip_nan else over.finish(value), dtype)


def mean(skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    over = Over(widened_for(a, dtype), axis, keepdims, skip_nan)
    if over.value.is_integer and not holds(INT64, bounds.multiply(over.value.bounds, (0, over.count))):
        summed = over.result(over.reduce(Ufunc("add", FLOAT64), over.skipping(0).node)[0])
    else:
        summed = _folded(over, "add")
    return as_asked(over.float_result(composite.divide(summed, present(over))), dtype)


def present(over: Over) -> Value | int:
    """How many elements of each lane count."""
    return composite.subtract(over.count, over.count_of(skipped)) if (skipped := over.skipped) else over.count


def spread(
    root: bool, skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Value:
    """The variance, or with `root` the standard deviation."""
    over = Over(widened_for(a, dtype), axis, keepdims, skip_nan)
    value, spoilt = over.by_skipping_nan()
    wide = graph.cast(value.node, dtypes.widened(value.dtype))
    count, _, squares = map(over.result, over.reduce(Moments(bool(over.skipped)), wide))
    freedom = composite.maximum(composite.subtract(count, as_real(ddof, "ddof")), 0)
    variance = spoilt(composite.divide(squares, freedom))
    return as_asked(over.float_result(apply("sqrt", None, variance) if root else variance), dtype)


def extreme(name: str, skip_nan: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    """The `min` or the `max`."""
    if isinstance(plain(axis), Value | float):
        raise Error(f"the second argument of {name} is an axis; to compare two values use {name}imum")
    over = Over(a, axis, keepdims, skip_nan)
    over.require_elements(name)
    value, wide = _never_winning(over, name == "max")[0], dtypes.widened(over.value.dtype)
    (node,) = over.reduce(Ufunc(f"f{name}" if over.skip_nan else f"{name}imum", wide), graph.cast(value.node, wide))
    if wide != (own := over.value.dtype):
        node = graph.mapped(elementwise.narrow_again, [node], own, dtype=own)
    return over.finish(replace(over.result(node, value.bounds), nominal=value.nominal))


def _never_winning(over: Over, largest: bool) -> tuple[Value, Any]:
    """The value with the worst number there can be in its missing cells, and that number."""
    value = over.value
    worst = nan if over.skip_nan else value.bounds[not largest] if value.is_integer else -inf if largest else inf
    filler = complex(worst, worst) if value.dtype.kind == "c" else worst
    return missing.replaced_by(value, filler), filler


def peak_to_peak(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return composite.subtract(*(extreme(name, False, a, axis, keepdims=keepdims) for name in ("max", "min")))


def extremum(largest: bool, skip_nan: bool, a: Any, axis: Any = None, keepdims: Any = False) -> tuple[Value, Value]:
    """Where each lane's first largest or smallest value is, and that value."""
    over = Over(a, axis, keepdims, skip_nan)
    over.require_elements("argmax" if largest else "argmin")
    value, worst = _never_winning(over, largest)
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


def quantifier(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    """`any` or `all`, by the ufunc that joins two truths."""
    over = Over(a, axis, keepdims)
    node = missing.replaced_by(truth(over.value), name == "logical_and").node
    return over.finish(over.result(over.reduce(Ufunc(name, BOOL), node)[0]))


def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    over = Over(a, axis, keepdims)
    return over.squeezed(over.count_of(missing.condition(over.value).node))


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    return quantifier("logical_and", composite.isclose(a, b, rtol, atol, equal_nan))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    over = Over(x, axis, keepdims)
    if ord is not None and len(over.axes) != (2 if ord == "fro" else 1):
        raise Error("norm takes ord= along one axis, or 'fro' over two; other matrix norms are not offered")
    order = 2 if ord in (None, "fro") else as_real(ord, "ord")
    value = over.skipping(0)
    if order == 2:
        (squares,) = over.reduce(Squares(), graph.cast(value.node, dtypes.widened(value.dtype)))
        return over.float_result(apply("sqrt", None, over.result(squares)))
    sizes = composite.absolute(widened_for(over.value, FLOAT64))
    if abs(order) == inf:
        result = extreme("max" if order > 0 else "min", False, sizes, over.axes, keepdims=True)
    elif order == 0:
        result = count_nonzero(sizes, over.axes, keepdims=True)
    else:
        result = composite.power(
            total("add", False, composite.power(sizes, order), over.axes, keepdims=True), 1 / order
        )
    return over.float_result(over.result(result.node))


def _shifted_exponentials(over: Over, finite_shift: bool) -> tuple[Value, Value, Value]:
    """exp(x - shift), its sum and the shift, which is the maximum so that nothing overflows."""
    value = floating(over.value)
    if value.dtype.kind == "c":
        raise Error("this needs real numbers, not complex ones")
    if over.count:
        shift = extreme("max", False, value, over.axes, keepdims=True)
    else:
        shift = full(replaced(value.shape, over.axes, 1), 0, value.dtype)
    if finite_shift:
        shift = where(compare("less", composite.absolute(shift), inf), shift, 0)
    exponentials = composite.exp(composite.subtract(value, shift))
    return exponentials, total("add", False, exponentials, over.axes, keepdims=True), shift


def softmax(x: Any, axis: Any = -1) -> Value:
    over = Over(x, axis)
    exponentials, summed, _ = _shifted_exponentials(over, finite_shift=False)
    return replace(over.result(composite.divide(exponentials, summed).node), missing=over.missing)


def log_softmax(x: Any, axis: Any = -1) -> Value:
    over = Over(x, axis)
    _, summed, shift = _shifted_exponentials(over, finite_shift=False)
    logarithms = composite.subtract(composite.subtract(floating(over.value), shift), apply("log", None, summed))
    return replace(over.result(logarithms.node), missing=over.missing)


def logsumexp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    over = Over(a, axis, keepdims)
    _, summed, shift = _shifted_exponentials(over, finite_shift=True)
    return over.finish(over.result(composite.add(apply("log", None, summed), shift).node))
