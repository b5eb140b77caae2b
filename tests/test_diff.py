"""`diff`."""

from fractions import Fraction

import h5py
import numpy as np
import pytest
from scipy import sparse
from support import DTYPES, npy_bytes, pick, portable, random_limits, random_shape, random_tensor, store

INF, NAN = np.inf, np.nan


def assert_diff(cli, args, differs, **options):
    (tensor,) = cli.json("diff", *args, status=int(differs.any()), **options)["tensors"]
    assert (tensor["count"], tensor["size"]) == (differs.sum(), differs.size)
    assert tensor["first"] == (np.argwhere(differs)[0].tolist() if differs.any() else None)
    return tensor


def unequal(a, b):
    """By Python's comparison, which is exact between integers and floats."""
    pairs = zip(portable(a).ravel().tolist(), portable(b).ravel().tolist(), strict=True)
    return np.array([x != y and (x == x or y == y) for x, y in pairs], bool).reshape(a.shape)


@pytest.mark.seeds(80)
def test_exact_across_formats_and_dtypes(cli, rng):
    a, pipe = random_tensor(rng, random_shape(rng), pick(rng, DTYPES)), []
    b = portable(a).real.astype(pick(rng, [a.dtype, pick(rng, DTYPES)]))
    b = np.where(rng.random(a.shape) < pick(rng, [0, 0.1]), random_tensor(rng, a.shape, b.dtype), b)
    addresses = store(rng, a, pipe=pipe), store(rng, b, "y")
    if not any(address.endswith("]") or ":" in address or address.endswith(".npy") for address in addresses):
        addresses = addresses[0], f"{addresses[1]}:y"  # two containers would be paired by name
    assert_diff(cli, [*addresses, *random_limits(rng)], unequal(a, b), stdin=b"".join(pipe))


@pytest.mark.seeds(20)
def test_tolerances_and_largest_errors_are_numpys(cli, rng):
    b = rng.standard_normal((7, 30)) * (rng.random((7, 30)) < 0.4)
    a = b + rng.normal(0, 1e-3, b.shape) * (rng.random(b.shape) < 0.3)
    addresses = []
    for name, array in (("a", a), ("b", b)):
        addresses.append(name + pick(rng, [".npy", ".npz", ".npz"]))
        np.save(name, array)
        sparse.save_npz(name, sparse.csr_array(array))
    rtol, atol = pick(rng, [0, 1e-3, 1]), pick(rng, [0, 1e-3, 1])
    options = ["--rtol", rtol, "--atol", atol, *random_limits(rng)]
    tensor = assert_diff(cli, [*addresses, *options], ~np.isclose(a, b, rtol, atol))
    for kind, errors in (("absolute", abs(a - b)), ("relative", np.where(a == b, 0, abs(a - b) / abs(b)))):
        at = np.unravel_index(errors.argmax(), a.shape)
        assert float(tensor[kind].pop("error")) == errors[at]
        assert tensor[kind] == {"at": list(at), "a": a[at], "b": b[at]}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.int64(2**63 - 1), np.int64(2**63 - 2)),
        (np.int64(-(2**63)), np.int64(2**63 - 1)),
        (np.uint64(2**64 - 1), np.uint64(2**64 - 2)),
        (np.uint64(2**64 - 1), np.int64(-1)),
        (np.int64(2**53 + 1), np.float64(2**53)),
        (np.int64(-1), np.nextafter(-1.0, -2)),
        (np.int64(0), np.float64(5e-324)),
        (np.int32(2**24 + 1), np.float32(2**24)),
        (np.uint8(0), np.uint8(255)),
    ],
)
def test_the_least_difference_is_found_and_measured(cli, a, b):
    np.save("a.npy", a), np.save("b.npy", b)
    error = cli.json("diff", "a.npy", "b.npy", status=1)["tensors"][0]["absolute"]["error"]
    assert error == abs(Fraction(a.item()) - Fraction(b.item()))


@pytest.mark.parametrize("options", [[], ["--rtol", 1e9], ["--atol", 1e300], ["--rtol", 1, "--atol", 1]])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_no_tolerance_covers_nan_or_an_infinity(cli, dtype, options):
    special = np.array([1, INF, -INF, NAN], dtype)
    np.save("a.npy", special.repeat(4)), np.save("b.npy", np.tile(special, 4))
    tensor = assert_diff(cli, ["a.npy", "b.npy", *options], ~np.eye(4, dtype=bool).ravel())
    assert tensor["absolute"]["error"] == tensor["relative"]["error"] == "inf"


def test_a_shape_that_would_broadcast_is_a_difference(cli):
    np.save("a.npy", np.ones(3))
    status, out, _ = cli.run("diff", "a.npy", "-", stdin=npy_bytes(np.ones((1, 3))))
    assert status == 1 and "shape 3 against 1 × 3" in out.decode()


def test_containers_are_compared_by_name(cli):
    np.savez("a.npz", same=[1, 2], moved=[1.0, 4.0], old=[0], title="text")
    with h5py.File("b.h5", "w") as file:
        file.update({"same": [1.0, 2.0], "moved": [1, 5], "new": [0]})
        file.update({"g/same": [1, 2], "h/same": [1, 2]})
    assert cli("diff", "b.h5:/g", "b.h5:/h").out == b"b.h5:/g and b.h5:/h agree exactly\n"
    status, out, _ = cli.run("diff", "a.npz", "b.h5")
    assert status == 1
    assert [" ".join(line.split()) for line in out.decode().splitlines()[2:]] == [
        "moved 1 of 2 0.196 0.998868 1 [1] 4.0 5",
        "old only in a.npz",
        *(f"{name} only in b.h5" for name in ("g/same", "h/same", "new")),
        "int64 against float64 in 1 tensor",
        "float64 against int64 in 1 tensor",
        "not compared: title",
        "a.npz and b.h5 differ in 5 of 6 tensors",
    ]


def test_huge_sparse_matrices_are_compared_by_their_entries(cli):
    for name, last in (("a", 1.0), ("b", 3.0)):
        sparse.save_npz(name, sparse.csr_array(([2.0, last], ([0, 9999], [5, 10**9])), (10**4, 10**9 + 1)))
    (tensor,) = cli.json("diff", "a.npz", "b.npz", status=1)["tensors"]
    assert (tensor["count"], tensor["absolute"]) == (1, {"error": 2, "at": [9999, 10**9], "a": 1, "b": 3})


def test_each_input_is_read_once(cli, elements_read):
    np.save("a.npy", np.ones((100, 100))), np.save("b.npy", np.eye(100))
    assert cli.run("diff", "a.npy", "b.npy", "--memory", "64K").status == 1
    assert elements_read == {"a.npy": 10_000, "b.npy": 10_000}


def test_quiet_gives_only_the_status(cli):
    np.save("a.npy", [1]), np.save("b.npy", [2])
    assert cli.run("diff", "a.npy", "b.npy", "-q") == (1, b"", "")


@pytest.mark.parametrize(
    ("args", "cause"),
    [(["gone.npy"], "no such"), (["a.npy", "--rtol", "nan"], "NaN"), (["a.npy", "--atol=-1"], "atol")],
)
def test_an_error_is_not_a_difference(cli, args, cause):
    np.save("a.npy", [1])
    assert cause in cli.fails("diff", "a.npy", *args)


@pytest.mark.parametrize(
    ("dtype", "scales"),
    [("f4", (1, 1e-8)), ("f4", (3e38, -3e38)), ("f8", (1e200, 1e200)), ("f8", (1e-200, 1e-190)), ("c8", (1e-9j, 1j))],
)
def test_the_l2_error_and_the_cosine_at_any_scale(cli, rng, dtype, scales):
    a, b = rng.uniform(0.5, 1, (2, 512))
    np.save("a.npy", (a * scales[0]).astype(dtype)), np.save("b.npy", (b * scales[1]).astype(dtype))
    (found,), ratio = cli.json("diff", "a.npy", "b.npy", status=1)["tensors"], (scales[0] / scales[1]).real
    assert found["relative_l2"] == pytest.approx(np.linalg.norm(a * ratio - b) / np.linalg.norm(b))
    assert found["cosine"] == pytest.approx(np.sign(ratio) * a @ b / np.linalg.norm(a) / np.linalg.norm(b))
