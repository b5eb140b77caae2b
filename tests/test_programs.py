"""Products, indexing, sets, joins, neighbours and transforms against NumPy and SciPy, cut into blocks of any size."""

import re
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from programs import KINDS, by_numpy, inputs
from scipy import sparse, stats
from support import assert_same, load, pick, random_limits, sampled, store
from test_missing import save
from threadpoolctl import threadpool_info, threadpool_limits

import tensorcli as tc

PROGRAMS = [program for programs in KINDS.values() for program in programs]


def stored_sparse(rng, array, name):
    sparse.save_npz(f"{name}.npz", sparse.coo_array(array).asformat(pick(rng, ["csr", "csr", "csc", "coo"])))
    return f"{name}.npz"


def check(cli, rng, program, with_sparse=False):
    variables, pipe = inputs(rng, pick(rng, ["float32", "float64", "int32", "int64"])), []
    used = {name: array for name, array in variables.items() if re.search(rf"\b{name}\b", re.sub("'.*?'", "", program))}
    with warnings.catch_warnings(action="ignore"):
        expected = by_numpy(program, used)
    addresses = [
        f"{name}={stored_sparse(rng, it, name) if with_sparse and it.ndim == 2 else store(rng, it, name, pipe)}"
        for name, it in used.items()
    ]
    names = [f"result{place}" for place in range(len(expected))]
    steps, _, last = program.rpartition("; ")
    outputs = [text for name in names for text in ("-o", f"{name}={name}.npz")]
    text = f"{steps}\n{', '.join(names)} = {last}"
    cli("eval", text, *addresses, *outputs, "-fq", *random_limits(rng), stdin=b"".join(pipe))
    for name, wanted in zip(names, expected, strict=True):
        actual = load(f"{name}.npz")
        assert actual.shape == wanted.shape, program
        assert actual.dtype == wanted.dtype or {actual.dtype.kind, wanted.dtype.kind} <= {"i", "u"}, program
        tolerance = 0 if wanted.dtype.kind in "biu" else 100 * np.finfo(wanted.dtype).eps
        scale = np.abs(wanted[np.isfinite(wanted)].astype(complex)).max(initial=1)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * scale, err_msg=program)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.seeds(4)
def test_each_program(cli, rng, program):
    check(cli, np.random.default_rng([rng.integers(1 << 30), PROGRAMS.index(program)]), program)


@pytest.mark.parametrize(
    "program", sampled(it for it in PROGRAMS if re.search(r"\b[abw]\b", it) and "linalg" not in it)
)
@pytest.mark.seeds(3)
def test_each_program_on_sparse_inputs(cli, rng, program):
    check(cli, np.random.default_rng([rng.integers(1 << 30), PROGRAMS.index(program), 1]), program, with_sparse=True)


@pytest.mark.seeds(20)
def test_any_program(cli, rng):
    """For `test_elsewhere.py` to repeat."""
    for kind in KINDS.values():
        check(cli, rng, pick(rng, kind), with_sparse=rng.random() < 0.2)


def run(cli, program, *options, **arrays):
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return cli.result("eval", program, *(f"{name}.npy" for name in arrays), *options)


@pytest.mark.seeds(30)
def test_products_of_integers_are_exact(cli, rng):
    top = 2 ** pick(rng, [5, 11, 24, 29, 31])
    a, b = rng.integers(-top, top, (4, 9)), rng.integers(-top, top, (9, 3))
    program, exact = pick(
        rng, [("a @ b", np.matmul), ("convolve(a[0], b[:, 0])", lambda a, b: np.convolve(a[0], b[:, 0]))]
    )
    expected = exact(a.astype(object), b.astype(object))
    np.save("b.npy", b)
    address = pick(rng, [store, stored_sparse])(rng, a, "a")
    line = "eval", program, f"a={address}", "b.npy", *random_limits(rng)
    if np.abs(expected).max() < 2**63:
        assert cli.result(*line).tolist() == expected.tolist()
    else:
        assert "int64 overflow at [" in cli.fails(*line, "-o", "out.npy")


@pytest.mark.parametrize(("dtype", "result"), [("uint8", "uint64"), ("bool", "int64"), ("float16", "float32")])
def test_narrow_products_are_widened(cli, dtype, result):
    x = np.full((2, 70000), 200).astype(dtype)
    actual = run(cli, "x @ x.T", x=x)
    assert actual.dtype == result
    np.testing.assert_allclose(actual, x.astype("f8") @ x.T.astype("f8"), rtol=1e-5)


@pytest.mark.seeds(10)
def test_threads_do_not_change_a_bit(cli, rng):
    arrays = {"x": rng.standard_normal((20000, 24), "f4"), "k": rng.integers(0, 50, 20000)}
    program = pick(rng, ["x.T @ x", "x @ x[:99].T", "mean(x, 0, by=k)", "cov(x.T)", "linalg.svdvals(x[:999])"])
    one, many = (run(cli, program, "--memory", "8M", "--threads", count, **arrays) for count in (1, 5))
    assert one.tobytes() == many.tobytes()


@pytest.mark.parametrize(
    ("program", "oracle"),
    [
        ("x @ y.T", lambda x, y: np.ma.dot(x, y.T)),
        ("cov(x)", lambda x, y: np.ma.cov(x)),
        ("x[[2, 0, 2]][:, [1, 3]]", lambda x, y: x[[2, 0, 2]][:, [1, 3]]),
        ("x[1] = y[0]; x[[0], [1]] = 5; x[2:]", lambda x, y: x[2:]),
        ("x[1] = y[0]; x[1]", lambda x, y: y[0]),
        ("diff(roll(x, 2, 1))", lambda x, y: np.ma.diff(np.roll(x, 2, 1))),
        ("gradient(x[0])[1:-1]", lambda x, y: (x[0, 2:] - x[0, :-2]) / 2),
        ("convolve(x[0], y[0])", lambda x, y: np.ma.convolve(x[0], y[0], propagate_mask=False)),
        ("sliding_window_view(x[0], 2).mean(1)", lambda x, y: np.ma.stack([x[0, 1:], x[0, :-1]]).mean(0)),
        ("average(x, 1, y + 1)", lambda x, y: np.ma.average(np.ma.masked_where(y.mask, x), 1, (y + 1).filled(0))),
        ("histogram(x, 3)[0]", lambda x, y: np.histogram(x.compressed(), 3)[0]),
        ("bincount(ravel(x))", lambda x, y: np.bincount(x.compressed())),
        ("unique(x)", lambda x, y: np.ma.unique(x)),
        ("searchsorted([1, 4], x)", lambda x, y: np.ma.masked_array(np.searchsorted([1, 4], x.data), x.mask)),
        ("tril(pad(x, 1)[1:-1, 1:-1])", lambda x, y: np.ma.where(np.tri(4, 9, dtype=bool), x, 0)),
    ],
)
def test_missing_cells(cli, rng, program, oracle):
    x, y = (np.ma.masked_array(rng.integers(0, 9, (4, 9), "i2"), rng.random((4, 9)) < 0.25) for _ in range(2))
    actual = cli.result("eval", program, save(x), save(y, "y"), *random_limits(rng))
    np.testing.assert_allclose(actual, np.ma.filled(oracle(x, y).astype("f8"), np.nan), rtol=1e-6)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("x[i]", "index 7 at [2] is out of range for axis 0 of shape (3, 4)"),
        ("x[:, [0, -5]]", "index -5 at [1] is out of range for axis 1"),
        ("x[i] = 0", "index 7 at [2] is out of range"),
        ("x[x[0]]", "an index must hold integers or bools"),
        ("x[[0, 1], [0, 1, 2]]", "write x[ix_(i, j)]"),
        ("x[x > 0] = [1, 2]", "the mask picks 11 places, and there are 2 values"),
        ("x[0] = [1, 2]", "shape (2,) cannot be assigned to elements of shape (4,)"),
        ("y = uint8(x); y[0] -= 1", "uint8 cannot hold -1"),
        ("i[i > 0] += 0.5", "would put floats into int64"),
        ("x[0][0] = 1", "with one index: x[i, j] = y"),
        ("x @ x", "shapes (3, 4) and (3, 4) do not fit a product"),
        ("einsum('ij,jk->iz', x, x.T)", "each letter of 'iz' must be in an input"),
        ("linalg.inv(stack([eye(2), ones((2, 2))]))", "the matrix at [1] is singular"),
        ("linalg.det(x)", "needs square matrices"),
        ("linalg.svd(1 / x)[1]", "svd cannot take the inf at [0, 0]"),
        ("linalg.det(zeros((10**5, 10**5)))", "one matrix of shape (100000, 100000) needs"),
        ("searchsorted(i[::-1], 1)", "is not sorted: it falls after 7 at [0]"),
        ("bincount(-i)", "the least is -7"),
        ("unique(x, return_counts=True)", "these are 2 results"),
        ("np.kron(x, x)", "NumPy's kron is lacking"),
        ("np.linalg.lstsq(x, x)", "NumPy's linalg.lstsq is lacking"),
        ("np.random.normal(0, 1, 3)", "NumPy's random.normal is lacking here; write random(shape), normal(shape)"),
        ("uniqe(x)", "did you mean unique?"),
    ],
)
def test_bad_input_gets_one_error(cli, program, message):
    np.save("x.npy", np.arange(12.0).reshape(3, 4))
    np.save("i.npy", [0, 1, 7])
    assert message in cli.fails("eval", program, "x.npy", "i.npy", "-o", "out.npy")


def test_a_few_rows_read_little(cli, rng, elements_read):
    x, i = rng.random((50000, 64), "f4"), rng.integers(0, 50000, 20)
    np.testing.assert_array_equal(run(cli, "x[i]", x=x, i=i), x[i])
    assert elements_read.get("x.npy", 0) < 4 * x[i].size


@pytest.mark.parametrize("shape", [(300000,), (60000, 5), (3, 60000, 2)])
def test_a_shuffle_beyond_memory_goes_band_by_band(cli, rng, shape):
    x, axis = rng.integers(0, 256, shape, "u1"), shape.index(max(shape))
    x, i = x.repeat(4, axis), rng.integers(0, 4 * max(shape), (150, 200))
    np.savez_compressed("x.npz", x=x) if len(shape) == 2 else np.save("x.npy", x)
    np.save("i.npy", i)
    line = "eval", f"take(x + 0, i, {axis})", "x.npz" if len(shape) == 2 else "x.npy", "i.npy", "--memory", "1M"
    np.testing.assert_array_equal(cli.result(*line), x.take(i, axis))
    assert b"band by band" in cli(*line, "-o", "y.npy", "--explain").out


@pytest.mark.parametrize("layout", ["C", "F"])
def test_chained_stencils_read_their_input_about_once(cli, rng, elements_read, layout):
    step = "x = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) / 4; "
    x = np.asarray(rng.random((1500, 1200), "f4"), order=layout)
    np.testing.assert_array_equal(
        run(cli, step * 20 + "x", "--memory", "100M", x=x), *by_numpy(step * 20 + "x", {"x": x})
    )
    assert elements_read["x.npy"] < 1.3 * x.size


@pytest.mark.parametrize("step", ["x = roll(x, 1) + roll(x, -1)", "x = x + gradient(x)", "x[1:-1] = x[2:] - x[:-2]"])
def test_a_long_chain_does_not_double_its_work_at_each_step(cli, rng, elements_read, step):
    program, x = f"{step}; " * 30 + "x", rng.random(1000)
    np.testing.assert_allclose(run(cli, program, x=x), *by_numpy(program, {"x": x}), rtol=1e-9)
    assert elements_read["x.npy"] < 20 * x.size


def test_the_top_of_a_product_is_found_without_storing_it(cli, rng):
    np.save("q.npy", q := rng.integers(-99, 99, (64, 8)).astype("f4"))
    np.save("x.npy", x := rng.integers(-99, 99, (40000, 8)).astype("f4"))
    line = "sort", "-e", "q @ x.T", "q.npy", "x.npy", "--top", 10, "--indices", "i.npy", "--memory", "16M"
    assert all(step["scratch"] == 0 for step in cli.json(*line, "--explain")["passes"])
    cli(*line)
    np.testing.assert_array_equal(load("i.npy"), np.argsort(-(q @ x.T), stable=True)[:, :10])


@pytest.mark.parametrize("length", [64, 61, 122])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_a_transform_of_a_lane_beyond_memory(cli, rng, monkeypatch, name, length):
    monkeypatch.setattr("tensorcli.ops.fft.WORKING_COPIES", 1 << 17)  # so that 20 points are too many
    x, program = rng.random((2, 70)), f"fft.{name}(x, {length}, norm='ortho')"
    np.testing.assert_allclose(run(cli, program, "--memory", 2048, x=x), *by_numpy(program, {"x": x}), atol=1e-12)


@pytest.mark.parametrize(
    "program",
    [
        "log1p(x[keep] * 1e4 / (x[keep].sum(1, keepdims=True) + 1))",
        "x[rows][:, cols]",
        "x[:, sort(unique(cols))][::2] * 3",
        "x[5:] * rows[5:, None] - 2 * x[:-5]",
        "(x @ x.T).T",
        "x.T @ x",
        "concat([x[keep], x * x])",
    ],
)
def test_sparse_stays_sparse(cli, rng, program):
    """Dense, these would have ten thousand million elements."""
    x = sparse.random_array((100000, 100000), density=2e-6, rng=rng, format="csr")
    arrays = {
        "keep": rng.random(100000) < 0.5,
        "rows": rng.integers(0, 100000, 100000),
        "cols": rng.permutation(100000)[:60000],
    }
    sparse.save_npz("x.npz", x)
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    cli("eval", program, "x.npz", *(f"{name}.npy" for name in arrays), "-o", "y.npz", "--memory", "50M")
    names = {"log1p": lambda it: it.log1p(), "concat": sparse.vstack, "sort": np.sort, "unique": np.unique, "x": x}
    expected = eval(program.replace("sum(1, keepdims=True)", "sum(1)[:, None]"), names | arrays)
    assert abs(sparse.load_npz("y.npz") - expected).max() < 1e-9


def test_a_sparse_tensor_divided_by_zero_is_not_taken_for_sparse(cli):
    sparse.save_npz("x.npz", sparse.csr_array([[1.0, 0], [0, 0]]))
    np.testing.assert_array_equal(cli.result("eval", "sum(x / x.sum(1, keepdims=True), 1)", "x.npz"), [1, np.nan])


@pytest.mark.parametrize(
    ("program", "law"),
    [
        ("random((40, 500), seed=1)", stats.uniform()),
        ("random((40, 500), float32, seed=2)", stats.uniform()),
        ("normal((40, 500), loc=3, scale=2, seed=3)", stats.norm(3, 2)),
        ("integers(-2**62, 2**63 - 1, (40, 500), seed=4)", stats.uniform(-(2.0**62), 3 * 2.0**62)),
        ("integers(10**6, size=(40, 500), seed=5)", stats.uniform(0, 10**6)),
        ("permutation(20000, seed=6)", stats.uniform(0, 20000)),
    ],
)
def test_random_numbers_follow_from_seed_and_shape_alone(cli, program, law):
    values = cli.result("eval", program)
    np.testing.assert_array_equal(cli.result("eval", program, "--memory", "64K", "--threads", 3), values)
    np.testing.assert_array_equal(cli.result("eval", f"{program}.T[::-3]"), values.T[::-3])
    flat = values.ravel().astype("f8")
    assert stats.kstest(flat, law.cdf).pvalue > 1e-3
    assert stats.pearsonr(flat[1:], flat[:-1]).pvalue > 1e-3
    assert "perm" not in program or (np.sort(values) == np.arange(20000)).all()


def test_a_fresh_seed_is_reported(cli):
    first, second = cli.json("eval", "random(9) + normal(9)", "-o", "x.npy")["seeds"]
    assert first != second
    np.testing.assert_array_equal(
        cli.result("eval", f"random(9, seed={first}) + normal(9, seed={second})"), load("x.npy")
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_library_has_the_same_programs(rng, kind):
    names = {name: getattr(tc, name) for name in dir(tc) if name != "len"}
    for program in KINDS[kind]:
        variables = inputs(rng, "float64")
        *steps, last = program.split("; ")
        exec("\n".join(steps), own := names | {name: tc.asarray(it) for name, it in variables.items()})
        results = eval(last, own)
        with warnings.catch_warnings(action="ignore"):
            expected = by_numpy(program, variables)
        for actual, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
            np.testing.assert_allclose(np.asarray(actual), wanted, atol=1e-9, err_msg=program)


def test_the_library_gives_blas_its_threads_back(rng):
    x = rng.random((300, 300))
    with threadpool_limits(2):
        before = threadpool_info()
        u, s, vh = np.linalg.svd(tc.asarray(x))
        np.testing.assert_allclose(np.asarray(u * s @ vh), x, atol=1e-12)
        assert threadpool_info() == before


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_values_on_and_beside_the_edges_of_bins(cli, rng, compiling, dtype, in_a_loop):
    edges = np.linspace(-0.7, 12.3, 101, dtype=dtype)
    x = np.concatenate([edges, np.nextafter(edges, -99), np.nextafter(edges, 99), rng.normal(5, 5, 999)], dtype=dtype)
    x[-3:] = np.nan, np.inf, -np.inf
    with compiling() if in_a_loop else nullcontext([]) as used:
        counts = run(cli, "histogram(x, 100, (-0.7, 12.3))[0]", x=x)
        ranks = run(cli, "searchsorted(edges, x)", x=x, edges=edges)
    assert ("_rank_evenly" in dict(used)) == in_a_loop
    np.testing.assert_array_equal(counts, np.histogram(x, 100, (-0.7, 12.3))[0])
    np.testing.assert_array_equal(ranks, np.searchsorted(edges, x))


@pytest.mark.parametrize(
    "program",
    [
        *("convolve(v, [1 / 3] * 3, 'valid')", "zeros(a.shape[:1] + (2,))", "a[[0, 1] + [2]]", "pad(a, [(1, 1)] * 2)"),
        *("convolve([1, 2, 3], [1, inf])", "convolve([1, 2, 3], [nan, 2, 1], 'same')", "stack([v] * 3)"),
        *("interp([3, -5], [-inf, 1, 2, 4], [5, 0, -inf, 1])", "convolve(a[arange(len(a)) == 1].squeeze(), [1, 2])"),
        *("eye(abs(g).max() + 1)[g]", "a[: argmax(u) + 1]", "roll(v, -argmax(v))", "quantile(v, unique(abs(h)) / 2)"),
        *("r, c = argwhere(a > 0).T; r - c", "linalg.svd(a).S", "delete(u, where(keep))", "repeat(u, keep)"),
        *("searchsorted(uint64([0, 5]), uint64(keep) << 63)", "isin(uint64(keep) << 63, arange(20))"),
    ],
)
def test_lines_that_people_type(cli, rng, program):
    check(cli, rng, program)


def test_a_covariance_of_two_columns_uses_the_rows_that_both_have(cli):
    Path("t.csv").write_text("a,b\n1,1\n2,2\n3,3\nNA,100\n")
    assert cli.result("eval", "cov(x[:, 0], x[:, 1])", "t.csv").tolist() == [[1, 1], [1, 1]]
    assert cli.result("eval", "x.T @ x", "t.csv").tolist() == [[14, 14], [14, 10014]]


def test_the_library_computes_two_unknown_lengths_and_falls_back_on_numpy():
    x = tc.asarray(array := np.arange(12.0).reshape(4, 3))
    np.testing.assert_array_equal(np.asarray(x[x[:, 0] > 2] @ x[x[:, 0] > 2].T), array[1:] @ array[1:].T)
    np.testing.assert_array_equal(np.pad(x, 1, "mean"), np.pad(array, 1, "mean"))
    np.testing.assert_array_equal(array[: np.argmax(x[0])], array[:2])


def test_a_long_rolling_mean(cli, rng):
    x = rng.random(300000)
    expected = np.diff(np.cumulative_sum(x, include_initial=True)[::20000]) / 20000
    np.testing.assert_allclose(
        run(cli, "sliding_window_view(x, 20000).mean(-1)", "--memory", "16M", x=x)[::20000], expected
    )


@pytest.mark.seeds(30)
def test_the_triangle_of_a_product(cli, rng):
    np.save("x.npy", x := rng.integers(-9, 9, (rng.integers(1, 16), 3)))
    name, k, step = pick(rng, ["triu", "tril"]), rng.integers(-8, 8), pick(rng, [1, 3, -2])
    actual = cli.result("eval", f"{name}(x @ x.T, {k})[::{step}, ::{step}]", "x.npy", *random_limits(rng))
    assert_same(actual, getattr(np, name)(x @ x.T, k)[::step, ::step])


@pytest.mark.seeds(60)
def test_weights_that_are_even_along_some_axes(cli, rng):
    shape = tuple(rng.integers(2, 6, 3).tolist())
    x, weights = (
        np.ma.array(rng.integers(1, 9, own).astype(pick(rng, ["f4", "f8", "i2"])), mask=rng.random(own) < share)
        for own, share in [(shape, pick(rng, [0, 0.6])), ([pick(rng, [1, it]) for it in shape], pick(rng, [0, 0.3]))]
    )
    axes = pick(rng, [(0,), (1, 2), (0, 2), (0, 1, 2)])
    given = {"x": tc.asarray(x), "w": tc.asarray(weights)}
    found = tc.evaluate(f"average(x, {axes}, w)", **given).compute(memory=pick(rng, [256, "1G"]))
    terms = x.astype("f8") * weights
    expected = terms.sum(axes) / np.ma.array(np.broadcast_to(weights.data, shape), mask=terms.mask).sum(axes)
    np.testing.assert_allclose(found, np.ma.filled(np.ma.array(expected), np.nan), rtol=1e-6)
