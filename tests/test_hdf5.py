"""Reading HDF5: filters, chunks, types, links, virtual datasets and NeXus."""

import os
import subprocess
import zlib
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from support import COMMAND, NUMPY_DTYPES, assert_same, pick, random_tensor

from tensorcli.formats.hdf5 import codec

GRID = np.arange(24).reshape(4, 6)
LARGE = np.arange(4096, dtype="int32")  # a chunk of these is decoded without the library


def write(data, path="f.h5", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, **options)
    return path


def read(path="f.h5"):
    with h5py.File(path) as file:
        return file["x"][()]


def listed(cli, path="f.h5"):
    """The names that `convert --all` finds."""
    cli("convert", "--all", path, "-o", "all.npz", "-fq")
    with np.load("all.npz") as archive:
        return sorted(archive)


@pytest.fixture
def decoded(monkeypatch):
    """The filters of each chunk that was decoded without the library."""
    calls, decode = [], codec.decode
    monkeypatch.setattr(codec, "decode", lambda *args: calls.append(list(args[1])) or decode(*args))
    return calls


PLUGINS = {kind.filter_name: kind for kind in hdf5plugin.get_filters()}
BUILT_IN = [{"compression": "lzf"}, {"compression": "szip"}, {"fletcher32": True}, {"scaleoffset": 2}]


@pytest.mark.parametrize("name", PLUGINS)
def test_plugin_filters(cli, name):
    hdf5plugin.register(name)  # netCDF4, which other tests import, brings its own builds of some
    dtype = {"fcidecomp": "int16", "htj2k": "int16"}.get(name, "float32")
    options = {"sz": {"absolute": 0.1}, "sz3": {"absolute": 0.1}}.get(name, {})
    write((np.arange(64 * 128).reshape(64, 128) % 100).astype(dtype), chunks=(32, 128), **PLUGINS[name](**options))
    with h5py.File("f.h5") as file:
        assert file["x"].id.get_chunk_info(0).filter_mask == 0
    assert_same(cli.result("convert", "f.h5[5:50, ::3]"), read()[5:50, ::3])


@pytest.mark.parametrize("options", BUILT_IN, ids=str)
def test_built_in_filters(cli, options):
    assert_same(cli.result("convert", write(LARGE / 4, **options)), LARGE / 4)


def test_unknown_filter_is_named(cli):
    write(GRID, compression=32999, allow_unknown_filter=True)
    assert "filter 32999" in cli.fails("show", "f.h5")


@pytest.mark.seeds(30)
def test_large_chunks(cli, rng, decoded):
    array = random_tensor(rng, (3, 130, 100), pick(rng, NUMPY_DTYPES))
    stored = array.astype(array.dtype.newbyteorder(pick(rng, "<>")))
    options = pick(rng, [{}, {"compression": 1}, {"compression": 1, "shuffle": True}])
    write(stored, chunks=(2, 70, 60), **options)
    rows, step = int(rng.integers(129)), pick(rng, [1, 3, -2, 65])
    assert_same(cli.result("convert", f"f.h5[:, {rows}:, ::{step}]"), array[:, rows:, ::step])
    assert decoded


def test_filter_masks_and_unwritten_chunks(cli, decoded):
    shuffled = LARGE.view("uint8").reshape(-1, 4).T.tobytes()
    chunks = [zlib.compress(shuffled), zlib.compress(LARGE), shuffled, LARGE.tobytes()]
    with h5py.File("f.h5", "w") as file:
        x = file.create_dataset("x", (5, 4096), "int32", chunks=(1, 4096), compression=1, shuffle=True, fillvalue=-7)
        for mask, chunk in enumerate(chunks):
            x.id.write_direct_chunk((mask, 0), chunk, mask)
    assert_same(cli.result("convert", "f.h5"), np.stack([LARGE] * 4 + [np.full_like(LARGE, -7)]))
    assert sorted(decoded) == [[], [codec.DEFLATE], [codec.SHUFFLE], [codec.SHUFFLE, codec.DEFLATE]]


@pytest.mark.parametrize("chunks", [None, (2,), (4096,)])
def test_unwritten_dataset_of_any_size(cli, chunks):
    write(None, shape=(2**33,), dtype="int32", chunks=chunks, fillvalue=5)
    assert_same(cli.result("convert", "f.h5[-3:]"), np.full(3, 5, "int32"))


@pytest.mark.parametrize("length", [8, 4096])
def test_damaged_chunk(cli, length):
    with h5py.File(write(LARGE[:length], chunks=(length,), compression=1), "r+") as file:
        file["x"].id.write_direct_chunk((0,), zlib.compress(LARGE[:length])[:-6])
    assert "is damaged" in cli.fails("convert", "f.h5", "-o", "out.npy")


def test_cut_short(cli):
    os.truncate(write(LARGE), 9000)
    assert "is cut short" in cli.fails("show", "f.h5")


def test_user_block_and_external_storage(cli):
    with h5py.File("f.dat", "w", userblock_size=1024) as file:
        file["x"] = GRID
        file.create_dataset("outside", data=GRID, external="values.bin")
    assert_same(cli.result("convert", "f.dat:x"), GRID)
    assert_same(cli.result("convert", "f.dat:outside"), GRID)
    os.unlink("values.bin")
    assert "external file that is missing" in cli.fails("show", "f.dat:outside")


@pytest.mark.parametrize("fields", [("r", "i"), ("real", "imag"), ("Re", "Im")])
def test_complex_as_records(cli, fields):
    write(np.array([(1, 2), (3, -4)], [(name, ">f4") for name in fields]))
    assert_same(cli.result("convert", "f.h5"), np.array([1 + 2j, 3 - 4j], "complex64"))


def test_enum_and_bool(cli):
    assert_same(
        cli.result("convert", write([0, 7], dtype=h5py.enum_dtype({"A": 0, "B": 7}, "int16"))), np.int16([0, 7])
    )
    assert_same(cli.result("convert", write([True, False])), [True, False])


def test_array_type_adds_axes(cli):
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("x", (4,), np.dtype(("int64", (2, 3))))[...] = GRID.reshape(4, 2, 3)
    assert_same(cli.result("convert", "f.h5[1:, :, ::2]"), GRID.reshape(4, 2, 3)[1:, :, ::2])


def test_integers_of_unusual_precision(cli):
    kind = h5py.h5t.STD_I16LE.copy()
    kind.set_precision(12)
    with h5py.File("f.h5", "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple((2,))))[...] = [-5, 9]
    assert_same(cli.result("convert", "f.h5"), np.int16([-5, 9]))


def test_bools_of_one_bit(cli):
    bit = h5py.h5t.decode(h5py.h5t.STD_B8LE.encode()[:-2] + b"\x01\x00")  # as PyTables and pandas write them
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 3)
    record.insert(b"ok", 0, bit), record.insert(b"n", 1, h5py.h5t.STD_I16BE)
    with h5py.File("f.h5", "w") as file:
        for name, kind, data in ((b"x", bit, [1, 0, 1]), (b"t", record, [1, 0, 5, 0, 0, 6, 1, 1, 0])):
            dataset = h5py.h5d.create(file.id, name, kind, h5py.h5s.create_simple((3,)))
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.uint8(data), kind)
    assert_same(cli.result("convert", "f.h5:x[1:]"), [False, True])
    assert_same(cli.result("convert", "f.h5:t/ok"), [True, False, True])
    assert_same(cli.result("convert", "f.h5:t/n[::2]"), np.int16([5, 256]))


@pytest.mark.seeds(8)
def test_more_chunks_than_one_call_may_touch(cli, rng, monkeypatch):
    monkeypatch.setattr("tensorcli.formats.hdf5.dataset.MOST_CHUNKS", pick(rng, [1, 3, 7]))
    write(x := rng.random((23, 17)), chunks=tuple(rng.integers(1, 5, 2)))
    step = pick(rng, [1, 2, 5, -3])
    assert_same(cli.result("convert", f"f.h5[1:, ::{step}]"), x[1:, ::step])


def test_a_file_that_is_being_appended_to(cli):
    with h5py.File("f.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=[1, 2], maxshape=(None,))
        file.swmr_mode = True
        assert subprocess.check_output([*COMMAND, "eval", "sum(x)", "f.h5", "-q"]) == b"3\n"


def test_record_fields(cli, rng):
    records = np.zeros(5, [("name", "S3"), ("price", ">f4"), ("at", [("x", "i2"), ("box", "u1", (2,))])])
    records["price"], records["at"]["box"] = rng.random(5), rng.integers(0, 99, (5, 2))
    write(records)
    assert_same(cli.result("convert", "f.h5:x:price"), records["price"].astype("float32"))
    assert_same(cli.result("convert", "f.h5:/x/at/box[1:, 1]"), records["at"]["box"][1:, 1])
    assert listed(cli) == ["x/at/box", "x/at/x", "x/price"]
    assert "name one of the fields name, price, at/x, at/box" in cli.fails("show", "f.h5:x")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (["a"], {}, "holds text"),
        (None, {"shape": (2,), "dtype": h5py.vlen_dtype("int32")}, "rows of unequal length"),
        (None, {"shape": (2,), "dtype": h5py.ref_dtype}, "references"),
        (h5py.Empty("float32"), {}, "null dataspace"),
        (np.void(b"abc"), {}, "raw bytes"),
    ],
)
def test_other_types_are_refused_by_name(cli, data, options, message):
    assert message in cli.fails("show", write(data, **options))


def test_links(cli):
    os.mkdir("in")
    write(-GRID, "in/other.h5")
    with h5py.File("in/f.h5", "w") as file:
        file["group/kernel:0"] = GRID
        file["group/back"], file["alias"] = file["/"], h5py.SoftLink("/group/kernel:0")
        file["far"], file["gone"] = h5py.ExternalLink("other.h5", "x"), h5py.ExternalLink("gone.h5", "x")
        file["dangling"], file["loop"] = h5py.SoftLink("/nowhere"), h5py.SoftLink("/loop")
    assert "is a link to gone.h5:x" in cli.fails("convert", "--all", "in/f.h5", "-o", "all.npz")
    for name, expected in {"alias": GRID, "group/back/group/kernel:0": GRID, "far": -GRID}.items():
        assert_same(cli.result("convert", f"in/f.h5:{name}"), expected)
    for name, target in {"dangling": "/nowhere", "gone": "gone.h5:x", "loop": "/loop"}.items():
        assert f"is a link to {target}" in cli.fails("show", f"in/f.h5:{name}")
    assert "is a group" in cli.fails("show", "in/f.h5:group")
    assert "holds 2 tensors" in cli.fails("show", "in/f.h5")
    write(GRID, "in/gone.h5")
    assert listed(cli, "in/f.h5") == ["far", "gone", "group/kernel:0"]


def test_name_that_is_not_utf8_is_not_overlooked(cli):
    with h5py.File("f.h5", "w") as file:
        file["good"], file[b"\xb5m"] = [1.0], [np.nan]
    assert cli.run("check", "f.h5").status == 1
    assert listed(cli) == ["\\xb5m", "good"]
    assert_same(cli.result("convert", "f.h5:\udcb5m"), [np.nan])


def write_virtual(path, *sources):
    layout = h5py.VirtualLayout((len(sources), 6), "int64")
    for row, source in enumerate(sources):
        layout[row] = h5py.VirtualSource(source, "x", (6,))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def test_virtual_dataset_needs_every_source(cli):
    os.mkdir("in")
    write(GRID[0], "in/a.h5"), write(GRID[1], "in/b.h5", **hdf5plugin.LZ4())
    write_virtual("in/v.h5", "a.h5", "b.h5")
    assert_same(cli.result("convert", "in/v.h5"), GRID[:2])
    with h5py.File("in/b.h5", "r+") as file:
        file.move("x", "y")
    assert "source b.h5:x is missing" in cli.fails("show", "in/v.h5")
    Path("in/b.h5").unlink()
    assert "source file b.h5 is missing" in cli.fails("show", "in/v.h5")


def test_virtual_dataset_of_itself(cli):
    write_virtual("v.h5", ".")
    assert "refers to itself" in cli.fails("show", "v.h5")


@pytest.mark.parametrize(
    "marks",
    [
        {"/": {"default": "entry"}, "entry": {"default": "plot"}, "entry/plot": {"signal": np.bytes_("counts")}},
        {"entry": {"NX_class": "NXentry"}, "entry/plot": {"NX_class": "NXdata"}, "entry/plot/counts": {"signal": 1}},
    ],
)
def test_nexus_default_signal(cli, marks):
    with h5py.File("f.nxs", "w") as file:
        file["entry/plot/angle"], file["entry/plot/counts"] = GRID[0], GRID
        for name, attributes in marks.items():
            file[name].attrs.update(attributes)
    for address in ("f.nxs", "f.nxs:/entry", "f.nxs:/entry/plot"):
        assert_same(cli.result("convert", address), GRID)


def test_from_a_pipe(cli):
    assert_same(cli.result("convert", "-", stdin=Path(write(GRID, compression=1)).read_bytes()), GRID)


@pytest.mark.parametrize("chunks", [(1, 3, 1100), (2, 6, 1100), (1, 4, 1100), (1, 1, 1100), (9, 6, 1100), (1, 6, 550)])
@pytest.mark.parametrize("written", [5, 3])
def test_unfiltered_chunks_anywhere_in_the_file(cli, rng, chunks, written):
    x = rng.random((5, 6, 1100)).astype(">f8")
    with h5py.File("x.h5", "w", userblock_size=1024) as file:
        pair = [file.create_dataset(name, x.shape, x.dtype, chunks=chunks, maxshape=(None, 6, 1100)) for name in "xy"]
        for frame in rng.permutation(written):
            for dataset in pair:
                dataset[frame] = x[frame]
                file.flush()
        expected = pair[0][()].astype("f8")
    assert_same(cli.result("convert", "x.h5:/x"), expected)
    assert_same(cli.result("convert", "x.h5:/x[1:, ::2, 7:900:3]", "--memory", "1M"), expected[1:, ::2, 7:900:3])


@pytest.mark.parametrize("compression", [None, 1])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("maxshape", [(3, None, 5000), (3, 4, None), (None, 4, 5000), (None, None, 5000), (5, 9, 7000)])
def test_chunks_of_axes_that_can_grow(cli, maxshape, libver, compression):
    x = np.arange(60_000).reshape(3, 4, 5000)
    with h5py.File("x.h5", "w", libver=libver) as file:
        file.create_dataset("x", data=x, chunks=(1, 1, 5000), maxshape=maxshape, compression=compression)
    assert_same(cli.result("convert", "x.h5"), x)
