"""`by=`: every reduction, over the slices that share a key. All but quantiles are made of folds."""

from collections.abc import Callable, Mapping
from copy import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcli.core.dtypes import FLOAT64, INT64, DType
from tensorcli.core.errors import Misfit
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.later import GUESSED_LENGTH, Eventually, Later, call
from tensorcli.ir.reducer import Reducer
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.ops import shaping
from tensorcli.ops.argmax import Extremum
from tensorcli.ops.arguments import as_axes
from tensorcli.ops.creation import coord, full
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import apply, logical_not, where
from tensorcli.ops.elementwise.composite import absolute, both, divide, either, equal, maximum, multiply, subtract
from tensorcli.ops.fold import folded_by
from tensorcli.ops.indexing import flatnonzero, picked
from tensorcli.ops.reduce.functions import spread_weights
from tensorcli.ops.reduce.reducers import Moments, Squares, Ufunc
from tensorcli.ops.reduce.reducing import Grouping
from tensorcli.ops.scan import running
from tensorcli.ops.sets import COUNTS, INVERSE, Wanted, distinct, reordered
from tensorcli.ops.sort.lanes import sort, sorted_lanes


def by_keys(function: Callable[..., Any], arguments: Mapping[str, Any], by: Any) -> Eventually[Value]:
    """Call a reduction with its groups in the place of its axis. A slice whose key is missing is left out."""
    name, *_ = arguments
    value, keys = as_result(arguments[name]), as_result(by)
    axes = sorted(as_axes(arguments.get("axis"), value.shape))
    lengths, axis = tuple(value.shape[at] for at in axes), min(axes, default=0)
    if keys.shape != lengths and not (keys.file_column and keys.shape[:-1] == lengths):
        needed = "each element; name the axis to group with axis=" if len(axes) == len(value.shape) else "each position"
        raise Misfit(f"by= has shape {keys.shape}, and needs shape {lengths}: a key for {needed}")
    others = [at for at in range(len(value.shape)) if at not in axes]

    def in_line(tensor: Value) -> Value:
        turned = shaping.transpose(tensor, (*others[:axis], *axes, *others[axis:]))
        return shaping.reshape(turned, (*turned.shape[:axis], prod(lengths), *turned.shape[axis + len(axes) :]))

    tensors = {name: value if len(axes) == 1 else in_line(value)}
    if (weights := arguments.get("weights")) is not None:
        tensors["weights"] = in_line(full(value.shape, spread_weights(weights, value.shape, arguments.get("axis"))))
    rest = {key: it for key, it in arguments.items() if key not in tensors and key != "axis"}
    tensors["by"] = keys = shaping.ravel(keys)

    def grouped(tensors: dict[str, Value], rest: dict[str, Any], index: Value | None = None) -> Later[Value]:
        if index:
            tensors = {key: picked(it, index, 0 if key == "by" else axis, is_local=True) for key, it in tensors.items()}
        tensors = dict(tensors)
        own = replace(tensors.pop("by"), missing=None).settled()
        guess = [None, None, typed(graph.zeros(own.shape, INT64)), typed(graph.zeros((GUESSED_LENGTH,), INT64))]
        return Later(reduced, tensors, rest, distinct(own, Wanted(False, True))).guessing(reduced(tensors, rest, guess))

    def reduced(tensors: dict[str, Value], rest: dict[str, Any], found: list[Any]) -> Value:
        groups = Groups(found[INVERSE], found[COUNTS], axis, len(tensors[name].shape))
        others = {key: it for key, it in tensors.items() if key != name}
        result: Value = function(tensors[name], axis=groups, **others, **rest)
        return result

    return call(grouped, tensors, rest, flatnonzero(logical_not(missing.is_missing(keys))) if keys.missing else None)


class Groups(Grouping):
    def __init__(self, codes: Value, sizes: Value, axis: int, rank: int) -> None:
        self.axis, self.sizes, self._codes, self._rank = axis, shaping.along(sizes, axis, rank), codes, rank

    def spread(self, value: Value) -> Value:
        return picked(value, self._codes, self.axis)

    def _fold(self, name: str, dtype: DType, value: Value) -> Value:
        return typed(folded_by(name, dtype, value.node, self._codes.node, self.sizes.node.size, self.axis))

    def reduce(self, reducer: Reducer, node: Node) -> list[Node]:
        value = typed(node)
        match reducer:
            case Squares():
                return [self._squares(_wide(value)).node]
            case Moments():
                return [part.node for part in self._moments(_wide(value), reducer.skip_nan)]
            case Extremum():
                return self._extremum(value, reducer)
        assert isinstance(reducer, Ufunc)
        return [self._fold(reducer.name, reducer.dtype, value).node]

    def _squares(self, value: Value) -> Value:
        size = absolute(value) if value.dtype.kind == "c" else value
        return self._fold("add", FLOAT64, multiply(size, size))

    def _moments(self, value: Value, skip_nan: bool) -> list[Value]:
        """The deviations are from a first mean, and their own mean mends its rounding."""
        counts = logical_not(apply("isnan", None, value))
        counted: Callable[[Value], Value] = partial(where, counts, y=0) if skip_nan else lambda it: it
        count = self._fold("add", FLOAT64, counts) if skip_nan else _wide(self.sizes)
        mean = divide(self._fold("add", value.dtype, counted(value)), maximum(count, 1))
        deviations = counted(subtract(value, self.spread(mean)))
        error = absolute(self._fold("add", value.dtype, deviations))
        squares = subtract(self._squares(deviations), divide(multiply(error, error), maximum(count, 1)))
        return [shaping.broadcast_to(count, mean.shape), mean, maximum(squares, 0)]

    def _extremum(self, value: Value, reducer: Extremum) -> list[Node]:
        name = "max" if reducer.largest else "min"
        wide = typed(graph.cast(value.node, missing.float_for(value.dtype))) if not value.is_integer else value
        best = self._fold(f"f{name}" if reducer.skip_nan else f"{name}imum", wide.dtype, wide)
        each = self.spread(best)
        is_best = either(equal(wide, each), both(apply("isnan", None, wide), apply("isnan", None, each)))
        first = self._fold("minimum", INT64, where(is_best, coord(value, self.axis), value.shape[self.axis]))
        return [graph.cast(best.node, value.dtype), first.node]

    def in_order(self, value: Value) -> tuple[Value, Value]:
        rising, order = sorted_lanes(value, self.axis, False, True, True)
        regrouped = reordered(rising, sort(True, picked(self._codes, order, 0), self.axis), self.axis)
        sizes = shaping.ravel(self.sizes)
        return regrouped, shaping.along(subtract(running("add", False, sizes), sizes), self.axis, self._rank)


def _wide(value: Value) -> Value:
    return typed(graph.cast(value.node, np.result_type(value.dtype, FLOAT64)))
