"""Everything that a program can call. A new function is one line here; docs/architecture.md has the rest."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from tensorcli.ir.value import Value, as_result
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


def from_file(module: str, names: str) -> dict[str, Function]:
    return {name: imported(f"{module}.{name}") for name in names.split()}


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    return FUNCTIONS["nonzero"](condition) if x is None and y is None else arithmetic.where(condition, x, y)


def _astype(x: Any, dtype: Any) -> Value:
    return casts.as_asked(x, as_dtype(dtype))


def _cast(dtype: str, x: Any) -> Value:
    return casts.as_asked(x, dtype)


ELEMENT_WISE: dict[str, Function] = {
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
    "where": _where,
    "divmod": composite.divmod_,
    "choose": imported("indexing.choose"),
    # Element-wise, giving floats
    **ufuncs("divide float_power sqrt cbrt exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2"),
    **ufuncs("sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh arcsinh arccosh arctanh"),
    **ufuncs("degrees radians rint fabs copysign nextafter spacing heaviside ldexp"),
    "reciprocal": composite.reciprocal,
    "sigmoid": composite.sigmoid,
    "erf": composite.erf,
    "sinc": composite.sinc,
    "angle": composite.angle,
    **each("frexp modf", composite.in_two),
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
    "isreal": partial(composite.is_complex, False),
    "iscomplex": partial(composite.is_complex, True),
    # Casts
    **each("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64", _cast),
    **each("complex64 complex128 bfloat16 float8_e4m3fn float8_e5m2 int float complex", _cast),
    "astype": _astype,
    "view": imported("reinterpret.view"),
}

# These take `by=`.
REDUCTIONS: dict[str, Function] = {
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
    "average": imported("reduce.functions.average"),
}

# These take `seed=`, and are given a fresh one without.
RANDOM = from_file("random", "random normal integers permutation")

FUNCTIONS: dict[str, Function] = {
    **ELEMENT_WISE,
    **REDUCTIONS,
    **RANDOM,
    "allclose": imported("reduce.functions.allclose"),
    "array_equal": imported("sets.array_equal"),
    # Along an axis
    **with_nan_form("cumsum", imported("scan.running"), "add"),
    **with_nan_form("cumprod", imported("scan.running"), "multiply"),
    "cumulative_sum": partial(imported("scan.cumulative"), "add"),
    "cumulative_prod": partial(imported("scan.cumulative"), "multiply"),
    "softmax": imported("reduce.functions.softmax"),
    "log_softmax": imported("reduce.functions.log_softmax"),
    "sort": partial(imported("sort.lanes.sort"), False),
    "argsort": partial(imported("sort.lanes.sort"), True),
    "top_k": imported("sort.lanes.top_k"),
    "lexsort": imported("sets.lexsort"),
    "take_along_axis": imported("take.take_along_axis"),
    "unsort": imported("unsort.unsort"),
    # Products and matrices
    **from_file("product.functions", "matmul dot inner outer vecdot tensordot einsum cov corrcoef"),
    **from_file("matrices", "eye diag diagonal trace"),
    "tril": partial(imported("matrices.triangle"), "less_equal"),
    "triu": partial(imported("matrices.triangle"), "greater_equal"),
    **from_file("linalg", "inv pinv det slogdet solve cholesky svd svdvals qr"),
    "eigh": partial(imported("linalg.eigen"), True),
    "eigvalsh": partial(imported("linalg.eigen"), False),
    # Indexing, sets and bins
    "sel": imported("names.selecting.sel"),
    "slice": lambda *limits: slice(*(limits or [None])[:3]),
    "argwhere": imported("where.argwhere"),
    **from_file("indexing", "take compress item nonzero flatnonzero unravel_index ravel_multi_index ix_"),
    **from_file("sets", "unique isin"),
    "unique_values": partial(imported("sets.unique_with"), False, False, False),
    "unique_counts": partial(imported("sets.unique_with"), False, False, True),
    "unique_inverse": partial(imported("sets.unique_with"), False, True, False),
    "unique_all": partial(imported("sets.unique_with"), True, True, True),
    **from_file("bins", "searchsorted digitize bincount histogram interp"),
    # Joining and packing
    **from_file("concat", "concatenate stack"),
    **from_file("joining", "column_stack append insert delete pad roll repeat tile rot90"),
    "vstack": partial(imported("joining.stacked"), 2, 0),
    "hstack": partial(imported("joining.stacked"), 1, 1),
    "dstack": partial(imported("joining.stacked"), 3, 2),
    **from_file("csr.functions", "csr_pack csr_resize csr_unpack"),
    # Neighbours and transforms
    **from_file("neighbours", "diff gradient convolve sliding_window_view"),
    **each("fft ifft rfft irfft", imported("fft.transform")),
    **{
        name + suffix: partial(imported("fft.over_axes"), name, axes)
        for name in ("fft", "ifft", "rfft", "irfft")
        for suffix, axes in (("2", (-2, -1)), ("n", None))
    },
    "fftfreq": partial(imported("fft.frequencies"), False),
    "rfftfreq": partial(imported("fft.frequencies"), True),
    "fftshift": partial(imported("fft.shifted"), 1),
    "ifftshift": partial(imported("fft.shifted"), -1),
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
    "matrix_transpose": shaping.matrix_transpose,
    "flipud": lambda m: shaping.flip(m, 0),
    "fliplr": lambda m: shaping.flip(m, 1),
    "unstack": shaping.unstack,
    **{f"atleast_{rank}d": partial(imported("joining.at_least"), rank) for rank in (1, 2, 3)},
    "len": shaping.length,
    "size": shaping.size,
    "shape": lambda a: as_result(a).shape,
    "ndim": lambda a: len(as_result(a).shape),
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
    **from_file("grids", "linspace logspace hanning meshgrid indices broadcast_arrays"),
}

# NumPy's modules, with the functions that each has. Here they need no prefix.
MODULES = {
    "linalg": {"norm", "matmul", "vecdot", "tensordot", "outer", "matrix_transpose", "eigh", "eigvalsh"}
    | {"inv", "pinv", "det", "slogdet", "solve", "cholesky", "svd", "svdvals", "qr"},
    "fft": {name for name in FUNCTIONS if "fft" in name},
    "random": {"random", "permutation"},
    "lib.stride_tricks": {"sliding_window_view"},
}

# The functions whose results have names in NumPy.
FIELDS = {
    "svd": ("U", "S", "Vh"),
    "qr": ("Q", "R"),
    "eigh": ("eigenvalues", "eigenvectors"),
    "slogdet": ("sign", "logabsdet"),
    "unique_all": ("values", "indices", "inverse_indices", "counts"),
    "unique_counts": ("values", "counts"),
    "unique_inverse": ("values", "inverse_indices"),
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
        "copy": "array",
        "permute_dims": "transpose",
        "bitwise_invert": "invert",
        "bitwise_left_shift": "left_shift",
        "bitwise_right_shift": "right_shift",
    },
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}

CONSTANTS = {"pi": np.pi, "e": np.e, "inf": np.inf, "nan": np.nan, "newaxis": None}

ATTRIBUTES: dict[str, Callable[[Value], Any]] = {
    "shape": lambda value: value.shape,
    "size": lambda value: value.node.size,
    "ndim": lambda value: len(value.shape),
    "dtype": lambda value: value.dtype,
}
# The attributes that stand for a call.
CALLED = {"T": "transpose", "mT": "matrix_transpose", "real": "real", "imag": "imag"}
