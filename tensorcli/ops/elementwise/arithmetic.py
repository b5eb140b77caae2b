"""The types of element-wise results: NumPy's, but exact for integers and at least float32 for floats."""

import operator
from collections.abc import Callable, Sequence
from copy import replace
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, INT64, UINT64, DType
from tensorcli.core.errors import Error
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.value import Value, as_result, as_value, broadcast_operands, derived, holds, negated, union
from tensorcli.kernels import elementwise
from tensorcli.kernels.elementwise import Bounds
from tensorcli.ops.elementwise import bounds as rules
from tensorcli.ops.elementwise import kernels, missing
from tensorcli.ops.elementwise.casts import astype, truth

# These come out right even if an operand wraps on the way in, as long as the result fits.
MODULAR = ("add", "subtract", "multiply", "negative")
DIVISIONS = ("floor_divide", "remainder", "fmod")
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def apply(name: str, rule: Callable[..., Bounds] | None, *things: Any) -> Value:
    """The ufunc `name`. With a `rule` for its bounds, integers stay integers."""
    values = broadcast_operands(things)
    if rule and all(value.is_integer for value in values):
        return _settled_by_tests(name, values, _exact(name, rule, values))
    *inputs, result = map(dtypes.widened, _loop(name, _promotable(values, nominal=True)))
    nodes = [graph.cast(value.node, dtype) for value, dtype in zip(values, inputs, strict=True)]
    exponent = values[-1].literal if name == "power" and result.kind == "f" else None
    if exponent in (2, 0.5):  # as NumPy's own operator does
        return derived(graph.ufunc("square" if exponent == 2 else "sqrt", nodes[:1], result), values)
    if isinstance(exponent, int | float) and exponent % 1 == 0 and 2 <= abs(exponent) < 2**24:
        return derived(graph.mapped(kernels.whole_power, nodes, result, odd=bool(exponent % 2)), values)
    return derived(graph.ufunc(name, nodes, result), values)


def compare(name: str, a: Any, b: Any) -> Value:
    values = broadcast_operands([a, b])
    if all(value.is_integer for value in values):
        for number, other in (values, values[::-1]):
            if number.literal is not None and not holds(other.dtype, number.bounds):
                # Every element is on the same side of such a number as zero is.
                answer = COMPARISONS[name](*(value.literal or 0 for value in values))
                return derived(graph.broadcast(graph.constant(answer, BOOL), other.shape), values)
        if any(value.literal is not None for value in values):  # a bare number would take a bool to 64 bits
            values = [astype(value, np.dtype(np.uint8)) if value.dtype == BOOL else value for value in values]
    elif any(dtypes.is_narrow(value.dtype) for value in values):
        values = [_rounded_like(value, other) for value, other in (values, values[::-1])]
    inputs = _loop(name, _promotable(values, nominal=False))
    nodes = [graph.cast(value.node, dtypes.widened(dtype)) for value, dtype in zip(values, inputs, strict=False)]
    return derived(graph.ufunc(name, nodes, BOOL), values)


def _rounded_like(number: Value, other: Value) -> Value:
    """As in NumPy, a float16 that was set to 0.1 equals 0.1. A number that would overflow stays as it is."""
    if isinstance(number.literal, int | float):
        rounded = float(np.array(float(number.literal)).astype(other.dtype))
        return as_value(rounded) if np.isfinite(rounded) and rounded else number
    return number


def where(condition: Any, x: Any, y: Any) -> Value:
    test, *branches = broadcast_operands([condition, x, y])
    test = missing.condition(test)
    bounds = nominal = None
    if all(value.is_integer for value in branches):
        bounds, nominal = rules.hull(*(value.bounds for value in branches)), _common(branches, nominal=True)
        dtype = _widen(_common(branches, nominal=False), bounds, subtracts=False)
        first, other = (astype(as_result(value), dtype) for value in branches)
        bounds = _clamped(bounds, dtype)
    else:
        dtype = dtypes.widened(_loop("add", _promotable(branches, nominal=True))[-1])
        first, other = (replace(value, node=graph.cast(value.node, dtype)) for value in branches)
    node = graph.mapped(elementwise.select, [test.node, first.node, other.node], dtype)
    used = [test, first.only_where(test.node), other.only_where(logical_not(test).node)]
    masks = [value.missing or graph.constant(False, BOOL) for value in branches]
    mask = graph.mapped(elementwise.select, [test.node, *masks], BOOL) if first.missing or other.missing else None
    return replace(derived(node, used, bounds, nominal), missing=mask)


def chosen(mask: Value, new: Value, old: Value) -> Value:
    """`where` between two values of one dtype, which it keeps."""
    result = where(mask, new, old)
    return replace(result, node=graph.cast(result.node, old.dtype), nominal=old.nominal)


def logical_not(x: Any) -> Value:
    value = truth(x)
    return replace(apply("logical_not", None, value), tests_missing=value.tests_missing)


def logical(name: str, a: Any, b: Any) -> Value:
    """`and`, `or` or `xor`. The right side counts only where the left does not settle the answer."""
    left, right = map(truth, broadcast_operands([a, b]))
    if name != "logical_xor":
        right = right.only_where(missing.condition(left if name == "logical_and" else logical_not(left)).node)
    return _settled_by_tests(name, [left, right], apply(name, None, left, right))


def _settled_by_tests(name: str, operands: Sequence[Value], result: Value) -> Value:
    """`isnan(x) or x > 0` is true where `x` is missing, and `isfinite(x) and x > 0` false: the test is about them."""
    tests = [value for value in operands if value.tests_missing]
    if not tests or result.dtype != BOOL or not name.endswith(("_and", "_or")):
        return result
    settled = union(missing.condition(test if name.endswith("_or") else logical_not(test)).node for test in tests)
    mask = result.missing and settled and graph.ufunc("logical_and", [result.missing, negated(settled)], BOOL)
    return replace(result, missing=mask, tests_missing=True)


def floating(x: Any) -> Value:
    """A value as the float type that `sqrt` gives for it."""
    value = as_value(x)
    return derived(
        graph.cast(value.node, dtypes.widened(_loop("sqrt", _promotable([value], nominal=True))[0])), [value]
    )


def _exact(name: str, rule: Callable[..., Bounds], values: Sequence[Value]) -> Value:
    bounds = rule(*(value.bounds for value in values))
    start = _common(values, nominal=False)
    if start == BOOL and name not in ("add", "multiply", "absolute", "minimum", "maximum") and "bitwise" not in name:
        start = np.dtype(np.int8)
    dtype = _widen(start, rules.hull(bounds, *(value.bounds for value in values)), name in ("subtract", "negative"))
    nominal, values = _common(values, nominal=True), [as_result(value) for value in values]
    operands = values if name in MODULAR else [astype(value, dtype) for value in values]
    nodes = [graph.cast(value.node, dtype) for value in operands]
    node = graph.mapped(kernels.power, nodes, dtype) if name == "power" else graph.ufunc(name, nodes, dtype)
    result = derived(node, operands, _clamped(bounds, dtype), nominal)
    low, high = values[-1].bounds
    if name in DIVISIONS and low <= 0 <= high:
        result = result.failing(compare("equal", values[-1], 0).node, "integer division by zero{at}")
    if name in ("power", "left_shift", "right_shift") and low < 0:
        cause = "a negative shift, {value}{at}"
        if name == "power":
            cause = "an integer to the negative power {value}{at}; make the base a float"
        result = result.failing(compare("less", values[-1], 0).node, cause, values[-1].node)
    if holds(dtype, bounds):
        return result
    originals = [value.node for value in values]
    return overflowing(result, graph.mapped(kernels.overflowed, [node, *originals], BOOL, name=name, bounds=rule))


def overflowing(value: Value, mask: Node) -> Value:
    return value.failing(mask, f"{value.dtype} overflow{{at}}; cast to float64 first if an estimate will do")


def _widen(start: DType, bounds: Bounds, subtracts: bool) -> DType:
    """The least type from `start` up that holds `bounds`, or else the widest of its kind."""
    unsigned = start.kind != "i" and bounds[0] >= 0
    wider = (np.dtype(f"{'u' if unsigned else 'i'}{size}") for size in (1, 2, 4, 8) if size >= start.itemsize)
    widest = UINT64 if unsigned and not subtracts else INT64
    return next((dtype for dtype in (start, *wider) if holds(dtype, bounds)), widest)


def _clamped(bounds: Bounds, dtype: DType) -> Bounds:
    least, greatest = dtypes.limits(dtype)
    return min(max(bounds[0], least), greatest), max(min(bounds[1], greatest), least)


def _common(values: Sequence[Value], nominal: bool) -> DType:
    """The integer type that NumPy would promote to; int64 where it would give up and use floats."""
    dtype = np.result_type(*(0 if item is int else item for item in _promotable(values, nominal)))
    return dtype if dtypes.is_integer(dtype) else INT64


def _promotable(values: Sequence[Value], nominal: bool) -> list[Any]:
    """Each value as NumPy's promotion rules should see it: a bare number as its Python type."""
    if all(value.literal is not None for value in values):
        return [value.dtype if dtypes.is_integer(value.dtype) else value.nominal for value in values]
    own = (value.nominal if nominal else value.dtype for value in values)
    return [
        type(value.literal) if value.literal is not None else np.dtype(np.float16) if dtypes.is_ml(dtype) else dtype
        for value, dtype in zip(values, own, strict=True)
    ]


def _loop(name: str, types: Sequence[Any]) -> tuple[DType, ...]:
    try:
        loop: tuple[DType, ...] = getattr(np, name).resolve_dtypes((*types, None))
    except TypeError:
        names = " and ".join(dict.fromkeys(getattr(item, "__name__", str(item)) for item in types))
        raise Error(f"{name} does not take {names}") from None
    return loop
