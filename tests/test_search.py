"""argmax, argmin and where."""

import h5py
import numpy as np
import pytest
from support import (
    DTYPES,
    assert_same,
    is_ml,
    load,
    pick,
    portable,
    random_limits,
    random_output,
    random_shape,
    random_tensor,
    store,
)


def without_nan(find):
    def index(lane):
        places = np.flatnonzero(~np.isnan(lane))
        return places[find(lane[places])] if places.size else -1

    return index


@pytest.mark.seeds(250)
def test_argmax_agrees_with_numpy(cli, rng):
    array = random_tensor(rng, random_shape(rng, empty=False), pick(rng, DTYPES))
    name, skip, keepdims, pipe = pick(rng, ["argmax", "argmin"]), rng.random() < 0.3, rng.random() < 0.3, []
    axis = pick(rng, [None, *range(-array.ndim, array.ndim)])
    options = ["--axis", axis] * (axis is not None) + ["--skip-nan"] * skip + ["--keepdims"] * keepdims
    address = store(rng, array, pipe=pipe)
    outcome = cli(name, address, *options, "-o", "i.npy", "--values", "v.h5", *random_limits(rng), stdin=b"".join(pipe))
    lanes, along = (portable(array).reshape(-1), 0) if axis is None else (portable(array), axis)
    indices = np.apply_along_axis(without_nan(getattr(np, name)) if skip else getattr(np, name), along, lanes)
    values = np.take_along_axis(lanes, np.expand_dims(np.maximum(indices, 0), along), along)
    shape = array.sum(axis, keepdims=keepdims).shape
    assert_same(load("i.npy"), indices.reshape(shape))
    assert_same(load("v.h5"), values.reshape(shape), bits=not is_ml(array.dtype))
    assert (f"NaN won in {np.isnan(values).sum():,} lane" in outcome.err) == (np.isnan(values).any() and not skip)


def test_flat_argmax_prints_its_index_and_reports_coordinates(cli):
    np.save("x.npy", [[1, 2, 3], [9, 9, 0]])
    assert cli("argmax", "x.npy").out == b"3\n"
    report = cli.json("argmax", "x.npy")
    assert (report["value"], report["coordinates"]) == (3, [1, 0])


def test_input_dims_counts_the_axis_within_a_sample(cli, rng):
    np.save("x.npy", array := rng.random((2, 3, 4, 5)))
    assert_same(cli.result("argmax", "x.npy", "--input-dims", 2), array.argmax(2))
    assert_same(cli.result("argmin", "x.npy", "--input-dims", 3, "--axis", -1), array.argmin(3))
    assert_same(cli.result("argmax", "x.npy", "--input-dims", 1, "--dtype", "float32"), array.argmax(3).astype("f4"))
    assert "axis 2 is out of range" in cli.fails("argmax", "x.npy", "--input-dims", 2, "--axis", 2)
    assert "more than the 4 axes" in cli.fails("argmax", "x.npy", "--input-dims", 5)


def test_backward_is_zeros_like_the_input(cli):
    np.save("x.npy", np.ones((2, 3), "float16"))
    assert_same(cli.result("argmax", "x.npy", "--axis", 1, "--backward"), np.zeros((2, 3), "float16"))


def test_only_the_searched_axis_may_not_be_empty(cli):
    np.save("x.npy", np.ones((0, 3)))
    assert "empty axis" in cli.fails("argmax", "x.npy", "--axis", 0)
    assert_same(cli.result("argmax", "x.npy", "--axis", 1), np.zeros(0, "int64"))


@pytest.mark.seeds(120)
def test_where_agrees_with_numpy(cli, rng):
    array = random_tensor(rng, random_shape(rng), pick(rng, DTYPES))
    limit, pipe, (output, compress) = pick(rng, [None, None, 0, 1, 7]), [], random_output(rng, "c")
    arguments = [store(rng, array, pipe=pipe), *["--limit", limit] * (limit is not None), *random_limits(rng)]
    cli("where", *arguments, "-o", output, *compress, "--values", "v.npy", stdin=b"".join(pipe))
    expected = np.argwhere(portable(array))[:limit]
    assert_same(load(output), expected)
    assert_same(load("v.npy"), array[portable(array) != 0][:limit], bits=False)
    assert int(cli("where", *arguments, "--count", stdin=b"".join(pipe)).out) == len(expected)


@pytest.mark.parametrize("density", [0.001, 0.03, 0.09, 0.5])
def test_where_at_each_density(cli, rng, density):
    np.save("x.npy", array := rng.random((50, 40, 30)) < density)
    assert_same(cli.result("where", "x.npy"), np.argwhere(array))


def test_values_come_from_the_first_input(cli):
    np.save("a.npy", [10, 20, 30])
    np.save("m.npy", [[0, 1, 0], [1, 0, 1]])
    cli("where", "-e", "m > 0", "a.npy", "m.npy", "--values", "v.npy")
    assert load("v.npy").tolist() == [20, 10, 30]
    assert "does not broadcast" in cli.fails("where", "-e", "a > 0", "m.npy", "a.npy", "--values", "w.npy")


def test_positions_past_two_to_the_31(cli):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (2, 2**30 + 5), "uint8", chunks=(1, 2**22))[1, -1] = 7
    assert cli.result("where", "x.h5").tolist() == [[1, 2**30 + 4]]
    assert int(cli("argmax", "x.h5").out) == 2**31 + 9
