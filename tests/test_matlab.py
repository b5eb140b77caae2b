"""MATLAB files of every version."""

import os
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import io, sparse
from support import assert_same

from tensorcli.core import budget

CUBE = np.arange(24.0).reshape(2, 3, 4)
MATRIX = np.array([[0, 2.5, 0], [-1, 0, 4]])


def mark(item, kind, **attributes):
    item.attrs.update(MATLAB_class=np.bytes_(kind), **attributes)


@pytest.fixture
def modern(cli):
    """A version 7.3 file, laid out as MATLAB does it."""
    columns = sparse.csc_array(MATRIX)
    with h5py.File("f.mat", "w", userblock_size=512) as file:
        for name, stored, kind in [
            ("cube", CUBE.T, "double"),
            ("truth", np.uint8(MATRIX.T != 0), "logical"),
            ("z", np.rec.fromarrays([MATRIX.T, -MATRIX.T], [("real", "f4"), ("imag", "f4")]), "single"),
            ("text", np.uint16([[104], [105]]), "char"),
            ("options/size", np.int16([[3], [4]]), "int16"),
            ("#refs#/a", [[1.0]], "double"),
        ]:
            mark(file.create_dataset(name, data=stored, compression="gzip"), kind)
        mark(file["options"], "struct")
        mark(file.create_dataset("empty", data=np.uint64([0, 3])), "int8", MATLAB_empty=1)
        mark(file.create_dataset("cells", data=[[file["#refs#/a"].ref]], dtype=h5py.ref_dtype), "cell")
        file["s/data"], file["s/ir"], file["s/jc"] = columns.data, np.uint64(columns.indices), np.uint64(columns.indptr)
        file["zeros/jc"] = np.zeros(4, "uint64")
        for name in ("s", "zeros"):
            mark(file[name], "double", MATLAB_sparse=np.uint64(2))
    with open("f.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cube", CUBE),
        ("cube[1, ::2, 1:]", CUBE[1, ::2, 1:]),
        ("truth", MATRIX != 0),
        ("z", np.complex64(MATRIX - 1j * MATRIX)),
        ("options/size", np.int16([[3, 4]])),
        ("empty", np.empty((0, 3), "int8")),
        ("s", MATRIX),
        ("zeros", np.zeros((2, 3))),
    ],
)
def test_modern_as_matlab_shows_it(cli, modern, name, expected):
    assert_same(cli.result("convert", f"f.mat:{name}"), expected, bits=False)


def test_modern_text_and_cells_are_no_tensors(cli, modern):
    assert "holds text" in cli.fails("show", "f.mat:text")
    assert "a MATLAB cell" in cli.fails("show", "f.mat:cells")
    assert "holds 7 tensors" in cli.fails("show", "f.mat")
    assert_same(cli.result("convert", "f.mat:cells/0"), [[1.0]])
    assert "cells/0" in [tensor["name"] for tensor in cli.json("diff", "f.mat", "f.mat")["tensors"]]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("array", [CUBE, np.int16(CUBE), CUBE > 5, np.complex64(CUBE + 1j), np.empty((0, 3))])
def test_old(cli, array, compressed):
    io.savemat("f.mat", {"v": array, "note": "text", "options": {"a": 1}}, do_compression=compressed)
    assert_same(cli.result("convert", "f.mat"), array)
    assert "a MATLAB struct" in cli.fails("show", "f.mat:options")


@pytest.mark.parametrize("version", ["4", "5"])
def test_old_versions_dense_and_sparse(cli, version):
    io.savemat("f.mat", {"d": MATRIX, "s": sparse.csc_array(MATRIX), "z": MATRIX + 1j}, format=version)
    for name, expected in {"d": MATRIX, "s": MATRIX, "z": MATRIX + 1j}.items():
        assert_same(cli.result("convert", f"f.mat:{name}"), expected)


def test_old_doubles_stored_narrow(cli):
    io.savemat("f.mat", {"v": np.uint8(CUBE)})
    data = bytearray(Path("f.mat").read_bytes())
    data[144] = 6  # the first variable's class becomes double
    Path("f.mat").write_bytes(data)
    assert_same(cli.result("convert", "f.mat"), CUBE)


def test_old_cut_short(cli):
    io.savemat("f.mat", {"v": CUBE})
    os.truncate("f.mat", 250)
    assert "cut short or damaged" in cli.fails("show", "f.mat")


@pytest.mark.parametrize("compressed", [False, True])
def test_old_structs_and_cells_hold_tensors(cli, compressed):
    runs = np.array([(1.0, "a"), (CUBE, "b")], [("y", object), ("name", object)])
    cells = np.array([MATRIX, "text", {"s": sparse.csc_array(MATRIX > 0)}], object)
    io.savemat("f.mat", {"one": {"a": {"b": CUBE}}, "runs": runs, "c": cells}, do_compression=compressed)
    expected = {"one/a/b": CUBE, "runs/y/0": [[1.0]], "runs/y/1": CUBE, "c/0": MATRIX, "c/2/s": MATRIX > 0}
    cli("convert", "--all", "f.mat", "-o", "all.npz")
    with np.load("all.npz") as archive:
        assert list(archive) == list(expected)
        for name, array in expected.items():
            assert_same(archive[name], array)
            assert_same(cli.result("convert", f"f.mat:{name}"), array)


def test_an_object_does_not_hide_the_other_variables(cli):
    def element(type, data):
        return struct.pack("<II", type, len(data)) + data + bytes(-len(data) % 8)

    io.savemat("f.mat", {"v": CUBE})
    with open("f.mat", "ab") as file:
        file.write(element(14, element(6, struct.pack("<II", 17, 0)) + element(1, b"when") + element(1, b"MCOS")))
    assert_same(cli.result("convert", "f.mat"), CUBE)
    assert "a MATLAB object" in cli.fails("show", "f.mat:when")


@pytest.mark.parametrize("compressed", [False, True])
def test_an_old_variable_need_not_fit_in_memory(cli, rng, monkeypatch, compressed):
    monkeypatch.setattr(budget, "SLACK_BYTES", 0)
    io.savemat("f.mat", {"v": (x := rng.random((100, 100)))}, do_compression=compressed)
    assert_same(cli.result("convert", "f.mat", "--memory", "16K"), x)


def test_the_files_of_scipy_s_own_tests(cli):
    """MATLAB 4 to 7 wrote them, in both byte orders."""
    compared = 0
    for path in sorted((Path(io.matlab.__file__).parent / "tests/data").glob("test*_[4-7]*.mat")):
        if "hdf5" not in path.name:
            for name, value in io.loadmat(path, spmatrix=False).items():
                if getattr(value, "dtype", np.dtype("O")).kind in "biufc" and not name.startswith("__"):
                    dense = value.toarray() if sparse.issparse(value) else value
                    np.testing.assert_array_equal(cli.result("convert", f"{path}:{name}"), dense)
                    compared += 1
            assert "damaged" not in cli.run("check", path).err
    assert compared > 30
