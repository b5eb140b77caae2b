"""What every function of lanes starts and ends with: its axes, its missing cells, its faults and its type."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import replace
from math import inf, nan, prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from tensorcli.core.errors import Misfit
from tensorcli.core.regions import Axes
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.reducer import Reducer
from tensorcli.ir.value import Value, as_result, derived, holds, typed, union
from tensorcli.kernels import elementwise
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes, as_axis, as_flag
from tensorcli.ops.elementwise import bounds, composite, kernels, missing
from tensorcli.ops.elementwise.arithmetic import apply, compare, overflowing, where
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.reduce.node import reduced
from tensorcli.ops.reduce.reducers import Ufunc
from tensorcli.ops.shaping import squeeze


class Grouping(ABC):
    """Stands in the place of an axis, which a reduction then shortens to one position for each group."""

    axis: int
    sizes: Value  # along that axis

    @abstractmethod
    def reduce(self, reducer: Reducer, node: Node) -> list[Node]: ...

    @abstractmethod
    def spread(self, value: Value) -> Value:
        """Each group's slice at the positions of its members."""

    @abstractmethod
    def in_order(self, value: Value) -> tuple[Value, Value]:
        """Each group's elements side by side and sorted, and where each group starts."""


class Reducing:
    """A value and the axes that a function works over."""

    def __init__(self, a: Any, axis: Any, keepdims: Any = True, skip_nan: bool = False) -> None:
        value = as_result(a)
        self.groups = axis if isinstance(axis, Grouping) else None
        self.axes: Axes = (self.groups.axis,) if self.groups else tuple(sorted(as_axes(axis, value.shape)))
        self.axis = self.groups or self.axes  # for another reduction over the same
        self.keepdims = as_flag(keepdims, "keepdims") or bool(self.groups)
        self.skip_nan = skip_nan and not value.is_integer
        self.missing = value.missing and graph.broadcast(value.missing, value.shape)
        self.count = prod(value.shape[axis] for axis in self.axes)
        self.counts = self.groups.sizes if self.groups else self.count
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
        return self.groups.reduce(reducer, node) if self.groups else reduced(reducer, node, self.axes)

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
        if not self.count and not self.groups:
            raise Misfit(f"{name} of an empty axis has no answer: the shape is {self.value.shape}")

    def result(self, node: Node, limits: elementwise.Bounds | None = None) -> Value:
        """A value for a node that still has the reduced axes, with no cell missing yet."""
        return replace(typed(node, limits), faults=self._faults)

    def squeezed(self, value: Value, added_axes: int = 0) -> Value:
        return value if self.keepdims else squeeze(value, tuple(axis + added_axes for axis in self.axes))

    def finish(self, value: Value, added_axes: int = 0) -> Value:
        """A reduction's result, perhaps with new axes in front. It is missing where its whole lane is."""
        empty = compare("equal", self.count_of(self.missing), self.counts).node if self.missing and self.count else None
        return self.squeezed(replace(value, missing=empty), added_axes)

    def float_result(self, value: Value) -> Value:
        return self.finish(self.rounded(value))

    def rounded(self, value: Value) -> Value:
        """Round what was accumulated in 64 bits to the input's own type."""
        dtype = FLOAT64 if self.value.is_integer else dtypes.widened(self.value.dtype)
        dtype = dtype if value.dtype.kind == "c" else np.finfo(dtype).dtype
        return derived(graph.cast(value.node, dtype), [value])


def widened_for(a: Any, dtype: Any) -> Value:
    """With `dtype=float64`, a result must not be rounded to a narrower input's type on the way."""
    value = as_result(a)
    wanted = as_asked(as_result(0), dtype).dtype
    if dtypes.is_integer(wanted):
        return as_asked(value, dtype) if not value.is_integer else value
    return derived(graph.cast(value.node, np.result_type(dtypes.widened(value.dtype), FLOAT64)), [value])


def present(over: Reducing) -> Value | int:
    """How many elements of each lane count."""
    return composite.subtract(over.counts, over.count_of(skipped)) if (skipped := over.skipped) else over.counts


def accumulated(over: Reducing, name: str, run: Callable[[Node, DType], Node]) -> Value:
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
    return overflowing(over.result(node), graph.mapped(kernels.wrapped, [node, run(value.node, FLOAT64)], BOOL))


def never_winning(over: Reducing, largest: bool) -> tuple[Value, Any]:
    """The value with the worst number there can be in its missing cells, and that number."""
    value = over.value
    worst = nan if over.skip_nan else value.bounds[not largest] if value.is_integer else -inf if largest else inf
    filler = complex(worst, worst) if value.dtype.kind == "c" else worst
    return missing.replaced_by(value, filler), filler


def along_one_axis(a: Any, axis: Any, skip_nan: bool = False) -> tuple[Reducing, int]:
    """As in NumPy, a lane function without an axis works on the flattened tensor."""
    value = shaping.ravel(a) if axis is None else as_result(a)
    axis = as_axis(0 if axis is None else axis, value.shape)
    return Reducing(value, axis, skip_nan=skip_nan), axis
