"""`plot`, in the terminal and to PNG."""

import numpy as np
import pytest
from scipy import sparse
from support import DTYPES, pick, random_limits, store

from tensorcli.api.commands import plot


def drawing(cli, *args):
    """The characters inside the frame, and the lines below them."""
    lines = cli("plot", *args, "-q").out.decode().splitlines()
    base = next(number for number, line in enumerate(lines) if "└" in line)
    left = lines[base].index("└") + 1
    return np.array([list(line.ljust(len(lines[base]))[left:]) for line in lines[: base + 1]]), lines


@pytest.mark.seeds(16)
def test_one_outlier_and_one_nan_show_where_they_are(cli, rng):
    shape = pick(rng, [(300, 500), (2000, 30), (3, 9000), (47, 61)])
    matrix = np.where(rng.random(shape) < 0.05, rng.random(shape), 0).astype("float32")
    hot, bad = ([int(rng.integers(n)) for n in shape] for _ in range(2))
    matrix[tuple(hot)], matrix[tuple(bad)] = 100, pick(rng, [np.nan, -np.inf])
    sparse.save_npz("m.npz", sparse.csr_array(matrix))
    address = pick(rng, ["m.npz", store(rng, matrix)])
    cells = drawing(cli, address, "--memory", pick(rng, ["1M", "1G"]))[0][:-1]
    assert ((cells == "█").any(), (cells == "×").any(), set(cells.flat)) == (True, True, set("·█×"))
    for mark, place in (("█", hot), ("×", bad)):
        assert (abs(np.argwhere(cells == mark).mean(0) + 0.5 - np.add(place, 0.5) / shape * cells.shape) <= 1).all()


def test_a_dead_pixel_shows_too(cli):
    matrix = np.full((600, 600), 1000, "uint16")
    matrix[599, 0] = 0
    np.save("x.npy", matrix)
    cells = drawing(cli, "x.npy")[0][:-1]
    assert np.argwhere(cells != "█").tolist() == [[len(cells) - 1, 0]]


@pytest.mark.parametrize("length", [5, 169, 171, 100_000])
def test_a_line_keeps_a_spike_and_marks_a_nan(cli, length):
    line = np.zeros(length)
    line[0], line[-1] = 7, np.nan
    np.save("x.npy", line)
    cells, lines = drawing(cli, "x.npy")
    assert lines[0].startswith("7 ┤") and cells[0, 0] != " " and set(cells[0, 5:]) == {" "}
    assert np.flatnonzero(cells[-1] == "×").tolist() == [cells.shape[1] - 1]
    assert lines[-2].split() == ["0", str(length - 1)]


def test_a_histogram_shows_one_element_beside_many(cli):
    np.save("x.npy", np.r_[np.zeros(99_998), 9, np.nan].reshape(10, 100, 100))
    cells, lines = drawing(cli, "x.npy", "--hist")
    assert "".join(cells[-2]) == "█" + " " * (cells.shape[1] - 2) + "▁"
    assert lines[0].startswith("99998 ┤") and lines[-1] == "1 NaN or infinite, not counted"


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if np.dtype(dtype).kind != "c"])
def test_every_real_dtype_draws_alike(cli, rng, dtype):
    np.save("plain.npy", matrix := np.eye(4, 6))
    address = store(rng, matrix.astype(dtype))
    for part in ("x", "x[1]"):
        assert drawing(cli, address, "-e", part, *random_limits(rng))[1] == drawing(cli, "plain.npy", "-e", part)[1]
    assert drawing(cli, address, "--hist")[1][-1].split() == ["0", "1"]


def test_a_heat_map_reads_its_input_once(cli, elements_read):
    np.save("x.npy", np.ones((500, 400), "float32"))
    cli("plot", "x.npy", "--memory", "1M")
    assert elements_read == {"x.npy": 200_000}


@pytest.mark.parametrize(
    ("options", "colours"),
    [([], [(255, 0, 0), (253, 231, 36)]), (["-e", "ravel(x)"], [(255, 0, 0)]), (["--hist"], [(31, 119, 180)])],
)
def test_a_png_shows_the_nan_and_the_hot_pixel(cli, options, colours):
    image = pytest.importorskip("matplotlib.image")
    matrix = np.zeros((1000, 1500), "float32")
    matrix[500, 700], matrix[300, 300] = np.nan, 9
    np.save("$_{温}.npy", matrix)
    assert cli("plot", "$_{温}.npy", *options, "-o", "x.png") == (0, b"", "")
    axes = image.imread("x.png")[60:600, 100:950, :3] * 255  # without the colour bar and the legend
    assert all((abs(axes - colour).max(-1) < 2).any() for colour in colours)
    assert "--force" in cli.fails("plot", "$_{温}.npy", "-o", "x.png")


@pytest.mark.parametrize("args", [["x.npy"], ["x.npy[0]"], ["x.npy", "--hist"]])
def test_the_largest_floats_draw_in_the_terminal_and_are_refused_for_a_png(cli, args):
    pytest.importorskip("matplotlib")
    np.save("x.npy", np.nan_to_num([[np.inf, -np.inf], [0, 0]]))
    assert b"-1.79769e+308" in cli("plot", *args).out
    assert "beyond 1e300" in cli.fails("plot", *args, "-o", "x.png")


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.ones((2, 2, 2)), [], "slice it to two axes"),
        ([1j], [], "abs(x)"),
        ([], [], "is empty"),
        ([np.nan], ["--hist"], "no finite value"),
        ([1], ["-o", "x.pdf"], "only .png"),
        ([1], ["-o", "x.png"], "needs matplotlib"),
        ([1], ["--json"], "no JSON form"),
    ],
)
def test_what_cannot_be_drawn_is_refused(cli, monkeypatch, array, options, cause):
    monkeypatch.setattr(plot, "find_spec", lambda name: None)
    np.save("x.npy", array)
    assert cause in cli.fails("plot", "x.npy", *options)
