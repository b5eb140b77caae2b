"""Where results go, in which format, and what they may replace."""

import io
import os
import stat
import struct
import threading
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from faults import contents
from scipy import sparse
from support import assert_same, load, npy_bytes

X = np.array([[3, 1, 2], [0, 5, 4]], "float32")
SORTED, ORDER = np.sort(X), np.argsort(X)


@pytest.fixture(autouse=True)
def x(cli):
    np.save("x.npy", X)


@pytest.mark.parametrize(
    ("args", "path", "name"),
    [
        ("a.h5", "a.h5", "data"),
        ("a.H5::g/y", "a.H5", "g/y"),
        ("a.h5:/kernel:0", "a.h5", "kernel:0"),
        ("a.h5:/y.npy", "a.h5", "y.npy"),
        ("lr=0.1/w[3]/a.h5:y", "lr=0.1/w[3]/a.h5", "y"),
        ("a.bin:/g/y --to hdf5", "a.bin", "g/y"),
        ("12:30 --to hdf5", "12:30", "data"),
        ("a.npy --to hdf5", "a.npy", "data"),
    ],
)
def test_an_output_address(cli, args, path, name):
    cli("sort", "x.npy", "-o", *args.split())
    with h5py.File(path) as file:
        assert_same(file[name][()], SORTED)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("-o a.npy[0]", "takes no slice"),
        ("-o a.h5:/y[:2]", "takes no slice"),
        ("-o a.mat", "does not write MATLAB"),
        ("-o a.gguf:y", "does not write GGUF"),
        ("-o a.bin", "names no format"),
        ("-o a.npy:y", "leave out :y"),
        ("-o new/", "is a folder"),
        ("-o x.npy/a.npy", "Not a directory"),
        ("-o x.npy", "already exists; use --force"),
        ("-o a.npz:\udce9", "must be UTF-8"),
        ("-o a.npy --compress", "--compress is for"),
        ("--indices a.npy --dtype int8", "casts the main result"),
        ("-o a.npy --dtype int7", "int7"),
        ("-o new/a.npy --indices new/../new/a.npy", "two outputs"),
        ("-o a.h5 --indices a.h5:data", "two outputs"),
        ("-o a.npz:y --indices a.npz::y", "two outputs"),
        ("-o - --indices -", "two outputs"),
        ("-o a.h5:/y --indices a.h5:/y/i", "inside another"),
        ("-o a.h5:/y/v --indices a.h5:/y", "inside another"),
    ],
)
def test_a_bad_output(cli, args, message):
    assert message in cli.fails("sort", "x.npy", *args.split())


def test_standard_output(cli):
    assert cli("sort", "x.npy").out == npy_bytes(SORTED)
    assert cli("sort", "x.npy", "--to", "csv").out == b"1.0,2.0,3.0\n0.0,4.0,5.0\n"
    assert cli("eval", "0.1 + 0.2").out == b"0.30000000000000004\n"
    assert np.load(io.BytesIO(cli("eval", "max(x)", "x.npy", "--to", "npy").out)) == 5
    assert_same(sparse.load_npz(io.BytesIO(cli("csr-pack", "x.npy").out)).toarray(), X)
    with h5py.File(io.BytesIO(cli("sort", "x.npy", "-o", "-:v", "--indices", "-:i", "--to", "hdf5").out)) as file:
        assert_same(file["i"][()], ORDER)


def test_side_outputs(cli):
    assert cli("sort", "x.npy", "--indices", "i.npy").out == b""
    assert_same(load("i.npy"), ORDER)
    outcome = cli("sort", "x.npy", "-o", "v.npy", "--indices", "-", "--to", "tsv", "--dtype", "uint8")
    assert outcome.out == b"1\t2\t0\n0\t2\t1\n"
    assert_same(load("v.npy"), SORTED.astype("uint8"))


def test_compress(cli):
    cli("sort", "x.npy", "-o", "a.h5", "--indices", "a.npz", "--compress")
    with h5py.File("a.h5") as file, zipfile.ZipFile("a.npz") as archive:
        assert (file["data"].compression, archive.getinfo("data.npy").compress_type) == ("gzip", zipfile.ZIP_DEFLATED)
    assert (contents("a.h5"), contents("a.npz")) == ({"data": SORTED.tolist()}, {"data": ORDER.tolist()})


@pytest.mark.parametrize(
    ("value", "dtype"), [(300, "uint8"), (-1, "uint64"), (np.nan, "int32"), (1e6, "float16"), (16777217, "float32")]
)
def test_a_cast_that_loses_a_value_names_its_place(cli, value, dtype):
    np.save("x.npy", [[0, 0], [value, value]])
    assert "[1, 0]" in cli.fails("convert", "x.npy", "--dtype", dtype, "-o", "a.npy")


@pytest.mark.parametrize("option", ["-q", "--in-place"])
@pytest.mark.parametrize("path", ["a.h5", "a.npz", "a.safetensors"])
def test_a_container_keeps_its_other_tensors(cli, path, option):
    cli("convert", "x.npy", "-o", f"{path}:a")
    cli("convert", "x.npy", "-o", f"{path}:b", option)
    assert "use --force" in cli.fails("sort", "x.npy", "-o", f"{path}:c", "--indices", f"{path}:b", option)
    inode = os.stat(path).st_ino
    cli("sort", "x.npy", "-fo", f"{path}:b", option)
    assert contents(path) == {"a": X.tolist(), "b": SORTED.tolist()}
    assert (os.stat(path).st_ino == inode) == ((path, option) == ("a.h5", "--in-place"))


def test_attributes_stay_with_what_is_kept(cli):
    with h5py.File("a.h5", "w") as file:
        file["g/a"] = file["g/b"] = X
        for name in ("/", "g", "g/a", "g/b"):
            file[name].attrs["units"] = "m"
    cli("sort", "a.h5:/g/b", "-fo", "a.h5:/g/b")
    cli("convert", "a.h5:/g/a", "-o", "a.h5:/c")
    with h5py.File("a.h5") as file:
        assert [file[name].attrs.get("units") for name in ("/", "g", "g/a", "g/b", "c")] == ["m"] * 5


def test_force_harms_nothing_but_the_tensor(cli):
    with h5py.File("a.h5", "w") as file, h5py.File("b.h5", "w") as other:
        file["g/a"], other["g/a"], file["far"] = X, X, h5py.ExternalLink("b.h5", "/g")
    for name, message in {"g": "is a group", "g/a/b": "is not a group", "far/a": "is a link into"}.items():
        assert message in cli.fails("sort", "x.npy", "-fo", f"a.h5:/{name}")
    np.savez("a.npz", kept=X)
    assert "holds kept" in cli.fails("csr-pack", "x.npy", "-fo", "a.npz")
    for path in ("a.h5", "a.npz"):
        os.truncate(path, 200)
        assert "cut short" in cli.fails("sort", "x.npy", "-fo", path)


@pytest.mark.parametrize("path", ["a.npz", "a.h5", "root.h5"])
def test_a_sparse_tensor_is_replaced_whole(cli, path):
    if path == "root.h5":
        with h5py.File(path, "w") as file:
            file.update({key: getattr(sparse.csc_array(X), key) for key in ("data", "indices", "indptr", "shape")})
    else:
        cli("csr-pack", "x.npy", "-o", path)
    assert "use --force" in cli.fails("sort", "x.npy", "-o", path)
    cli("sort", "x.npy", "-fo", path)
    assert contents(path) == {"data": SORTED.tolist()}


@pytest.mark.parametrize("address", ["a.npy", "a.h5:/w", "a.npz:w"])
@pytest.mark.parametrize(
    ("dtype", "program", "kept"), [("f2", "x / 2", "f2"), ("u1", "x + 1", "u1"), ("u1", "x / 2", "f8")]
)
def test_an_output_that_replaces_an_input_keeps_its_dtype(cli, address, dtype, program, kept):
    cli("convert", "x.npy", "-o", address, "--dtype", dtype)
    cli("eval", program, address, "-fo", f"./{address}")
    assert_same(load(address), eval(program, {"x": X}).astype(kept))
    if kept == "u1":
        assert "uint8" in cli.fails("eval", "x + 250", address, "-fo", address)


@pytest.mark.parametrize("path", ["a.npy", "a.h5"])
def test_links_and_permissions_are_kept(cli, path):
    os.symlink(target := f"far/{path}", path)
    umask = os.umask(0o027)
    try:
        cli("convert", "x.npy", "-o", path)
        assert stat.S_IMODE(os.stat(target).st_mode) == 0o640
        os.chmod(target, 0o604)
        cli("sort", "x.npy", "-fo", path)
    finally:
        os.umask(umask)
    assert (os.readlink(path), stat.S_IMODE(os.stat(target).st_mode)) == (target, 0o604)
    assert_same(load(target), SORTED)
    assert "two outputs" in cli.fails("sort", "x.npy", "-fo", path, "--indices", target)
    os.chmod(target, 0o444)
    assert "is read-only" in cli.fails("sort", "x.npy", "-fo", path)


def test_an_access_list_is_kept(cli):
    anyone = 0xFFFFFFFF
    # The owner, one other user, the group, the mask and the rest. Without the list, the group would get the mask.
    entries = [(1, 6, anyone), (2, 6, os.getuid()), (4, 0, anyone), (16, 6, anyone), (32, 0, anyone)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr("x.npy", "system.posix_acl_access", access)
    except OSError, AttributeError:
        pytest.skip("no access lists here")
    cli("sort", "x.npy", "-fo", "x.npy")
    assert os.getxattr("x.npy", "system.posix_acl_access") == access


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept_or_the_group_loses_its_rights(cli, monkeypatch):
    os.chown("x.npy", 1234, 5678)
    os.chmod("x.npy", 0o664)
    cli("sort", "x.npy", "-fo", "x.npy")
    assert (os.stat("x.npy").st_uid, os.stat("x.npy").st_gid) == (1234, 5678)
    monkeypatch.setattr(os, "fchown", lambda *_: None)
    cli("sort", "x.npy", "-fo", "x.npy")
    assert stat.S_IMODE(os.stat("x.npy").st_mode) == 0o644


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5"])
def test_a_fifo_is_written_to(cli, suffix):
    os.mkfifo(fifo := Path(f"fifo.{suffix}"))
    reader = threading.Thread(target=lambda: Path(f"got.{suffix}").write_bytes(fifo.read_bytes()), daemon=True)
    reader.start()
    cli("sort", "x.npy", "-o", fifo)
    reader.join()
    assert fifo.is_fifo()
    assert_same(load(f"got.{suffix}"), SORTED)


def test_a_failure_ends_the_wait_of_a_fifo_reader(cli):
    os.mkfifo("fifo")
    reader = threading.Thread(target=Path("fifo").read_bytes, daemon=True)
    reader.start()
    for _ in range(100):  # until the reader has come as far as waiting
        assert "no such file" in cli.fails("sort", "gone.npy", "-o", "fifo")
        reader.join(0.05)
        if not reader.is_alive():
            return
    pytest.fail("the reader still waits")


def test_surprising_outcomes_are_pointed_out(cli):
    cli("convert", "x.npy", "-o", "one.h5:/w")
    assert "left /w as it was" in cli("eval", "x * 2", "one.h5", "-o", "one.h5").err
    assert cli.json("eval", "ones((2, 2))", "-o", "a.h5ad")["warnings"] == []
    assert cli.json("csr-pack", "a.h5ad", "-o", "m.npz")["outputs"][0]["address"] == "m.npz"
    assert "for itself" in cli.fails("convert", "x.npy", "-fo", "m.npz:indices")
    Path("text.npz").write_text("1\n")
    assert "would replace all" in cli.fails("convert", "x.npy", "-o", "text.npz:extra")
