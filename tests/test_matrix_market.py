"""Matrix Market, against SciPy's writer and reader."""

from pathlib import Path

import numpy as np
import pytest
from scipy import io, sparse
from support import assert_same, pick, random_limits

from tensorcli.formats.text import lines


def market(text):
    Path("f.mtx").write_text(f"%%MatrixMarket matrix {text}")
    return "f.mtx"


@pytest.mark.seeds(30)
def test_what_scipy_writes(cli, rng, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_CHARACTERS", pick(rng, [100, 1 << 20]))
    x = (rng.integers(-9, 10, (7, 7)) * (rng.random((7, 7)) < 0.5)) * pick(rng, [1, 0.1, 1e-300, 2**50, 0.5 + 2j])
    symmetry = pick(rng, ["general", "symmetric", "skew-symmetric", *["hermitian"] * (x.dtype.kind == "c")])
    x = {"general": x[:5], "symmetric": x + x.T, "skew-symmetric": x - x.T, "hermitian": x + x.T.conj()}[symmetry]
    io.mmwrite("f.mtx", pick(rng, [x, sparse.coo_array(x)]), symmetry=symmetry, comment="made\nup")
    assert_same(cli.result("convert", "f.mtx", *random_limits(rng)[:2], "--threads", 1), x, bits=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate integer general\n% twice\n1 2 2\n1 2 3\n\n1 2 4 % again\n", [[0, 7]]),
        ("coordinate pattern symmetric\n2 2 1\n2 1\n", [[0.0, 1], [1, 0]]),
        ("coordinate real symmetric\n2 2 1\n1 2 5\n", [[0.0, 5], [5, 0]]),
        ("coordinate real general\n1 1 1\n1 1 inf\n", [[np.inf]]),
        ("Coordinate Float General\r\n1 2 2\r\n1 1 2.5D-01\r\n  1\t2 +3 ", [[0.25, 3]]),
        ("coordinate integer general\n1 1e+01 1\n1 1e+01 9.007199254740993e15\n", [[0] * 9 + [2**53 + 1]]),
        ("coordinate unsigned-integer general\n1 1 1\n1 1 18446744073709551615\n", np.uint64([[2**64 - 1]])),
        ("coordinate real general\n2 1 0\n", np.zeros((2, 1))),
        ("array real general\n0 3\n", np.zeros((0, 3))),
    ],
)
def test_as_other_programs_write_it(cli, text, expected):
    assert_same(cli.result("convert", market(text)), expected)


@pytest.mark.parametrize("start", [" %%", "%", "\ufeff%%", "\n%% "])
def test_a_banner_that_is_slightly_off(cli, start):
    text = f"{start}MatrixMarket matrix coordinate real general\n1 2 1\n1 2 5\n"
    assert_same(cli.result("convert", "-", stdin=text.encode()), [[0, 5.0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coordinate real general\n1 1 1\n1 1 1e999\n", "line 3: 1e999 is too large"),
        ("coordinate real general\n2 2 2\n1 1 1\n", "it has 1 entry, and line 2 calls for 2"),
        ("coordinate real general\n2 2 1\n1 1 1\n2 2 1\n", "it has 2 entries"),
        ("coordinate real general\n1 1 1\n%\n2 1 1\n", "line 4: this entry lies outside"),
        ("coordinate real general\n1 1 1\n0 1 1\n", "count from 1"),
        ("coordinate real general\n1 1 1\n1 1 2,5\n", "'2,5' is not a number"),
        ("coordinate real general\n1 1 1\n1 1 2.5\0\0", "is not a number"),
        ("coordinate real general\n1 1 1\n1 1 1 2\n", "it has 4 numbers, and must have 3"),
        ("coordinate integer general\n1 1 1\n1 1 0.5\n", "not a whole number"),
        ("coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "both triangles"),
        ("coordinate real symmetric\n2 3 0\n", "must be square"),
        ("coordinate real skew-symmetric\n1 1 1\n1 1 1\n", "diagonal"),
        ("array real symmetric\n2 2\n1\n2\n", "cut short"),
        ("coordinate quaternion general\n1 1 0\n", "not known"),
        ("coordinate real general\n% nothing\n", "cut short"),
    ],
)
def test_refusals(cli, text, message):
    assert message in cli.fails("show", market(text))


def test_a_vector_or_a_file_without_a_banner_is_no_table(cli):
    for text, message in {
        "%%MatrixMarket vector coordinate real general\n": "Vector",
        "": "lacks the first line",
    }.items():
        Path("f.mtx").write_text(f"{text}2 2 1\n1 1 1\n")
        assert message in cli.fails("show", "f.mtx")
