"""zarr-python and xarray write what is read here, and read what is written."""

import json
import os
import shutil
import signal
from pathlib import Path

import anndata
import faults
import h5py
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import sparse
from support import NUMPY_DTYPES, assert_same, pick, random_limits, random_shape, random_tensor, store
from zarr import codecs

import tensorcli as tc
from tensorcli.core import system
from tensorcli.formats.zarr.array import ZarrArray

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)
X = np.arange(24.0).reshape(4, 6)


def random_chunks(rng, shape):
    return tuple(int(rng.integers(max(1, length // 4), length + 2)) for length in shape)


def random_storage(rng, shape, dtype):
    chunks = random_chunks(rng, shape)
    if rng.random() < 0.4:
        compressors = [None, numcodecs.Zstd(), numcodecs.Blosc(), numcodecs.Zlib(), numcodecs.GZip(), numcodecs.LZ4()]
        filters = [numcodecs.Delta(dtype)] if dtype.kind in "iu" and shape and rng.random() < 0.3 else None
        own = {"compressors": pick(rng, compressors), "filters": filters, "order": "C" if filters else pick(rng, "CF")}
        own["chunk_key_encoding"] = {"name": "v2", "separator": pick(rng, "./")}
        return own | {
            "zarr_format": 2,
            "chunks": chunks,
            "dtype": dtype if filters else dtype.newbyteorder(pick(rng, "<>")),
        }
    compressors = [None, codecs.ZstdCodec(), codecs.GzipCodec(), [codecs.BloscCodec(), codecs.Crc32cCodec()]]
    own = {"chunks": chunks, "compressors": pick(rng, compressors), "dtype": dtype}
    own["serializer"] = codecs.BytesCodec(endian=pick(rng, ["little", "big"]))
    own["filters"] = [codecs.TransposeCodec(order=rng.permutation(len(shape)).tolist())] * (rng.random() < 0.4)
    own["chunk_key_encoding"] = {"name": pick(rng, ["default", "v2"]), "separator": pick(rng, "./")}
    if shape and rng.random() < 0.5:
        shards = tuple(length * int(rng.integers(1, 4)) for length in chunks)
        own["shards"] = {"shape": shards, "index_location": pick(rng, ["start", "end"])}
    return own


@pytest.mark.seeds(200)
def test_what_zarr_writes(cli, rng):
    shape, dtype = random_shape(rng), np.dtype(pick(rng, NUMPY_DTYPES))
    fill = pick(rng, [0, 1, np.nan if dtype.kind in "fc" else 0])
    array = zarr.create_array("x.zarr", shape=shape, fill_value=dtype.type(fill), **random_storage(rng, shape, dtype))
    written = tuple(slice(pick(rng, [None, length // 2])) for length in shape)  # the other chunks stay absent
    array[written] = random_tensor(rng, shape, dtype)[written]
    expected = np.asarray(array[...]).astype(dtype)
    assert_same(cli.result("convert", "x.zarr", *random_limits(rng)), expected, bits=False)
    if shape:
        assert_same(cli.result("convert", "x.zarr[1::3]"), expected[1::3], bits=False)


@pytest.mark.seeds(150)
def test_chunks_and_codecs_of_outputs(cli, rng):
    x, pipe = random_tensor(rng, random_shape(rng), pick(rng, NUMPY_DTYPES)), []
    programs = {"x": x, "x.T": x.T} | ({"sort(x, 0)": np.sort(x, 0)} if x.ndim and x.dtype.kind in "biu" else {})
    program = pick(rng, [*programs])
    chunks, expected = random_chunks(rng, programs[program].shape), programs[program]
    codec = pick(rng, [None, "none", "gzip", "gzip:6", "zstd", "zstd:5", "lz4", "bitshuffle"])
    output = pick(rng, [["y.zarr"], ["y.zarr", "--to", "zarr2"], ["y.h5"]])
    options = ["--codec", codec] * bool(codec) + ["--chunks", ",".join(map(str, chunks))] * bool(chunks)
    cli("eval", program, store(rng, x, pipe=pipe), "-o", *output, *options, *random_limits(rng), stdin=b"".join(pipe))
    array = h5py.File("y.h5")["data"] if output == ["y.h5"] else zarr.open_array("y.zarr")
    assert_same(np.asarray(array[...]), expected)
    assert not x.size or not x.ndim or array.chunks == tuple(map(min, chunks, expected.shape, strict=True))
    assert_same(cli.result("convert", output[0]), expected)


def climate():
    values = np.arange(24, dtype="f4").reshape(4, 3, 2)
    values[1, 2] = np.nan
    axes = {"time": xr.date_range("2001-01-30", periods=4), "lat": [9.5, 0, -9.5], "site": ["ä", "bc"]}
    return xr.Dataset({"sst": ([*axes], values, {"units": "K"})}, axes | {"area": (("lat", "site"), np.ones((3, 2)))})


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{}, {"_FillValue": -999.0}, {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}]
)
def test_xarray_both_ways(cli, version, encoding):
    (data := climate()).to_zarr("in.zarr", zarr_format=version, encoding={"sst": encoding})
    assert float(cli("eval", "mean(x)", "in.zarr").out) == pytest.approx(float(data.sst.mean()))
    cli("eval", "x.sel(time='2001-01') * 2", "in.zarr/sst", "-o", "out.zarr", "--to", "zarr" + "2" * (version == 2))
    xr.testing.assert_equal(
        xr.open_zarr("out.zarr", consolidated=version == 2).sst.load(), data.sst.sel(time="2001-01") * 2
    )
    cli("convert", "in.zarr", "-fo", "out.zarr")
    cli("eval", "mean(x, 'time')", "in.zarr", "-o", "in.zarr:/usual")
    xr.testing.assert_allclose(
        xr.open_zarr("in.zarr", consolidated=True).load(), data.assign(usual=data.sst.mean("time"))
    )
    cli("convert", "in.zarr:/sst", "--raw", "-o", "raw.zarr:/sst", "--to", "zarr" + "2" * (version == 3))
    np.testing.assert_array_equal(xr.open_zarr("raw.zarr", consolidated=False).sst, data.sst)


def test_a_copy_keeps_text_groups_and_attributes(cli):
    data = climate().assign(note=("lat", ["a", "bb", "c"])).assign_attrs(title="t", nested={"a": [1]})
    data.to_zarr("in.zarr", zarr_format=2)
    zarr.open_group("in.zarr").create_group("empty", attributes={"a": 1})
    assert "warning" not in cli("convert", "--all", "in.zarr", "-o", "out.zarr", "--chunks", "-1,1,1").err
    xr.testing.assert_identical(xr.open_zarr("out.zarr", consolidated=False).load(), data)
    assert zarr.open("out.zarr")["empty"].attrs == {"a": 1} and zarr.open("out.zarr")["sst"].chunks == (4, 1, 1)


def test_other_labels_get_an_axis_of_their_own(cli):
    (data := climate()).to_zarr("x.zarr")
    cli("eval", "x[:, ::-1]", "x.zarr:/sst", "-o", "x.zarr:/turned")
    found = xr.open_zarr("x.zarr").load()
    assert found.turned.dims == ("time", "lat_1", "site") and found.lat_1.values.tolist() == [-9.5, 0, 9.5]
    assert_same(found.sst.values, data.sst.values)


@pytest.mark.parametrize("version", [2, 3])
def test_a_pyramid_stands_for_its_finest_level(cli, version):
    described = {
        "multiscales": [{"axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "s1"}, {"path": "s0"}]}]
    }
    group = zarr.create_group(
        "x.zarr", zarr_format=version, attributes={"ome": described} if version == 3 else described
    )
    group.create_array("s1", data=X), group.create_array("s0", data=X[::2, ::2])
    assert_same(cli.result("eval", "sum(a, 'y')", "a=x.zarr"), X.sum(0))
    assert_same(cli.result("convert", "x.zarr:/s0"), X[::2, ::2])


def test_sparse_groups_patterns_and_the_library(cli):
    group, matrix = zarr.create_group("cells.zarr"), sparse.csr_array(X)
    own = group.create_group("X", attributes={"encoding-type": "csr_matrix", "shape": X.shape})
    for name in ("data", "indices", "indptr"):
        own.create_array(name, data=getattr(matrix, name))
    assert_same(cli.result("convert", "cells.zarr"), X)
    cli("convert", "--all", "cells.zarr", "-o", "copy.zarr")
    assert_same(anndata.io.read_elem(zarr.open("copy.zarr")["X"]).toarray(), X)
    for number in range(3):
        tc.save(tc.asarray(X) + number, f"f{number}.zarr", chunks=(2, -1), codec="lz4")
    assert_same(cli.result("eval", "stack(x)", "f*.zarr"), X + np.arange(3)[:, None, None])
    cli("eval", "x + 1", "f*.zarr", "--each", "-o", "all.zarr:/{stem}")
    assert_same(np.asarray(tc.open("all.zarr:/f2")), X + 3)
    cli("diff", "all.zarr:/f0", "f1.zarr")


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("x.zarr/0.0").write_bytes(Path("x.zarr/0.0").read_bytes()[:-9]), "x.zarr/0.0: is cut short"),
        (lambda: Path("x.zarr/0.0").write_bytes(b""), "x.zarr/0.0: is cut short"),
        (lambda: (os.unlink("x.zarr/0.0"), os.symlink("nowhere", "x.zarr/0.0")), "x.zarr/0.0: No such file"),
        (lambda: Path("x.zarr/.zarray").write_text("{"), "no JSON"),
        (lambda: os.unlink("x.zarr/.zarray"), "no Zarr store"),
        (lambda: edit("x.zarr/.zarray", chunks=[2]), "metadata is damaged"),
        (lambda: edit("x.zarr/.zarray", chunks=[3, 3]), "does not decode to one chunk"),
        (lambda: edit("x.zarr/.zarray", compressor={"id": "pickle"}), "coded with pickle"),
        (lambda: edit("x.zarr/.zarray", dimension_separator="/../"), "metadata is damaged"),
    ],
)
def test_damage_is_named(cli, damage, message):
    zarr.create_array("x.zarr", data=X, chunks=(2, 3), zarr_format=2, compressors=numcodecs.Blosc())
    damage()
    assert message in cli.fails("eval", "sum(x)", "x.zarr")


def test_a_store_that_is_replaced_during_a_read(cli, monkeypatch):
    zarr.create_array("x.zarr", data=X)
    read = ZarrArray.read
    monkeypatch.setattr(ZarrArray, "read", lambda *given: shutil.rmtree("x.zarr", ignore_errors=True) or read(*given))
    outcome = cli.run("eval", "sum(x)", "x.zarr")
    assert (outcome.status, outcome.out) == (2, b"") and "was changed" in outcome.err


def test_what_an_output_may_not_do(cli, monkeypatch):
    zarr.create_group("x.zarr").create_array("a/b", data=X)
    os.mkdir("mine.zarr"), Path("mine.zarr/notes").touch()
    for options, message in {
        "-o x.zarr:/a/b": "already holds /a/b",
        "-fo x.zarr": "is a group that holds /a/b",
        "-fo x.zarr:/a": "in or around /a/b",
        "-fo x.zarr:/a/b/c": "in or around /a/b",
        "-fo x.zarr:/../up": "no room for the name",
        "-fo mine.zarr": "is no Zarr store",
        "--to zarr": "cannot go down a pipe",
        "-o y.zarr --chunks 2": "has 1 lengths",
        "-o y.npy --codec zstd": "--codec is for",
        "-o y.zarr --codec gzip:10": "from 0 to 9",
    }.items():
        assert message in cli.fails("convert", "x.zarr", *options.split())
    monkeypatch.setattr(system, "exchange", lambda *_: False)
    assert "in one step" in cli.fails("eval", "x + 1", "x.zarr", "-fo", "x.zarr:/a/b")


@pytest.mark.parametrize("old", [None, {"a": X.tolist(), "b": [1]}])
def test_a_kill_at_any_step_leaves_the_old_store_or_the_new(cli, old):
    def held():
        if os.path.exists("x.zarr"):
            return {name: it[...].tolist() for name, it in zarr.open_group("x.zarr", mode="r").arrays()}
        return None

    for name, values in (old or {}).items():
        zarr.open_group("x.zarr").create_array(name, data=np.array(values))
    np.save("x.npy", X)
    command = ["eval", "a = x + 1; c = x * 2", "x.npy", "-qf", "-o", "a=x.zarr:/a", "-o", "c=x.zarr:/c", "--threads", 1]
    new = (old or {}) | {"a": (X + 1).tolist(), "c": (X * 2).tolist()}
    steps = [(os, name) for name in ("makedirs", "link", "rename", "unlink", "rmdir")] + [(system, "exchange")]
    cli(*[str(it).replace("x.zarr", "warm.zarr") for it in command])
    for step in range(200):
        status = faults.forked(command, faults.at_call(step, faults.send(signal.SIGKILL), steps))
        assert held() in (old, new)
        if held() == new:
            break
    assert step > 5 and status in (0, -signal.SIGKILL)
    cli(*command)
    assert not faults.leftovers()


@pytest.mark.seeds(30)
def test_rechunking_takes_at_most_two_passes(cli, rng):
    x = rng.integers(0, 99, rng.integers(30, 70, 3), "i2")
    old, new = ([-1 if axis in long else int(rng.integers(1, 5)) for axis in range(3)] for long in ({1, 2}, {0}))
    zarr.create_array("x.zarr", data=x, chunks=[size if n < 0 else n for size, n in zip(x.shape, old, strict=True)])
    new[1:] = [4 * length for length in new[1:]]
    command = (
        "convert",
        pick(rng, ["x.zarr", store(rng, x)]),
        "-o",
        "y.zarr",
        "--chunks",
        str(new)[1:-1],
        "--memory",
        "256K",
    )
    assert str(cli(*command, "--explain").out).count("tasks") <= 2
    cli(*command)
    assert_same(zarr.open("y.zarr")[...], x)
