"""`info`: what it lists from headers, and the figures of --stats."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse
from support import DTYPES, pick, portable, random_limits, random_shape, random_tensor, store

from tensorcli.formats.hdf5 import dataset


def tensors(cli, *args, **options):
    return cli.json("info", *args, **options)["files"][0]["tensors"]


def test_files_are_the_roots_of_one_tree(cli):
    np.save("a.npy", np.zeros((2, 3), ">f4", order="F"))
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("g/frames", (4, 512), "uint16", chunks=(1, 512), compression="gzip")
        file["g/title"], file["lost"], file["step"] = "text", h5py.SoftLink("/nowhere"), 7
    *table, title, lost = cli("info", "run.h5", "a.npy").out.decode().splitlines()
    assert table[2:] == [
        "run.h5                           4.0 KiB  HDF5, 2 tensors",
        "├─ g/",
        "│  ├─ frames  4 × 512   uint16   4.0 KiB  chunks 1x512, gzip",
        "│  └─ title   not read",
        "├─ lost       not read",
        "└─ step       scalar    int64        8 B  contiguous",
        "a.npy         2 × 3     float32     24 B  npy, Fortran order, big-endian",
    ]
    assert title.startswith("run.h5:/g/title: holds text")
    assert lost.startswith("run.h5:/lost: is a link to /nowhere")
    assert [tensor["name"] for tensor in tensors(cli, "run.h5:/g")] == ["/g/frames", "/g/title"]
    assert [(it["shape"], it["bytes"]) for it in tensors(cli, "run.h5:/g/frames[1:, 0]")] == [([3], 6)]


def test_a_sparse_group_is_one_tensor(cli):
    matrix = sparse.csr_array(np.eye(3, 5, dtype="float32"))
    members = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    with h5py.File("m.h5", "w") as file:
        file.create_group("X").attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
        file["X"].update(members)
    (tensor,) = tensors(cli, "m.h5")
    assert (tensor["name"], tensor["shape"], tensor["stored"], tensor["storage"]) == ("/X", [3, 5], 3, "CSR")
    assert tensor["bytes"] == sum(member.nbytes for member in members.values())


def test_a_100_gb_file_is_listed_from_its_header(cli, elements_read):
    with open("huge.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (250_000, 10**5)})
        file.truncate(file.tell() + 10**11)  # a hole, which takes no room
    (tensor,) = tensors(cli, "huge.npy")
    assert (tensor["shape"], tensor["bytes"], elements_read) == ([250_000, 10**5], 10**11, {})


def test_10000_datasets_are_listed_without_reading_values(cli, elements_read, monkeypatch):
    with h5py.File("many.h5", "w") as file:
        file["0/0"] = np.arange(3)
        for number in range(1, 100):
            file.copy("0/0", f"0/{number}")
        for number in range(1, 100):
            file.copy("0", str(number))
    for reader in vars(dataset).values():
        if isinstance(reader, type) and reader.__module__ == dataset.__name__ and hasattr(reader, "read"):
            monkeypatch.setattr(reader, "read", lambda *_: pytest.fail("values were read"))
    listed = cli("info", "many.h5").out.decode()
    assert "10,000 tensors" in listed
    assert (listed.count(" int64  "), elements_read) == (10_000, {})


def test_a_bad_file_is_an_error_and_the_rest_are_listed(cli):
    np.save("a.npy", [1])
    Path("prose.txt").write_text("no numbers\nin here\n")
    status, out, err = cli.run("info", "gone.npy", "prose.txt", "a.npy")
    assert (status, err.count("error")) == (2, 2)
    assert "gone.npy" in err and "prose.txt" in err and b"a.npy" in out


def assert_statistics(figures, array):
    array = portable(array)
    array = abs(array) if array.dtype.kind == "c" else array
    numbers, finite = array[~np.isnan(array)], array[np.isfinite(array)].astype(float)
    counts = [int(mask.sum()) for mask in (array == 0, np.isnan(array), np.isinf(array))]
    assert [figures[key] for key in ("zeros", "nan", "inf")] == counts
    if numbers.size:
        assert [array.dtype.type(figures[key]) for key in ("min", "max")] == [numbers.min(), numbers.max()]
    else:
        assert figures["min"] is figures["max"] is None
    if finite.size:
        expected = pytest.approx([finite.mean(), finite.std()], rel=1e-6, abs=1e-12 * abs(finite).max())
        assert [figures["mean"], figures["std"]] == expected
        assert sum(figures["histogram"]["counts"]) == finite.size
    else:
        assert (figures["mean"], figures["std"], figures["histogram"]) == ("nan", "nan", None)


@pytest.mark.seeds(60)
def test_statistics_agree_with_numpy(cli, rng):
    array, pipe = random_tensor(rng, random_shape(rng), pick(rng, DTYPES)), []
    address = store(rng, array, pipe=pipe)
    listed = tensors(cli, address, "--stats", *random_limits(rng), stdin=b"".join(pipe))
    assert_statistics(listed[-1], array)


@pytest.mark.parametrize("dtype", DTYPES)
def test_statistics_print_for_every_dtype(cli, rng, dtype):
    row = cli("info", store(rng, np.array([0, 0, 1, 1]).astype(dtype)), "--stats").out.decode().splitlines()[-1]
    assert " 0.5  0.5      2    0    0  █" in row


@pytest.mark.seeds(10)
def test_statistics_of_a_sparse_tensor_count_its_zeros(cli, rng):
    array = random_tensor(rng, (9, 14), pick(rng, ["float32", "int64", "uint8", "bool"]))
    array[rng.random(array.shape) < 0.7] = 0
    sparse.save_npz("m.npz", sparse.csr_array(array))
    assert_statistics(tensors(cli, "m.npz", "--stats", *random_limits(rng))[0], array)


@pytest.mark.parametrize("values", [[[5.0, 6.0]], [[True]], [[0.0, 0.0]], [[np.nan, 0]]])
def test_statistics_of_a_sparse_tensor_that_is_full_or_empty(cli, values):
    sparse.save_npz("m.npz", sparse.csr_array(values))
    assert_statistics(tensors(cli, "m.npz", "--stats")[0], np.array(values))


def test_statistics_take_two_passes(cli, rng, elements_read):
    np.save("x.npy", rng.random((100, 100)))
    cli("info", "x.npy", "--stats", "--memory", "64K")
    assert elements_read == {"x.npy": 20_000}


@pytest.mark.parametrize("ends", [[0, 5e-324], [-1.7e308, 1.7e308], np.float32([-3e38, 3e38]), [2**63 - 2, 2**63 - 1]])
def test_a_histogram_of_any_range_counts_everything(cli, ends):
    np.save("x.npy", ends)
    assert sum(tensors(cli, "x.npy", "--stats")[0]["histogram"]["counts"]) == 2


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_the_histogram_is_numpys(cli, rng, dtype):
    np.save("x.npy", array := rng.normal(0, 100, 1000).astype(dtype))
    low, high, counts = tensors(cli, "x.npy", "--stats")[0]["histogram"].values()
    assert low <= array.min() and array.max() <= high
    assert counts == np.histogram(array, len(counts), (low, high))[0].tolist()
