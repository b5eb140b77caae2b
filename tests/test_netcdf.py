"""netCDF-3 and netCDF-4, against the netCDF4 library."""

import os

import h5py
import netCDF4
import numpy as np
import pytest
from support import assert_same, pick, random_limits

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]
both = pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])


def write(format, stored, fill=None, **attributes):
    with netCDF4.Dataset("f.nc", "w", format=format) as file:
        axes = [file.createDimension(f"d{axis}", length).name for axis, length in enumerate(stored.shape)]
        variable = file.createVariable("v", stored.dtype, axes, fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[...] = stored
    return "f.nc"


def assert_as_library(cli, name="v", *options):
    with netCDF4.Dataset("f.nc") as file:
        expected = np.ma.filled(file[name][...].astype("float64"), np.nan)
    actual = cli.result("convert", f"f.nc:{name}", *options)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.seeds(80)
def test_decoding(cli, rng):
    format = pick(rng, FORMATS)
    dtype = np.dtype(
        pick(rng, ["i1", "i2", "i4", "f4", "f8", *["u1", "u2", "u4", "i8"] * format.endswith(("4", "DATA"))])
    )
    stored = rng.integers(-9 * (dtype.kind != "u"), 10, (5, 8)).astype(dtype)
    stored[0, 0] = pick(rng, [0, netCDF4.default_fillvals[dtype.str[1:]]])
    choices = {
        "fill": dtype.type(3),
        "missing_value": np.array(pick(rng, [4, [4, 5]]), dtype),
        "scale_factor": pick(rng, [np.float32(0.5), 0.25]),
        "add_offset": np.float32(100),
        "valid_range": np.array([1, 8], dtype),
        "valid_min": dtype.type(2),
        "valid_max": dtype.type(7),
    }
    attributes = {name: value for name, value in choices.items() if rng.random() < 0.3}
    if dtype.kind == "i" and dtype.itemsize < 8 and rng.random() < 0.3:
        attributes |= {"_Unsigned": "true", "fill": dtype.type(-1)}
    write(format, stored, **attributes)
    assert_as_library(cli, "v", *random_limits(rng))
    assert_same(cli.result("convert", "f.nc", "--raw"), stored)


@both
def test_integers_stay_unless_cells_may_be_missing(cli, format):
    assert_same(cli.result("convert", write(format, np.int16([1, 2]))), np.int16([1, 2]))
    assert_same(cli.result("convert", write(format, np.int8([1, -127]))), np.int8([1, -127]))
    assert_same(cli.result("convert", write(format, np.int8([1, -2]), _Unsigned="true")), np.uint8([1, 254]))
    assert_same(cli.result("convert", write(format, np.int16([1, 2]), fill=9)), np.float32([1, 2]))
    assert_same(cli.result("convert", write(format, np.int16([1, -32767]))), np.float32([1, np.nan]))


def test_large_integers_stay_exact(cli):
    assert_same(cli.result("convert", write("NETCDF4", np.array([2**60 + 1]), fill=-1)), [2**60 + 1])
    assert "--raw" in cli.fails("show", write("NETCDF4", np.array([2**60 + 1, -1]), fill=-1))


@both
def test_reductions_skip_missing_cells(cli, format):
    write(format, np.float32([1, 99, 5, 3]), fill=99)
    assert cli("argmax", "f.nc").out == b"2\n"
    assert cli("eval", "mean(v)", "f.nc:v").out == b"3.0\n"
    assert cli("argmax", "f.nc", "--raw").out == b"1\n"


@pytest.mark.parametrize("format", FORMATS)
def test_records_that_some_variables_lack(cli, format):
    with netCDF4.Dataset("f.nc", "w", format=format) as file:
        file.createDimension("time", None), file.createDimension("x", 3)
        file.createVariable("time", "f8", ["time"])[:1] = [0.5]
        file.createVariable("long", "i2", ["time", "x"])[:4] = np.arange(12).reshape(4, 3)
        file.createVariable("short", "i2", ["time", "x"])[:2] = np.arange(6).reshape(2, 3)
        file.createVariable("none", "f4", ["time"], fill_value=-1)
        file.createVariable("scalar", "f4")[...] = 7
    for name in ("time", "long", "short", "none", "scalar"):
        assert_as_library(cli, name, "--memory", "256")
    assert_same(cli.result("convert", "f.nc:short[1::2, 1]", "--raw"), np.int16([4, -32767]))


@both
def test_variable_named_like_another_dimension(cli, format):
    with netCDF4.Dataset("f.nc", "w", format=format) as file:
        file.createDimension("x", 2), file.createDimension("y", 3)
        file.createVariable("x", "f4", ["y"])[:] = [1, 2, 3]
    assert_as_library(cli, "x")
    cli("convert", "--all", "f.nc", "-o", "all.npz")
    with np.load("all.npz") as archive:
        assert list(archive) == ["x"]


def test_groups_and_bare_dimensions(cli):
    with netCDF4.Dataset("f.nc", "w") as file:
        file.createDimension("x", 3)
        file.createVariable("/group/v", "i4", ["x"], zlib=True, fill_value=2)[:] = [1, 2, 3]
    os.rename("f.nc", "f.data")
    assert_same(cli.result("convert", "f.data"), [1, np.nan, 3])
    assert "is a dimension without values" in cli.fails("show", "f.data:x")


@both
def test_cut_short(cli, format):
    os.truncate(write(format, np.zeros(1000)), 4000)
    assert "cut short" in cli.fails("show", "f.nc")


@pytest.mark.parametrize("format", FORMATS[:3])
def test_attributes_may_have_any_name(cli, format):
    with netCDF4.Dataset(write(format, np.float32([1, 2]), data=np.int16([7, 8]), shape="round"), "r+") as file:
        file.setncatts({"mode": "survey", "variables": 3.5})
    cli("convert", "--all", "f.nc", "-o", "f.h5")
    with h5py.File("f.h5") as file:
        assert (dict(file.attrs), file["v"][:].tolist()) == ({"mode": "survey", "variables": 3.5}, [1, 2])
        assert (file["v"].attrs["data"].tolist(), file["v"].attrs["shape"]) == ([7, 8], "round")


@pytest.mark.parametrize("format", FORMATS[:3])
def test_a_lone_record_variable_is_not_padded(cli, format):
    with netCDF4.Dataset("f.nc", "w", format=format) as file:
        file.createDimension("time", None), file.createDimension("x", 3)
        file.createVariable("v", "i1", ["time", "x"])[:] = np.arange(12).reshape(4, 3)
    assert_as_library(cli)


def test_records_of_gigabytes(cli):
    with netCDF4.Dataset("f.nc", "w", format="NETCDF3_64BIT_DATA") as file:
        file.set_fill_off()  # so the file has holes, and takes no room
        file.createDimension("time", None), file.createDimension("x", 700_000_000)
        file.createVariable("v", "i8", ["time", "x"])[1, -2:] = [5, 6]
    assert_same(cli.result("convert", "f.nc[1, -2:]", "--raw"), [5, 6])
    os.unlink("f.nc")
