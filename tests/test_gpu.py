"""What is particular to --device cuda. The comparisons with NumPy are in test_elsewhere.py."""

import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support import REALS, assert_same
from test_functions import CALLS, assert_like_numpy

from tensorcli.core import dtypes
from tensorcli.execute import like_numpy
from tensorcli.execute.cuda import Cuda
from tensorcli.execute.like_numpy import LikeNumpy


@pytest.fixture
def calls(monkeypatch):
    """How often a block went to the GPU, how often the CPU had to redo one, and how many of our kernels ran."""
    counts, compute, for_each = Counter(), Cuda.compute, LikeNumpy.for_each

    def counted(device, work, kind):
        return compute(device, lambda place: counts.update([place.name]) or work(place), kind)

    monkeypatch.setattr(Cuda, "compute", counted)
    monkeypatch.setattr(LikeNumpy, "for_each", lambda *given: counts.update(["kernels"]) or for_each(*given))
    return counts


@pytest.mark.gpu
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
def test_each_operation_reaches_the_device_only_when_asked(cli, rng, calls, command):
    np.save("x.npy", x := rng.standard_normal((40, 50), "float32"))
    np.save("order.npy", x.argsort())
    cli(*command)
    assert not calls
    cli(*command, "--device", "cuda", "-f", "--json")
    assert calls["cuda"] and not calls["cpu"]


@pytest.mark.gpu
@pytest.mark.parametrize("command", [["convert", "x.npy", "-o", "y.h5"], ["diff", "x.npy", "x.npy"]])
def test_blocks_that_the_device_would_only_hand_back_stay_here(cli, calls, command):
    np.save("x.npy", np.ones(100))
    cli(*command, "--device", "cuda")
    assert not calls


@pytest.mark.gpu
def test_a_run_is_one_kernel_and_its_faults_are_the_cpus(cli, calls):
    np.save("x.npy", x := np.array([1e-40, 0.25, 3, 200], "f4"))
    result = cli.result("eval", "where(x > 0.5, x * 2 + 1, sqrt(x))", "x.npy", "--device", "cuda")
    assert_same(result, np.where(x > 0.5, x * 2 + 1, np.sqrt(x)))
    assert calls == {"cuda": 1, "kernels": 1}
    assert "at [3]" in cli.fails("eval", "uint8(x * 2)", "x.npy", "-o", "y.npy", "--device", "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "program",
    [
        *("x @ x.T", "x.T @ x", "top_k(x[:3] @ x.T, 2)[1]", "sum(x, 0)", "nanmax(x, 0)", "std(x.reshape(2, -1, 3), 1)"),
        *("sum(x, 0, by=k)", "max(x, 0, by=k)", "min(x.T, 1, by=k)", "bincount(k)", "any(x > 3, 0, by=k)"),
        *("abs(rfft(x))", "fft(x, axis=0)", "irfft(rfft(x))"),
    ],
)
def test_heavy_jobs_run_there(cli, rng, calls, program):
    np.save("x.npy", rng.standard_normal((601, 6), "f4")), np.save("k.npy", rng.choice([0, 1, 4], 601))
    expected, actual = (cli.result("eval", program, "x.npy", "k.npy", "--device", it) for it in ("cpu", "cuda"))
    np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max(), strict=True)
    assert calls["cuda"] and not calls["cpu"]


@pytest.mark.gpu
@pytest.mark.parametrize(("room", "is_left_to_the_cpu"), [(700, False), (10, True)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sort_that_finds_no_memory_goes_on_in_pieces(cli, rng, calls, monkeypatch, dtype, room, is_left_to_the_cpu):
    import cupy

    def sort(keys, usual=cupy.sort):
        if keys.size > room:
            raise MemoryError("std::bad_alloc")
        return usual(keys)

    monkeypatch.setattr(cupy, "sort", sort)
    monkeypatch.setattr(like_numpy, "LEAST_SORTED", 100)
    np.save("x.npy", x := rng.standard_normal((3, 1000)).round(1).astype(dtype))
    assert_same(cli.result("sort", "x.npy", "--device", "cuda"), np.sort(x, stable=True))
    assert calls["cuda"] and bool(calls["cpu"]) == is_left_to_the_cpu


@pytest.mark.parametrize("program", ["exp(x)", "softmax(x)", "float32(exp(float64(x)))", "(x + 200) * 1e-22 * 1e-22"])
@pytest.mark.gpu
def test_a_subnormal_result_is_not_zero(cli, program):
    np.save("x.npy", np.array([0, -95], "float32"))
    assert cli.result("eval", f"{program} > 0", "x.npy", "--device", "cuda").all()


@pytest.mark.gpu
def test_subnormals_and_nan_give_the_cpus_indices(cli):
    np.save("x.npy", x := np.array([[0, 2e-45, -1e-40, 1e-39], [1, np.nan, 2, np.nan]], "float32"))
    options = "x.npy", "--device", "cuda", "--memory", "4K"
    assert_same(cli.result("where", "-e", "x > 0", *options), np.argwhere(x > 0))
    assert_same(cli.result("argmax", "--axis", 1, *options), x.argmax(1))
    assert_same(cli.result("eval", "argsort(x)", *options), x.argsort(kind="stable"))


@pytest.mark.parametrize("name", dict(CALLS))
@pytest.mark.gpu
def test_a_function_agrees_with_numpy(cli, monkeypatch, name):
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
    *(
        "a / -0.0",
        "signbit(a * -0.0)",
        "a // b",
        "a % 7",
        "a >> b",
        "(a * inf) ** 0.5",
        "a if a > b else b",
        "a > 0.5",
        "a < int64(b)",
        "uint64(abs(a)) > b",
        "argsort(a, 0)",
        "max(maximum(a, b), 0)",
    ),
]
ROUNDED = [
    *(f"{name}(a, b)" for name in ("power", "logaddexp", "logaddexp2", "arctan2", "hypot")),
    *(f"{name}(a)" for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "sigmoid", "degrees")),
    *(f"{arc}{name}{h}(a)" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
    *(f"{name}(a, 1)" for name in ("sum", "nanmean", "nanstd", "cumsum", "cumprod", "softmax", "logsumexp")),
    *("a ** 3", "a ** 0.5", "norm(a, axis=1)"),
]


@pytest.mark.parametrize("program", EXACT + ROUNDED)
@pytest.mark.gpu
def test_edges_give_what_they_do_on_the_cpu(cli, monkeypatch, program):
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


def unusable_cupy(version="14.3.0", driver=12080, failure=None):
    def device_count():
        raise RuntimeError(failure)

    runtime = SimpleNamespace(
        driverGetVersion=lambda: driver, getDeviceCount=device_count, CUDARuntimeError=RuntimeError
    )
    return SimpleNamespace(__version__=version, cuda=SimpleNamespace(runtime=runtime))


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
def test_what_is_missing_is_named_and_auto_does_without(cli, monkeypatch, machine, message):
    for name in ("cupy", "cupyx"):
        monkeypatch.setitem(sys.modules, name, machine and unusable_cupy(**machine))
    assert message in cli.fails("eval", "1 + 1", "--device", "cuda")
    assert cli.json("eval", "1 + 1", "--device", "auto")["device"] == "cpu"
