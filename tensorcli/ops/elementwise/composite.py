"""Element-wise functions that are built from the ufuncs, or need a rule of their own."""

from copy import replace
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, FLOAT64, INT32
from tensorcli.core.errors import Error
from tensorcli.ir import graph
from tensorcli.ir.value import Value, as_result, as_value, broadcast_operands, derived
from tensorcli.ops.arguments import as_flag, as_integer, as_real
from tensorcli.ops.elementwise import bounds, kernels, missing
from tensorcli.ops.elementwise.arithmetic import apply, compare, floating, logical, where

add = partial(apply, "add", bounds.add)
subtract = partial(apply, "subtract", bounds.subtract)
multiply = partial(apply, "multiply", bounds.multiply)
divide = partial(apply, "divide", None)
floor_divide = partial(apply, "floor_divide", bounds.floor_divide)
remainder = partial(apply, "remainder", bounds.remainder)
power = partial(apply, "power", bounds.power)
negative = partial(apply, "negative", bounds.negative)
absolute = partial(apply, "absolute", bounds.absolute)
minimum = partial(apply, "minimum", bounds.minimum)
maximum = partial(apply, "maximum", bounds.maximum)
exp = partial(apply, "exp", None)
sqrt = partial(apply, "sqrt", None)
conjugate = partial(apply, "conjugate", bounds.same)
equal, not_equal = partial(compare, "equal"), partial(compare, "not_equal")
less, less_equal = partial(compare, "less"), partial(compare, "less_equal")
both, either = partial(logical, "logical_and"), partial(logical, "logical_or")


def rounding(name: str, x: Any) -> Value:
    """`floor` and its like, which leave an integer as it is."""
    value = as_result(x)
    return value if value.is_integer else apply(name, None, value)


def invert(x: Any) -> Value:
    value = as_result(x)
    if not value.is_integer:
        raise Error(f"~ takes integers or bools, not {value.dtype}")
    if value.nominal.kind in "bu" and value.dtype != value.nominal:  # of a signed type, ~x is -x - 1 at any width
        spelling = "not (...)" if value.nominal == BOOL else f"~{value.nominal}(...)"
        raise Error(
            f"this {value.nominal} was widened to {value.dtype} so that it cannot wrap, and ~ would show that width; "
            f"write {spelling}, or ~{value.dtype}(...) for all of its bits"
        )
    inverted = derived(graph.ufunc("invert", [value.node], value.dtype), [value], nominal=value.nominal)
    return replace(inverted, tests_missing=value.tests_missing)


def clip(a: Any, min: Any = None, max: Any = None) -> Value:
    raised = as_value(a) if min is None else maximum(a, min)
    return raised if max is None else minimum(raised, max)


def round_(a: Any, decimals: Any = 0) -> Value:
    value, decimals = as_result(a), as_integer(decimals, "decimals")
    if abs(decimals) > 300:
        raise Error("decimals must be between -300 and 300")
    if not value.is_integer:
        return _function("round", floating(value), decimals=decimals)
    if decimals >= 0:
        return value
    unit = 10**-decimals
    below, rest = floor_divide(value, unit), remainder(value, unit)
    up = compare("greater", add(rest, remainder(below, 2)), unit // 2)  # halves go to the even neighbour
    return multiply(add(below, up), unit)


def reciprocal(x: Any) -> Value:
    return divide(1, as_result(x))


def relu(x: Any) -> Value:
    return maximum(x, 0)


def sigmoid(x: Any) -> Value:
    return divide(1, add(1, exp(negative(floating(x)))))


def erf(x: Any) -> Value:
    value = floating(x)
    return derived(graph.mapped(kernels.erf, [value.node], value.dtype), [value])


def gcd(a: Any, b: Any) -> Value:
    return apply("gcd", bounds.divisor, *(abs(x) if type(x) is int else absolute(x) for x in (a, b)))


def lcm(a: Any, b: Any) -> Value:
    return absolute(multiply(floor_divide(a, maximum(gcd(a, b), 1)), b))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    values = broadcast_operands([a, b])
    dtype = FLOAT64 if all(value.is_integer for value in values) else add(*values).dtype
    nodes = [graph.cast(value.node, dtype) for value in values]
    tolerances = {"rtol": float(as_real(rtol, "rtol")), "atol": float(as_real(atol, "atol"))}
    nan = as_flag(equal_nan, "equal_nan")
    return derived(graph.mapped(kernels.function, nodes, BOOL, name="isclose", equal_nan=nan, **tolerances), values)


def is_infinity(sign: int, x: Any) -> Value:
    return compare("equal", x, sign * np.inf)


def nan_test(name: str, x: Any) -> Value:
    """`isnan` or `isfinite`, to which a missing cell is NaN."""
    found = apply(name, None, x)
    return replace(missing.replaced_by(found, name == "isnan"), tests_missing=bool(found.missing))


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    value = as_result(x)
    if value.is_integer and value.missing:
        number = as_real(nan, "nan")
        filler = bool(number) if number in (0, 1) else int(number) if number % 1 == 0 else number
        return where(missing.is_missing(value), filler, replace(value, missing=None))
    if value.is_integer:
        return value
    given = {"nan": nan, "posinf": posinf, "neginf": neginf}
    value = missing.with_nan(floating(value))
    return _function("nan_to_num", value, **{k: as_real(v, k) for k, v in given.items() if v is not None})


def complex_part(name: str, x: Any) -> Value:
    value = as_result(x)
    if dtypes.kind(value.dtype) != "c":
        return value if name == "real" else replace(where(True, 0, value), missing=value.missing)
    return derived(graph.mapped(kernels.function, [value.node], np.finfo(value.dtype).dtype, name=name), [value])


def is_complex(wanted: bool, x: Any) -> Value:
    return (not_equal if wanted else equal)(complex_part("imag", x), 0)


def in_two(name: str, x: Any) -> tuple[Value, ...]:
    """`frexp` or `modf`."""
    if (value := floating(x)).dtype.kind == "c":
        raise Error(f"{name} does not take {value.dtype}")
    types = value.dtype, INT32 if name == "frexp" else value.dtype
    nodes = (graph.mapped(kernels.one_of_two, [value.node], it, name=name, which=at) for at, it in enumerate(types))
    return tuple(derived(node, [value]) for node in nodes)


def divmod_(a: Any, b: Any, /) -> tuple[Value, Value]:
    return floor_divide(a, b), remainder(a, b)


def angle(z: Any) -> Value:
    return apply("arctan2", None, complex_part("imag", z), complex_part("real", z))


def sinc(x: Any) -> Value:
    return _function("sinc", floating(x))


def _function(name: str, value: Value, **options: float) -> Value:
    return derived(graph.mapped(kernels.function, [value.node], value.dtype, name=name, **options), [value])
