"""Cases from the tests and manuals of Paddle, PyTorch, SciPy and NumPy, where they stand beside the checkout."""

import json

import numpy as np
import pytest
from support import SHARED, load

FILE = SHARED / "peer_cases.jsonl"
CASES = [json.loads(line) for line in FILE.read_text().splitlines()] if FILE.exists() else []


def saved(name, tensor):
    np.save(name, np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"]))
    return name


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_peer_case(cli, case):
    op, args, given, expected = case["op"], case["args"], case["input"], dict(case["expected"])
    axis = [] if args.get("axis") is None else ["--axis", args["axis"]]
    x = saved("x.npy", given.get("grad", given))
    if op == "where":
        expected = {"coords": np.reshape(expected["coords"], expected["shape"])}
        cli("where", x, "-o", "coords.npy")
    elif op == "sort":
        cli("sort", x, *axis, *["--descending"] * args["descending"], "-o", "values.npy", "--indices", "indices.npy")
    elif op == "sort-backward":
        cli("unsort", x, "--indices", saved("i.npy", given["indices"]), *axis, "-o", "grad_input.npy")
    elif op == "argmax":
        cli("argmax", x, *axis, "-o", "indices.npy")
    else:
        cli("csr-pack", x, "-o", "m.npz")
        command = ["csr-resize", "--shape", args["shape"]] if op == "csr-resize" else ["csr-unpack"]
        cli(*command, "m.npz", "--crows", "crows.npy", "--cols", "cols.npy", "--values", "values.npy")
    for name, values in expected.items():
        actual, own = load(f"{name}.npy"), name == "values" and given["dtype"]  # CSR stores float16 as float32
        np.testing.assert_array_equal(actual, np.array(values, own or actual.dtype).astype(actual.dtype), strict=True)
