"""Missing cells against `numpy.ma`: every function, the files that declare them, and what is written."""

import re
import warnings
from math import inf, nan
from pathlib import Path

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
from support import assert_same, load, pick, random_limits, random_shape
from test_functions import CALLS, INPUTS, ORACLES

from tensorcli.expr.functions import FUNCTIONS

FILL = 99
# How each function that is not element-wise treats a missing cell is in one of the tests below.
REDUCTIONS = "sum prod mean var std min max ptp any all median quantile percentile norm logsumexp".split()  # noqa: SIM905
AS_NAN = [name for name in FUNCTIONS if name.startswith("nan")] + ["isnan", "isfinite"]
MOVES = "transpose swapaxes moveaxis reshape ravel squeeze expand_dims flip broadcast_to array take_along_axis".split()  # noqa: SIM905
OTHERS = """argmin argmax count_nonzero cumsum cumprod softmax log_softmax sort argsort where allclose ismissing
    len zeros ones full arange coord unsort argwhere concatenate stack csr_pack csr_resize csr_unpack""".split()  # noqa: SIM905
TO_INTEGERS = [name for name in FUNCTIONS if re.fullmatch(r"u?int\d*|astype", name)]
ELEMENTWISE = [call for call in CALLS if call[0] not in (*REDUCTIONS, *AS_NAN, *MOVES, *OTHERS, *TO_INTEGERS)]


def save(array, name="x", **attributes):
    """A masked array as HDF5 with a _FillValue."""
    with h5py.File(f"{name}.h5", "w") as file:
        file[name] = np.ma.filled(array, FILL)
        file[name].attrs.update(attributes or {"_FillValue": array.dtype.type(FILL)})
    return f"{name}.h5"


def random_masked(rng, least_rank=1, special=(nan, inf, -inf)):
    shape, dtype = random_shape(rng, least_rank, empty=False), pick(rng, ["f8", "f8", "f4", "f2", "i2", "u1", "i4"])
    values = rng.integers(0, 4, shape).astype(dtype)
    if "f" in dtype:
        values = np.where(rng.random(shape) < pick(rng, [0, 0.1, 0.7]), pick(rng, special), values).astype(dtype)
    return np.ma.array(values, mask=rng.random(shape) < pick(rng, [0, 0.2, 0.8]))


def computed(cli, program, *args):
    """The result, with the mask that `ismissing` gives."""
    Path("r.npz").unlink(missing_ok=True)
    cli("eval", f"r = {program}; m = ismissing(r)", *args, "-q", "-o", "r=r.npz:r", "-o", "m=r.npz:m")
    values, mask = load("r.npz:r"), load("r.npz:m")
    assert not values[mask].any() if values.dtype == bool else np.isnan(values[mask]).all()
    return np.ma.array(values, mask=mask)


def assert_masked(actual, expected):
    np.testing.assert_array_equal(actual.mask, np.ma.getmaskarray(expected), strict=True)
    np.testing.assert_allclose(actual.data[~actual.mask], np.ma.getdata(expected)[~actual.mask], 2e-6, 1e-6)


@pytest.mark.parametrize(("name", "arguments"), dict(ELEMENTWISE).items())
def test_an_elementwise_result_is_missing_where_an_operand_is(cli, rng, name, arguments):
    used = {key: array for key, array in INPUTS.items() if re.search(rf"\b{key}\b", arguments)}
    masks = {key: rng.random(array.shape) < 0.3 for key, array in used.items()}
    addresses = [save(np.ma.array(array, mask=masks[key]), key) for key, array in used.items()]
    expected = np.asarray(eval(f"{name}({arguments})", ORACLES | used))
    mask = np.any(np.broadcast_arrays(*masks.values()), axis=0)
    expected = expected.astype("f4") if expected.dtype.type.__module__ == "ml_dtypes" else expected
    assert_masked(computed(cli, f"{name}({arguments})", *addresses), np.ma.array(expected, mask=mask))


@pytest.mark.parametrize(("name", "arguments"), [call for call in CALLS if call[0] in MOVES and "[[" not in call[1]])
def test_a_mask_moves_with_its_cells(cli, rng, name, arguments):
    if not (key := re.match(r"[a-z]\b|$", arguments[:2])):
        key = ["x"]
    array = np.ma.array(INPUTS[key[0]], mask=rng.random(INPUTS[key[0]].shape) < 0.4)
    program = f"{name}({re.sub(rf'^{key[0]}', 'a', arguments)})"
    for other in "xk":
        np.save(other, INPUTS[other])
    values, mask = (eval(program, ORACLES | INPUTS | {"a": part}) for part in (array.data, array.mask))
    mask = mask if arguments[0] == key[0] else False
    assert_masked(computed(cli, program, save(array, "a"), "x.npy", "k.npy"), np.ma.array(values, mask=mask))


def by_lane(array, axis, function):
    """A function of each lane's valid cells. numpy.ma's own would mask a NaN that it computes."""
    lanes = array.reshape(1, -1) if axis is None else np.moveaxis(array, axis, -1)
    shape = () if axis is None else lanes.shape[:-1]
    with warnings.catch_warnings(action="ignore"):
        results = [function(lane) for lane in lanes.reshape(-1, lanes.shape[-1])]
    is_empty = [result is None for result in results]
    return np.ma.array([0 if result is None else result for result in results], float, mask=is_empty).reshape(shape)


@pytest.mark.seeds(6)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_skips_missing_cells_and_no_nan(cli, rng, name):
    x = random_masked(rng, special=[nan] if name in ("median", "quantile", "percentile") else [nan, inf, -inf])
    x = x % 2 if name == "prod" and x.dtype.kind != "f" else x
    axis, more = pick(rng, [None, *range(x.ndim)]), {"quantile": [0.3], "percentile": [30]}.get(name, [])
    expected = by_lane(
        x, axis, lambda lane: ORACLES[name](np.float64(lane.compressed()), *more) if lane.count() else None
    )
    expected = expected.astype("f4") if name == "prod" and x.itemsize < 8 and x.dtype.kind == "f" else expected
    program = f"{name}(x, {''.join(f'{it}, ' for it in more)}axis={axis})"
    assert_masked(computed(cli, program, save(x), *random_limits(rng)), expected)


@pytest.mark.seeds(10)
@pytest.mark.parametrize("name", ["sum", "mean", "var", "min", "max", "any", "all", "ptp", "cumsum", "median"])
def test_finite_values_agree_with_numpy_ma_itself(cli, rng, name):
    x = random_masked(rng, special=[0.5])
    axis = rng.integers(x.ndim)
    expected = np.ma.array(getattr(np.ma, name)(x.astype(float), axis=axis))
    assert_masked(computed(cli, f"{name}(x, axis={axis})", save(x), *random_limits(rng)), expected)


@pytest.mark.seeds(15)
@pytest.mark.parametrize("name", ["argmax", "argmin", "count_nonzero"])
def test_an_index_is_that_of_a_cell_that_is_there(cli, rng, name):
    def oracle(lane):
        if name == "count_nonzero":
            return np.count_nonzero(lane.compressed())
        return np.flatnonzero(~lane.mask)[getattr(np, name)(lane.compressed())] if lane.count() else -1

    x = random_masked(rng)
    axis = pick(rng, [None, *range(x.ndim)])
    actual = cli.result("eval", f"{name}(x, axis={axis})", save(x), *random_limits(rng))
    assert_same(actual, by_lane(x, axis, oracle).data.astype(int))


@pytest.mark.parametrize(("name", "arguments"), [call for call in CALLS if call[0] in AS_NAN])
def test_the_nan_functions_take_a_missing_cell_for_nan(cli, name, arguments):
    array = INPUTS[arguments[0]]
    x = np.ma.array(array, mask=np.eye(3, 4, dtype=bool))
    with warnings.catch_warnings(action="ignore"):
        expected = eval(f"{name}({arguments})", ORACLES | {arguments[0]: np.where(x.mask, nan, array)})
    actual = cli.result("eval", f"{name}({arguments})", save(x, arguments[0]))
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.seeds(10)
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "softmax", "log_softmax"])
def test_a_lane_function_steps_over_missing_cells(cli, rng, name):
    x = random_masked(rng, special=[nan])
    x, axis = x % 2 if name == "cumprod" else x, rng.integers(x.ndim)
    expected = np.moveaxis(np.ma.array(np.zeros(x.shape), mask=x.mask), axis, -1)
    for index in np.ndindex(expected.shape[:-1]):
        if (lane := np.moveaxis(x, axis, -1)[index]).count():
            expected.data[index][~lane.mask] = ORACLES[name](np.float64(lane.compressed()))
    assert_masked(computed(cli, f"{name}(x, {axis})", save(x), *random_limits(rng)), np.moveaxis(expected, -1, axis))


@pytest.mark.seeds(25)
def test_missing_cells_sort_last_with_nan_and_come_back(cli, rng):
    x, sign = random_masked(rng), pick(rng, [1, -1])
    axis, limits = rng.integers(x.ndim), random_limits(rng)
    order = np.argsort(sign * x.astype(float).filled(nan), axis, stable=True)
    assert_masked(
        computed(cli, f"sort(x, {axis}, descending={sign < 0})", save(x), *limits), np.take_along_axis(x, order, axis)
    )
    cli("sort", "x.h5", "--axis", axis, *["--descending"] * (sign < 0), "--indices", "i.npy", *limits)
    assert_same(load("i.npy"), order)
    report = cli.json(
        "unsort", save(np.take_along_axis(x, order, axis)), "--indices", "i.npy", "--axis", axis, "-o", "y.npy"
    )
    np.testing.assert_array_equal(load("y.npy"), x.astype(float).filled(nan))
    assert report["outputs"][0]["missing"] == x.mask.sum()


@pytest.mark.seeds(15)
def test_conditions_masks_and_joins(cli, rng):
    x = random_masked(rng)
    y = np.ma.array(rng.random(x.shape), mask=rng.random(x.shape) < 0.3)
    args, chosen = (save(x), save(y, "y"), *random_limits(rng)), (y > 0.5).filled(False)
    expected = np.ma.array(np.where(chosen, x.data, y.data), mask=np.where(chosen, x.mask, y.mask))
    assert_masked(computed(cli, pick(rng, ["where(y > 0.5, x, y)", "x if y > 0.5 else y"]), *args), expected)
    assert_masked(computed(cli, "x[y > 0.5]", *args), x[chosen])
    assert_masked(computed(cli, "x[not y > 0.5]", *args), x[(y <= 0.5).filled(False)])
    assert_same(cli.result("where", "-e", "y > 0.5", *args), np.argwhere(chosen))
    (joined,) = cli.json("concat", *args, "-o", "j.npy")["outputs"]
    assert_same(load("j.npy"), np.ma.concatenate([x, y]).filled(nan))
    assert (joined["missing"], joined["nan"]) == (x.mask.sum() + y.mask.sum(), np.isnan(x.filled(0)).sum())


@pytest.mark.seeds(5)
def test_searches_and_joins_in_a_program(cli, rng):
    x = random_masked(rng)
    args = save(x), *random_limits(rng)
    assert_masked(computed(cli, "stack([x, x], axis=-1)", *args), np.ma.stack([x, x], axis=-1))
    assert_masked(computed(cli, "unsort(sort(x), argsort(x))", *args), x)
    assert_same(cli.result("eval", "argwhere(x > 1)", *args), np.argwhere((x > 1).filled(False)))
    np.testing.assert_array_equal(
        cli.result("eval", "csr_pack(x.reshape(1, -1))", *args)[0], x.astype(float).filled(nan).flat
    )


GAPPY = np.ma.array(np.int16([4, 0, 0, -2]), mask=[0, 1, 0, 0])


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        ("mean(x > 0) * 3", "1.0"),
        ("sum(x > 0)", "1"),
        ("sum(x[1:2])", "nan"),
        ("sum(x[:0])", "0"),
        ("nansum(x[1:2])", "0"),
        ("sum(ones_like(x))", "3"),
        ("sum(coord(x, 0)) + len(x)", "10"),
        ("allclose(x, x)", "True"),
        ("count_nonzero(isnan(x) or x > 0)", "2"),
        ("count_nonzero(~(isfinite(x) & (x > 0)))", "3"),
        ("count_nonzero(x > 0 or x <= 0)", "3"),
        ("sum(8 // (x - 99))", "-3"),
        ("sum(int8(nan_to_num(x, nan=1)))", "3"),
        ("max(x * 2**40 + 1)", str(2**42 + 1)),
    ],
)
def test_small_cases(cli, program, printed):
    assert cli("eval", program, save(GAPPY)).out.decode() == f"{printed}\n"


@pytest.mark.parametrize("cast", [["eval", "int8(x)"], ["eval", "x.astype(int64)"], ["convert", "--dtype", "int32"]])
def test_a_missing_cell_is_no_integer(cli, cast):
    assert "cannot hold the missing cell at [1]" in cli.fails(*cast, save(GAPPY), "-o", "y.npy")
    assert cli.result(*cast, "x.h5[2:]").tolist() == [0, -2]


def test_a_model_that_diverged_scores_nan(cli):
    np.save("model.npy", [4, 1, nan, -2])
    assert cli("eval", "mean((model - x)**2)", "model.npy", save(GAPPY)).out == b"nan\n"


def test_hdf5_outputs_declare_missing_cells_unless_there_is_real_nan(cli):
    assert cli("eval", "x * 2", save(GAPPY), "-qo", "y.h5").err == ""
    assert cli("eval", "sum(x)", "y.h5").out == b"4.0\n"
    assert "real NaN beside its 1 missing cell" in cli("eval", "sqrt(x)", "x.h5", "-qo", "z.h5").err
    cli("eval", "x[2:] / 0", "x.h5", "-qo", "none.h5")
    with h5py.File("y.h5") as y, h5py.File("z.h5") as z, h5py.File("none.h5") as none:
        assert np.isnan(y["data"].attrs["_FillValue"]) and not z["data"].attrs and not none["data"].attrs


def test_reports_count_missing_cells_apart_from_nan(cli):
    (tensor,) = cli.json("info", save(np.ma.array([1, nan, 3, 0], mask=[0, 0, 0, 1])), "--stats")["files"][0]["tensors"]
    assert [tensor[key] for key in ("mean", "max", "zeros", "nan", "missing")] == [2, 3, 0, 1, 1]
    assert re.search(r"NaN +Inf +missing\n(.*\n){2}.* 1 +0 +1\n", cli("convert", "x.h5", "-o", "y.npy").err)
    assert cli.run("diff", "x.h5", "y.npy").status == 0
    assert cli.json("check", "x.h5", "-e", "x != 7", status=1)["tensors"][0]["first"] == [3]
    assert cli.json("argmax", "x.h5[3:]")["missing_lanes"] == 1
    assert "99" not in cli("show", "x.h5").out.decode() + cli("plot", "x.h5").out.decode()


def test_a_value_and_its_mask_share_one_read(cli, elements_read):
    cli("eval", "mean(ravel(x) > 1)", save(np.ma.array(np.ones((300, 200)), mask=True)), "--memory", "1M")
    assert elements_read == {"x.h5": 60_000}


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.float32([1, -9999.9]), {"_FillValue": -9999.9}, [1, nan]),
        (np.float64([1, -9999.9, np.float32(-9999.9)]), {"missing_value": np.float32(-9999.9)}, [1, nan, nan]),
        (np.int16([1, -1]), {"_FillValue": -1.0}, [1, nan]),
        (np.int16([1, -1]), {"missing_value": "-1"}, [1, nan]),
        (np.float16([1, 2, 3]), {"valid_range": [2, 2]}, [nan, 2, nan]),
        (np.float32([0.1, 0.2]), {"valid_max": 0.1}, [0.1, nan]),
        (np.int16([1, 2, 3]), {"valid_min": 1.5, "valid_max": 1e9}, [nan, 2, 3]),
        (np.int8([1, -1, -2]), {"_Unsigned": "true", "_FillValue": 255}, [1, nan, 254]),
        (np.int16([100, 900]), {"scale_factor": "0.5", "add_offset": 1}, [51, 451]),
        (np.int16([100, 900]), {"scale_factor": 0.01, "valid_range": [0.5, 2.5]}, [1, nan]),
        (np.int16([100, 900]), {"scale_factor": 0.01, "valid_range": [0.0, 500.0]}, [1, nan]),
        (np.float32([1, 9.969209968386869e36]), {"units": "m"}, [1, 9.969209968386869e36]),
    ],
)
def test_attributes_as_files_give_them(cli, stored, attributes, expected):
    assert_masked(computed(cli, "x", save(stored, **attributes)), np.ma.masked_invalid(expected))
    assert_same(cli.result("convert", "x.h5", "--raw"), stored)


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("u1", {"_FillValue": -9999}),
        ("i2", {"missing_value": 0.5}),
        ("i2", {"_FillValue": nan}),
        ("f4", {"missing_value": "N/A"}),
        ("f4", {"_FillValue": 1e300}),
        ("f4", {"scale_factor": [1, 2]}),
        ("f4", {"valid_range": [3, 1]}),
        ("i1", {"valid_range": [0, 255]}),
        ("i2", {"valid_range": [0.0, 100.0], "scale_factor": 0.01}),
    ],
)
def test_an_attribute_that_cannot_be_used_is_an_error(cli, dtype, attributes):
    message = cli.fails("show", save(np.ones(2, dtype), **attributes))
    assert next(iter(attributes)) in message and "--raw" in message
    cli("show", "x.h5", "--raw")


def test_netcdf_has_nan_of_its_own_beside_missing_cells(cli):
    with netCDF4.Dataset("f.nc", "w") as file:
        file.createDimension("i", 3)
        file.createVariable("v", "f4", "i")[:2] = [1, nan]
    assert_masked(computed(cli, "x", "f.nc"), np.ma.array([1, nan, 0], mask=[0, 0, 1]))


def test_nullable_columns(cli):
    columns = {"n": pd.array([7, None, 2**60], "Int64"), "ok": pd.array([True, None, False], "boolean")}
    columns["full"] = pd.array([1, 2, 3], "Int8")
    anndata.AnnData(np.ones((3, 1)), obs=pd.DataFrame(columns, index=list("abc"))).write_h5ad("a.h5ad")
    assert cli("eval", "sum(x)", "a.h5ad:/obs/n").out == b"%d\n" % (2**60 + 7)
    assert cli("eval", "mean(x)", "a.h5ad:/obs/ok").out == b"0.5\n"
    assert_same(cli.result("convert", "a.h5ad:/obs/full"), np.int8([1, 2, 3]))
    assert cli.result("convert", "a.h5ad:/obs/n", "--raw").dtype == "int64"
    assert cli.run("check", "a.h5ad:/obs").status == 1


def test_a_table_tells_missing_cells_from_nan(cli):
    Path("t.csv").write_text("1,NA\n-nan,4\n")
    assert_masked(computed(cli, "x", "t.csv"), np.ma.array([[1, 0], [nan, 4]], mask=[[0, 1], [0, 0]]))
    assert not computed(cli, "x", "t.csv", "--raw").mask.any()


@pytest.mark.parametrize(
    ("program", "spelling"),
    [("~(u + 1)", "~uint8(...)"), ("~(u - 1)", "~uint8(...)"), ("~((u > 1) + (u > 2))", "not (")],
)
def test_inverting_a_widened_value_is_refused(cli, program, spelling):
    np.save("u.npy", u := np.uint8([2, 3]))
    assert spelling in cli.fails("eval", program, "u.npy")
    assert_same(cli.result("eval", "~uint8(u + 1) & ~(u >> 1)", "u.npy"), ~(u + 1) & ~(u >> 1))
    assert cli.result("eval", "~(int8(u) * 100)", "u.npy").tolist() == [-201, -301]
