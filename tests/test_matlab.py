"""MATLAB files of every version, and Matrix Market."""

import gc
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import io, sparse
from support import assert_same

from tensorcli.core import workspace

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


def test_whole_file_formats_respect_the_budget(cli, monkeypatch):
    monkeypatch.setattr(workspace, "SLACK_BYTES", 0)
    io.savemat("f.mat", {"v": np.ones((100, 100))})
    io.mmwrite("f.mtx", np.ones((100, 100)))
    for path in ("f.mat", "f.mtx"):
        assert "read whole" in cli.fails("convert", path, "-o", "out.npy", "--memory", "16K")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("array real general\n2 3\n0\n-1\n2.5\n0\n0\n4", MATRIX),
        ("coordinate integer general\n% twice\n1 2 2\n1 2 3\n1 2 4", [[0, 7]]),
        ("coordinate pattern symmetric\n2 2 1\n2 1", [[0.0, 1], [1, 0]]),
        ("coordinate complex hermitian\n2 2 1\n2 1 1 2", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate real general\n1 1 1\n1 1 inf", [[np.inf]]),
    ],
)
def test_matrix_market(cli, text, expected):
    assert_same(cli.result("convert", "-", stdin=f"%%MatrixMarket matrix {text}\n".encode()), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [("1 1 1\n1 1 1e999", "too large"), ("2 2 2\n1 1 1", "can be read"), ("1 1 1\n2 1 1", "can be read")],
)
def test_bad_matrix_market(cli, body, message):
    Path("f.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n{body}\n")
    assert message in cli.fails("show", "f.mtx")


def test_a_refused_file_leaves_no_parser_behind(cli):
    Path("f.mtx").write_text("%%MatrixMarket vector coordinate real general\n3 1\n1 1\n")
    assert "Vector" in cli.run("info", "f.mtx").err
    gc.collect()  # one that outlived its file would abort the process here
