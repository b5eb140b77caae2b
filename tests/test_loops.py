"""Each compiled loop against NumPy, at the lengths where vectors and tiles end; and when loops are compiled at all."""

import numpy as np
import pytest
from support import REALS, assert_same
from test_fusion import awkward, outcome
from test_lazy_imports import loaded_by

import tensorcli
from tensorcli.core import dtypes, loops
from tensorcli.core.budget import Budget
from tensorcli.core.layout import row_major


def values_for(rng, shape, names=(*REALS, "bfloat16")):
    pool = awkward(rng.choice(names))
    if rng.random() < 0.6:
        pool = np.concatenate([pool[: rng.choice([0, 99])], (rng.random(5000) * 120).astype(pool.dtype)])
    values = rng.choice(pool, shape)
    return values if rng.random() < 0.8 else np.take_along_axis(values, comparable(values).argsort(), -1)


def comparable(values):
    with np.errstate(invalid="ignore"):
        return values.astype("f8") if values.dtype.kind not in "biu" else values


def names(used):
    return {name for name, _ in used}


def assert_same_bits(actual, expected):
    actual = np.asarray(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def test_the_language_of_loops():
    @loops.Loop
    def collatz_steps(code, starts, steps, count, *, limit):
        for at in code.range(count):
            value = code.variable(starts[at])
            with code.as_long_as(lambda: value.value > 1):  # noqa: B023
                value.value = code.xp.where(value.value % 2 == 0, value.value // 2, 3 * value.value + 1)
                steps[at] += 1
            with code.when(steps[at] > limit):
                code.give(at)
        return -1

    starts = np.array([1, 6, 27, 7])
    for limit, stop, expected in [(200, -1, [0, 8, 111, 16]), (100, 2, [0, 8, 111, 0])]:
        assert collatz_steps(starts, steps := np.zeros(4, "u1"), 4, limit=limit) == stop
        assert steps.tolist() == expected


@pytest.mark.seeds(60)
def test_transposes(compiling, rng):
    shape = [*rng.choice([2, 3, 7, 8, 17, 40], rng.integers(1, 4))]
    shape.insert(rng.integers(len(shape) + 1), 20_000 // np.prod(shape) + rng.integers(2, 20))
    block = rng.integers(0, 255, shape).astype(rng.choice(["u1", "f2", "i4", "f8"]))
    block = block[:: rng.choice([1, 1, -1])].transpose(np.roll(range(len(shape)), rng.integers(1, len(shape))))
    with compiling() as used:
        assert_same_bits(copy := row_major(np, block), block)
    assert copy.flags.c_contiguous and names(used) == {"_transpose"}


@pytest.mark.seeds(40)
def test_the_sorting_network(compiling, rng):
    width = rng.choice([256, 1024, 1 << 16, *(2 ** rng.uniform(8, 16, 6)).astype(int)])
    x = values_for(rng, (2, width), ["int16", "uint32", "float16", "bfloat16", "float32", "float32"])
    x[0, [0, -1]], falls = [[1, 0], [0, 1]][rng.integers(2)], bool(rng.integers(2))
    x[1, :3] = 0, 1, 0
    order = comparable(x).argsort(stable=True, descending=falls)
    with compiling() as used:
        if rng.random() < 0.5:
            assert_same(np.asarray(tensorcli.argsort(x, descending=falls)), order)
        else:
            assert_same_bits(tensorcli.sort(x, descending=falls), np.take_along_axis(x, order, 1))
    assert "_sort_rows" in names(used)


@pytest.mark.seeds(40)
def test_the_first_few(cli, compiling, rng):
    count, falls = rng.choice([1, 5, 8, 9, 64]), bool(rng.integers(2))
    x = values_for(rng, (5, max(128, 16 * count) + rng.choice([0, 1, 15, 900])), REALS)
    x[0, :: x.shape[1] // 64 + 1][:3] = 0, 1, 0
    np.save("x.npy", x)
    with compiling() as used:
        values = cli.result("sort", "x.npy", "--top" if falls else "--bottom", count, "--indices", "i.npy")
    assert_same(np.load("i.npy"), order := comparable(x).argsort(stable=True, descending=falls)[:, :count])
    assert_same_bits(values, np.take_along_axis(x, order, 1))
    assert "_insert_first" in names(used)


@pytest.mark.seeds(60)
def test_extremes(compiling, rng):
    axis, name = rng.choice([1, 1, 2]), rng.choice(["argmax", "argmin", "nanargmax", "nanargmin"])
    shape = 2, rng.choice([2, 9, 10, 300]), rng.integers(32, 100)
    x = values_for(rng, shape, ["float16", "bfloat16"]) if axis == 2 else values_for(rng, shape)
    numbers = comparable(x)
    if name.startswith("nan"):  # NumPy's own takes NaN for an infinity, which can then win a tie
        order = numbers.argsort(axis, stable=True, descending=name.endswith("max")).take(0, axis)
        expected = np.where((numbers != numbers).all(axis), -1, order)
    else:
        expected = getattr(np, name)(numbers, axis)
    with compiling() as used:
        assert_same(np.asarray(getattr(tensorcli, name)(x, axis)), expected)
    assert names(used) & {"_across_rows", "_along_rows"}


@pytest.mark.seeds(40)
def test_compaction(cli, compiling, rng):
    from scipy import sparse

    x = values_for(rng, (rng.integers(1, 9), rng.choice([64, 65, 127, 1000])), [it for it in REALS if it != "float16"])
    x[rng.random(x.shape) < rng.choice([0, 0.5, 0.99])] = 0
    np.save("x.npy", x)
    with compiling() as used:
        assert_same(cli.result("where", "x.npy", "--values", "values.npy"), np.argwhere(x))
        cli("csr-pack", "x.npy", "-o", "x.npz")
    assert_same_bits(np.load("values.npy"), x[x != 0])
    for member in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(*(getattr(it, member) for it in (sparse.load_npz("x.npz"), sparse.csr_array(x))))
    assert [name for name, _ in used].count("_compact") == 2


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_counting(cli, compiling, rng, dtype):
    np.save("x.npy", x := rng.integers(0, 1 << 16, 1_100_001).astype(dtype))
    with compiling() as used:
        assert_same(cli.result("sort", "x.npy", "--memory", "16M"), np.sort(x))
    assert "_add_counts" in names(used)


def test_llvm_is_loaded_only_for_work_that_repays_it_and_a_budget_that_holds_it(cli):
    program = "eval sum(float16(coord(zeros((2000,{})),1)/7*zeros((2000,1)))>0) --threads 2"
    assert not loaded_by(program.format(100))
    assert loaded_by(program.format(30_000)) == {"llvmlite"}
    assert not loaded_by(program.format(30_000) + " --memory 200M")


def test_llvm_is_charged_to_the_budget():
    assert Budget(400 << 20, 1000).tasks_at_once(1000, 1 << 20) == 300 - (loops.LLVM_BYTES >> 20)
    assert Budget(100 << 20, 1000).tasks_at_once(1000, 1 << 20) == 75


@pytest.mark.seeds(60)
def test_dealing(cli, compiling, monkeypatch, rng):
    monkeypatch.setattr("tensorcli.ops.sort.dealing.SHORTEST", 0)
    dtype, size = rng.choice(["int16", "uint32", "int64", "uint64", "float32", "float64"]), rng.integers(9_000, 30_000)
    x = (
        (rng.random(size) * 30_000).astype(dtype)
        if rng.random() < 0.7
        else rng.integers(0, 256, size * 8, "u1").view(dtype)[:size]
    )
    for value in rng.choice(awkward(dtype), rng.integers(4)):
        x[rng.random(size) < rng.choice([0.001, 0.3])] = value
    np.save("x.npy", x)
    falls, indices = bool(rng.integers(2)), dtype == "int16" or rng.random() < 0.5
    options = [
        "--memory",
        rng.choice(["256K", "300K", "700K"]),
        *["--descending"] * falls,
        *["--indices", "i.npy"] * indices,
    ]
    with compiling():
        values = cli.result("sort", "x.npy", *options)
    order = x.argsort(stable=True, descending=falls)
    assert_same_bits(values, x[order])
    if indices:
        assert_same(np.load("i.npy"), order)


@pytest.mark.parametrize(
    ("kind", "last"), [("even", "_join"), ("many zeros", "_join"), ("a stray", "_deal"), ("clustered", None)]
)
def test_dealing_gives_way_where_its_buckets_would_not_do(cli, compiling, monkeypatch, rng, kind, last):
    monkeypatch.setattr("tensorcli.ops.sort.dealing.SHORTEST", 0)
    monkeypatch.setattr("tensorcli.ops.sort.dealing.PLACES", 64)
    x = rng.standard_normal(30_000)
    x[::2] = {"even": x[::2], "clustered": 1 + x[::2] / 1e9}.get(kind, 0)
    x[-1] = 1e-320 if kind == "a stray" else 1
    np.save("x.npy", x)
    with compiling() as used:
        assert_same_bits(cli.result("sort", "x.npy", "--memory", "400K"), np.sort(x))
    assert [None, *(name for name, _ in used if name in ("_deal", "_join"))][-1] == last


EVERY_KIND = [
    *("x * x + 1", "x[x != x[0, 0]]", "csr_unpack(csr_pack(x))", "csr_unpack(csr_pack(x)[::2, 5:100])", "argwhere(x)"),
    *("sort(x)", "argsort(x, axis=0)", "argmax(x, axis=0)", "argmin(x, axis=1)", "x.T", "sum(x, axis=0)"),
]


@pytest.mark.parametrize("name", [*dtypes.NUMPY_NAMES, *dtypes.ML_NAMES])
def test_no_dtype_gets_a_loop_that_cannot_take_it(cli, compiling, rng, name):
    x = (rng.integers(1, 5, (70, 300)) * (rng.random((70, 300)) < 0.3)).astype("f4").astype(dtypes.named(name))
    for program in EVERY_KIND:
        expected = outcome(program, x=x)
        with compiling():
            assert outcome(program, x=x) == expected, program


def test_a_sparse_file_of_complex_numbers_is_cropped(cli, compiling, rng):
    from scipy import sparse

    sparse.save_npz("x.npz", x := sparse.random_array((70, 300), density=0.3, format="csr", dtype="c8", rng=rng))
    with compiling() as used:
        cli("csr-resize", "x.npz", "--shape", "60,100", "-o", "y.npz")
    assert_same(sparse.load_npz("y.npz").toarray(), x.toarray()[:60, :100])
    assert "_filter" in names(used)
