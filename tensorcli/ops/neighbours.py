"""Differences, gradients, convolutions and sliding windows."""

from copy import replace
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, FLOAT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Region, changed_at
from tensorcli.ir.computed import assembled
from tensorcli.ir.graph import Node
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value, as_result, describe, typed
from tensorcli.kernels.products import added, finished, multiplied
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes, as_axis, as_integer, as_integers
from tensorcli.ops.concat import concatenate
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import apply, where
from tensorcli.ops.elementwise.composite import equal, not_equal, subtract
from tensorcli.ops.product.node import as_factor, presence, result_type
from tensorcli.ops.reduce.reducing import widened_for
from tensorcli.ops.shaping import part
from tensorcli.ops.windows import Neighbourhood, windowed

MOST_DIFFERENCES = 100


def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Value:
    value, times = as_result(a), as_integer(n, "n")
    axis = as_axis(axis, value.shape)
    if not 0 <= times <= MOST_DIFFERENCES:
        raise Error(f"n must be between 0 and {MOST_DIFFERENCES}")
    if times and (prepend is not None or append is not None):
        ends = (as_result(it) for it in (prepend, value, append) if it is not None)
        value = concatenate(
            tuple(it if it.shape else shaping.broadcast_to(it, changed_at(value.shape, axis, 1)) for it in ends), axis
        )
    for _ in range(times):
        value = (not_equal if value.dtype == BOOL else subtract)(part(value, axis, 1, None), part(value, axis, -1))
    return value


def gradient(f: Any, /, *spacing: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    value, order = as_result(f), as_integer(edge_order, "edge_order")
    axes = as_axes(axis, value.shape)
    if order not in (1, 2):
        raise Error("edge_order must be 1 or 2")
    if len(spacing) not in (0, 1, len(axes)):
        raise Error(f"gradient takes one spacing, or one for each of the {len(axes)} axes")
    steps = spacing if len(spacing) == len(axes) else (spacing or (1,)) * len(axes)
    results = tuple(_gradient(value, axis, step, order) for axis, step in zip(axes, steps, strict=True))
    return results[0] if len(results) == 1 else results


def _gradient(value: Value, axis: int, spacing: Any, order: int) -> Value:
    """It is missing where a cell that it uses is."""
    steps = missing.with_nan(widened_for(spacing, FLOAT64))
    if steps.shape not in ((), (value.shape[axis],)):
        raise Misfit(f"a spacing of shape {steps.shape} does not fit axis {axis} of shape {value.shape}")
    if value.shape[axis] <= order:
        raise Misfit(
            f"a gradient needs at least {order + 1} elements along axis {axis}, and the shape is {value.shape}"
        )
    floats = widened_for(value, FLOAT64) if value.is_integer else apply("positive", None, value)

    def of(node: Node) -> Node:
        return assembled(_Gradient, [node, steps.checked()], value.shape, node.dtype, axis, order)

    result = typed(of(missing.replaced_by(floats, 0).checked()))
    if not value.missing:
        return result
    marks = where(missing.is_missing(replace(value, faults=())), np.nan, 0.0)
    return replace(result, missing=apply("isnan", None, typed(of(marks.node))).node)


class _Gradient(Neighbourhood):
    def __init__(self, plan: Planning, like: Node, args: list[Node], axis: int, order: int) -> None:
        super().__init__(plan, like, args, axis, 2)
        self._order: Any = order

    def unbroken(self, region: Region) -> Array:
        (values, steps), axis, along = self.operands, self.axis, region[self.axis]
        around = range(self.shape[axis])[max(0, along[0] - self._order) : along[-1] + self._order + 1]
        spacing = steps.read((around,)) if steps.shape else float(steps.read(()))
        block = np.gradient(values.read(changed_at(region, axis, around)), spacing, axis=axis, edge_order=self._order)
        return block[(*[slice(None)] * axis, slice(along[0] - around[0], along[-1] + 1 - around[0]))]


def convolve(a: Any, v: Any, mode: Any = "full") -> Value:
    """Like any sum of products, it skips missing cells."""
    short, long = sorted(
        (shaping.reshape(it, it.shape or (1,)) for it in map(as_result, (v, a))), key=lambda it: it.node.size
    )
    if len(short.shape) > 1 or len(long.shape) > 1:
        raise Error(
            f"convolve needs vectors, and the shapes are {long.shape} and {short.shape}; see sliding_window_view"
        )
    if not (width := short.node.size):
        raise Misfit("convolve needs vectors that are not empty")
    if not isinstance(mode, str) or mode not in (skips := {"full": 0, "same": (width - 1) // 2, "valid": width - 1}):
        raise Error(f"mode must be 'full', 'same' or 'valid', not {describe(mode)}")
    length = long.node.size + (0 if mode == "same" else width - 1 - 2 * skips[mode])
    dtype, limits = result_type(long, short, width)
    result = typed(
        assembled(_Convolved, [as_factor(it, dtype) for it in (long, short)], (length,), dtype, skips[mode]), limits
    )
    if long.missing or short.missing:
        return replace(result, missing=equal(convolve(presence(long), presence(short), mode), 0).node)
    return result


class _Convolved(Neighbourhood):
    def __init__(self, plan: Planning, like: Node, args: list[Node], skipped: int) -> None:
        super().__init__(plan, like, args, 0, 1)
        self._skipped, self.needs = skipped, self.needs._replace(costly=True)

    def unbroken(self, region: Region) -> Array:
        (long, short), total = self.operands, None
        start, stop, step = (
            region[0][0] + self._skipped,
            region[0][-1] + 1 + self._skipped,
            max(1, self.budget_bytes // 64),
        )
        for taps in (range(short.shape[0])[at : at + step] for at in range(0, short.shape[0], step)):
            wanted = range(start - taps[-1], stop - taps[0])
            if there := range(max(0, wanted.start), min(long.shape[0], wanted.stop)):
                convolved = partial(np.convolve, mode="valid" if there == wanted else "full")
                block = multiplied(convolved, long.read((there,)), short.read((taps,)), short.shape[0])
                if there != wanted:  # zeros beyond the ends would make NaN of an infinite tap
                    first, padding = there.start + taps[0], np.zeros(stop - start, block.dtype)
                    block = np.concatenate([padding, block, padding])[stop - first :][: stop - start]
                total = added(total, block)
        return finished(total, self.dtype, region)


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Value:
    value, widths = as_result(x), shaping.as_shape(window_shape)
    axes = [as_axis(it, value.shape) for it in (range(len(value.shape)) if axis is None else as_integers(axis, "axis"))]
    if len(axes) != len(widths):
        raise Error(f"a window of shape {widths} needs {len(widths)} axes, and has {len(axes)}; name them with axis=")
    for each, width in zip(axes, widths, strict=True):
        if width > value.shape[each]:
            raise Misfit(f"a window of {width} is longer than axis {each} of shape {value.shape}")
        value = value.moved(partial(windowed, each, width))
    return value
