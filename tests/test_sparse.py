import gzip
import os
import warnings

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse
from support import (
    DTYPES,
    assert_same,
    load,
    npy_bytes,
    pick,
    portable,
    random_limits,
    random_output,
    random_tensor,
    store,
)


def random_dense(rng, dtype="float64", rank=None):
    shape = [pick(rng, [1, 2, 3, 5, 9, 20]) for _ in range(rank or pick(rng, [2, 2, 3]))]
    values = rng.integers(-4, pick(rng, [0, 5]), shape).astype(dtype)
    return values * (rng.random(shape) < pick(rng, [0, 0.1, 0.5, 1])).astype(dtype) + 0


def save_members(path, indptr, indices, data, shape, format="csr"):
    np.savez(path, indptr=indptr, indices=indices, data=data, shape=shape, format=format.encode())


def store_sparse(rng, dense, name="x"):
    """In a random layout, perhaps with its entries shuffled and split into duplicates."""
    matrix = sparse.csr_array(dense.reshape(-1, dense.shape[-1]))
    layout = pick(
        rng, ["csr", "messy", "h5", "csc", "h5csc"] + ["coo", "dia", "bsr", "10x", "mtx", "mat"] * (dense.ndim == 2)
    )
    batch = {"dense_shape": dense.shape} if dense.ndim == 3 else {}
    if layout in ("mtx", "mat"):
        scipy.io.mmwrite(f"{name}.mtx", matrix) if layout == "mtx" else scipy.io.savemat(f"{name}.mat", {"m": matrix})
        return f"{name}.{layout}"
    if layout in ("coo", "dia", "bsr"):
        sparse.save_npz(f"{name}.npz", matrix.asformat(layout), compressed=rng.random() < 0.5)
        return f"{name}.npz"
    format = "csc" if layout in ("csc", "h5csc", "10x") else "csr"
    matrix = matrix.asformat(format)
    members = {"indptr": matrix.indptr, "indices": matrix.indices, "data": matrix.data}
    if layout == "messy":
        order = np.lexsort((rng.random(2 * matrix.nnz), np.repeat(matrix.tocoo().row, 2)))
        halves = np.stack([matrix.data - 1, np.ones_like(matrix.data)], 1).reshape(-1)
        members = {"indptr": 2 * matrix.indptr, "indices": np.repeat(matrix.indices, 2)[order], "data": halves[order]}
    if layout in ("csr", "csc", "messy"):
        save = pick(rng, [np.savez, np.savez_compressed])
        save(f"{name}.npz", **members, **batch, shape=matrix.shape, format=format.encode())
        return f"{name}.npz"
    with h5py.File(f"{name}.h5", "w") as file:
        group = file.create_group("matrix")
        group.update(members | ({"shape": matrix.shape} if layout == "10x" else {}))
        if layout != "10x":
            group.attrs.update({"encoding-type": f"{format}_matrix", "shape": matrix.shape, **batch})
    return f"{name}.h5"


def paddle_members(dense):
    matrices = [
        sparse.csr_array(matrix) for matrix in dense.reshape(np.prod(dense.shape[:-2], dtype=int), *dense.shape[-2:])
    ]
    return [np.concatenate([getattr(m, key) for m in matrices] or [[]]) for key in ("indptr", "indices", "data")]


def assert_canonical(path):
    matrix = sparse.load_npz(path)
    matrix.check_format(full_check=True)
    assert matrix.format == "csr"
    assert matrix.has_canonical_format
    assert (matrix.data != 0).all()


@pytest.mark.seeds(100)
def test_pack_is_what_scipy_opens(cli, rng):
    shape = [pick(rng, [0, 1, 2, 3, 5, 9, 40]) for _ in range(2)] if rng.random() < 0.6 else rng.integers(0, 5, 3)
    dense, pipe = random_tensor(rng, tuple(shape), pick(rng, DTYPES)), []
    output, address = pick(rng, ["o.npz", "o.npz", "o.h5"]), store(rng, dense, pipe=pipe)
    cli("csr-pack", address, "-o", output, *pick(rng, [[], ["--compress"]]), *random_limits(rng), stdin=b"".join(pipe))
    assert_same(load(output), dense.astype("float32") if dense.dtype == "float16" else portable(dense), bits=False)
    if output == "o.npz":
        assert_canonical(output)


@pytest.mark.seeds(100)
def test_resize_and_unpack(cli, rng):
    dense = random_dense(rng)
    shape = tuple(int(n) for n in rng.integers(0, 8, pick(rng, [2, 3])))
    expected, batched = np.zeros((1, *shape)[-3:]), dense.reshape((1, *dense.shape)[-3:])
    common = tuple(slice(min(pair)) for pair in zip(expected.shape, batched.shape, strict=True))
    expected[common] = batched[common]
    members = "--crows", "p.npy", "--cols", "c.npy", "--values", "v.npy"
    address = store_sparse(rng, dense) if rng.random() < 0.8 else store(rng, dense)
    cli("csr-pack", address, "-o", "clean.npz", *random_limits(rng))
    assert_canonical("clean.npz")
    report = cli.json("csr-resize", "clean.npz", "--shape", shape, "-o", "o.npz", *members, *random_limits(rng))
    assert report["dropped"] == np.count_nonzero(dense) - np.count_nonzero(expected)
    assert_same(load("o.npz"), expected.reshape(shape))
    for path, member in zip(members[1::2], paddle_members(expected.reshape(shape)), strict=True):
        assert load(path).tolist() == member.tolist()
    assert_same(cli.result("csr-resize", address, "--shape", shape, *random_limits(rng)), expected.reshape(shape))
    assert_same(cli.result("csr-unpack", address, *random_limits(rng)), dense, bits=False)
    cli("csr-pack", *members, "--shape", shape, "-o", "again.h5", *random_limits(rng))
    assert_same(load("again.h5"), expected.reshape(shape))


@pytest.mark.seeds(300)
def test_expressions_of_a_sparse_input_agree_with_numpy(cli, rng):
    dense = random_dense(rng)
    if rng.random() < 0.2:
        dense[rng.random(dense.shape) < 0.05] = np.nan
    term = "x"
    for _ in range(rng.integers(4)):
        shape = eval(term, vars(np), {"x": dense}).shape
        index = ", ".join(
            pick(rng, [":", ":", "1:", "::2", "::-1", "-1", ":3", "None"]) for _ in shape if 0 not in shape
        )
        steps = [
            "({} * 2)",
            "abs({})",
            "({} - 1)",
            "(({} > 0) * 3.0)",
            "{}.T",
            f"{{}}[{index or '...'}]",
            "where({0} < -1, {0}, 0)",
        ]
        term = pick(rng, steps).format(term)
    shape = eval(term, vars(np), {"x": dense}).shape
    axis = pick(rng, [None, *range(len(shape))])
    names = ["sum", "mean", "min", "max", "count_nonzero", "argmax", "argmin", "std", "nansum", "nanmax", "all", "prod"]
    reductions = [f"{pick(rng, names)}({term}, axis={axis})"] * 4 * (0 not in shape)
    program = pick(
        rng,
        [
            term,
            term,
            f"{term} / (1 + sum(x > 0))",
            f"{term}[{term} < 0]",
            f"{term} + sum(x, axis=(0, 1)).max()",
            *reductions,
        ],
    )
    output, _ = random_output(rng, "out")
    cli("eval", program, store_sparse(rng, dense), "-o", output, *random_limits(rng))
    with warnings.catch_warnings(action="ignore"):
        expected = eval(program, vars(np), {"x": dense})
    np.testing.assert_allclose(load(output), expected, rtol=1e-12, atol=1e-12, strict=True, err_msg=program)


@pytest.mark.seeds(40)
def test_commands_take_a_sparse_input(cli, rng):
    dense = random_dense(rng)
    address, limits = store_sparse(rng, dense), random_limits(rng)
    cli("where", address, "-o", "c.npy", "--values", "v.npy", *limits)
    assert_same(load("c.npy"), np.argwhere(dense))
    assert_same(load("v.npy"), dense[dense != 0])
    assert_same(cli.result("where", "-e", "x == 0", address, *limits), np.argwhere(dense == 0))
    assert_same(cli.result("sort", address, "--axis", 0, *limits), np.sort(dense, 0), bits=False)
    axis = rng.integers(dense.ndim)
    cli("concat", address, store_sparse(rng, dense * 2, "y"), "--axis", axis, "-o", "joined.npz", *limits)
    assert_canonical("joined.npz")
    assert_same(load("joined.npz"), np.concatenate([dense, dense * 2], axis), bits=False)


def test_a_result_stays_sparse_only_if_zero_stays_zero(cli):
    sparse.save_npz("x.npz", sparse.csr_array(np.eye(3)))
    for program, is_sparse in {
        "log1p(x)": True,
        "x[1:] > 0": True,
        "x.T": True,
        "log1p(x / sum(x, axis=1, keepdims=True) * 1e4)": True,
        "x * arange(3)": True,
        "x + x.T": True,
        "x + arange(3)": False,
        "x + 1": False,
        "sum(x, axis=0)": False,
    }.items():
        cli("eval", program, "x.npz", "-o", "out.npz")
        assert ("indptr" in np.load("out.npz")) == is_sparse, program
        os.unlink("out.npz")


def test_a_failure_in_a_sparse_expression_has_its_position(cli):
    sparse.save_npz("x.npz", sparse.csr_array(np.array([[0, 1, 0], [0, 0, 300]])))
    assert "uint8 cannot hold 300 at [1, 2]" in cli.fails("convert", "x.npz", "--dtype", "uint8", "-o", "o.npz")
    assert "division by zero at [0, 0]" in cli.fails("eval", "1 // x", "x.npz", "-o", "o.npz")
    assert cli.result("eval", "uint8(x)[:, :2]", "x.npz").tolist() == [[0, 1], [0, 0]]


def test_work_follows_the_entries_of_a_vast_matrix(cli, rng):
    rows, cols = np.sort(rng.choice(10**6, 5000, replace=False)), rng.integers(1, 10**10, 5000)
    values = rng.integers(1, 100, 5000) * rng.choice([-1.0, 1.0], 5000)
    sparse.save_npz("x.npz", sparse.csr_array((values, (rows, cols)), shape=(10**6, 10**10)), compressed=False)
    assert_same(cli.result("where", "x.npz"), np.stack([rows, cols], 1))
    best = np.zeros(10**6, "int64")
    best[rows] = np.where(values > 0, cols, 0)
    assert_same(cli.result("argmax", "x.npz", "--axis", 1), best)
    assert cli.result("argmin", "x.npz") == rows[values.argmin()] * 10**10 + cols[values.argmin()]
    figures = {"sum(x)": values.sum(), "mean(x)": values.sum() / 1e16, "count_nonzero(x > 5)": (values > 5).sum()}
    for program, expected in (
        figures | {"min(x)": values.min(), "max(sum(abs(x), axis=0))": 99, "max(x.T)": 99}
    ).items():
        assert cli.result("eval", program, "x.npz") == expected, program
    cli("eval", "log1p(abs(x[1000:]))", "x.npz", "-o", "log.npz")
    assert_same(sparse.load_npz("log.npz").data, np.log1p(abs(values[rows >= 1000])))
    cli("csr-resize", "x.npz", "--shape", "2000000,5000000000", "-o", "half.npz")
    assert_same(sparse.load_npz("half.npz").indices, cols[cols < 5 * 10**9])
    cli("csr-pack", "x.npz", "-o", "x.h5")
    assert cli.json("diff", "x.npz", "x.h5")["equal"]
    assert cli.json("check", "x.h5")["ok"]
    assert cli.json("info", "x.h5", "--stats")["files"][0]["tensors"][0]["zeros"] == 10**16 - 5000
    assert b"9999999999" in cli("show", "x.npz").out + cli("plot", "x.npz").out
    assert "but the disk has" in cli.fails("csr-unpack", "x.npz", "-o", "dense.npy")


def test_the_argmax_of_negative_entries_is_the_first_gap(cli):
    sparse.save_npz("x.npz", sparse.csr_array([[-1, -2, 0, -3, 0], [0, -1, 0, 0, 0], [-5, -4, -3, -2, -3]]))
    assert cli.result("argmax", "x.npz", "--axis", 1).tolist() == [2, 0, 3]


def test_a_row_slice_reads_only_its_rows(cli, elements_read):
    sparse.save_npz("x.npz", sparse.csr_array(np.ones((1000, 100))), compressed=False)
    cli("convert", "x.npz[500:502]", "-o", "rows.npz")
    assert elements_read["x.npz:data"] == elements_read["x.npz:indices"] == 200


def test_pointers_past_two_to_the_31(cli):
    with h5py.File("x.h5", "w") as file:
        group = file.create_group("m")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (2, 2**32)})
        group["indptr"] = np.array([0, 2**31 + 5, 2**31 + 7])
        for key, tail in {"indices": [3, 2**32 - 1], "data": [8, 9]}.items():
            group.create_dataset(key, (2**31 + 7,), "int64", chunks=(4096,))[-2:] = tail
    assert cli.result("where", "x.h5[1:]").tolist() == [[0, 3], [0, 2**32 - 1]]
    cli("convert", "x.h5[1:]", "-o", "row.npz")
    assert np.load("row.npz")["indices"].dtype == np.load("row.npz")["indptr"].dtype == "int64"


def test_csr_goes_through_a_pipe(cli):
    np.save("x.npy", dense := np.arange(24).reshape(2, 3, 4) % 3)
    resized = cli("csr-resize", "-", "--shape", "2,3,2", stdin=cli("csr-pack", "x.npy").out)
    assert resized.out.startswith(b"PK")
    assert "8 entries outside the new shape were dropped" in resized.err
    assert_same(cli.result("csr-unpack", "-", stdin=resized.out), dense[..., :2])


def test_padding_to_a_fixed_length(cli):
    np.save("x.npy", np.array([[0, 5], [6, 0]], "float16"))
    members = "--crows", "p.npy", "--cols", "c.npy", "--values", "v.npy"
    cli("csr-resize", "x.npy", "--shape", "2,2", "--nnz", 4, *members, "-o", "o.npz")
    assert load("c.npy").tolist() == [1, 0, 0, 0]
    assert_same(load("v.npy"), np.array([5, 6, 0, 0], "float16"))
    assert load("o.npz").tolist() == cli.result("csr-unpack", "o.npz").tolist() == [[0, 5], [6, 0]]
    cli("csr-pack", *members, "--shape", "2,2", "-o", "again.npz")
    assert load("again.npz").tolist() == [[0, 5], [6, 0]]
    assert "less than the 2 entries" in cli.fails("csr-resize", "x.npy", "--shape", "2,2", "--nnz", 1, "-o", "n.npz")


def test_pytorchs_batched_members(cli):
    np.savez("m.npz", p=[[0, 1, 3], [0, 2, 3]], c=[[0, 1, 0], [1, 1, 0]], v=[[1, 2, 3], [4, 5, 6]])
    cli("csr-pack", "--crows", "m.npz:p", "--cols", "m.npz:c", "--values", "m.npz:v", "--shape", "2,2,2", "-o", "o.npz")
    assert load("o.npz").tolist() == [[[1, 0], [3, 2]], [[0, 9], [6, 0]]]


@pytest.mark.parametrize(
    ("crows", "cols", "values", "shape", "cause"),
    [
        ([0, 1], [0], [1], "2,3", "crows has length 2, and must have 3"),
        ([0, 1, 2], [0, 1], [1], "2,3", "values has length 1, and must have 2"),
        ([0, 2, 1], [0, 1], [1, 1], "2,3", "crows[2] falls from 2 to 1"),
        ([1, 1, 2], [0, 1], [1, 1], "2,3", "crows[0] is 1"),
        ([0, 1, 3], [0, 1], [1, 1], "2,3", "crows[2] is 3"),
        ([0, 1, 2], [0, 3], [1, 1], "2,3", "cols[1] is 3, outside 0 to 2"),
        ([0, 1, 2], [-1, 0], [1, 1], "2,3", "cols[0] is -1"),
        ([0, 1, 1], [0, 0], [1, 7], "2,3", "values[1] is past the last row's end"),
        ([0, 1, 1, 2], [0, 0], [1, 1], "2,1,3", "crows[2] is 1, and must be 0"),
        ([0, 1, 2], [0.0, 1.0], [1, 1], "2,3", "cols holds float64"),
        ([0, 2, 2], [1, 1], np.array([100, 100], "int8"), "2,3", "add up to 200"),
        ([0, 1], [0], [1], "3", "rank 1"),
        ([0, 1], [0], [1], "1,1,1,3", "rank 4"),
    ],
)
def test_bad_members_are_named(cli, crows, cols, values, shape, cause):
    np.savez("m.npz", p=crows, c=cols, v=values)
    members = "--crows", "m.npz:p", "--cols", "m.npz:c", "--values", "m.npz:v"
    assert cause in cli.fails("csr-pack", *members, "--shape", shape, "-o", "o.npz")


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("command", [["convert"], ["where"], ["argmax"], ["sort"]])
def test_a_bad_sparse_file_is_refused(cli, command, format):
    save_members("x.npz", [0, 1, 2], [0, 5], [1.0, 2.0], (2, 2), format)
    assert "x.npz: indices[1] is 5" in cli.fails(*command, "x.npz", "-o", "o.npy")


def test_only_matrices_and_batches_are_packed(cli):
    np.save("x.npy", np.ones((2, 2, 2, 2)))
    assert "rank 4" in cli.fails("csr-pack", "x.npy", "-o", "o.npz")
    assert "rank 1" in cli.fails("csr-pack", "x.npy[0, 0, 0]", "-o", "o.npz")
    assert "no sparse layout" in cli.fails("csr-pack", "x.npy[0, 0]", "-o", "o.npy")


def test_gzipped_matrix_market(cli):
    with gzip.open("m.mtx.gz", "wt") as file:
        file.write("%%MatrixMarket matrix coordinate integer symmetric\n2 2 2\n2 1 5\n2 2 7\n")
    assert cli.result("convert", "m.mtx.gz").tolist() == [[0, 5], [5, 7]]


def test_a_sparse_vector(cli):
    sparse.save_npz("v.npz", sparse.csr_array(x := np.array([0, 2.0, 0, -1])))
    assert_same(cli.result("convert", "v.npz"), x)
    assert_same(cli.result("eval", "x[1:] - argmin(x) * sum(x)", "v.npz", "--memory", 256), x[1:] - 3)


def test_anndata_opens_what_is_written(cli, rng):
    import anndata

    np.save("x.npy", dense := rng.integers(0, 3, (5, 4)).astype("float32"))
    cli("csr-pack", "x.npy", "-o", "a.h5ad", "--compress")
    cli("eval", "log1p(x)", "a.h5ad", "-o", "a.h5ad:/layers/log")
    cli("eval", "sum(x, axis=1)", "a.h5ad", "-o", "a.h5ad:/obs/total")
    cli("convert", "x.npy[:, :2]", "-o", "a.h5ad:/obsm/pair")
    data = anndata.read_h5ad("a.h5ad")
    assert_same(data.X.toarray(), dense)
    assert_same(data.layers["log"].toarray(), np.log1p(dense))
    assert_same(data.obs["total"].to_numpy(), dense.sum(1))
    assert_same(data.obsm["pair"], dense[:, :2])
    cli("csr-pack", "x.npy", "-o", "plain.h5:/m")
    with h5py.File("plain.h5") as file:
        assert_same(anndata.io.read_elem(file["m"]).toarray(), dense)
    assert "would not fit obs and var" in cli.fails("csr-resize", "a.h5ad", "--shape", "3,4", "-o", "a.h5ad", "-f")


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_what_anndata_writes_is_read(cli, format):
    import anndata

    anndata.AnnData(sparse.csr_matrix(dense := np.tri(4, 3)).asformat(format)).write_h5ad("a.h5ad", compression="gzip")
    assert_same(cli.result("convert", "a.h5ad"), dense)
    cli("eval", "x * 2", "a.h5ad", "-o", "a.h5ad", "-f")
    assert_same(anndata.read_h5ad("a.h5ad").X.toarray(), dense * 2)


@pytest.mark.parametrize("command", [["eval"], ["csr-pack", "-e"]])
@pytest.mark.parametrize(("factor", "expected"), [("sum(y)", 6), ("y[2]", 2), ("sum(y) * max(y)", 18)])
def test_a_scalar_from_a_pipe_scales_a_sparse_input(cli, command, factor, expected):
    sparse.save_npz("m.npz", sparse.csr_array(np.eye(3)))
    cli(*command, f"x * {factor}", "x=m.npz", "y=-", "-o", "out.npz", stdin=npy_bytes(np.arange(4.0)))
    assert_same(sparse.load_npz("out.npz").toarray(), np.eye(3) * expected)


@pytest.mark.parametrize("memory", ["64K", "1G"])
@pytest.mark.parametrize("other", ["max(x, keepdims=True)", "x[:1, :1]", "x[None, 0, :1] + 1"])
def test_a_sparse_input_meets_a_matrix_of_one_element(cli, rng, other, memory):
    sparse.save_npz("x.npz", sparse.csr_array(x := rng.integers(1, 3, (40, 50)) * np.eye(40, 50)))
    cli("eval", f"x * ({other})", "x.npz", "-qo", "y.npz", "--memory", memory)
    assert_same(load("y.npz"), x * eval(other, {"x": x, "max": np.max}))


@pytest.mark.parametrize("program", ["concatenate([x, x], axis=1)", "concatenate([x, x])", "x[:, ::-1]"])
def test_a_long_row_whose_entries_were_reordered_need_not_fit(cli, rng, monkeypatch, program):
    monkeypatch.setattr("tensorcli.core.budget.SLACK_BYTES", 0)
    x = rng.integers(0, 3, (4, 150_000)) * np.array([[1], [0], [1], [0]])
    x[3, 7] = 1
    sparse.save_npz("x.npz", sparse.csr_array(x), compressed=False)
    cli("eval", program, "x.npz", "-qo", "y.npz", "--memory", "4M")
    assert_same(load("y.npz"), eval(program, vars(np) | {"x": x}))
