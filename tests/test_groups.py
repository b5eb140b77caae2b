"""`by=` against one call of NumPy for each group."""

import warnings

import numpy as np
import pytest
from scipy import sparse, special
from support import pick, random_limits, store
from test_missing import FILL, save

ORACLES = vars(np) | {"norm": lambda x, axis: np.sqrt(np.sum(x * x, axis)), "logsumexp": special.logsumexp}
PLAIN = "sum prod mean var std min max ptp any all count_nonzero median norm logsumexp".split()  # noqa: SIM905
SKIPPING = "nansum nanmean nanstd nanmin nanmax nanmedian".split()  # noqa: SIM905


def each_group(name, x, keys, axis):
    results = []
    for key in np.unique(keys):
        members = np.flatnonzero((keys == key) | ((keys != keys) & (key != key)))
        with warnings.catch_warnings(action="ignore"):
            found = ORACLES[name](x.take(members, axis), axis=axis)
        results.append(members[found] if "arg" in name else found)
    return np.stack(results, axis)


def random_keys(rng, shape):
    keys = rng.integers(0, pick(rng, [1, 3, 40]), shape)
    return pick(
        rng, [keys, keys.astype("u1"), keys * 7 - 20, keys << 40, keys > 0, np.where(keys == 1, np.nan, keys / 2)]
    )


def assert_close(actual, expected, note):
    assert actual.shape == expected.shape, note
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=note)


@pytest.mark.seeds(200)
def test_along_an_axis(cli, rng):
    shape = pick(rng, [(50,), (30, 4), (3, 40), (4, 9, 3)])
    name, axis, pipe = pick(rng, [*PLAIN, *SKIPPING, "argmax", "argmin"]), int(rng.integers(len(shape))), []
    x = (rng.integers(-1, 3, shape) * (rng.random(shape) < 0.7)).astype(pick(rng, ["f4", "f8", "i2", "f2"]))
    if x.dtype.kind == "f" and rng.random() < 0.5:
        x[rng.random(shape) < 0.1] = np.nan
    keys = random_keys(rng, shape[axis])
    if x.ndim == 2 and x.dtype != "f2" and rng.random() < 0.5:
        sparse.save_npz(address := "x.npz", sparse.csr_array(x))
    else:
        address = store(rng, x, "x", pipe)
    inputs = f"x={address}", f"k={store(rng, keys, 'k', pipe)}"
    program = f"{name}(x, axis={axis}, by=k)"
    actual = cli.result("eval", program, *inputs, *random_limits(rng), stdin=b"".join(pipe))
    assert_close(actual, each_group(name, x.astype("f8"), keys, axis), program)


@pytest.mark.seeds(40)
def test_over_several_axes(cli, rng):
    x, name = rng.integers(0, 9, (4, 5, 6)).astype("f4"), pick(rng, ["sum", "mean", "max", "std", "median"])
    axes = pick(rng, [None, (1, 2), (0, 2)])
    rest = [axis for axis in range(3) if axes and axis not in axes]
    keys = random_keys(rng, [length for axis, length in enumerate(x.shape) if axis not in rest])
    actual = cli.result(
        "eval", f"{name}(x, {axes}, by=k)", store(rng, x), f"k={store(rng, keys, 'k')}", *random_limits(rng)
    )
    lanes = np.moveaxis(x, rest, range(len(rest))).reshape(*(x.shape[axis] for axis in rest), -1)
    expected = each_group(name, lanes, keys.ravel(), len(rest))
    assert_close(actual, expected.T if axes == (0, 2) else expected, name)


@pytest.mark.seeds(40)
def test_missing_cells_and_keys_are_left_out(cli, rng):
    x = np.ma.masked_array(rng.integers(0, 9, (30, 3)).astype("f8"), rng.random((30, 3)) < pick(rng, [0.2, 0.9]))
    keys, weights = np.ma.masked_array(rng.integers(0, 4, 30), rng.random(30) < 0.2), rng.random(30) + 1
    name = pick(rng, ["sum", "mean", "var", "min", "median", "average"])
    np.save("w.npy", weights)
    extra = ", weights=w" * (name == "average")
    actual = cli.result(
        "eval", f"{name}(x, axis=0, by=k{extra})", save(x), save(keys, "k"), "w.npy", *random_limits(rng)
    )
    members = [np.flatnonzero(keys.filled(FILL) == key) for key in np.unique(keys.compressed())]
    rows = [getattr(np.ma, name)(x[it], axis=0, **({"weights": weights[it]} if extra else {})) for it in members]
    assert_close(actual, np.ma.stack(rows).filled(np.nan), name)


def test_quantiles_of_groups(cli, rng):
    np.save("x.npy", x := rng.random((40, 3)))
    np.save("k.npy", keys := rng.integers(0, 3, 40))
    expected = np.stack([np.percentile(x[keys == key], [10, 75], axis=0) for key in range(3)], 1)
    assert_close(cli.result("eval", "percentile(x, [10, 75], dim=0, by=k)", "x.npy", "k.npy"), expected, "")


def test_sums_are_exact_and_variances_stable(cli):
    np.save("k.npy", [0, 1, 0, 1])
    np.save("x.npy", np.array([2**62, 1, 2**62 - 1, 2]))
    assert cli.result("eval", "sum(x, by=k)", "x.npy", "k.npy").tolist() == [2**63 - 1, 3]
    assert "overflow at [0]" in cli.fails("eval", "sum(x + 1, by=k)", "x.npy", "k.npy", "-o", "y.npy")
    assert cli.result("eval", "var(1e9 + arange(4), by=k)", "k.npy").tolist() == [1, 1]


def test_sparse_sums_by_more_groups_than_memory_holds(cli, rng):
    x, keys = sparse.random_array((3000, 10**7), density=1e-6, rng=rng, format="csr"), rng.integers(0, 1000, 3000)
    sparse.save_npz("x.npz", x)
    np.save("k.npy", keys)
    cli("eval", "sum(x, axis=0, by=k)", "x.npz", "k.npy", "-o", "y.npz", "--memory", "10M")
    members = sparse.csr_array((np.ones(3000), (np.unique_inverse(keys)[1], np.arange(3000))))
    assert abs(sparse.load_npz("y.npz") - members @ x).max() < 1e-12


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("mean(x, by=k)", "by= has shape (3,), and needs shape (3, 4): a key for each element; name the axis"),
        ("mean(x, axis=1, by=k)", "needs shape (4,)"),
        ("sort(x, by=k)", "unexpected keyword argument 'by'"),
    ],
)
def test_keys_that_do_not_fit(cli, program, message):
    np.save("x.npy", np.ones((3, 4)))
    np.save("k.npy", [0, 1, 0])
    assert message in cli.fails("eval", program, "x.npy", "k.npy")
