"""`concat`."""

import ml_dtypes
import numpy as np
import pytest
from scipy import sparse
from support import DTYPES, assert_same, load, pick, random_limits, random_output, random_shape, random_tensor, store


@pytest.mark.seeds(60)
def test_agrees_with_numpy(cli, rng):
    stack, dtype, pipe = rng.random() < 0.4, pick(rng, DTYPES), []
    shape = list(random_shape(rng, least_rank=int(not stack)))
    axis, parts = int(rng.integers(-len(shape) - stack, len(shape) + stack)), []
    for _ in range(rng.integers(1, 4)):
        if not stack:
            shape[axis] = int(rng.integers(0, 6))
        parts.append(random_tensor(rng, tuple(shape), dtype))
    addresses = [store(rng, part, f"p{number}", pipe) for number, part in enumerate(parts)]
    output, options = random_output(rng, "out")
    options += ["--axis", axis, *["--stack"] * stack, *random_limits(rng)]
    cli("concat", *addresses, "-o", output, *options, stdin=b"".join(pipe))
    assert_same(load(output), (np.stack if stack else np.concatenate)(parts, axis))


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("uint8", "int8", "int16"),
        ("bool", "float32", "float32"),
        ("uint64", "int64", "int64"),
        ("int32", "f4", "f8"),
        (ml_dtypes.bfloat16, "float16", "float32"),
    ],
)
def test_dtypes_combine(cli, rng, first, second, common):
    addresses = store(rng, np.ones(2, first), "a"), store(rng, np.zeros(1, second), "b")
    assert_same(cli.result("concat", *addresses), np.array([1, 1, 0], common))


@pytest.mark.parametrize("options", [["--axis", 0], ["--axis", 1], ["--stack"]])
def test_sparse_inputs_stay_sparse(cli, rng, options):
    parts = rng.poisson(0.3, (2, 5, 7))
    sparse.save_npz("a", sparse.csr_array(parts[0])), sparse.save_npz("b", sparse.csc_array(parts[1]))
    expected = parts if options == ["--stack"] else np.concatenate(parts, options[1])
    assert cli.json("concat", "a.npz", "b.npz", "-o", "out.npz", *options)["stored"] == np.count_nonzero(parts)
    assert_same(load("out.npz"), expected)
    np.save("b.npy", parts[1])
    assert_same(cli.result("concat", "a.npz", "b.npy", *options), expected)


def test_many_inputs(cli):
    for number in range(300):
        np.save(f"{number}.npy", number)
    assert_same(cli.result("concat", *(f"{number}.npy" for number in range(300)), "--stack"), np.arange(300))


@pytest.mark.parametrize(
    ("a", "b", "options", "cause"),
    [
        ([[1, 2]], [[1]], [], "b.npy has shape (1, 1) and a.npy has (1, 2)"),
        ([[1, 2]], [1, 2], [], "b.npy has shape (2,)"),
        ([[1, 2]], [1], ["--axis", 1], "b.npy has shape (1,)"),
        ([1, 2], 1, [], "b.npy has shape ()"),
        ([1, 2], [1], ["--stack"], "--stack needs one shape"),
        ([1], [1], ["--axis", 1], "axis 1"),
        (1, 2, [], "--stack"),
        ([-1], np.uint64([0, 2**63]), [], f"int64 cannot hold {2**63} at [1] of b.npy"),
        ([2**53 + 1], [0.5], [], f"float64 cannot hold {2**53 + 1}"),
    ],
)
def test_what_does_not_join_is_refused(cli, a, b, options, cause):
    np.save("a.npy", a), np.save("b.npy", b)
    assert cause in cli.fails("concat", "a.npy", "b.npy", "-o", "out.npy", *options)
