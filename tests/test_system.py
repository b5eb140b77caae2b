"""Limits and file systems that differ from this machine's."""

import errno
import fcntl
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from faults import contents, leftovers
from support import COMMAND, assert_same, load

from tensorcli.core import ownership, system
from tensorcli.core.ownership import temporary_name


def test_the_defaults_fit_under_a_limit_on_address_space(cli, rng):
    np.save("x.npy", x := rng.random(12_000_000, "f4"))
    subprocess.run(["bash", "-c", 'ulimit -v 300000; "$@" sort x.npy -q --indices i.npy', "-", *COMMAND], check=True)
    assert (np.diff(x[load("i.npy")]) >= 0).all()


@pytest.mark.parametrize("setting", ["TRUE", "BEST_EFFORT", "FALSE"])
def test_hdf5_s_own_locking_may_be_set_any_way(cli, setting):
    script = '"$@" eval "ones(1)" -qo a.h5:x && "$@" eval "x + 1" a.h5:x -qo a.h5:y'
    subprocess.run(
        ["bash", "-c", script, "-", *COMMAND], env=os.environ | {"HDF5_USE_FILE_LOCKING": setting}, check=True
    )
    assert contents("a.h5") == {"x": [1], "y": [2]}


def test_nothing_needs_flock(cli, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    opened, real = [], h5py.File.__init__
    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(
        h5py.File, "__init__", lambda *args, **more: opened.append(more.get("locking", False)) or real(*args, **more)
    )
    cli("eval", "ones(1)", "-o", "a.h5:x")
    cli("eval", "x + 1", "a.h5:x", "-fo", "a.h5:x", "--in-place")
    assert set(opened) == {False} and contents("a.h5") == {"x": [2]}


def test_a_sweep_removes_only_what_is_surely_left_over(cli, monkeypatch):
    code = "from tensorcli.core.ownership import temporary_name; print(temporary_name())"
    ended, running = subprocess.check_output([sys.executable, "-c", code], text=True).strip(), temporary_name()
    with monkeypatch.context() as patch:
        patch.setattr(system, "process_space", lambda: "elsewhere")
        patch.setattr(ownership, "owner", ownership.owner.__wrapped__)
        foreign, old = temporary_name(), temporary_name()
    for name in (ended, running, foreign, old, ".tensorcli-notes.tmp"):
        Path(name).touch()
    for name in (running, old, ".tensorcli-notes.tmp"):
        os.utime(name, (0, 0))
    cli("eval", "1", "-o", "one.npy")
    assert set(leftovers()) == {running, foreign, ".tensorcli-notes.tmp"}


def test_space_is_claimed_without_writing_where_it_cannot_be(cli):
    with open("/dev/null", "wb") as unable, open("f", "wb") as able:
        system.allocate(able.fileno(), 0, 1 << 20)
        assert os.path.getsize("f") == 1 << 20
        with pytest.raises(OSError, match="No such device"):
            system.allocate(unable.fileno(), 0, 1)


def test_an_infinite_limit_on_open_files_is_not_asked_for(monkeypatch):
    def as_macos(kind, limits):
        if limits[0] == resource.RLIM_INFINITY:
            raise ValueError
        asked.append(limits[0])

    asked = []
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (256, resource.RLIM_INFINITY))
    monkeypatch.setattr(resource, "setrlimit", as_macos)
    system.raise_open_file_limit()
    assert asked == [10240]


def test_files_run_side_by_side_without_fork(cli):
    for number in range(10):
        np.save(f"{number}.npy", [number])
    code = """from tensorcli.core import system; system.start_method = lambda: 'spawn'
from tensorcli.__main__ import main; main()"""
    args = ["eval", "x + 1", "--each", "*.npy", "-qo", "out/{name}", "--threads", "2"]
    assert subprocess.run([sys.executable, "-c", code, *args], capture_output=True, check=True).stderr == b""
    assert_same(load("out/9.npy"), [10])


def test_ctrl_c_during_the_first_imports_ends_it_quietly():
    code = """import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == "click" and signal.raise_signal(signal.SIGINT))
from tensorcli.__main__ import main; main()"""
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


def test_a_file_that_is_on_disk_only_is_fetched_from_the_start(cli, monkeypatch, rng):
    fetched, fetch = [], system.fetch
    monkeypatch.setattr(system, "is_on_disk_only", lambda *place: True)
    monkeypatch.setattr(system, "fetch", lambda fd, *place: fetched.append(place) or fetch(fd, *place))
    np.save("x.npy", x := rng.random((9000, 1000), "f4"))
    cli("info", "x.npy")
    cli("argmax", "x.npy", "--explain")
    assert not fetched
    assert_same(cli.result("argmax", "x.npy", "--axis", 1), x.argmax(1))
    assert sum(size for offset, size in fetched if offset % 4096) >= 0.9 * x.nbytes


def test_fetching_past_the_end_of_a_file_is_harmless(cli):
    Path("short").write_bytes(b"12")
    with open("short", "rb") as file:
        system.fetch(file.fileno(), 1, 8 << 20)
        assert file.read() == b"12"
