"""Every function of the expression language against NumPy or SciPy, and the manual's list of them."""

import re

import ml_dtypes
import numpy as np
import pytest
import test_names
from programs import KINDS
from scipy import special
from support import NUMPY_DTYPES, ROOT, portable

from tensorcli.expr.functions import ATTRIBUTES, CALLED, CONSTANTS, FUNCTIONS, RANDOM, SYNONYMS

RNG = np.random.default_rng(0)
INPUTS = {
    "x": RNG.normal(0, 2, (3, 4)),
    "y": RNG.normal(0, 2, 4),
    "s": np.array([[np.nan, 1.5, -np.inf, 0], [-0.0, np.inf, 2.5, -0.5], [0.25, -1, np.nan, 1]]),
    "n": np.array([[np.nan, 1.5, -3, 0], [4, 4, 2.5, -0.5], [0.25, np.nan, np.nan, 1]]),
    "i": np.array([[-7, 0, 12, 25], [3, -128, 35, 9], [1, 6, 6, -15]]),
    "k": np.array([2, 1, 3, 2]),
    "z": RNG.normal(0, 2, (3, 4)) + 1j * RNG.normal(0, 2, (3, 4)),
}
# The arguments that each group of functions is called with.
CASES = {
    "add subtract multiply divide": ["s, y", "i, k", "z, x"],
    "floor_divide remainder fmod power minimum maximum fmin fmax": ["s, y", "i, k", "x, 2"],
    "float_power logaddexp logaddexp2 arctan2 hypot copysign nextafter heaviside": ["s, y", "i, k"],
    "equal not_equal less less_equal greater greater_equal": ["s, 1", "i, k", "n, s"],
    "logical_and logical_or logical_xor": ["s, i", "x > 0, y > 0"],
    "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm": ["i, k", "i, 6"],
    "invert": ["i", "x > 0"],
    "ldexp": ["s, k", "x, -2"],
    "square negative positive conjugate absolute sign real imag angle sqrt exp log sin cos tanh": ["s", "i", "z"],
    "isnan isinf isfinite ismissing logical_not nan_to_num rint": ["s", "i", "z"],
    "floor ceil trunc relu cbrt exp2 expm1 log2 log10 log1p tan arcsin arccos arctan sinh cosh": ["s", "i"],
    "arcsinh arccosh arctanh degrees radians fabs spacing sigmoid erf sinc signbit isposinf isneginf": ["s", "i"],
    "reciprocal": ["s", "z"],
    "nan_to_num": ["s, nan=9, posinf=8, neginf=-8"],
    "round": ["s", "x, 2", "i, -1", "z, decimals=1"],
    "clip": ["s, -1, y", "i, 0, None", "i, min=-2, max=7"],
    "where": ["x > 0, s, y", "i, k, -1"],
    "isclose allclose": ["s, s", "s, s, equal_nan=True", "x, x + 0.01, atol=0.1", "i, i + 1, 0.1"],
    " ".join(NUMPY_DTYPES): ["k", "abs(x)"],
    "bfloat16 float8_e4m3fn float8_e5m2 int float complex": ["x", "k"],
    "astype": ["x, float32", "i, 'int8'"],
    "sum prod mean var std min max any all count_nonzero argmin argmax median ptp logsumexp": [
        *("x", "n, 0", "i, axis=-1, keepdims=True")
    ],
    "nansum nanprod nanmean nanvar nanstd nanmin nanmax nanargmin nanargmax nanmedian": [
        *("n", "n, 0", "i, axis=-1, keepdims=True")
    ],
    "sum mean var std min max median any count_nonzero logsumexp": ["x.reshape(3, 2, 2), axis=(0, 2)"],
    "sum prod mean var std norm cumsum": ["z", "z, axis=1"],
    "sum mean cumsum": ["float32(x), dtype=float64", "x > 0"],
    "var std nanvar nanstd": ["n, axis=1, ddof=1"],
    "quantile nanquantile": ["x, 0.3", "n, 0.5, axis=1", "i, [0, 0.9, 1], 0, keepdims=True"],
    "percentile nanpercentile": ["x, 30", "n, [25, 75], axis=1"],
    "norm": ["i", "x, 'fro'", "y, 1", "x, inf, 1", "x, -inf, 0", "i, 0, 1", "x, ord=3, axis=0, keepdims=True"],
    "cumsum cumprod nancumsum nancumprod": ["n", "n, 1", "i, axis=0"],
    "softmax log_softmax": ["1000 * x, axis=1", "i, axis=0", "x, axis=None"],
    "sort argsort": ["s, stable=True", "i, 0, kind='stable'", "n, None, 'stable'"],
    "take_along_axis": ["x, argsort(x), 1", "s, k[None] - 2, axis=0", "x, k, None"],
    "unsort": ["sort(x), argsort(x)", "sort(i, 0), argsort(i, 0, 'stable'), axis=0"],
    "argwhere": ["i", "x > 0", "k > 9"],
    "concatenate": ["[x, s]", "(i, x[:, :1]), axis=-1", "[x, y], None", "[y[y > 0], k]"],
    "stack": ["[x, s]", "(y, k), axis=1"],
    "csr_pack csr_unpack": ["i", "s[None]"],
    "csr_resize": ["i, (2, 6)", "csr_pack(x), shape=[4, 1]"],
    "transpose": ["x", "x[None], (2, 0, 1)", "x, axes=(0, 1)"],
    "swapaxes moveaxis": ["x[None], 0, -1"],
    "reshape": ["x, (2, -1)", "x.T, 12"],
    "ravel squeeze flip len array zeros_like ones_like": ["x", "i[:, None]"],
    "array": ["[[1, 2], [3, 4.5]]", "[1, 2], dtype=float32"],
    "squeeze expand_dims flip coord": ["x[None], 0", "x[..., None], axis=-1"],
    "coord": ["x, 0", "x, 1"],
    "broadcast_to": ["y, (2, 3, 4)"],
    "zeros ones": ["3", "x.shape, dtype=int8"],
    "full": ["(2, 3), 1.5", "2, 7, dtype=uint8"],
    "full_like": ["i, 3", "i, 0.5, dtype=float32"],
    "arange": ["5", "9, -3, -2", "0, 1, 0.1", "x.size, dtype=float32"],
}
CALLS = [(name, arguments) for names, cases in CASES.items() for name in names.split() for arguments in cases]
ORACLES = {
    **vars(np),
    **{name: getattr(special, name) for name in ("erf", "expit", "softmax", "log_softmax", "logsumexp")},
    **{name: getattr(ml_dtypes, name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")},
    **{"int": np.int64, "float": np.float64, "complex": np.complex128, "norm": np.linalg.norm},
    "sigmoid": special.expit,
    "fix": np.trunc,  # NumPy deprecates its own, with this in its place
    "ismissing": np.ma.getmaskarray,
    "unsort": lambda a, order, axis=-1: np.take_along_axis(a, np.argsort(order, axis), axis),
    "csr_pack": np.array,
    "csr_unpack": np.array,
    "csr_resize": lambda a, shape: np.pad(a, (0, 9))[: shape[0], : shape[1]],
    "relu": lambda a: np.maximum(a, 0),
    "coord": lambda a, axis: np.indices(a.shape)[axis],
}


def assert_like_numpy(cli, program):
    used = {name: array for name, array in INPUTS.items() if re.search(rf"\b{name}\b", program)}
    for name, array in used.items():
        np.save(name, array)
    expected = portable(np.asarray(eval(program, ORACLES | used)))
    actual = cli.result("eval", program, *(f"{name}.npy" for name in used))
    np.testing.assert_allclose(actual, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize(("name", "arguments"), CALLS)
def test_a_function_agrees_with_numpy(cli, name, arguments):
    assert_like_numpy(cli, f"{name}({arguments})")


@pytest.mark.parametrize("synonym", SYNONYMS)
def test_a_synonym_means_what_it_does_in_numpy(cli, synonym):
    arguments = next(arguments for name, arguments in CALLS if name == SYNONYMS[synonym])
    assert_like_numpy(cli, f"{synonym}({arguments})" if synonym in ORACLES else f"{arguments}.{synonym}()")


@pytest.mark.parametrize(
    "program", [*(f"z.{name}" for name in (*ATTRIBUTES, *CALLED) if name != "dtype"), "k.astype(x.dtype)"]
)
def test_attributes(cli, program):
    assert_like_numpy(cli, program)


def test_every_function_has_a_case():
    called = set(re.findall(r"(\w+)\(", str([KINDS, test_names.PROGRAMS, test_names.ENDINGS])))
    assert {name for name, _ in CALLS} | called & set(FUNCTIONS) | set(RANDOM) == set(FUNCTIONS)


def test_the_manual_lists_exactly_what_there_is():
    page = (ROOT / "docs/language.md").read_text()

    def rows(heading):
        section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")][2:]

    def names(cell):
        return re.findall(r"\w+", " ".join(re.findall(r"`([^`(]*)[^`]*`", cell)))

    assert sorted(name for row in rows("Functions") for name in names(row[0])) == sorted(FUNCTIONS)
    assert {old: new for row in rows("Synonyms") for old, new in zip(*map(names, row), strict=True)} == SYNONYMS
    syntax = {kind.strip(): set(names(cell)) for kind, cell, *_ in rows("Syntax")}
    assert (syntax["Constants"], syntax["Attributes"]) == ({*CONSTANTS}, {*ATTRIBUTES, *CALLED})


@pytest.mark.parametrize("value", [1e-3, 0.1, -7e22])
@pytest.mark.parametrize("program", ["std(x)", "var(x, axis=0)", "nanstd(x if coord(x, 1) else nan, axis=1)"])
def test_a_constant_lane_has_no_spread(cli, value, program):
    np.save("x.npy", np.full((30, 30), value))
    assert not cli.result("eval", program, "x.npy").any()
