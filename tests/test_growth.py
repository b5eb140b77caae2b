"""Replacing a tensor again and again neither grows its file without bound nor harms the rest of it."""

import os

import h5py
import numpy as np
import pytest
from support import assert_same, load

from tensorcli.formats.hdf5.compaction import SLACK_BYTES


@pytest.mark.parametrize("output", ["a.h5", "a.h5 --compress", "a.npz", "a.safetensors"])
def test_tensors_of_changing_size(cli, rng, output):
    path, *options = output.split()
    most = 30_000
    for turn in range(60):
        np.save("x.npy", x := rng.random(rng.integers(most)))
        cli("convert", "x.npy", "-fqo", address := f"{path}:{'ab'[turn % 2]}", *options)
        assert os.path.getsize(path) < 5 * most * x.itemsize + SLACK_BYTES
    assert_same(cli.result("convert", address), x)


def with_a_hole(file):
    file["hole"], file["x"] = np.zeros(1 << 17), [1]
    file["last"] = np.arange(1000)
    del file["hole"]


@pytest.mark.parametrize("settings", [{}, {"libver": "latest", "track_order": True}])
def test_a_rebuilt_file_keeps_everything(cli, settings):
    attributes = {"z": "text", "fixed": np.bytes_(b"ab"), "list": ["a", "bc"], "none": h5py.Empty("f4"), "flag": True}
    attributes |= {f"n{n}": np.arange(n + 1, dtype=">i2") for n in range(9)}
    with h5py.File("a.h5", "w", **settings) as file:
        with_a_hole(file)
        file["type"] = np.dtype([("a", "i1"), ("b", "f8")])
        file.create_dataset("g/table", (2,), file["type"])
        file.create_dataset("g/log", data=[1, 2], maxshape=(None,), compression="lzf", fletcher32=True, fillvalue=9)
        file["words"], file["twin"] = ["one", "two"], file["g/log"]
        file["soft"], file["far"] = h5py.SoftLink("/g/log"), h5py.ExternalLink("gone.h5", "/y")
        for item in (file, file["g"], file["twin"]):
            item.attrs.update(attributes)

    def described():
        with h5py.File("a.h5") as file:
            log, names = file["g/log"], [name for name in file if name != "x"]
            assert file["twin"] == file["soft"] == log and file["g/table"].id.get_type().committed()
            stored = [
                [(k, repr(v), i.attrs.get_id(k).dtype) for k, v in i.attrs.items()] for i in (file, log.parent, log)
            ]
            values = [file[name][()].tolist() for name in ("words", "twin", "last", "g/table")]
            settings = log.maxshape, log.compression, log.fletcher32, log.fillvalue
            return names, stored, values, settings, file.get("far", getlink=True).filename

    before = described()
    cli("eval", "arange(3)", "-fo", "a.h5:/x")
    assert os.path.getsize("a.h5") < 100_000
    assert described() == before
    assert load("a.h5:/x").tolist() == [0, 1, 2]


def test_references_and_user_blocks_are_never_moved(cli):
    with h5py.File("scales.h5", "w") as file:
        with_a_hole(file)
        file["last"].make_scale()
        file.create_dataset("y", data=np.ones(1000)).dims[0].attach_scale(file["last"])
    with h5py.File("block.h5", "w", userblock_size=512) as file:
        with_a_hole(file)
    with open("block.h5", "r+b") as file:
        file.write(b"mine")
    cli("eval", "a = 1; b = 2", "-fo", "a=scales.h5:/x", "-o", "b=block.h5:/x")
    with h5py.File("scales.h5") as file, open("block.h5", "rb") as block:
        assert (file["y"].dims[0][0].name, block.read(4), load("block.h5:/x")) == ("/last", b"mine", 2)


def test_a_rebuild_keeps_the_roots_comment_and_full_strings(cli):
    with h5py.File("a.h5", "w") as file:
        file["x"] = np.zeros(10**5)
        file.id.set_comment(b".", b"note")
        (kind := h5py.h5t.C_S1.copy()).set_size(5)
        h5py.h5a.create(file.id, b"word", kind, h5py.h5s.create(h5py.h5s.SCALAR)).write(np.array(b"hello"), kind)
    for _ in range(4):
        cli("eval", "zeros(2)", "-fo", "a.h5:x", "-o", "a.h5:y")
    with h5py.File("a.h5") as file:
        assert (file.attrs["word"], file.id.get_comment(b"."), file.id.get_filesize() < 10**5) == (
            b"hello",
            b"note",
            True,
        )
