"""`show`."""

import numpy as np
import pytest
from scipy import sparse
from support import DTYPES, pick, portable, random_limits, random_shape, random_tensor, store


def lines(cli, *args):
    return cli("show", *args).out.decode().splitlines()


@pytest.mark.seeds(50)
def test_each_value_is_the_one_at_its_indices(cli, rng):
    array, pipe = random_tensor(rng, random_shape(rng, least_rank=1, empty=False), pick(rng, DTYPES)), []
    args, stdin = [store(rng, array, pipe=pipe), *random_limits(rng)], b"".join(pipe)
    report = cli.json("show", *args, stdin=stdin)
    assert (report["pages"][0]["index"], report["indices"][-1][-1]) == ([0] * (array.ndim - 2), array.shape[-1] - 1)
    for page in report["pages"]:
        expected = array[tuple(page["index"])][np.ix_(*report["indices"])]
        parse = {"c": complex, "b": bool, "i": int, "u": int}.get(array.dtype.kind, float)
        shown = np.array([parse(value) for row in page["values"] for value in row], array.dtype)
        np.testing.assert_array_equal(portable(shown), portable(expected).ravel())
    assert max(map(len, cli("show", *args, stdin=stdin).out.decode().splitlines())) <= 120


def test_the_middle_is_elided(cli):
    np.save("x.npy", np.arange(100_000).reshape(100, 1000))
    heading, columns, *rows = (line.split() for line in lines(cli, "x.npy"))
    assert heading == ["x.npy", "100", "×", "1000", "int64"]
    assert (columns[0], columns.count("…"), columns[-1]) == ("0", 1, "999")
    assert [row[0] for row in rows] == [*map(str, range(10)), "…", *map(str, range(90, 100))]
    for label, *row in rows:
        assert row == ["…" if "…" in (label, column) else str(1000 * int(label) + int(column)) for column in columns]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.float32(0.1), ["0.1"]),
        (np.zeros((0, 3)), ["(empty, 0 × 3)"]),
        (np.uint64([2**64 - 1]), [f"0  {2**64 - 1}"]),
        ([-0.1, 100.125, np.nan], ["0   -0.1", "1  100.125", "2  nan"]),
        ([[1.5, -0.25, 0, np.inf]], ["      0      1  2    3", "0  1.50  -0.25  0  inf"]),
        ([[np.pi, 16777216]], ["     0           1", "0  3.1  16777216.0"]),
        ([[1e-30, 1]], ["            0           1", "0  1.0000e-30  1.0000e+00"]),
        ([[[True]], [[False]]], ["[0, :, :]", "       0", "0   True", "", "[1, :, :]", "       0", "0  False"]),
    ],
)
def test_layout(cli, array, expected):
    np.save("x.npy", array)
    assert lines(cli, "x.npy", "-q") == expected


@pytest.mark.parametrize("options", [[], ["-e", "2 * x.T + 1"]])
def test_only_what_may_be_shown_is_read(cli, elements_read, options):
    np.lib.format.open_memmap("x.npy", "w+", "uint8", (1000, 1000, 1000))
    assert "[999, :, :]" in lines(cli, "x.npy", *options)
    assert 0 < elements_read["x.npy"] < 1000


def test_a_huge_sparse_matrix(cli):
    sparse.save_npz("m.npz", sparse.csr_array(([7, 9], ([0, 999], [1, 10**9])), (1000, 10**9 + 1)))
    rows = [line.split() for line in lines(cli, "m.npz", "-q")]
    assert (rows[0][-1], rows[1][:4], rows[-1][-2:]) == (str(10**9), ["0", "0", "7", "0"], ["0", "9"])
