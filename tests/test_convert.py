"""`convert`: whole containers, and the attributes that travel with tensors."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from safetensors.numpy import load_file, save_file
from scipy import sparse
from support import assert_same, load

TENSORS = {
    "layer.0/weight": np.arange(6, dtype="float16").reshape(2, 3),
    "layer.0/mask": np.array([True, False]),
    "step": np.array(7),
    "empty": np.empty((0, 2), "float32"),
}


def attributes(path, name):
    with h5py.File(path) as file:
        return dict(file[name].attrs)


@pytest.fixture
def run(cli):
    with h5py.File("run.h5", "w") as file:
        file["a/x"], file["b/y"], file["note"] = [1.0, 2.0, 3.0], [4], "text"
        file["a/x"].attrs.update(units="m", gain=2.5)
        file.attrs["title"], file["a"].attrs["kind"], file["b"].attrs["other"] = "Run", "raw", 1


@pytest.mark.parametrize("first", ["h5", "npz", "safetensors"])
@pytest.mark.parametrize("second", ["h5", "npz", "safetensors"])
def test_between_containers(cli, first, second):
    np.savez("start.npz", **TENSORS)
    cli("convert", "--all", "start.npz", "-o", f"a.{first}")
    cli("convert", "--all", f"a.{first}", "-o", f"b.{second}")
    for name, array in TENSORS.items():
        assert_same(load_file("b.safetensors")[name] if second == "safetensors" else load(f"b.{second}:{name}"), array)


def test_checkpoint_comes_back_byte_for_byte(cli):
    save_file(TENSORS | {"größe": np.ones(2)}, "m.safetensors", {"format": "pt"})
    cli("convert", "--all", "m.safetensors", "-o", "m.h5", "--compress")
    cli("convert", "--all", "m.h5", "-o", "back.safetensors")
    assert Path("back.safetensors").read_bytes() == Path("m.safetensors").read_bytes()


def test_attributes_of_tensors_groups_and_file(cli, run):
    assert "not a numeric tensor: /note" in cli("convert", "--all", "run.h5", "-o", "out.npz", "-q").err
    assert not cli("convert", "--all", "run.h5", "-o", "out.h5", "-q").err
    for name in ("/", "a", "a/x", "b"):
        assert attributes("out.h5", name) == attributes("run.h5", name)


@pytest.mark.parametrize("exists", [False, True])
def test_under_a_group(cli, run, exists):
    if exists:
        cli("convert", "run.h5:b/y", "-o", "out.h5:kept")
    cli("convert", "--all", "run.h5", "-o", "out.h5:/copy", "--dtype", "float32")
    assert_same(load("out.h5:copy/a/x"), np.float32([1, 2, 3]))
    assert attributes("out.h5", "copy/a/x") == {"units": "m", "gain": 2.5}
    assert attributes("out.h5", "copy/a") == {"kind": "raw"}


def test_one_group(cli, run):
    assert cli("convert", "--all", "run.h5:/a", "-o", "out.h5", "-q").err == ""
    with h5py.File("out.h5") as file:
        assert list(file) == ["a"]
    assert attributes("out.h5", "a") == {"kind": "raw"}


def test_attributes_of_a_group_without_tensors_are_reported(cli, run):
    with h5py.File("run.h5", "r+") as file:
        file.create_group("settings").attrs["rate"] = 0.1
    assert "other, rate" in cli("convert", "--all", "run.h5", "-o", "out.npz", "-q").err


def test_second_names_are_reported(cli, run):
    with h5py.File("run.h5", "r+") as file:
        file["b/tied"], file["latest"] = file["a/x"], h5py.SoftLink("/b")
    assert "has another name: /b/tied, /latest" in cli("convert", "--all", "run.h5", "-o", "o.npz").err


@pytest.mark.parametrize("options", [[], ["--codec", "zstd", "--chunks", "2"]])
def test_a_copy_in_one_format_keeps_everything(cli, run, options):
    with h5py.File("run.h5", "r+") as file:
        file.create_group("settings").attrs.update(rate=0.1, of=file["a/x"].ref)
        file["b/tied"], file["latest"], file["lost"] = file["a/x"], h5py.SoftLink("/b"), h5py.SoftLink("/nowhere")
        file["b/words"], file["parts"] = ["p", "q", "r"], np.array([file["a/x"].regionref[1:]], h5py.regionref_dtype)
        file["b/words"].make_scale("letters")
        file["a/x"].dims[0].attach_scale(file["b/words"])
    for again in ([], ["-f"]):
        assert not cli("convert", "--all", "run.h5", "-qo", "copy.h5", *options, *again).err
        with h5py.File("copy.h5") as copy, h5py.File("run.h5") as file:
            assert [*copy] == [*file] and [*copy["a"]] == [*file["a"]] and copy["note"][()] == file["note"][()]
            assert copy["b/tied"] == copy["a/x"] == copy[copy["settings"].attrs["of"]]
            assert [copy.get(name, getlink=True).path for name in ("latest", "lost")] == ["/b", "/nowhere"]
            assert copy["a/x"].dims[0]["letters"].asstr()[()].tolist() == ["p", "q", "r"]
            assert copy["a/x"][copy["parts"][0]].tolist() == [2, 3]
            assert copy["a/x"].chunks == ((2,) if options else None)


def test_refusals(cli, run):
    assert "needs a container" in cli.fails("convert", "--all", "run.h5", "-o", "out.npy")
    assert "takes no slice" in cli.fails("convert", "--all", "run.h5:/a/x[:2]", "-o", "out.h5")
    assert "holds no numeric tensor" in cli.fails("convert", "--all", "run.h5:note", "-o", "out.h5")
    assert "does not write MATLAB" in cli.fails("convert", "--all", "run.h5", "-o", "out.mat")


def test_an_unreadable_tensor_fails_the_whole(cli, run):
    with h5py.File("run.h5", "r+") as file:
        file.create_dataset("z", data=[1], compression=32999, allow_unknown_filter=True)
    assert "run.h5:/z: is compressed with filter 32999" in cli.fails("convert", "--all", "run.h5", "-o", "out.h5")


def test_sparse_members(cli):
    sparse.save_npz("s.npz", sparse.csr_array(np.eye(3)))
    cli("convert", "--all", "s.npz", "-o", "two.h5:s")
    cli("convert", "-", "-o", "two.h5:d", stdin=b"1\n")
    for path in ("out.h5", "out.npz"):
        cli("convert", "--all", "two.h5", "-o", path)
        assert_same(load(f"{path}:s"), np.eye(3))
    assert attributes("out.h5", "s")["encoding-type"] == "csr_matrix"


def test_only_convert_copies_attributes(cli, run):
    cli("convert", "run.h5:a/x[1:]", "-o", "out.h5:copied")
    cli("sort", "run.h5:a/x", "-o", "out.h5:sorted")
    assert attributes("out.h5", "copied") == {"units": "m", "gain": 2.5}
    assert attributes("out.h5", "sorted") == {}
    assert "cannot carry: gain, units" in cli("convert", "run.h5:a/x", "-o", "out.npy", "-q").err


def test_references_stay_behind(cli, run):
    with h5py.File("run.h5", "r+") as file:
        file["a/x"].attrs["axis"] = file["b/y"].ref
    assert "cannot carry: axis" in cli("convert", "run.h5:a/x", "-o", "out.h5", "-q").err
    assert set(attributes("out.h5", "data")) == {"units", "gain"}


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_an_applied_scale_is_not_copied(cli, format):
    with netCDF4.Dataset("f.nc", "w", format=format) as file:
        file.createDimension("x", 2)
        variable = file.createVariable("v", "i2", ["x"], fill_value=-1)
        variable.setncatts({"units": "K", "scale_factor": 0.5})
        variable[:] = [1.5, 2]
    cli("convert", "--all", "f.nc", "-o", "decoded.h5")
    cli("convert", "f.nc:v", "-o", "raw.h5", "--raw")
    assert_same(load("decoded.h5:v"), [1.5, 2])
    assert_same(load("raw.h5"), np.int16([3, 4]))
    assert set(attributes("decoded.h5", "v")) == {"units", "DIMENSION_LABELS"}
    assert set(attributes("raw.h5", "data")) == {"units", "scale_factor", "_FillValue"}


def test_text_with_a_fill_value_survives_a_copy_and_a_rebuild(cli):
    with h5py.File("x.h5", "w") as file:
        file["v"] = np.ones(100_000)
        file.create_dataset("s", data=["a", "b"], dtype=h5py.string_dtype(), fillvalue="none")
    cli("convert", "--all", "x.h5", "-o", "copy.h5")
    for _ in range(2):
        cli("eval", "ones(3)", "-fo", "x.h5:/v")
    for name in ("x.h5", "copy.h5"):
        with h5py.File(name) as file:
            assert (file["s"].fillvalue, file["s"][1], dict(file["s"].attrs)) == (b"none", b"b", {})


def test_what_a_tensor_would_not_keep_is_copied_whole(cli):
    things = {
        "table": np.array([(1, b"a")], [("n", "i4"), ("word", "S2")]),
        "kinds": np.array([1], h5py.enum_dtype({"one": 1}, "u1")),
        "wide": np.ones(2, np.longdouble),
        "ragged": np.array([np.arange(2), np.arange(1)], h5py.vlen_dtype("i8")),
    }
    with h5py.File("x.h5", "w") as file:
        file.update(things, far=h5py.ExternalLink("absent.h5", "x"), type=np.dtype("i2"))
        file["table"].attrs["scale_factor"] = 2
    cli("convert", "--all", "x.h5", "-o", "y.h5")
    with h5py.File("y.h5") as file:
        for name, thing in things.items():
            assert (repr(file[name][()]), file[name].dtype.metadata) == (repr(thing), thing.dtype.metadata)
        assert file.get("far", getlink=True).filename == "absent.h5" and file["type"].dtype == "i2"
        assert file["table"].attrs["scale_factor"] == 2


@pytest.mark.parametrize("raw", [[], ["--raw"]])
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning")
def test_a_copy_is_the_same_to_xarray(cli, raw, suffix):
    data = xr.Dataset(
        {"v": ("x", [1.0, np.nan]), "s": ("x", ["p", "q"])}, {"x": ["a", "b"], "h": 2.0}, {"by": ["l", "m"]}
    )
    data.v.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    (data.to_zarr if suffix == "zarr" else data.to_netcdf)(f"x.{suffix}")
    cli("convert", "--all", f"x.{suffix}", "-o", f"y.{suffix}", *raw, "--codec", "gzip")
    xr.testing.assert_identical(
        xr.load_dataset(f"y.{suffix}", **{"consolidated": False} if suffix == "zarr" else {}), data
    )
