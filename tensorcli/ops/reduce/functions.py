"""Reductions. Each is a reducer's state, finished by element-wise steps."""

from copy import replace
from math import inf
from typing import Any

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, FLOAT64, INT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Shape, replaced
from tensorcli.ir import graph
from tensorcli.ir.value import Value, as_result, derived, holds
from tensorcli.kernels import elementwise
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes, as_flag, as_real, plain
from tensorcli.ops.creation import full
from tensorcli.ops.elementwise import bounds, composite, missing
from tensorcli.ops.elementwise.arithmetic import apply, compare, floating, where
from tensorcli.ops.elementwise.casts import as_asked, truth
from tensorcli.ops.reduce.reducers import Moments, Squares, Ufunc
from tensorcli.ops.reduce.reducing import Reducing, accumulated, never_winning, present, widened_for


def _folded(over: Reducing, name: str) -> Value:
    return accumulated(over, name, lambda node, dtype: over.reduce(Ufunc(name, dtype), node)[0])


def total(name: str, skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    over = Reducing(widened_for(a, dtype), axis, keepdims, skip_nan)
    value = _folded(over, name)
    value = value if value.is_integer else over.rounded(value)
    return as_asked(over.squeezed(value) if skip_nan else over.finish(value), dtype)


def mean(skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    over = Reducing(widened_for(a, dtype), axis, keepdims, skip_nan)
    if over.value.is_integer and not holds(INT64, bounds.multiply(over.value.bounds, (0, over.count))):
        summed = over.result(over.reduce(Ufunc("add", FLOAT64), over.skipping(0).node)[0])
    else:
        summed = _folded(over, "add")
    return as_asked(over.float_result(composite.divide(summed, present(over))), dtype)


def spread_weights(weights: Any, shape: Shape, axis: Any) -> Value:
    """They are one for each position along the axes, or else have as many axes as the tensor."""
    given = as_result(weights)
    if given.shape not in (shape, ()):
        axes = as_axes(axis, shape)
        if given.shape == tuple(shape[at] for at in axes):
            order = [axes.index(at) if at in axes else None for at in range(len(shape))]
            given = given.moved(lambda node: graph.transpose(node, order))
        elif len(given.shape) != len(shape):
            raise Misfit(f"weights of shape {given.shape} fit neither shape {shape} nor its lengths along axis=")
    shaping.broadcast_to(given, shape)
    return given


def _weighted(value: Value, weights: Value, over: Reducing) -> tuple[Value, Value]:
    """The terms, and the weight that each counts for. Along axes where the weights do not change, it sums first."""
    lengths, counted = (1,) * (len(value.shape) - len(weights.shape)) + weights.shape, weights
    if not over.groups and (even := tuple(at for at in over.axes if lengths[at] < value.shape[at])):
        first = Reducing(widened_for(value, FLOAT64) if value.is_integer else value, even)
        value, counted = first.finish(_folded(first, "add")), composite.multiply(weights, present(first))
    terms = composite.multiply(widened_for(value, FLOAT64), weights)
    # If they are the same for each lane, nothing as large as a sparse tensor's dense form is summed.
    is_shared = all(counted.shape[at : at + 1] == terms.shape[at : at + 1] for at in over.axes)
    if terms.missing or over.groups or not is_shared or len(counted.shape) < len(terms.shape):
        counted = replace(full(terms.shape, counted), missing=terms.missing)
    return terms, counted


def average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    """A missing cell is left out with its weight, and so is a cell whose weight is missing."""
    value = as_result(a)
    given = widened_for(spread_weights(1 if weights is None else weights, value.shape, axis), FLOAT64)
    terms, counted = _weighted(value, given, Reducing(value, axis))
    weighted, summed = (total("add", False, it, axis, keepdims=keepdims) for it in (terms, counted))
    if weights is not None:
        summed = summed.failing(composite.equal(summed, 0).node, "the weights add up to zero{at}")
    dtype = composite.divide(
        *(as_asked(1, as_result(it).dtype) for it in (value, value if weights is None else weights))
    ).dtype
    ratio, summed = (derived(graph.cast(it.node, dtype), [it]) for it in (composite.divide(weighted, summed), summed))
    return (ratio, full(ratio.shape, summed)) if as_flag(returned, "returned") else ratio


def spread(
    root: bool, skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Value:
    """The variance, or with `root` the standard deviation."""
    over = Reducing(widened_for(a, dtype), axis, keepdims, skip_nan)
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
    over = Reducing(a, axis, keepdims, skip_nan)
    over.require_elements(name)
    value, wide = never_winning(over, name == "max")[0], dtypes.widened(over.value.dtype)
    (node,) = over.reduce(Ufunc(f"f{name}" if over.skip_nan else f"{name}imum", wide), graph.cast(value.node, wide))
    if wide != (own := over.value.dtype):
        node = graph.mapped(elementwise.narrow_again, [node], own, dtype=own)
    return over.finish(replace(over.result(node, value.bounds), nominal=value.nominal))


def peak_to_peak(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return composite.subtract(*(extreme(name, False, a, axis, keepdims=keepdims) for name in ("max", "min")))


def quantifier(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    """`any` or `all`, by the ufunc that joins two truths."""
    over = Reducing(a, axis, keepdims)
    node = missing.replaced_by(truth(over.value), name == "logical_and").node
    return over.finish(over.result(over.reduce(Ufunc(name, BOOL), node)[0]))


def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    over = Reducing(a, axis, keepdims)
    return over.squeezed(over.count_of(missing.condition(over.value).node))


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    return quantifier("logical_and", composite.isclose(a, b, rtol, atol, equal_nan))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    over = Reducing(x, axis, keepdims)
    if ord is not None and len(over.axes) != (2 if ord == "fro" else 1):
        raise Error("norm takes ord= along one axis, or 'fro' over two; other matrix norms are not offered")
    order = 2 if ord in (None, "fro") else as_real(ord, "ord")
    value = over.skipping(0)
    if order == 2:
        (squares,) = over.reduce(Squares(), graph.cast(value.node, dtypes.widened(value.dtype)))
        return over.float_result(apply("sqrt", None, over.result(squares)))
    sizes = composite.absolute(widened_for(over.value, FLOAT64))
    if abs(order) == inf:
        result = extreme("max" if order > 0 else "min", False, sizes, over.axis, keepdims=True)
    elif order == 0:
        result = count_nonzero(sizes, over.axis, keepdims=True)
    else:
        result = composite.power(
            total("add", False, composite.power(sizes, order), over.axis, keepdims=True), 1 / order
        )
    return over.float_result(over.result(result.node))


def _shifted_exponentials(over: Reducing, finite_shift: bool) -> tuple[Value, Value, Value]:
    """exp(x - shift), its sum and the shift, which is the maximum so that nothing overflows."""
    value = floating(over.value)
    if value.dtype.kind == "c":
        raise Error("this needs real numbers, not complex ones")
    if over.count or over.groups:
        shift = extreme("max", False, value, over.axis, keepdims=True)
    else:
        shift = full(replaced(value.shape, over.axes, 1), 0, value.dtype)
    if finite_shift:
        shift = where(compare("less", composite.absolute(shift), inf), shift, 0)
    exponentials = composite.exp(composite.subtract(value, over.groups.spread(shift) if over.groups else shift))
    return exponentials, total("add", False, exponentials, over.axis, keepdims=True), shift


def softmax(x: Any, axis: Any = -1) -> Value:
    over = Reducing(x, axis)
    exponentials, summed, _ = _shifted_exponentials(over, finite_shift=False)
    return replace(over.result(composite.divide(exponentials, summed).node), missing=over.missing)


def log_softmax(x: Any, axis: Any = -1) -> Value:
    over = Reducing(x, axis)
    _, summed, shift = _shifted_exponentials(over, finite_shift=False)
    logarithms = composite.subtract(composite.subtract(floating(over.value), shift), apply("log", None, summed))
    return replace(over.result(logarithms.node), missing=over.missing)


def logsumexp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    over = Reducing(a, axis, keepdims)
    _, summed, shift = _shifted_exponentials(over, finite_shift=True)
    return over.finish(over.result(composite.add(apply("log", None, summed), shift).node))
