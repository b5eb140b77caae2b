"""Reading .npy and .npz."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from support import assert_same, npy_bytes

GRID = np.arange(12, dtype="int32").reshape(3, 4)
GOOD = npy_bytes(GRID)


def saved(data, path="x.npy"):
    Path(path).write_bytes(data)
    return path


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_versions(cli, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(GRID, ">i4"), version)
    assert_same(cli.result("convert", "x.npy"), GRID)
    assert_same(cli.result("convert", "-", stdin=Path("x.npy").read_bytes()), GRID)


@pytest.mark.parametrize("data", [GOOD.replace(b"(3, 4), }  ", b"(3L, 4L), }"), gzip.compress(GOOD, mtime=0)])
def test_python_2_and_gzip_under_any_name(cli, data):
    assert_same(cli.result("convert", saved(data, "x.csv")), GRID)


def test_any_byte_but_zero_is_true(cli):
    np.save("x.npy", np.uint8([9, 0, 1, 2]).view(bool))
    assert_same(cli.result("eval", "argsort(x)", "x.npy"), [1, 0, 2, 3])


def test_several_arrays(cli):
    data = GOOD + npy_bytes(GRID / 2)
    assert "holds 2 tensors" in cli.fails("show", saved(data))
    assert_same(cli.result("convert", "x.npy:1"), GRID / 2)
    assert "one array at a time" in cli.fails("convert", "-", "-o", "out.npy", stdin=data)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("save", "start"), [(np.save, "r.npy:"), (np.savez_compressed, "r.npz:arr_0/")])
def test_record_fields(cli, rng, order, save, start):
    dtype = np.dtype([("name", "U2"), ("λ", ">f8"), ("at", [("x", "u1"), ("box", "i2", (2,))])], align=True)
    records = np.zeros((3, 4), dtype, order)
    records["λ"], records["at"]["box"] = GRID, rng.integers(0, 99, (3, 4, 2))
    save("r", records)
    assert_same(cli.result("convert", f"{start}λ"), GRID.astype("float64"))
    assert_same(cli.result("convert", f"{start}at/box[1:]"), records["at"]["box"][1:])
    assert "holds text" in cli.fails("show", f"{start}name")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy_bytes(np.array([{}])), "pickled"),
        (npy_bytes(np.array(["a"])), "holds text"),
        (npy_bytes(np.zeros(1, "M8[D]")), "holds dates"),
        (npy_bytes(np.zeros(1, "longdouble")), "long doubles"),
        (GOOD[:-1], "is cut short"),
        (GOOD[:40], "is cut short"),
        (GOOD + b"junk", "4 more bytes"),
        (GOOD.replace(b"'shape'", b"'shope'"), "damaged .npy header"),
        (GOOD.replace(b"(3, 4)", b"(3,.4)"), "damaged .npy header"),
        (GOOD.replace(b"NUMPY\x01", b"NUMPY\x09"), "version 9"),
        (gzip.compress(GOOD)[:-9], "gzip file that is cut short"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_npy(cli, data, message):
    assert message in cli.fails("convert", saved(data), "-o", "out.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_member_fails_alone(cli, rng, save):
    save("x.npz", bad=rng.random(20_000), good=GRID)
    data = bytearray(Path("x.npz").read_bytes())
    data[100_000] ^= 1
    assert_same(cli.result("convert", saved(data, "x.npz") + ":good"), GRID)
    assert "x.npz:bad: is damaged" in cli.fails("convert", "x.npz:bad", "-o", "out.npy")


def test_a_refused_sparse_archive_can_be_opened_again(cli):
    sparse.save_npz("x.npz", sparse.csr_array(GRID))
    np.savez_compressed("x.npz", **dict(np.load("x.npz")) | {"shape": [1, 2, 3]})
    assert "rank 3" in cli.fails("convert", "--all", "x.npz", "-o", "out.h5")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_last_of_one_name_counts_and_other_files_do_not(cli):
    with zipfile.ZipFile("x.npz", "w") as archive:
        for name, data in [("a.npy", npy_bytes(-GRID)), ("notes.txt", "hello"), ("a.npy", GOOD)]:
            archive.writestr(name, data)
    assert_same(cli.result("convert", "x.npz"), GRID)
    assert "is not an array" in cli.fails("show", "x.npz:notes.txt")


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [("model/data.pkl", zipfile.ZIP_STORED, "damaged pickle"), ("a.npy", zipfile.ZIP_BZIP2, "other than deflate")],
)
def test_other_archives(cli, name, method, message):
    with zipfile.ZipFile("x.npz", "w", method) as archive:
        archive.writestr(name, GOOD)
    assert message in cli.fails("show", "x.npz")
    assert "cut short" in cli.fails("show", saved(Path("x.npz").read_bytes()[:-30], "x.npz"))
