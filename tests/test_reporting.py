"""The summary, --json, exit status, closed streams and the shared options."""

import os
import signal
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from faults import forked, leftovers, start, wait
from support import COMMAND, npy_bytes

X = np.array([[3, np.nan, 2], [-np.inf, 5, 4]], "float32")


@pytest.fixture(autouse=True)
def x(cli):
    np.save("x.npy", X)


def test_the_summary(cli):
    out, err = cli("sort", "x.npy", "-o", "v.npy", "--indices", "i.h5", "--threads", 3)[1:]
    rows = {line.split()[0]: line.split() for line in err.splitlines() if ".npy" in line}
    assert rows["in"] == ["in", "x.npy", "2", "×", "3", "float32", "24", "B"]
    assert rows["out"] == ["out", "v.npy", "2", "×", "3", "float32", "24", "B", "-inf", "5", "1", "1"]
    assert not out and "i.h5:/data" in err and "cpu, 3 threads" in err and "B/s" in err and "\x1b" not in err
    assert cli("sort", "x.npy", "-qfo", "v.npy").err == ""


def test_a_narrow_summary_cuts_no_number(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    np.save("x.npy", [-(2**63), 2**63 - 1])
    err = cli("sort", "x.npy", "-o", "v.npy").err
    assert str(-(2**63)) in err and str(2**63 - 1) in err


def test_json(cli):
    report = cli.json("sort", "x.npy[:, ::-1]", "-o", "v.h5")
    assert [
        (tensor["address"], tensor["shape"], tensor["dtype"]) for tensor in report["inputs"] + report["outputs"]
    ] == [
        ("x.npy[:, ::-1]", [2, 3], "float32"),
        ("v.h5:/data", [2, 3], "float32"),
    ]
    assert [report["outputs"][0][key] for key in ("min", "max", "nan", "inf")] == ["-inf", 5, 1, 1]
    values = {"max(x)": "nan", "nanmin(x)": "-inf", "float32(0.1)": 0.1, "2**62 + 1": 2**62 + 1, "any(x > 4)": True}
    assert {program: cli.json("eval", program, "x.npy")["value"] for program in values} == values
    assert "needs a file" in cli.fails("sort", "x.npy", "--json")


def test_names_stay_text(cli):
    name = "[red]:smile:\x1b[2J.npy"
    shown = name.replace("\x1b", "\\x1b")
    assert shown in cli.fails("sort", name)
    assert shown in cli("sort", "x.npy", "-o", name).err
    assert cli.json("eval", "x[0, 0]", name)["inputs"][0]["address"] == name


def test_a_pipe_gets_warnings_and_no_summary(cli):
    done = subprocess.run([*COMMAND, "argmax", "x.npy", "--axis", "1"], capture_output=True, check=True)
    assert done.stdout == npy_bytes(X.argmax(1))
    assert done.stderr.startswith(b"tensorcli: warning: ") and done.stderr.count(b"\n") == 1


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_preview(cli, no_color):
    ours, theirs = os.openpty()
    env = os.environ | {"TERM": "xterm"} | ({"NO_COLOR": no_color} if no_color else {})
    child = subprocess.Popen([*COMMAND, "eval", "x * 111", "x.npy"], stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert child.wait() == 0 and b"444" in shown and b"NUMPY" not in shown
    assert (b"\x1b[36m" in shown) == (not no_color)


@pytest.mark.parametrize("args", ["sort x.npy", "sort x.npy --to csv", "info x.npy", "eval 1 --json", "--help"])
def test_a_closed_pipe_is_silent(cli, args):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *args.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams_do_no_harm(cli, closed):
    subprocess.run(["sh", "-c", f'"$@" argmax x.npy --axis 1 -o i.npy {closed}', "sh", *COMMAND], check=True)
    assert np.load("i.npy").tolist() == [1, 1]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_signal_ends_a_command_that_waits_for_input(cli, threads):
    reader, writer = os.pipe()
    child = start(["eval", "x + 1", "-", "-o", "y.npy", "--threads", threads], lambda: os.dup2(reader, 0))
    with open(writer, "wb") as pipe, open(reader, "rb"):
        pipe.write(npy_bytes(np.zeros(1 << 20))[:-100])
        pipe.flush()
        os.kill(child, signal.SIGTERM)
        assert wait(child) == -signal.SIGTERM
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize("to", ["npy", "csv"])
def test_a_signal_ends_a_command_that_waits_for_its_reader(cli, to):
    reader, writer = os.pipe()
    child = start(["eval", "a = arange(10**6)", "-o", "-", "-o", "a.npy", "--to", to], lambda: os.dup2(writer, 1))
    with open(writer, "wb"), open(reader, "rb") as pipe:
        pipe.read(1000)
        os.kill(child, signal.SIGINT)
        assert wait(child) == -signal.SIGINT
    assert not leftovers() and not os.path.exists("a.npy")


def test_exit_status(cli):
    np.save("y.npy", X + 1)
    commands = ["diff x.npy x.npy", "diff x.npy y.npy", "check x.npy", "check gone.npy", "--version", ""]
    assert [forked(command.split()) for command in commands] == [0, 1, 1, 2, 0, 2]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("srot x.npy", "srot"),
        ("sort", "Missing an input"),
        ("sort x.npy --axsi 0", "--axis"),
        ("sort x.npy --axis 2", "axis 2"),
        ("sort x.npy --threads 0", "--threads"),
        ("sort x.npy --memory lots", "512M"),
        ("sort x.npy --scratch gone", "gone"),
        ("sort x.npy --to xlsx", "xlsx"),
    ],
)
def test_a_usage_error_is_one_line(cli, args, message):
    line = cli.fails(*args.split()).splitlines()[-1]
    assert line.startswith("tensorcli: error: ") and message in line


@pytest.mark.parametrize(("name", "good"), [("threads", 3), ("memory", "1.5GiB"), ("scratch", "."), ("device", "cpu")])
def test_an_option_wins_over_its_variable(cli, monkeypatch, name, good):
    monkeypatch.setenv(f"TENSORCLI_{name.upper()}", "nonsense")
    assert "nonsense" in cli.fails("eval", "1")
    assert cli("eval", "1", f"--{name}", good).out == b"1\n"


def test_threads_come_from_the_environment(cli, monkeypatch):
    monkeypatch.setenv("TENSORCLI_THREADS", "5")
    assert cli.json("eval", "1")["threads"] == 5
