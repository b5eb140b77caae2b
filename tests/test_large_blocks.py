"""Kernels choose their loops by a block's size and layout. These tensors are large enough to reach them all."""

from pathlib import Path
from types import SimpleNamespace

import h5py
import ml_dtypes
import numpy as np
import pytest
from scipy import sparse
from support import DTYPES, REALS, assert_same, is_ml, load, pick, portable, random_tensor, store
from test_info import assert_statistics, tensors

from tensorcli.core import raw
from tensorcli.core.files import File
from tensorcli.core.layout import row_major
from tensorcli.formats.hdf5 import codec
from tensorcli.kernels.nonzero import flat_positions

NARROW = ["bool", "int8", "uint8", "int16", "uint16", "float16", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


@pytest.fixture
def calls(monkeypatch):
    """The size of each read of a file, and of each write."""
    reads, writes, read, write = [], [], File.read_into, File.write
    monkeypatch.setattr(File, "read_into", lambda file, into, at: reads.append(len(into)) or read(file, into, at))
    monkeypatch.setattr(File, "write", lambda file, data, at: writes.append(len(data)) or write(file, data, at))
    return SimpleNamespace(reads=reads, writes=writes)


def large_shape(rng):
    lengths = [pick(rng, [2, 2, 3, 4, 8, 100, 512, 1024, 20_001]), *[pick(rng, [1, 2, 3])] * (rng.random() < 0.3)]
    return tuple(map(int, rng.permutation([*lengths, 40_000 // int(np.prod(lengths)) + 1])))


def large_tensor(cli, rng, dtypes):
    """An array, an axis, and the arguments that make a command read it."""
    array = random_tensor(rng, large_shape(rng), pick(rng, dtypes))
    axis = int(rng.integers(array.ndim))
    if rng.random() < 0.15:
        array = np.take_along_axis(array, stable_order(array, axis, False), axis)
    np.save("x.npy", portable(array).copy(pick(rng, "CF")))
    return array, axis, [store(rng, array) if is_ml(array.dtype) else "x.npy", "--memory", pick(rng, ["16M", "1G"])]


def stable_order(array, axis, descending):
    """NumPy's stable sort, on a type in which it is simple."""
    keys = array.astype("float64") if array.dtype.kind not in "iu" else array
    return np.argsort((~keys if keys.dtype.kind in "iu" else -keys) if descending else keys, axis, kind="stable")


@pytest.mark.seeds(150)
def test_row_major_copies_any_view(rng):
    array = random_tensor(rng, large_shape(rng), pick(rng, DTYPES))
    steps = tuple(slice(None, None, pick(rng, [1, 1, 1, 1, -1, 2])) for _ in array.shape)
    view = array[steps].transpose(rng.permutation(array.ndim))
    view = np.broadcast_to(view[:1], view.shape) if rng.random() < 0.1 else view
    result = row_major(np, view)
    assert result.flags.c_contiguous
    assert (result.shape, result.dtype, result.tobytes()) == (view.shape, view.dtype, view.tobytes())


@pytest.mark.parametrize("size", [1024, 1031, 50_003])
@pytest.mark.parametrize("density", [0, 0.001, 0.05, 0.1, 0.12, 0.9, 1])
def test_flat_positions(rng, size, density):
    mask = (rng.random(size + 3) < density)[3:]
    for mask[-1] in (False, True):
        assert_same(flat_positions(np, mask), np.flatnonzero(mask))


@pytest.mark.seeds(120)
def test_sort_and_unsort(cli, rng):
    array, axis, source = large_tensor(cli, rng, [*REALS, *NARROW])
    descending, count, wanted = rng.random() < 0.5, pick(rng, [None, None, 1, 3, 40]), pick(rng, ["v", "i", "vi"])
    options = ["--descending"] * descending if count is None else ["--top" if descending else "--bottom", count]
    options += ["-o", "v.npy"] * ("v" in wanted) + ["--indices", "i.npy"] * ("i" in wanted)
    cli("sort", *source, "--axis", axis, *options)
    order = stable_order(array, axis, descending).take(range(array.shape[axis])[:count], axis)
    if "i" in wanted:
        assert_same(load("i.npy"), order)
    if "v" in wanted:
        assert_same(load("v.npy"), np.take_along_axis(array, order, axis), bits=not is_ml(array.dtype))
    if wanted == "vi" and count is None:
        back = cli.result("unsort", "v.npy", "--indices", "i.npy", "--axis", axis)
        assert_same(back, array, bits=not is_ml(array.dtype))


@pytest.mark.seeds(60)
def test_one_long_lane(cli, rng):
    array, pipe, descending = (
        random_tensor(rng, 150_001, pick(rng, [*REALS, *NARROW, *["float32"] * 4])),
        [],
        rng.random() < 0.5,
    )
    source = [store(rng, array, pipe=pipe) if rng.random() < 0.3 or is_ml(array.dtype) else "x.npy"]
    if source == ["x.npy"]:
        np.save("x.npy", array)
    cut, order = pick(rng, [slice(None), slice(None), slice(5, -7, 3)]), stable_order(array, 0, descending)
    program = f"sort(x, descending={descending})[{cut.start}:{cut.stop}:{cut.step}]"
    limits = "--memory", pick(rng, ["1M", "2M", "5M"]), "--threads", pick(rng, [1, 2, 3, 5])
    result = cli.result("eval", program, *source, *limits, stdin=b"".join(pipe))
    assert_same(result, array[order][cut], bits=not is_ml(array.dtype))
    outputs = ["--indices", "i.npy", *["-o", "v.npy"] * (rng.random() < 0.5), *["--descending"] * descending]
    cli("sort", *source, *outputs, *limits, stdin=b"".join(pipe))
    assert_same(load("i.npy"), order)
    if "-o" in outputs:
        assert_same(load("v.npy"), array[order], bits=not is_ml(array.dtype))


@pytest.mark.seeds(40)
def test_a_long_lane_in_order_or_nearly_so(cli, rng):
    array, descending = random_tensor(rng, 70_001, pick(rng, REALS)), rng.random() < 0.5
    array = array[stable_order(array, 0, descending)]
    if rng.random() < 0.7:  # blocks are a power of two long, so one of these pairs may straddle two
        at = pick(rng, [100, 2**14, 2**15, 2**16, 70_000])
        array = np.roll(array, at) if rng.random() < 0.5 else np.insert(array, at, array[0])
    np.save("x.npy", array)
    cli("sort", "x.npy", "-o", "v.npy", "--indices", "i.npy", *["--descending"] * descending, "--memory", "1M")
    assert_same(load("i.npy"), order := stable_order(array, 0, descending))
    assert_same(load("v.npy"), array[order])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
def test_one_long_lane_of_truths(cli, rng, density, descending):
    array = rng.random((301, 500)) < density
    options = "--flat", "-o", "v.npy", "--indices", "i.npy", *["--descending"] * descending, "--memory", "1M"
    for _ in range(4):
        cli("sort", store(rng, array, pipe=(pipe := [])), *options, "-f", stdin=b"".join(pipe))
        assert_same(load("i.npy"), order := stable_order(array.ravel(), 0, descending))
        assert_same(load("v.npy"), array.ravel()[order])


def test_a_sum_over_a_sorted_lane_does_not_depend_on_threads(cli, rng):
    np.save("x.npy", rng.normal(size=150_001))
    sums = {cli("eval", "sum(sort(x))", "x.npy", "--memory", "8M", "--threads", count).out for count in (1, 2, 5, 32)}
    assert len(sums) == 1


@pytest.mark.parametrize("repeated", [0, 7])
def test_a_repeated_index_in_a_long_lane_is_found_whatever_its_value(cli, rng, repeated):
    values, order = np.full(70_000, 5, "int16"), rng.permutation(70_000)
    values[[3, 60_000]], order[60_000] = (0, repeated), order[3]
    np.savez("both.npz", values=values, order=order)
    message = cli.fails("unsort", "both.npz:values", "--indices", "both.npz:order", "-o", "y.npy", "--memory", "4M")
    assert f"index {order[3]} repeats" in message


@pytest.mark.seeds(80)
def test_reductions(cli, rng):
    array, axis, source = large_tensor(cli, rng, [*REALS, *NARROW])
    wide = portable(array)
    for name in ("argmax", "argmin"):
        cli(name, *source, "--axis", axis, "-o", "i.npy", "--values", "v.npy", "-f")
        assert_same(load("i.npy"), at := getattr(wide, name)(axis))
        best = np.take_along_axis(wide, np.expand_dims(at, axis), axis).squeeze(axis)
        assert_same(load("v.npy"), best, bits=not is_ml(array.dtype))
    assert_same(cli.result("eval", f"max(x, {axis})", *source), wide.max(axis), bits=False)
    assert_same(cli.result("eval", f"sum(x > 0 and True, {axis})", *source), (wide > 0).sum(axis))
    if wide.dtype.kind in "iu" and wide.itemsize < 8:
        assert_same(cli.result("eval", f"sum(x, {axis})", *source), wide.sum(axis))
    elif wide.dtype.kind == "f":
        exact = wide.sum(axis, "float64")
        np.testing.assert_allclose(cli.result("eval", f"sum(x, {axis})", *source), exact, 1e-6, 1e-9)


@pytest.mark.parametrize("dtype", NARROW)
def test_statistics_of_narrow_types_take_one_pass(cli, rng, dtype, elements_read):
    address = store(rng, array := random_tensor(rng, 300_001, dtype)) if is_ml(dtype) else "x.npy"
    if address == "x.npy":
        np.save(address, array := random_tensor(rng, 300_001, dtype))
    (counted,) = tensors(cli, address, "--stats", "--memory", "32M")
    assert elements_read == {address: array.size}
    assert_statistics(counted, array)
    assert counted["histogram"] == tensors(cli, address, "--stats")[0]["histogram"]


@pytest.mark.seeds(20)
def test_diff_finds_one_element_among_equal_blocks(cli, rng):
    array, _, (_, *limits) = large_tensor(cli, rng, REALS)
    other, at = array.copy(pick(rng, "CF")), tuple(int(rng.integers(length)) for length in array.shape)
    other[at] = not array[at]
    np.save("y.npy", other)
    assert cli.json("diff", "x.npy", "x.npy", *limits)["equal"]
    (tensor,) = cli.json("diff", "x.npy", "y.npy", *limits, status=1)["tensors"]
    assert (tensor["count"], tensor["first"], tensor["absolute"]["at"]) == (1, [*at], [*at])


@pytest.mark.parametrize("exponent", [2, 3, 4, 5.0, -2, -3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_powers(cli, rng, dtype, exponent):
    np.save("x.npy", array := np.append(rng.normal(size=999), [0, -0.0, np.inf, -np.inf, np.nan]).astype(dtype))
    result, expected = cli.result("eval", f"x ** {exponent}", "x.npy"), array**exponent
    np.testing.assert_allclose(result, expected, 2 * np.finfo(dtype).eps, strict=True)
    assert_same(np.signbit(result[:-1]), np.signbit(expected[:-1]))


def test_a_compressed_input_that_fits_is_inflated_once(cli, rng, monkeypatch):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=(array := rng.random(400_000)), chunks=(10_000,), compression="gzip")
    decoded, decode = [], codec.decode
    monkeypatch.setattr(codec, "decode", lambda *args: decoded.append(1) or decode(*args))
    np.testing.assert_allclose(
        cli.result("eval", "softmax(x)", "x.h5", "--memory", "64M"), (e := np.exp(array)) / e.sum()
    )
    assert len(decoded) == 40


@pytest.mark.parametrize("piped", [False, True])
def test_an_input_across_its_output_is_read_once_and_written_in_order(cli, rng, calls, elements_read, piped):
    np.save("x.npy", array := rng.integers(0, 99, (1500, 1400), "uint8").T)
    source, stdin = ("-", Path("x.npy").read_bytes()) if piped else ("x.npy", b"")
    result = cli.result("eval", "x // 2", source, "--memory", "16M", "--threads", 1, stdin=stdin)
    assert_same(result, array // 2)
    assert sum(elements_read.values()) == array.size
    assert len(calls.writes) < 100


@pytest.mark.parametrize("program", ["x - max(x, 1, keepdims=True)", "sort(x, 1)"])
def test_lanes_between_two_storage_orders_do_not_multiply_reads(cli, rng, calls, program):
    np.save("x.npy", array := rng.random((30, 4000, 30), "float32").T)
    result = cli.result("eval", program, "x.npy", "--memory", "16M")
    assert_same(result, np.sort(array, 1) if "sort" in program else array - array.max(1, keepdims=True))
    assert sum(calls.reads) < 6 * array.nbytes


@pytest.mark.parametrize(
    ("program", "shape", "order"),
    [("sort(x, 0)[:2]", (3000, 300), "C"), ("cumsum(x, 0)", (200_000, 4), "F"), ("median(x, 1)", (162, 300, 19), "F")],
)
def test_awkward_layouts_take_few_calls(cli, rng, monkeypatch, calls, program, shape, order):
    np.save("x.npy", x := rng.integers(0, 99, shape).astype("float32", order=order))
    monkeypatch.setattr(raw, "GAP_BYTES", raw.GAP_BYTES // 32)  # as this budget shrinks the blocks
    is_top = "sort" in program
    command = ["sort", "--axis", 0, "--bottom", 2] if is_top else ["eval", program]
    result = cli.result(*command, "x.npy", "--memory", "8M")
    np.testing.assert_allclose(result, eval(program, vars(np) | {"x": x}), 1e-6)
    sizes = calls.reads + calls.writes
    assert len(sizes) < x.size / 30
    assert sum(sizes) < (2 if is_top else 8) * x.nbytes


@pytest.mark.parametrize("density", [0.02, 0.9])
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_very_many_short_sparse_rows(cli, rng, density, index):
    dense = rng.integers(1, 9, (700_001, 2), "int8") * (rng.random((700_001, 2)) < density)
    matrix = sparse.csr_array(dense)
    members = {"format": b"csr", "shape": dense.shape, "data": matrix.data, "indices": matrix.indices.astype(index)}
    np.savez("m.npz", indptr=(pointers := matrix.indptr.astype(index)), **members)
    cli("csr-resize", "m.npz", "--shape", "600000,3", "-o", "r.npz")
    assert_same(load("r.npz"), np.pad(dense[:600_000], [(0, 0), (0, 1)]))
    assert_same(cli.result("eval", "sum(x, axis=1)", "m.npz"), dense.sum(1))
    for at in (2**18, 300_000):
        np.savez("bad.npz", indptr=np.where(np.arange(len(pointers)) == at, 0, pointers), **members)
        assert f"indptr[{at}] falls" in cli.fails("csr-resize", "bad.npz", "--shape", "700001,3", "-o", "b.npz")


def test_int32_row_pointers_up_to_their_limit(cli):
    stored, height = 2**31 - 1, 40_000
    with h5py.File("x.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (height, 60_000)})
        group["indptr"] = np.append(np.linspace(0, stored - 2, height).astype("int64"), stored).astype("int32")
        for name, dtype, last in (("indices", "int32", [1, 3]), ("data", "float32", [5, 7])):
            group.create_dataset(name, (stored,), dtype, chunks=(65536,))[-2:] = last
    assert cli.result("convert", "x.h5:/X[-1, :5]").tolist() == [0, 5, 0, 7, 0]


def test_one_long_sparse_lane(cli):
    sparse.save_npz("v.npz", sparse.coo_array(([-1.0], ([5],)), shape=(100_000,)))
    cli("sort", "v.npz", "--indices", "i.npy", "--memory", "1M")
    assert load("i.npy").tolist() == [5, *range(5), *range(6, 100_000)]


def test_sparse_rows_longer_than_the_budget(cli, rng):
    dense = rng.integers(-9, 0, (4, 1_200_000), "int8") * (rng.random((4, 1_200_000)) < [[0.001], [0.9], [0], [1]])
    sparse.save_npz("m.npz", sparse.csr_array(dense), compressed=False)
    source = ["m.npz", "--memory", "8M"]
    cli("csr-resize", *source, "--shape", "5,1100000", "-o", "r.npz")
    assert_same(load("r.npz"), np.pad(dense[:, :1_100_000], [(0, 1), (0, 0)]))
    assert_same(cli.result("argmax", *source, "--axis", 1), dense.argmax(1))
    assert_same(cli.result("eval", "sum(x[1:, 5::3], axis=1)", *source), dense[1:, 5::3].sum(1))
    assert_same(cli.result("where", "-e", "x == -9", *source), np.argwhere(dense == -9))
