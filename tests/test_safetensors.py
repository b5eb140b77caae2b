"""safetensors in and out, against its own library."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save, save_file
from support import DTYPES, assert_same, random_tensor


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "complex128"])
def test_every_type_in_and_out(cli, rng, dtype):
    array = random_tensor(rng, (5, 7), dtype)
    save_file({"w": array}, "in.safetensors")
    assert_same(cli.result("convert", "in.safetensors"), array)
    cli("convert", "in.safetensors[1:, ::2]", "-o", "out.safetensors:part", "--memory", "256")
    assert Path("out.safetensors").read_bytes() == save({"part": array[1:, ::2].copy()})


def test_a_slice_reads_only_its_region(cli, elements_read):
    save_file({"w": np.ones((100, 50), ml_dtypes.bfloat16), "other": np.ones(9)}, "m.safetensors")
    assert_same(cli.result("convert", "m.safetensors:w[7]"), np.ones(50, "float32"))
    assert elements_read == {"m.safetensors": 50}


def test_adding_keeps_tensors_and_metadata(cli):
    save_file({"old": np.int8([1, 2, 3])}, "m.safetensors", {"format": "pt"})
    cli("convert", "-", "-o", "m.safetensors:new", stdin=b"0.5\n")
    assert "already holds new" in cli.fails("convert", "-", "-o", "m.safetensors:new", stdin=b"1\n")
    with safe_open("m.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt"}
        assert_same(file.get_tensor("old"), np.int8([1, 2, 3]))
        assert_same(file.get_tensor("new"), [0.5])


def test_what_the_format_cannot_hold(cli):
    np.save("z.npy", [1j])
    assert "has no complex128" in cli.fails("convert", "z.npy", "-o", "m.safetensors")
    assert "reserves" in cli.fails("convert", "-", "-o", "m.safetensors:__metadata__", stdin=b"1\n")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [3]}, "does not take 8 bytes"),
        ({"shape": [-2]}, "damaged safetensors header"),
        ({"data_offsets": [8, 0]}, "damaged safetensors header"),
        ({"data_offsets": [4, 12]}, "cut short"),
        ({"dtype": "U3"}, "the type U3"),
    ],
)
def test_bad_headers(cli, change, message):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | change}).encode()
    Path("m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    assert message in cli.fails("show", "m.safetensors")
