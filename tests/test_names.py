"""Names and labels, against xarray and anndata."""

import shutil
import subprocess
import warnings
from pathlib import Path

import anndata
import cftime
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import tensorcli as tc

CODER = xr.coders.CFDatetimeCoder(use_cftime=True)


def climate(rng, calendar="360_day", start=0, units="days since 2000-01-01", lengths=(14, 4, 4)):
    time = cftime.num2date(15 + 30 * np.arange(start, start + lengths[0]), "days since 2000-01-01", calendar)
    lat, lon = np.linspace(60.1, -29.9, lengths[1], dtype="f4"), np.arange(lengths[2]) * 90.0
    x = xr.DataArray(rng.random(lengths), {"time": time, "lat": lat, "lon": lon}, name="sst", attrs={"units": "K"})
    x.time.encoding |= {"units": units, "calendar": calendar, "dtype": "f8"}
    return x.assign_coords(area=(("lat", "lon"), rng.random(lengths[1:])))


def opened(path):
    return xr.load_dataarray(path, decode_times=CODER)


def assert_same(found, expected):
    """Labels of an axis that is gone are not kept."""
    expected = expected.drop_vars([name for name, it in expected.coords.items() if not it.dims])
    if "area" in expected.coords and expected.area.ndim < 2:
        expected = expected.drop_vars("area")
    assert found.dims == expected.dims
    xr.testing.assert_allclose(found, expected)


PROGRAMS = {
    "x * cos(radians(x.lat))": lambda x: x * np.cos(np.radians(x.lat)),
    "x - mean(x, axis='lon')": lambda x: x - x.mean("lon"),
    "where((x.lat > 0) & (x.lon < 100), x, 0)": lambda x: x.where((x.lat > 0) & (x.lon < 100), 0),
    "x[::-1]": lambda x: x[::-1],
    "x[:, [2, 0, 1]]": lambda x: x[:, [2, 0, 1]],
    "x[1:, ..., ::-1]": lambda x: x[1:, ..., ::-1],
    "flip(x, 'lat')": lambda x: x.isel(lat=slice(None, None, -1)),
    "x.transpose('lon', 'time', 'lat')": lambda x: x.transpose("lon", "time", "lat"),
    "swapaxes(x, 'lat', 'lon')": lambda x: x.transpose(*({"lat": "lon", "lon": "lat"}.get(it, it) for it in x.dims)),
    "cumsum(x, axis='time')": lambda x: x.copy(data=x.cumsum("time").values),
    "take(x, [1, 2, 0], axis='lon')": lambda x: x.isel(lon=[1, 2, 0]),
    "compress(x.time.month != 3, x, axis='time')": lambda x: x.isel(time=(x.time.dt.month != 3).values),
    "x.sel(lon=[180, 0, 90])": lambda x: x.sel(lon=[180, 0, 90]),
}
ENDINGS = {
    "x": lambda x: x,
    "mean(x, axis=('lat', 'lon'))": lambda x: x.mean(("lat", "lon")),
    "max(x, axis='time')": lambda x: x.max("time"),
    "x.sel(time=slice('2000-03', '2000-06'))": lambda x: x.isel(
        time=(x.time.dt.year == 2000).values & x.time.dt.month.isin(range(3, 7)).values
    ),
    "x[0]": lambda x: x[0],
    "diff(x, axis='time')": lambda x: x.diff("time"),
    "x.sel(lat=52, method='nearest')": lambda x: x.sortby("lat").sel(lat=52, method="nearest"),
    "mean(x, axis='time', by=x.time.month)": lambda x: (
        x.groupby("time.month").mean().rename(month="time").transpose(*x.dims)
    ),
    "average(x, axis=('lat', 'lon'), weights=cos(radians(x.lat)))": lambda x: x.weighted(
        np.cos(np.radians(x.lat.astype(float)))
    ).mean(("lat", "lon")),
}


@pytest.mark.seeds(200)
def test_random_programs_agree_with_xarray(cli, rng):
    x = climate(rng, str(rng.choice(["360_day", "noleap", "standard"])))
    x.to_netcdf("x.nc", format=str(rng.choice(["NETCDF4", "NETCDF3_CLASSIC"])))
    steps = []
    for text in [*rng.choice([*PROGRAMS], rng.integers(1, 4), replace=False), rng.choice([*ENDINGS])]:
        try:
            new = (PROGRAMS | ENDINGS)[text](x)
        except IndexError, KeyError:
            continue
        x, steps = new, [*steps, f"x = {text}"]
    cli("eval", "; ".join(steps) or "x", "x.nc", "-o", "y.nc", *["--memory", "2K"] * int(rng.integers(2)))
    assert_same(opened("y.nc"), x)


@pytest.mark.parametrize(
    ("text", "picks"),
    [
        ("lat=slice(0, 60.1)", {"lat": [0, 1, 2]}),
        ("lat=slice(60.1, 1)", {"lat": [0, 1]}),
        ("lat=30.1, lon=slice(90, None)", {"lat": 1, "lon": [1, 2, 3]}),
        ("time='2000-07'", {"time": [6]}),
        ("time='2000-07-16'", {"time": 6}),
        ("time='2001'", {"time": [12, 13]}),
        ("time=slice('2000-02-30', '2000-04')", {"time": [2, 3]}),
        ("time='2000-02-29', method='nearest'", {"time": 1}),
        ("time=x.time >= '2001'", {"time": [12, 13]}),
        ("lon=x.lon[::-2]", {"lon": [3, 1]}),
    ],
)
def test_sel(cli, rng, text, picks):
    (x := climate(rng)).to_netcdf("x.nc")
    cli("eval", f"x.sel({text})", "x.nc", "-o", "y.nc")
    assert_same(opened("y.nc"), x.isel(picks))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("x.sel(lat=50)", "lat has no label 50; the nearest are 60.1 and 30.1"),
        ("x.sel(time='1999-01')", "the nearest are 2000-01-16 and 2000-02-16"),
        ("x.sel(time='July')", "is not a time"),
        ("x.sel(lon=slice(180, 0))", "give the lesser end first"),
        ("x.sel(area=1)", "runs along several axes"),
        ("x[:, [0, 0]].sel(lat=60.1)", "at 0 and at 1"),
        ("mean(x, axis='level')", "the axes are time, lat, lon"),
        ("mean(x, axis='lon', by=x.lat)", "cannot weigh or group the axis lon"),
        ("x.sel(lat=slice(0, 60, 1.5))", "counts positions"),
        ("x.sel(lat=nan, method='nearest')", "has no label nan"),
        ("x.latt", "did you mean lat"),
        ("x + x.time", "the times of time"),
        ("x[:4][x.lat > 0]", "stands at axis 0"),
    ],
)
def test_errors_name_the_axis(cli, rng, program, message):
    climate(rng).to_netcdf("x.nc")
    assert message in cli.fails("eval", program, "x.nc", "-o", "y.nc")


@pytest.mark.parametrize("order", [[3, 2, 1, 0], [1, 3, 0, 2]])
def test_inputs_are_paired_by_label(cli, rng, order):
    a, b = climate(rng), climate(rng, units="hours since 1990-01-01")
    a.to_netcdf("a.nc")
    turned = b.isel(lat=order).assign_coords(lat=np.round(b.lat.values[order].astype(float), 1))
    turned.transpose("time", "lon", "lat").to_netcdf("b.nc")
    assert "different orders" in cli("eval", "a - b", "a.nc", "b.nc", "-o", "y.nc").err
    np.testing.assert_array_equal(opened("y.nc"), a.values - b.values)
    assert opened("y.nc").units == "K"
    np.testing.assert_array_equal(cli.result("eval", "stack([a, b])", "a.nc", "b.nc"), [a, b])
    np.testing.assert_array_equal(cli.result("eval", "a[:] = b; a", "a.nc", "b.nc"), b)
    np.testing.assert_allclose(cli.result("eval", "a[0].T @ b[0].T", "a.nc", "b.nc"), a.values[0].T @ b.values[0])
    expected = a.values - turned.values.swapaxes(1, 2)
    np.testing.assert_array_equal(cli.result("eval", "a - b", "a.nc", "b.nc", "--ignore-labels"), expected)


def test_other_labels_are_refused_or_paired_by_position(cli, rng):
    a, b, c = (climate(rng, start=start) for start in (0, 1, 14))
    a.to_netcdf("a.nc"), b.to_netcdf("b.nc"), c.rename(lat="latitude").to_netcdf("c.nc")
    assert "only the first has 2000-01-16; choose the same ones with sel" in cli.fails("eval", "a - b", "a.nc", "b.nc")
    assert "nothing in common" in cli("eval", "a - c", "a.nc", "c.nc", "-o", "y.npy").err
    np.testing.assert_array_equal(np.load("y.npy"), a.values - c.values)
    np.testing.assert_array_equal(cli.result("eval", "x[1:] - x[:-1]", "a.nc"), np.diff(a, axis=0))
    np.testing.assert_array_equal(cli.result("eval", "y = x[0]; y - y.T", "a.nc"), a.values[0] - a.values[0].T)


@pytest.mark.parametrize("count", [3, 34])
def test_files_with_different_epochs_are_joined_as_times(cli, rng, count):
    parts = [climate(rng, start=2 * n, units=f"hours since {1990 + n}-01-01", lengths=(2, 2, 3)) for n in range(count)]
    for n, part in enumerate(parts):
        part.assign_coords(area=parts[0].area).to_netcdf(f"p{n}.nc")
    whole = xr.concat([part.drop_vars("area") for part in parts], "time").assign_coords(area=parts[0].area)
    cli("concat", "p*.nc", "--axis", "time", "-o", "all.nc")
    assert_same(opened("all.nc"), whole)
    program = "y = concat(x, axis='time'); y - mean(y, axis='time', by=y.time.month)[y.time.month - 1]"
    cli("eval", program, "p*.nc", "-o", "anomaly.nc")
    expected = (whole.groupby("time.month") - whole.groupby("time.month").mean()).drop_vars("month")
    assert_same(opened("anomaly.nc"), expected)


def test_units_stay_only_while_true(cli, rng):
    climate(rng).to_netcdf("x.nc")
    for program, units in {
        "mean(x, 0)": "K",
        "x[1:]": "K",
        "x - 273.15": None,
        "x * x": None,
        "var(x, 0)": None,
    }.items():
        cli("eval", program, "x.nc", "-o", "y.nc", "-f")
        assert opened("y.nc").attrs.get("units") == units, program


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "float16", "float64"])
def test_netcdf_holds_any_real_tensor(cli, dtype):
    x = np.array([[0, 1, 65535 if dtype == "uint16" else 7]]).astype(dtype)
    np.save("x.npy", x)
    cli("convert", "x.npy", "-o", "x.nc", *["--compress"] * (dtype == "int64"))
    np.testing.assert_array_equal(opened("x.nc"), x)
    np.testing.assert_array_equal(cli.result("convert", "x.nc"), x)


def test_a_whole_netcdf_file_is_copied_and_never_cut_down(cli, rng):
    (both := xr.Dataset({"u": climate(rng), "v": climate(rng).drop_vars("area")})).to_netcdf("in.nc")
    cli("eval", "--all", "2 * x", "in.nc", "-o", "out.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc", decode_times=CODER), 2 * both)
    assert "also holds v" in cli.fails("eval", "u + 1", "in.nc:u", "-o", "in.nc:u", "-f")
    with netCDF4.Dataset("out.nc", "a") as file:
        file.title = "others can add to it"


@pytest.mark.parametrize("tool", ["ncdump -h", "cdo -s sinfon"])
def test_the_field_s_tools_open_it(cli, rng, tool):
    if not shutil.which(tool.split()[0]):
        pytest.skip("it is not installed")
    climate(rng).to_netcdf("x.nc")
    cli("eval", "x.sel(time='2000') * 2", "x.nc", "-o", "y.nc")
    text = subprocess.run([*tool.split(), "y.nc"], check=True, capture_output=True, text=True).stdout
    assert "sst" in text and "360_day" in text


def test_hdf5_gets_scales_and_never_keeps_stale_ones(cli, rng):
    (x := climate(rng)).to_netcdf("x.nc")
    for picks in ([0, 1], [3, 2]):
        cli("eval", f"x[0, {picks}]", "x.nc", "-o", "y.h5", "-f")
        with h5py.File("y.h5") as file:
            assert [axis.label for axis in file["data"].dims] == ["lat", "lon"]
            np.testing.assert_array_equal(*(it[()] for it in file["data"].dims[0].values()), x.lat[picks])
        np.testing.assert_array_equal(cli.result("eval", "x.lat", "y.h5"), x.lat[picks])


def test_a_batch_skips_the_netcdf_files_that_it_wrote(cli, rng):
    (x := climate(rng)).to_netcdf("x.nc")
    line = "eval", "mean(x, axis='lon')", "--each", "x*.nc", "-o", "out/{stem}.nc", "--skip-existing"
    cli(*line)
    assert opened("out/x.nc").name == "sst" and b'"skipped": true' in cli(*line, "--json").out
    assert_same(opened("out/x.nc"), x.mean("lon"))


def test_nexus_axes(cli):
    with h5py.File("x.nxs", "w") as file:
        file.update({"data/counts": np.arange(6).reshape(2, 3), "data/angle": [10.0, 20.0], "data/edges": range(4)})
        file["data"].attrs.update(NX_class="NXdata", signal="counts", axes=["angle", "edges"])
    assert cli.result("eval", "sum(x, axis='edges').sel(angle=[20])", "x.nxs:/data").tolist() == [12]


def cells(rng, count=12, genes="CD4 CD8A MS4A1 =GNLY"):
    obs = {
        "leiden": pd.Categorical.from_codes([0, 1, 2, -1, *rng.integers(0, 3, count - 4)], ["T", "B", "NK"]),
        "reads": pd.array([None, *rng.integers(0, 9, count - 1)], "Int64"),
        "score": rng.random(count),
    }
    sparse = scipy.sparse.csr_matrix(rng.integers(0, 3, (count, 4)).astype("f4"))
    data = anndata.AnnData(
        sparse, pd.DataFrame(obs, [f"cell{n}" for n in range(count)]), pd.DataFrame(index=genes.split())
    )
    data.var["marker"], data.layers["twice"], data.uns["run"] = [True, False, True, True], 2 * sparse, {"id": "a"}
    data.obsm["pca"], data.obsm["notes"], data.varm["load"] = (
        rng.random((count, 2)),
        data.obs.copy(),
        rng.random((4, 2)),
    )
    data.obsp["near"] = scipy.sparse.random(count, count, 0.3, "csr", rng=rng)
    data.raw = data.copy()
    return data


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@pytest.mark.seeds(10)
@pytest.mark.parametrize(
    ("program", "picks"),
    [
        ("x[x.obs.leiden == 'T']", lambda a: a[(a.obs.leiden == "T").values]),
        (
            "x[x.obs.reads > 3, :][:, x.var.marker]",
            lambda a: a[(a.obs.reads > 3).fillna(False).to_numpy(bool), a.var.marker],
        ),
        ("x[isin(x.obs.leiden, ['B', 'NK'])]", lambda a: a[a.obs.leiden.isin(["B", "NK"]).values]),
        (
            "x[argsort(x.obs.score)].sel(var=['CD8A', 'CD4'])",
            lambda a: a[np.argsort(a.obs.score.values), ["CD8A", "CD4"]],
        ),
        ("x[sum(x, axis='var') > 2]", lambda a: a[dense(a.X).sum(1) > 2]),
    ],
)
def test_an_h5ad_keeps_the_annotations_of_what_remains(cli, rng, program, picks):
    (data := cells(rng)).write_h5ad("x.h5ad")
    cli("eval", f"y = {program}; log1p(y)", "x.h5ad", "-o", "y.h5ad")
    found, expected = anndata.read_h5ad("y.h5ad"), picks(anndata.read_h5ad("x.h5ad")).copy()
    assert scipy.sparse.issparse(found.X) and found.uns == data.uns
    np.testing.assert_allclose(dense(found.X), np.log1p(dense(expected.X)))
    pd.testing.assert_frame_equal(*(it.obs.astype({"leiden": object}) for it in (found, expected)))
    pd.testing.assert_frame_equal(found.var, expected.var)
    assert [*found.obsm["notes"].index] == [*expected.obs_names] and [*found.raw.var_names] == [*data.var_names]
    for place, key in {"layers": "twice", "obsm": "pca", "varm": "load", "obsp": "near"}.items():
        np.testing.assert_array_equal(*(dense(getattr(it, place)[key]) for it in (found, expected)))
    np.testing.assert_array_equal(dense(found.raw.X), dense(expected.raw.X))


def test_means_by_cluster_and_shuffled_genes(cli, rng):
    (data := cells(rng)).write_h5ad("x.h5ad")
    cli("eval", "mean(x, axis='obs', by=x.obs.leiden)", "x.h5ad", "-o", "y.csv", "--labels")
    found, expected = pd.read_csv("y.csv", index_col=0), data.to_df().groupby(data.obs.leiden).mean()
    assert [*found.index] == ["T", "B", "NK"] and [*found.columns] == ["CD4", "CD8A", "MS4A1", "'=GNLY"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    data[:, [2, 0, 3, 1]].copy().write_h5ad("b.h5ad")
    cli("concat", "x.h5ad", "b.h5ad", "-o", "both.h5ad")
    with warnings.catch_warnings(action="ignore"):  # of cells with one name
        both = anndata.read_h5ad("both.h5ad")
    np.testing.assert_array_equal(dense(both.X), np.vstack([dense(data.X)] * 2))
    assert both.obs.leiden.cat.codes.tolist() == data.obs.leiden.cat.codes.tolist() * 2
    Path("w.csv").write_text("gene,weight\nMS4A1,3\nCD4,1\n=GNLY,4\nCD8A,2\n")
    np.testing.assert_array_equal(cli.result("eval", "x @ w", "x.h5ad", "w.csv"), dense(data.X) @ [1, 2, 3, 4])
    assert "has no category 't'; did you mean T" in cli.fails("eval", "x[x.obs.leiden == 't']", "x.h5ad")
    assert "another order" in cli.fails("eval", "x[::-1]", "x.h5ad", "-o", "x.h5ad", "-f")


def test_a_10x_matrix_becomes_cells_by_genes(cli):
    matrix = scipy.sparse.csc_matrix([[1, 0, 2], [0, 3, 0]])
    with h5py.File("x.h5", "w") as file:
        members = {key: getattr(matrix, key) for key in ("data", "indices", "indptr", "shape")}
        labels = {
            "barcodes": [b"A-1", b"C-1", b"G-1"],
            "features/name": [b"CD4", b"CD8A"],
            "features/id": [b"e1", b"e2"],
        }
        file.create_group("matrix").update(members | {key: np.array(it) for key, it in labels.items()})
    cli("convert", "x.h5", "-o", "y.h5ad")
    found = anndata.read_h5ad("y.h5ad")
    assert found.to_df().to_dict("list") == {"CD4": [1, 0, 2], "CD8A": [0, 3, 0]}
    assert [*found.obs_names] == ["A-1", "C-1", "G-1"] and [*found.var.gene_ids] == ["e1", "e2"]


def test_tables_keep_their_labels(cli):
    Path("t.csv").write_text('Rainfall\ntown,May,June\n,mm,mm\nAyr,1,5\n\n"Bath, UK",7,2\n')
    Path("u.csv").write_text('town,June,May\n"Bath, UK",20,70\nAyr,50,10\n')
    assert cli("eval", "t + u", "t.csv", "u.csv", "--labels").out == b'row,May,June\nAyr,11,55\n"Bath, UK",77,22\n'
    assert cli("argmax", "t.csv", "--axis", "column", "--labels").out == b'row,column\nAyr,June\n"Bath, UK",May\n'
    assert cli("where", "-e", "x > 4", "t.csv", "--labels").out == b'row,column\nAyr,June\n"Bath, UK",May\n'
    assert cli.result("eval", "x - min(x, axis='column')", "t.csv").tolist() == [[0, 4], [5, 0]]
    assert cli("show", "t.csv", "-q").out.decode().split() == ["May", "June", "Ayr", "1", "5", "Bath,", "UK", "7", "2"]
    assert cli.json("info", "t.csv")["files"][0]["tensors"][0]["axes"] == ["row", "column"]


def test_the_library_has_the_same(cli, rng):
    (data := cells(rng)).write_h5ad("x.h5ad"), (sst := climate(rng)).to_netcdf("a.nc"), sst[:, ::-1].to_netcdf("b.nc")
    x, a = tc.open("x.h5ad"), tc.open("a.nc")
    kept = x[x.obs.leiden == "T"][:, x.var.marker]
    assert kept.axes == ("obs", "var") and kept.obs.compute().tolist() == [*data.obs_names[data.obs.leiden == "T"]]
    np.testing.assert_allclose(x.var(axis="obs"), dense(data.X).var(0), rtol=1e-5)
    tc.save(tc.mean(a.sel(lat=slice(0, 90)), axis="lon"), "y.nc")
    assert_same(opened("y.nc"), sst[:, :3].mean("lon"))
    with pytest.warns(UserWarning, match="different orders"):
        assert not (a - tc.open("b.nc")).any()
    assert (a - tc.open("b.nc", ignore_labels=True)).any()


@pytest.mark.parametrize(
    ("program", "oracle"),
    [
        ("y - y.lat[argmin(y, axis='lat')]", lambda y, lat: y - lat[y.argmin(0)]),
        ("y[[3, 2, 1, 0]] - mean(y, axis='lon')", lambda y, lat: (y - y.mean(1, keepdims=True))[::-1]),
        ("y[::-1] * y.lat", lambda y, lat: (y * lat[:, None])[::-1]),
        ("y[::-1][y.lat > 10]", lambda y, lat: y[lat > 10][::-1]),
        ("y[:, int64(y.lon / 90 + 1) % 4].lon", lambda y, lat: [90, 180, 270, 0]),
        ("y - y.transpose('lon', 'lat')", lambda y, lat: 0 * y),
        ("take_along_axis(y, argsort(y.transpose('lon', 'lat'), 'lat'), 'lat')", lambda y, lat: np.sort(y, 0)),
        ("average(y, axis=1, weights=y[:, 0])", lambda y, lat: np.average(y, 1, y[:, 0])),
        ("z = x[:4]; z[:, 0] = z[:, :, 0]; z[0, 0]", lambda y, lat: y[:, 0]),
    ],
)
def test_square_grids(cli, rng, program, oracle):
    (x := climate(rng)).to_netcdf("x.nc")
    np.testing.assert_allclose(cli.result("eval", f"y = x[0]; {program}", "x.nc"), oracle(x.values[0], x.lat.values))


def test_a_missing_time_is_in_no_group_and_no_period(cli):
    time = np.array(["2001-01-05", "NaT", "2001-02-05"], "M8[ns]")
    xr.DataArray([1.0, 2, 4], {"time": time}).to_netcdf("x.nc")
    assert cli("show", "x.nc", "-q").out.split() == b"2001-01-05 1.0 2.0 2001-02-05 4.0".split()
    assert cli.result("eval", "sum(x, by=x.time.month)", "x.nc").tolist() == [1, 4]
    assert cli.result("eval", "x.sel(time=slice(None, '2002'))", "x.nc").tolist() == [1, 4]
    assert cli.result("eval", "x[x.time == x.time[argmax(x)]]", "x.nc").tolist() == [4]


def test_an_updated_netcdf_file_loses_nothing(cli, rng):
    (data := climate(rng).to_dataset().assign_attrs(source="a model")).to_netcdf("x.nc")
    assert "warning" not in cli("eval", "2 * x", "x.nc", "-fo", "x.nc").err
    xr.testing.assert_identical(xr.load_dataset("x.nc", decode_times=CODER).sst.drop_attrs(), 2 * data.sst.drop_attrs())
    assert xr.load_dataset("x.nc", decode_times=CODER).source == "a model"
    data["edges"], data.lat.attrs["bounds"] = (("lat", "side"), np.zeros((4, 2))), "edges"
    data.to_netcdf("x.nc")
    assert "also holds edges" in cli.fails("eval", "2 * x", "x.nc", "-fo", "x.nc")


def test_labels_in_other_units_are_not_joined(cli):
    for units in ("hPa", "Pa"):
        xr.DataArray([1.0], {"level": ("level", [500], {"units": units})}).to_netcdf(f"{units}.nc")
    assert "are in Pa, hPa" in cli.fails("concat", "hPa.nc", "Pa.nc", "-o", "y.nc")


def test_a_plot_has_labels_at_its_ends(cli, rng):
    climate(rng).to_netcdf("x.nc")
    assert {b"2000-01-16", b"2001-02-16", b"60.1", b"-29.9"} <= {*cli("plot", "-e", "x[..., :1]", "x.nc").out.split()}
    cli("plot", "-e", "mean(x, axis=('lat', 'lon'))", "x.nc", "-o", "series.png")
    assert Path("series.png").read_bytes().startswith(b"\x89PNG")
