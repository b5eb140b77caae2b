"""Everything that a program can call. A new function is one line here; docs/architecture.md has the rest."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from tensorcli.ir.value import Value
from tensorcli.kernels.elementwise import Bounds
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_dtype
from tensorcli.ops.elementwise import arithmetic, bounds, casts, composite, missing

type Function = Callable[..., Any]


def ufunc(name: str, rule: Callable[..., Bounds] | None = None) -> dict[str, Function]:
    """NumPy's ufunc. Integers stay integers if a `rule` gives the result's bounds, and else become floats."""

    def unary(x: Any, /) -> Value:
        return arithmetic.apply(name, rule, x)

    def binary(a: Any, b: Any, /) -> Value:
        return arithmetic.apply(name, rule, a, b)

    return {name: unary if getattr(np, name).nin == 1 else binary}


def ufuncs(names: str) -> dict[str, Function]:
    return {name: ufunc(name)[name] for name in names.split()}


def each(names: str, function: Function) -> dict[str, Function]:
    """Functions that differ only in being told their name."""
    return {name: partial(function, name) for name in names.split()}


def with_nan_form(name: str, function: Function, *first: Any) -> dict[str, Function]:
    return {name: partial(function, *first, False), f"nan{name}": partial(function, *first, True)}


class imported:
    """A function in `tensorcli.ops` whose file is loaded only by a program that calls it."""

    def __init__(self, place: str) -> None:
        self._module, _, self._name = f"tensorcli.ops.{place}".rpartition(".")

    @property
    def __wrapped__(self) -> Function:
        function: Function = getattr(import_module(self._module), self._name)
        return function

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*args, **keywords)


def _astype(x: Any, dtype: Any) -> Value:
    return casts.as_asked(x, as_dtype(dtype))


def _cast(dtype: str, x: Any) -> Value:
    return casts.as_asked(x, dtype)


FUNCTIONS: dict[str, Function] = {
    # Element-wise, exact on integers
    **ufunc("add", bounds.add),
    **ufunc("subtract", bounds.subtract),
    **ufunc("multiply", bounds.multiply),
    **ufunc("floor_divide", bounds.floor_divide),
    **ufunc("remainder", bounds.remainder),
    **ufunc("fmod", bounds.toward_zero),
    **ufunc("power", bounds.power),
    **ufunc("square", bounds.square),
    **ufunc("negative", bounds.negative),
    **ufunc("positive", bounds.same),
    **ufunc("conjugate", bounds.same),
    **ufunc("absolute", bounds.absolute),
    **ufunc("sign", bounds.sign),
    **ufunc("minimum", bounds.minimum),
    **ufunc("maximum", bounds.maximum),
    **ufunc("fmin", bounds.minimum),
    **ufunc("fmax", bounds.maximum),
    **ufunc("bitwise_and", bounds.bitwise_and),
    **ufunc("bitwise_or", bounds.bitwise),
    **ufunc("bitwise_xor", bounds.bitwise),
    **ufunc("left_shift", bounds.left_shift),
    **ufunc("right_shift", bounds.toward_zero),
    **each("floor ceil trunc", composite.rounding),
    **each("real imag", composite.complex_part),
    "invert": composite.invert,
    "clip": composite.clip,
    "round": composite.round_,
    "relu": composite.relu,
    "gcd": composite.gcd,
    "lcm": composite.lcm,
    "nan_to_num": composite.nan_to_num,
    "where": arithmetic.where,
    # Element-wise, giving floats
    **ufuncs("divide float_power sqrt cbrt exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2"),
    **ufuncs("sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh arcsinh arccosh arctanh"),
    **ufuncs("degrees radians rint fabs copysign nextafter spacing heaviside ldexp"),
    "reciprocal": composite.reciprocal,
    "sigmoid": composite.sigmoid,
    "erf": composite.erf,
    "sinc": composite.sinc,
    "angle": composite.angle,
    # Element-wise, giving bools
    **each("equal not_equal less less_equal greater greater_equal", arithmetic.compare),
    **each("logical_and logical_or logical_xor", arithmetic.logical),
    **ufuncs("isinf signbit"),
    **each("isnan isfinite", composite.nan_test),
    "ismissing": missing.is_missing,
    "logical_not": arithmetic.logical_not,
    "isposinf": partial(composite.is_infinity, 1),
    "isneginf": partial(composite.is_infinity, -1),
    "isclose": composite.isclose,
    # Casts
    **each("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64", _cast),
    **each("complex64 complex128 bfloat16 float8_e4m3fn float8_e5m2 int float complex", _cast),
    "astype": _astype,
    # Reductions
    **with_nan_form("sum", imported("reduce.functions.total"), "add"),
    **with_nan_form("prod", imported("reduce.functions.total"), "multiply"),
    **with_nan_form("mean", imported("reduce.functions.mean")),
    **with_nan_form("var", imported("reduce.functions.spread"), False),
    **with_nan_form("std", imported("reduce.functions.spread"), True),
    **with_nan_form("min", imported("reduce.functions.extreme"), "min"),
    **with_nan_form("max", imported("reduce.functions.extreme"), "max"),
    **with_nan_form("argmin", imported("argmax.arg_extreme"), False),
    **with_nan_form("argmax", imported("argmax.arg_extreme"), True),
    **with_nan_form("median", imported("quantiles.median")),
    **with_nan_form("quantile", imported("quantiles.quantile"), 1),
    **with_nan_form("percentile", imported("quantiles.quantile"), 100),
    "any": partial(imported("reduce.functions.quantifier"), "logical_or"),
    "all": partial(imported("reduce.functions.quantifier"), "logical_and"),
    "count_nonzero": imported("reduce.functions.count_nonzero"),
    "ptp": imported("reduce.functions.peak_to_peak"),
    "norm": imported("reduce.functions.norm"),
    "logsumexp": imported("reduce.functions.logsumexp"),
    "allclose": imported("reduce.functions.allclose"),
    # Along an axis
    **with_nan_form("cumsum", imported("scan.running"), "add"),
    **with_nan_form("cumprod", imported("scan.running"), "multiply"),
    "softmax": imported("reduce.functions.softmax"),
    "log_softmax": imported("reduce.functions.log_softmax"),
    "sort": partial(imported("sort.lanes.sort"), False),
    "argsort": partial(imported("sort.lanes.sort"), True),
    "take_along_axis": imported("take.take_along_axis"),
    "unsort": imported("unsort.unsort"),
    # Searching, joining and packing
    "argwhere": imported("where.argwhere"),
    "concatenate": imported("concat.concatenate"),
    "stack": imported("concat.stack"),
    **{name: imported(f"csr.functions.{name}") for name in ("csr_pack", "csr_resize", "csr_unpack")},
    # Shapes
    "transpose": shaping.transpose,
    "swapaxes": shaping.swapaxes,
    "moveaxis": shaping.moveaxis,
    "reshape": shaping.reshape,
    "ravel": shaping.ravel,
    "squeeze": shaping.squeeze,
    "expand_dims": shaping.expand_dims,
    "flip": shaping.flip,
    "broadcast_to": shaping.broadcast_to,
    "len": shaping.length,
    # New tensors
    "array": imported("creation.array"),
    "zeros": partial(imported("creation.filled"), 0),
    "ones": partial(imported("creation.filled"), 1),
    "full": imported("creation.full"),
    "zeros_like": partial(imported("creation.filled_like"), 0),
    "ones_like": partial(imported("creation.filled_like"), 1),
    "full_like": imported("creation.full_like"),
    "arange": imported("creation.arange"),
    "coord": imported("creation.coord"),
}

# NumPy's other names for the same functions.
SYNONYMS = {
    **{"abs": "absolute", "mod": "remainder", "pow": "power", "true_divide": "divide", "conj": "conjugate"},
    **{"bitwise_not": "invert", "around": "round", "fix": "trunc", "amin": "min", "amax": "max"},
    **{
        "deg2rad": "radians",
        "rad2deg": "degrees",
        "flatten": "ravel",
        "concat": "concatenate",
        "asarray": "array",
        "expit": "sigmoid",
    },
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}

CONSTANTS = {"pi": np.pi, "e": np.e, "inf": np.inf, "nan": np.nan, "newaxis": None}

ATTRIBUTES: dict[str, Callable[[Value], Any]] = {
    "T": shaping.transpose,
    "shape": lambda value: value.shape,
    "size": lambda value: value.node.size,
    "ndim": lambda value: len(value.shape),
    "dtype": lambda value: value.dtype,
    "real": FUNCTIONS["real"],
    "imag": FUNCTIONS["imag"],
}
