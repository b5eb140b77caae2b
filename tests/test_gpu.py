"""What is particular to --device cuda. The comparisons with NumPy are in test_elsewhere.py."""

import sys
from operator import attrgetter

import numpy as np
import pytest
import strict_cupy
from support import REALS, assert_same, sampled
from test_functions import CALLS, assert_like_numpy

from tensorcli.core import dtypes


@pytest.fixture
def install(monkeypatch):
    def install(**machine):
        strict_cupy.transfers.clear()
        for name, module in strict_cupy.modules(**machine).items():
            monkeypatch.setitem(sys.modules, name, module)

    return install


@pytest.mark.parametrize(
    "command",
    [
        ["sort", "x.npy", "--indices", "i.npy", "-o", "out.npy"],
        ["sort", "x.npy", "--flat", "--memory", "64K", "-o", "out.npy"],
        ["unsort", "x.npy", "--indices", "order.npy", "-o", "out.npy"],
        ["argmax", "x.npy", "--axis", "0", "-o", "out.npy"],
        ["where", "-e", "x > 0", "x.npy", "-o", "out.npy"],
        ["csr-pack", "x.npy", "-o", "out.npz"],
        ["eval", "softmax(x) if x > 0 else x - mean(x)", "x.npy", "-o", "out.npy"],
    ],
)
def test_each_operation_reaches_the_device_only_when_asked(cli, rng, install, command):
    install()
    np.save("x.npy", x := rng.standard_normal((40, 50), "float32"))
    np.save("order.npy", x.argsort())
    cli(*command)
    assert not strict_cupy.transfers
    cli(*command, "--device", "cuda", "-f", "--json")
    assert strict_cupy.transfers["up"] and strict_cupy.transfers["down"]


@pytest.mark.parametrize("command", [["convert", "x.npy", "-o", "y.h5"], ["diff", "x.npy", "x.npy"]])
def test_blocks_that_the_device_would_only_hand_back_stay_here(cli, install, command):
    install()
    np.save("x.npy", np.ones(100))
    cli(*command, "--device", "cuda")
    assert not strict_cupy.transfers


@pytest.mark.parametrize("program", ["exp(x)", "softmax(x)", "float32(exp(float64(x)))", "(x + 200) * 1e-22 * 1e-22"])
def test_a_subnormal_result_is_not_zero(cli, gpu, program):
    np.save("x.npy", np.array([0, -95], "float32"))
    assert cli.result("eval", f"{program} > 0", "x.npy", "--device", "cuda").all()


def test_subnormals_and_nan_give_the_cpus_indices(cli, gpu):
    np.save("x.npy", x := np.array([[0, 2e-45, -1e-40, 1e-39], [1, np.nan, 2, np.nan]], "float32"))
    options = "x.npy", "--device", "cuda", "--memory", "4K"
    assert_same(cli.result("where", "-e", "x > 0", *options), np.argwhere(x > 0))
    assert_same(cli.result("argmax", "--axis", 1, *options), x.argmax(1))
    assert_same(cli.result("eval", "argsort(x)", *options), x.argsort(kind="stable"))


@pytest.mark.parametrize("name", sampled(dict(CALLS)))
def test_a_function_agrees_with_numpy(cli, gpu, monkeypatch, name):
    monkeypatch.setenv("TENSORCLI_DEVICE", "cuda")
    for arguments in (arguments for called, arguments in CALLS if called == name):
        assert_like_numpy(cli, f"{name}({arguments})")


def edges(dtype):
    """The values at which two implementations are most likely to part."""
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.tiny, 1e-3, 0.5, 1, 1.5, 2, 2.5, 3, 20, 100, 1000, info.max, np.inf, np.nan]
        return np.array([*sizes, *np.negative(sizes)], dtype)
    least, greatest = dtypes.limits(np.dtype(dtype))
    numbers = [least, least + 1, -3, -1, 0, 1, 2, 7, greatest // 2 + 1, greatest - 1, greatest]
    return np.array([number for number in numbers if least <= number <= greatest], dtype)


EXACT = [
    *(f"a {symbol} b" for symbol in ("+", "-", "*", "/", "<", "==", "&", "^", "and")),
    *(f"{name}(a, b)" for name in ("minimum", "maximum", "fmin", "fmax", "copysign")),
    *(f"{name}(a)" for name in ("abs", "negative", "sqrt", "floor", "rint", "signbit", "isfinite", "invert", "bool")),
    *(f"{name}(a)" for name in ("int8", "uint32", "int64", "uint64", "float16", "float32", "float64")),
    *(f"{name}(a, 1)" for name in ("max", "nanmin", "argmin", "nanargmax", "any", "count_nonzero", "median")),
    *("a if a > b else b", "a > 0.5", "a < int64(b)", "uint64(abs(a)) > b", "argsort(a, 0)", "max(maximum(a, b), 0)"),
]
ROUNDED = [
    *(f"{name}(a, b)" for name in ("power", "logaddexp", "logaddexp2", "arctan2", "hypot")),
    *(f"{name}(a)" for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "sigmoid", "degrees")),
    *(f"{arc}{name}{h}(a)" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
    *(f"{name}(a, 1)" for name in ("sum", "nanmean", "nanstd", "cumsum", "cumprod", "softmax", "logsumexp")),
    *("a ** 3", "a ** 0.5", "norm(a, axis=1)"),
]


@pytest.mark.parametrize("program", sampled(EXACT + ROUNDED))
def test_edges_give_what_they_do_on_the_cpu(cli, gpu, monkeypatch, program):
    monkeypatch.delenv("TENSORCLI_TRACEBACK", raising=False)
    for dtype in REALS if program in EXACT else ["uint8", "int64", "float16", "float32", "float64"]:
        values = edges(dtype)
        np.save("a.npy", np.broadcast_to(values[:, None], (len(values), len(values))))
        np.save("b.npy", values)
        cpu, cuda = (
            cli.run("eval", program, "a.npy", "b.npy", "-fqo", f"{device}.npy", "--device", device)
            for device in ("cpu", "cuda")
        )
        assert cuda == cpu, dtype
        if not cpu.status:
            actual, expected = np.load("cuda.npy"), np.load("cpu.npy")
            if program in EXACT or expected.dtype.kind != "f":
                np.testing.assert_array_equal(actual, expected, dtype, strict=True)
            else:
                np.testing.assert_allclose(
                    actual, expected, 8 * np.finfo(expected.dtype).eps, err_msg=dtype, strict=True
                )


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"version": "14.0.1"}, "CuPy 14.0.1 is older than 14.3; install tensorcli[cuda12]"),
        ({"driver": 0}, "there is no NVIDIA driver"),
        ({"failure": "cudaErrorNoDevice: no CUDA-capable device is detected"}, "no GPU is visible"),
        ({"failure": "cudaErrorInsufficientDriver"}, "update the driver"),
        (None, "CuPy is not installed; install tensorcli[cuda12] or tensorcli[cuda13]"),
    ],
)
def test_what_is_missing_is_named_and_auto_does_without(cli, install, monkeypatch, machine, message):
    install(**machine) if machine else monkeypatch.setitem(sys.modules, "cupy", None)
    assert message in cli.fails("eval", "1 + 1", "--device", "cuda")
    assert cli.json("eval", "1 + 1", "--device", "auto")["device"] == "cpu"


def test_the_stand_in_is_strict():
    cupy = strict_cupy.modules()["cupy"]
    array = cupy.asarray(np.arange(3, dtype="uint8"))
    for misuse in [
        lambda: np.asarray(array),
        lambda: np.sum(np.ones(3) + array),
        lambda: array + np.ones(3),
        lambda: array[np.array([0])],
        lambda: array.max(initial=0),
        lambda: array < -1,
        lambda: cupy.maximum.reduce(array),
        lambda: cupy.asarray(np.ones(3, ">f4")),
    ]:
        with pytest.raises((TypeError, AttributeError, OverflowError)):
            misuse()


def test_the_stand_in_offers_only_what_cupy_has():
    cupy = pytest.importorskip("cupy")  # it imports without a driver
    for owner, calls in ((cupy, strict_cupy.FUNCTIONS), (cupy.ndarray, strict_cupy.METHODS)):
        for name, parameters in calls.items():
            assert set(parameters.split()) <= set(strict_cupy.parameters_of(getattr(owner, name))), name
    assert all(isinstance(getattr(cupy, name), cupy.ufunc) for name in strict_cupy.UFUNCS)
    attrgetter(*strict_cupy.ATTRIBUTES, "get")(cupy.ndarray)
    attrgetter(*strict_cupy.SCALAR_TYPES, "cuda.Stream.ptds.__enter__", "cuda.memory.OutOfMemoryError")(cupy)
    attrgetter(*vars(strict_cupy.modules()["cupy"].cuda.runtime))(cupy.cuda.runtime)
    for name in strict_cupy.UFUNCS:
        if name not in ("add", "multiply"):
            with pytest.raises(NotImplementedError):
                getattr(cupy, name).reduce(None)
