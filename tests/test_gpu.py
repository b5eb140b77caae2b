"""What is particular to --device cuda. The comparisons with NumPy are in test_elsewhere.py."""

import sys
from operator import attrgetter

import numpy as np
import pytest
import strict_cupy
from support import assert_same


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


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_subnormals_and_nan_give_the_cpus_indices(cli, install, real):
    if not real:
        install()
    np.save("x.npy", x := np.array([[0, 2e-45, -1e-40, 1e-39], [1, np.nan, 2, np.nan]], "float32"))
    options = "x.npy", "--device", "cuda", "--memory", "4K"
    assert_same(cli.result("where", "-e", "x > 0", *options), np.argwhere(x > 0))
    assert_same(cli.result("argmax", "--axis", 1, *options), x.argmax(1))
    assert_same(cli.result("eval", "argsort(x)", *options), x.argsort(kind="stable"))


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"version": "14.0.1"}, "CuPy 14.0.1 is older than 14.1; install tensorcli[cuda12]"),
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
