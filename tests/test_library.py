"""`import tensorcli`: the same answers as NumPy and the command line, with nothing done to the caller's process."""

import gc
import operator
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse
from support import NUMPY_DTYPES, assert_same, load, pick, portable, random_shape, random_tensor, store
from test_expressions import oracle, random_term
from test_functions import CALLS, INPUTS

import tensorcli as tc
from tensorcli.ir.temporary import Temporary

NAMES = {name: getattr(tc, name) for name in dir(tc)}


@pytest.mark.parametrize(("name", "arguments"), dict(CALLS).items())
def test_each_function_is_that_of_the_language(name, arguments):
    arrays = {key: tc.asarray(array) for key, array in INPUTS.items()}
    program = f"{name}({arguments})"
    assert_same(portable(np.asarray(eval(program, NAMES | arrays))), tc.evaluate(program, **INPUTS))


@pytest.mark.seeds(60)
def test_random_programs_agree_with_numpy(cli, rng):
    shape = random_shape(rng, least_rank=1, empty=False)
    variables = {name: np.asarray(rng.integers(-3, 4, shape), "float64") for name in "ab"}
    arrays = {name: tc.open(store(rng, array, name)) for name, array in variables.items()}
    program = random_term(rng, variables, int(rng.integers(1, 4)), rounded=True)
    try:
        result = eval(program, NAMES | arrays)
    except tc.Error as error:
        assert "would pair every element" in str(error)
        return
    expected = oracle(program, variables)
    tc.save(result, "out.npy", memory=pick(rng, [2048, "1G"]), threads=pick(rng, [1, 3]))
    for actual in (load("out.npy"), np.asarray(result)):  # twice, as some inputs can be read only once
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-12, strict=True, err_msg=program)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor", "lt", "ne"],
)
def test_operators_work_from_either_side(name):
    function, a, b = getattr(operator, name), np.array([1, 2, 3]), np.array([3, 2, 1])
    for left, right in ((tc.asarray(a), b), (a, tc.asarray(b)), (2, tc.asarray(b)), (tc.asarray(a), [3, 2, 1])):
        result = function(left, right)
        assert isinstance(result, tc.Array)
        assert_same(np.asarray(result), function(np.asarray(left), np.asarray(right)))


@pytest.mark.seeds(10)
def test_an_array_comes_back_as_it_went_in(rng):
    array = random_tensor(rng, random_shape(rng), pick(rng, NUMPY_DTYPES))
    given = array.astype(array.dtype.newbyteorder(), order=pick(rng, "CF"))
    assert_same(back := np.asarray(tc.asarray(given)), array)
    assert not np.shares_memory(back, given)


def test_nothing_is_read_until_it_is_needed(cli, elements_read):
    np.save("x.npy", x := np.arange(12.0).reshape(3, 4))
    lazy = tc.open(Path("x.npy"))
    picked = np.sqrt(lazy[lazy > 2]) - np.mean(lazy.T, axis=0)[0]
    assert (picked.dtype, picked.ndim, np.shape(lazy), tc.explain(picked)["depends_on"] != []) == (
        "f8",
        1,
        (3, 4),
        True,
    )
    assert repr(lazy) and repr(picked) and not elements_read
    assert len(picked) == 9 and float(picked[0]) == 3**0.5 - 1.5
    assert np.array_equal(lazy, x) and np.add.reduce(lazy).tolist() == x.sum(0).tolist()


def test_sparse_and_masked_arrays(cli):
    matrix = sparse.random_array((50, 30), density=0.1, rng=0)
    tc.save(tc.csr_resize(tc.asarray(matrix) * 2, (40, 35)), "small.npz")
    assert_same(sparse.load_npz("small.npz").toarray(), np.pad(2 * matrix.toarray()[:40], ((0, 0), (0, 5))))
    gappy = tc.asarray(np.ma.array([1, 50, 3], mask=[0, 1, 0]))
    assert gappy.mean().item() == 2 and not gappy[1]
    np.testing.assert_array_equal(gappy, [1, np.nan, 3])


def test_saving_takes_the_options_of_the_command_line(cli):
    x = tc.arange(6).reshape(2, 3)
    tc.save([x, x.sum(axis=0)], ["a.h5:/x", "a.h5:/sum"], dtype=np.float32, compress=True, memory="1M")
    with h5py.File("a.h5") as file:
        assert (file["x"].compression, file["sum"].dtype, file["sum"][()].tolist()) == ("gzip", "f4", [3, 5, 7])
    tc.save(x, "table", to="csv")
    assert tc.evaluate("x + k", x="table", k=1).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_an_array_keeps_its_values_when_its_file_is_replaced(cli):
    np.save("x.npy", np.float32([1, 2]))
    old = tc.open("x.npy")
    tc.save(old * np.float64(2), "x.npy", force=True)
    assert_same(load("x.npy"), np.float32([2, 4]))
    assert old.tolist() == [1, 2]
    with pytest.raises(tc.Error, match="was replaced after"):
        tc.save(old + 1, "x.npy", force=True)
    new = tc.open("x.npy")
    np.save("x.npy", np.zeros(3))
    with pytest.raises(tc.Error, match="was changed"):
        new.tolist()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("open('gone.npy')", "no such file"),
        ("open(3)", "an address is text"),
        ("open('x.npy', force=True)", "no option force"),
        ("save(x, 'x.npy')", "already exists"),
        ("save(x, 'y.npy', memry=1)", "did you mean memory"),
        ("save(x, 'y.npy', memory='lots')", "not a size"),
        ("save(x, 'y.npy', threads=0)", "threads must be"),
        ("save(x, 'y.npy', force='no')", "True or False"),
        ("save([x], ['y.npy', 'z.npy'])", "the same length"),
        ("save(x // 0, 'new/y.npy')", "division by zero"),
        ("asarray(['a'])", "holds text"),
        ("asarray([[1], [2, 3]])", "one length"),
        ("evaluate('x + nosuch', x=x)", "unknown name"),
        ("sort(x, axes=0)", "unexpected keyword"),
        ("x + x[:2]", "do not broadcast"),
        ("x + object", "expected a tensor"),
        ("zeros((10**7, 10**7)).compute()", "use tc.save"),
        ("save([x, x], 'y.npy')", "the same length"),
        ("x[7]", "out of range"),
        ("1 if x > 0 else 0", "not one number"),
    ],
)
def test_a_failure_is_an_error_and_leaves_nothing(cli, call, cause):
    np.save("x.npy", np.arange(3))
    with pytest.raises(tc.Error, match=cause):
        eval(call, NAMES | {"x": tc.open("x.npy")})
    assert os.listdir() == ["x.npy"]


def test_numbers_that_are_left_out_are_a_python_warning(cli):
    Path("t.csv").write_text("name,n\na,1\nb,2\nTotal,3\n")
    with pytest.warns(UserWarning, match="t.csv"):
        assert tc.open("t.csv").sum().item() == 3


def test_it_leaves_the_process_as_it_was(cli):
    code = """
import logging, os, resource, signal, sys, threading, warnings, gc
import numpy as np, h5py, scipy.sparse
def state():
    return (dict(os.environ), np.geterr(), np.getbufsize(), [*map(signal.getsignal, signal.valid_signals())],
            resource.getrlimit(resource.RLIMIT_NOFILE), [*warnings.filters], gc.get_threshold(), sys.unraisablehook,
            threading.active_count(), os.getcwd(), sys.getrecursionlimit())
np.seterr(all="raise"), np.savetxt("t.csv", np.eye(300)), resource.setrlimit(resource.RLIMIT_NOFILE, (200, 400))
before = state()
import tensorcli as tc
for path in ("a.h5", "a.npz", "a.safetensors"):
    tc.save(tc.sort(1 / tc.open("t.csv"), axis=None), path, memory="1M", threads=2)
    assert np.asarray(tc.evaluate("log(x - 1)", x=path))[0] == -np.inf
assert state() == before and not {"click", "rich"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_threads_share_arrays_and_files(cli, rng):
    x = rng.random((200, 300))
    np.savez_compressed("x.npz", x=x), np.savetxt("x.csv", x)
    shared = tc.open("x.npz")

    def work(number):
        own = shared + tc.open("x.csv") * number
        tc.save(tc.sort(own[own > 0.5]), f"out.h5:/{number}", memory="1M", threads=2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    for number in range(8):
        assert_same(load(f"out.h5:/{number}"), np.sort((own := x + x * number)[own > 0.5]))


@pytest.mark.skipif(sys.platform != "linux", reason="counts as Linux does")
def test_files_and_memory_are_let_go_with_their_arrays(cli):
    def held():
        for path in ("x.npy", "x.h5", "x.npz"):
            tc.save(tc.arange(5000.0), path, force=True)
            x = tc.open(path)
            np.asarray(tc.sort(x[x > 9] - x.mean()).compute(memory="16K"))
        del x
        descriptors = len(os.listdir("/proc/self/fd"))
        gc.collect()
        return descriptors, sum(str(type(it).__module__).startswith("tensorcli.") for it in gc.get_objects())

    gc.collect()
    assert held() == held() == held()


@pytest.mark.parametrize(
    "program",
    [
        *("sort(x, None)", "argsort(x, None)", "median(x)", "unique(x)", "sort(x, 0)", "x[x > 0.5]", "x.T @ x"),
        *("x[permutation(len(x), seed=1)]", "mean(x, 0, by=int(x[:, 0] * 9))", "csr_pack(x).T", "cumsum(x - mean(x))"),
    ],
)
@pytest.mark.parametrize("memory", ["64K", "4M"])
def test_temporaries_go_without_the_collector(cli, rng, program, memory):
    def temporaries():
        return sum(type(it) is Temporary for it in gc.get_objects())

    np.save("x.npy", rng.random((1500, 20)))
    gc.disable()
    try:
        before = temporaries()
        tc.save(tc.evaluate(program, x="x.npy"), "y.npz", memory=memory)
        assert temporaries() == before
    finally:
        gc.enable()


def test_long_chains_of_operations():
    x = np.arange(6.0).reshape(2, 3)
    packed = appended = tc.asarray(x)
    for _ in range(60):
        packed = tc.csr_unpack(tc.csr_pack(packed + 1))
    for _ in range(600):
        appended = tc.concatenate([appended, x[:1]])
    assert_same(np.asarray(packed), x + 60)
    assert_same(np.asarray(appended), np.concatenate([x, *[x[:1]] * 600]))


def test_numpy_and_python_take_an_array_as_one_of_theirs(rng):
    lazy, q = tc.asarray(x := rng.random((4, 6))), np.linspace(0, 1, 3)
    np.testing.assert_allclose(np.quantile(lazy, q, axis=0), np.quantile(x, q, axis=0))
    np.testing.assert_allclose(tc.percentile(lazy, tc.arange(0, 101, 50)), np.quantile(x, q))
    assert (lazy.reshape(np.array([3, 8])).shape, f"{round(lazy.sum(), 2):.3f}") == ((3, 8), f"{x.sum():.2f}0")
    assert_same(np.asarray(tc.asarray(sparse.dok_array(x))), x)
    assert len(tc.explain([lazy + 1, lazy * 2])["passes"]) == 1
    for change in (lambda: np.copyto(lazy, 0), lambda: np.add.at(lazy, 0, 1), lambda: np.add(x, 1, out=lazy)):
        with pytest.raises((ValueError, tc.Error), match=r"read-only|cannot be changed"):
            change()


def test_any_byte_but_zero_is_true():
    x = np.arange(4, dtype="u1").view(bool)
    assert np.asarray(tc.evaluate("uint8(x) * 2 + 1", x=x)).tolist() == [1, 3, 3, 3]


def test_a_dtype_of_ml_dtypes_that_is_not_offered_is_refused():
    import ml_dtypes

    with pytest.raises(tc.Error, match="int4, which tensorcli does not compute on"):
        tc.asarray(np.zeros(3, ml_dtypes.int4))
