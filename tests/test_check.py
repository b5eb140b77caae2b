"""`check`."""

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import sparse
from support import DTYPES, pick, portable, random_limits, random_shape, random_tensor, store


def assert_check(cli, args, holds, **options):
    tensor = cli.json("check", *args, status=int(not holds.all()), **options)["tensors"][-1]
    assert (tensor["failed"], tensor["size"]) == ((~holds).sum(), holds.size)
    assert tensor["first"] == (None if holds.all() else np.argwhere(~holds)[0].tolist())


@pytest.mark.seeds(50)
def test_by_default_every_element_must_be_finite(cli, rng):
    array, pipe = random_tensor(rng, random_shape(rng), pick(rng, DTYPES)), []
    args = [store(rng, array, pipe=pipe), *random_limits(rng)]
    assert_check(cli, args, np.isfinite(portable(array)), stdin=b"".join(pipe))


@pytest.mark.parametrize("condition", ["x >= 0", "x > 0", "x != 3", "x.sum(axis=1) < 3", "x.max() < 9"])
@pytest.mark.parametrize("address", ["m.npy", "m.npz"])
def test_a_condition_on_dense_and_sparse(cli, address, condition):
    np.save("m", x := np.array([[1, 0, 0], [0, -2, 3], [0, 0, 3]]))
    sparse.save_npz("m", sparse.csr_array(x))
    assert_check(cli, [address, "-e", condition], eval(condition))


def test_64_bit_integers_are_compared_exactly(cli):
    np.save("x.npy", np.array([2**64 - 2, 2**64 - 1], "uint64"))
    assert_check(cli, ["x.npy", "-e", f"x < {2**64 - 1}"], np.array([True, False]))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.float16])
def test_one_nan_in_a_checkpoint_is_reported(cli, dtype):
    weights = np.ones((40, 50), dtype)
    save_file({"bias": weights[0], "weight": weights}, "good.safetensors")
    weights[31, 7] = np.nan
    save_file({"bias": weights[0], "weight": weights}, "bad.safetensors")
    assert cli("check", "good.safetensors").out == b"isfinite(x) holds in 2 tensors\n"
    status, out, _ = cli.run("check", "good.safetensors", "bad.safetensors")
    assert status == 1
    assert out.decode().splitlines()[2:] == [
        "bad.safetensors:weight        1  2,000  [31, 7]",
        "isfinite(x) fails in 1 of 4 tensors",
    ]


def test_what_is_not_numeric_is_named(cli):
    with h5py.File("a.h5", "w") as file:
        file.update({"title": "text", "x": [1.0]})
    assert cli.json("check", "a.h5")["skipped"] == ["a.h5:/title"]
    assert b"not checked: a.h5:/title" in cli("check", "a.h5").out
    assert "holds text" in cli.fails("check", "a.h5:/title")


def test_an_error_outranks_a_finding_and_the_rest_are_checked(cli):
    np.save("a.npy", [np.nan])
    report = cli.json("check", "gone.npy", "a.npy", status=2)
    assert not report["ok"] and "no such file" in report["tensors"][0]["error"] and report["tensors"][1]["failed"] == 1


@pytest.mark.parametrize(("condition", "cause"), [("isfinit(x)", "did you mean isfinite"), ("x >", "syntax")])
def test_a_mistyped_condition_is_one_error(cli, condition, cause):
    np.savez("a.npz", a=[1], b=[2])
    assert cause in cli.fails("check", "a.npz", "-e", condition)
