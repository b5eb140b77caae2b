from itertools import product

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
    sampled,
    store,
)

from tensorcli.ops.sort import merge


def stable_order(array, axis, descending):
    """By Python's own sort, which is stable, on Python's own numbers."""

    def order(lane):
        sign, values = -1 if descending else 1, lane.tolist()
        keys = [(True,) if value != value else (False, sign * value.real, sign * value.imag) for value in values]
        return sorted(range(len(keys)), key=keys.__getitem__)

    return np.apply_along_axis(order, axis, portable(array)) if array.size else np.zeros(array.shape, "int64")


@pytest.mark.seeds(250)
def test_sort_agrees_with_a_stable_sort(cli, rng):
    array = random_tensor(rng, random_shape(rng), pick(rng, DTYPES))
    pipe, flat, descending = [], not array.ndim or rng.random() < 0.25, rng.random() < 0.5
    address = store(rng, array, pipe=pipe)
    array, axis = (array.reshape(-1), 0) if flat else (array, int(rng.integers(-array.ndim, array.ndim)))
    count = pick(rng, [None, None, None, 0, 1, 2, 5, 1000])
    options = ["--flat"] if flat else ["--axis", axis]
    options += ["--descending"] * descending if count is None else ["--top" if descending else "--bottom", count]
    (values, compress), wanted = random_output(rng, "v"), pick(rng, ["v", "i", "vi"])
    options += ["-o", values, *compress] * ("v" in wanted) + ["--indices", "i.npy"] * ("i" in wanted)
    cli("sort", address, *options, *random_limits(rng), stdin=b"".join(pipe))
    order = stable_order(array, axis, descending).take(range(array.shape[axis])[:count], axis)
    if "i" in wanted:
        assert_same(load("i.npy"), order)
    if "v" in wanted:
        assert_same(load(values), np.take_along_axis(array, order, axis), bits=not is_ml(array.dtype))


@pytest.mark.parametrize(
    ("data", "memory"), sampled(product(["random", "constant", "few", "sorted", "close"], ["64K", "1M", "1G"]))
)
def test_long_lanes_sort_stably(cli, rng, data, memory):
    array = {
        "random": lambda: rng.standard_normal(60_000).astype("float32"),
        "constant": lambda: np.zeros(60_000, "uint8"),
        "few": lambda: rng.integers(0, 3, 60_000),
        "sorted": lambda: np.arange(60_000, 0, -1, "int32"),
        "close": lambda: np.append(rng.integers(0, 10**6, 60_000), [-(2**63), 2**63 - 1]),
    }[data]()
    np.save("x.npy", array)
    cli("sort", "x.npy", "-o", "v.npy", "--indices", "i.npy", "--memory", memory)
    assert_same(load("i.npy"), np.argsort(array, kind="stable"))
    assert_same(load("v.npy"), np.sort(array))
    assert_same(cli.result("unsort", "v.npy", "--indices", "i.npy", "--memory", memory), array)
    cli("sort", "x.npy", "--bottom", 7, "--indices", "i.npy", "-f", "--memory", memory)
    assert_same(load("i.npy"), np.argsort(array, kind="stable")[:7])


def test_more_runs_than_one_merge_takes(cli, rng, monkeypatch):
    monkeypatch.setattr(merge, "MOST_RUNS", 3)
    np.save("x.npy", array := rng.integers(0, 50, (2, 3000), "int16"))
    cli("sort", "x.npy", "--indices", "i.npy", "--memory", "16K")
    assert_same(load("i.npy"), np.argsort(array, kind="stable"))


@pytest.mark.seeds(80)
def test_unsort_puts_values_back(cli, rng):
    array = random_tensor(rng, random_shape(rng, least_rank=1), pick(rng, DTYPES))
    axis = int(rng.integers(array.ndim))
    kept = range(pick(rng, [array.shape[axis], rng.integers(array.shape[axis] + 1)]))
    order = rng.random(array.shape).argsort(axis).take(kept, axis)
    values, expected = np.take_along_axis(array, order, axis), np.zeros_like(array)
    np.put_along_axis(expected, order, values, axis)
    indices = store(rng, order.astype(pick(rng, ["int64", "uint16"])), "i")
    options = "--axis", axis, "--size", array.shape[axis], *random_limits(rng)
    assert_same(cli.result("unsort", store(rng, values), "--indices", indices, *options), expected, bits=False)


@pytest.mark.parametrize("memory", [256, "1G"])
@pytest.mark.parametrize(
    ("indices", "cause"),
    [
        ([0, 3, 2, 1, 3], "index 3 repeats"),
        ([0, 1, 2, 3, 5], "index 5 is out of range"),
        ([0, 1, 2, 3, -1], "index -1 is out of range"),
        ([0, 1], "must be the same"),
        ([0.0, 1, 2, 3, 4], "must be integers"),
    ],
)
def test_unsort_refuses_indices_that_no_sort_gives(cli, indices, cause, memory):
    np.save("v.npy", np.ones(5))
    np.save("i.npy", indices)
    assert cause in cli.fails("unsort", "v.npy", "--indices", "i.npy", "-o", "out.npy", "--memory", memory)


def test_sort_refuses_contradictions(cli):
    np.save("x.npy", np.ones((2, 3)))
    assert "axis 2 is out of range for shape (2, 3)" in cli.fails("sort", "x.npy", "--axis", 2)
    assert "--top and --bottom" in cli.fails("sort", "x.npy", "--top", 1, "--bottom", 1)
    assert "--axis and --flat" in cli.fails("sort", "x.npy", "--axis", 0, "--flat")
