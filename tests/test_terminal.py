"""What all reports share: they fit the terminal, honour NO_COLOR, keep names as text, and have a strict JSON form."""

import os
import re
import subprocess

import h5py
import numpy as np
import pytest
from rich.cells import cell_len
from support import COMMAND

from tensorcli.cli.render import progress

STYLE = re.compile(r"\x1b\[[\d;]*m")
COLOUR = re.compile(r"\x1b\[(\d+;)*[349]\d[;m]")
LONG_NAME = "model.layers.17.self_attn.q_proj.weight"
COMMANDS = [
    ["info", "a.h5", "--stats"],
    ["show", "a.h5:wide"],
    ["plot", "a.h5:wide"],
    ["plot", "a.h5:wide[0]"],
    ["plot", "a.h5:wide", "--hist"],
    ["diff", "a.h5", "b.h5", "--atol", 1e-9],
    ["check", "a.h5", "-e", "x > 0"],
    ["sort", f"a.h5:{LONG_NAME}", "-o", "sorted.npy", "--indices", "order.npy"],
    ["concat", "a.h5:wide", "b.h5:wide"],
]


@pytest.fixture
def screen(cli, monkeypatch):
    """Run a command as if both its outputs were a terminal."""

    def run(*args, width=80, **environment):
        settings = {"FORCE_COLOR": "1", "TERM": "xterm-256color", "COLUMNS": str(width), "LINES": "40"}
        with monkeypatch.context() as patch:
            patch.setattr(os, "isatty", lambda descriptor: descriptor > 0)
            for name, value in (settings | environment).items():
                patch.setenv(name, value)
            status, out, err = cli.run(*args)
        assert status < 2, err
        return out.decode() + err

    return run


@pytest.fixture
def files(cli, rng):
    for path, step in (("a.h5", 1), ("b.h5", 2)):
        with h5py.File(path, "w") as file:
            file[LONG_NAME] = np.array([-(2**63), 2**63 - step])
            file["wide"], file["温度/朝"] = rng.normal(0, 1e-5, (90, 200)), [step, np.nan]


@pytest.mark.parametrize("width", [60, 80, 160])
@pytest.mark.parametrize("args", COMMANDS, ids=str)
def test_output_fits_in_colour_and_without(screen, files, args, width):
    coloured = screen(*args, width=width)
    plain = screen(*args, *["-f"] * ("-o" in args), width=width, NO_COLOR="1")
    assert COLOUR.search(coloured) and not COLOUR.search(plain)
    for output in (coloured, plain):
        assert max(map(cell_len, STYLE.sub("", output).splitlines())) <= width


@pytest.mark.parametrize("args", COMMANDS[:-1], ids=str)
def test_piped_output_has_no_escapes(cli, files, args):
    status, out, err = cli.run(*args)
    assert status < 2 and (out or err) and "\x1b" not in out.decode() + err


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("args", [COMMANDS[0], COMMANDS[5], COMMANDS[7]], ids=str)
def test_no_number_or_name_is_cut(screen, files, args, width):
    output = screen(*args, width=width)
    assert str(2**63 - 1) in output and LONG_NAME in output


@pytest.mark.parametrize("name", ["[bold red]x[0]", "kernel:0", ":smile:", "a\x1b[2Jb", "a\nb", "温度", "\u202eabc"])
def test_names_stay_text(cli, screen, name):
    for path, value in (("a.h5", np.nan), ("b.h5", np.inf)):
        with h5py.File(path, "w") as file:
            file[name] = [value, 1]
    address = f"a.h5:/{name}"
    commands = ["info", "a.h5"], ["check", "a.h5"], ["diff", "a.h5", "b.h5"], ["concat", address, "-fo", "c.npy"]
    for args in (*commands, ["show", address], ["plot", address]):
        output = STYLE.sub("", screen(*args))
        assert repr(name)[1:-1] in output and "\x1b" not in output
    assert cli.json(*commands[0], "--stats")["files"][0]["tensors"][0]["name"] == f"/{name}"
    assert cli.json(*commands[1], status=1)["tensors"][0]["address"] == address
    assert cli.json(*commands[2], status=1)["tensors"][0]["name"] == name
    assert cli.json("show", address)["pages"][0]["values"] == [["nan"], [1]]


def test_an_ascii_terminal_gets_escapes_for_other_scripts(files):
    listed = subprocess.check_output([*COMMAND, "info", "a.h5"], env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"`- \u671d" in listed


def test_a_result_is_previewed_as_show_prints_it(screen, files):
    shown = screen("show", "a.h5:wide", "-e", "-x", "-q")
    assert screen("eval", "-x", "a.h5:wide", "-q", "--memory", "64K") == shown


def test_the_summary_table(cli):
    np.save("x.npy", np.array([[2.5, np.nan, -np.inf]], "float32"))
    heading, _, *rows, footer = cli(
        "sort", "x.npy", "-o", "y.npy", "--indices", "i.npy", "--threads", 1
    ).err.splitlines()
    assert [heading, *rows] == [
        "sort         address  shape  dtype    size   min  max  NaN  Inf",
        "in           x.npy    1 × 3  float32  12 B",
        "out          y.npy    1 × 3  float32  12 B  -inf  2.5    1    1",
        "out indices  i.npy    1 × 3  int64    24 B     0    2",
    ]
    assert re.fullmatch(r"cpu, 1 thread · [\d.]+ m?s · [\d.]+ \w+/s", footer)


def test_the_progress_bar_is_erased_before_the_report(screen, files, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", -1)
    args = "eval", "x + 1", "a.h5:wide", "-fo", "y.npy", "--memory", "64K"
    bar, _, report = screen(*args).rpartition("\x1b[2K")
    assert "%" in bar and "\x1b[?25h" in bar and "y.npy" in report and "%" not in report
    assert screen(*args, "-q") == ""


def test_a_narrow_report_tells_layers_apart_and_counts_every_cast(screen):
    names = [f"{part}.layer.{n}.attention.output.LayerNorm.bias" for part in ("encoder", "decoder") for n in range(4)]
    np.savez("a.npz", **{name: np.ones(3, "f4") for name in names})
    np.savez("b.npz", **{name: np.full(3, 2, "f2") for name in names})
    lines = screen("diff", "a.npz", "b.npz", "--top", 6, NO_COLOR="1", TERM="dumb").splitlines()
    assert len({line.split()[0] for line in lines[2:8]}) == 6 and all("…" in line for line in lines[2:8])
    assert "float32 against float16 in 8 tensors" in lines[8]
