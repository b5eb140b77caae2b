"""Kills, signals and full disks at every step, and writers that race."""

import errno
import fcntl  # noqa: F401 - for the programs that hold a file
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time

import h5py
import numpy as np
import pytest
from faults import RENAMES, WRITES, at_call, contents, forked, leftovers, send, start, wait
from safetensors.numpy import save_file
from support import COMMAND, sampled

X = np.array([3.0, 1.0, 2.0])
SORTED, ORDER, OLD = [1.0, 2.0, 3.0], [1, 2, 0], [7]
ADDED = {"kept": OLD, "v": SORTED, "i": ORDER}
# The outputs of a sort, and what each file holds afterwards.
JOBS = {
    "files": ("-o old.npy --indices new/er/i.csv", {"old.npy": SORTED, "new/er/i.csv": ORDER}),
    "hdf5": ("-o old.h5:/v --indices old.h5:/i", {"old.h5": ADDED}),
    "gzip": ("-o old.h5:/v --indices old.h5:/i --compress", {"old.h5": ADDED}),
    "npz": ("-o old.npz:v --indices old.npz:i --compress", {"old.npz": ADDED}),
    "safetensors": ("-o old.safetensors:v --indices old.safetensors:i", {"old.safetensors": ADDED}),
}


def save(path, **tensors):
    if path.endswith(".h5"):
        with h5py.File(path, "w") as file:
            file.update(tensors)
    elif path.endswith(".npz"):
        np.savez(path, **tensors)
    else:
        save_file({name: np.asarray(tensor) for name, tensor in tensors.items()}, path)


class Job:
    def __init__(self, outputs, new):
        self.args, self.new = ["sort", "x.npy", "-fq", *outputs.split()], new
        self.reset()
        self.old = self.now()

    def reset(self):
        shutil.rmtree("new", ignore_errors=True)
        np.save("x.npy", X)
        np.save("old.npy", OLD)
        for suffix in ("h5", "npz", "safetensors"):
            save(f"old.{suffix}", kept=OLD, v=OLD)

    def now(self):
        return {path: contents(path) for path in self.new}

    def assert_untouched(self):
        assert (self.now(), leftovers(), os.path.exists("new")) == (self.old, [], False)


@pytest.fixture(params=sampled(JOBS))
def job(request, cli):
    job = Job(*JOBS[request.param])
    cli(*job.args)  # the children then have nothing to import
    assert job.now() == job.new
    job.reset()
    return job


def test_a_kill_at_any_step_leaves_each_output_old_or_new(cli, job):
    for step in itertools.count():
        if not (status := forked(job.args, at_call(step, send(signal.SIGKILL)))):
            break
        assert status == -signal.SIGKILL
        assert all(held in (job.old[path], job.new[path]) for path, held in job.now().items()), step
        cli(*job.args)
        assert (job.now(), leftovers()) == (job.new, [])
        job.reset()
    assert step > 8


def test_a_signal_at_any_step_replaces_all_outputs_or_none(job, capfdbinary):
    outcomes = []
    for step, number in enumerate(itertools.cycle([signal.SIGINT, signal.SIGTERM, signal.SIGHUP])):
        if not (status := forked(job.args, at_call(step, send(number)))):
            break
        assert (status, capfdbinary.readouterr().err, leftovers()) == (-number, b"", [])
        outcomes.append(job.now() == job.new)
        if not outcomes[-1]:
            job.assert_untouched()
        job.reset()
    assert outcomes == [False] * (step - len(job.new)) + [True] * len(job.new)  # only the renames are carried through


def test_a_full_disk_at_any_write_replaces_nothing(cli, job, monkeypatch):
    def fail():
        failed.append(True)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.delattr(os, "copy_file_range", raising=False)  # its failure only means the plain copy
    for step in itertools.count():
        failed = []
        with monkeypatch.context() as patch:
            for owner, name in WRITES:
                if hasattr(owner, name):
                    patch.setattr(owner, name, getattr(owner, name))  # to have it put back
            at_call(step, fail, WRITES)()
            outcome = cli.run(*job.args)
        if not failed:
            break
        assert outcome.status == 2 and outcome.err.endswith(": No space left on device\n"), outcome
        job.assert_untouched()
    assert step >= 2  # HDF5 makes its own writes, which the file-size limit reaches


def test_any_file_size_limit_replaces_nothing(job, capfdbinary):
    def prepare():
        sys.stderr = open(writer, "w")  # noqa: SIM115 - the limit would apply to a captured one
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    for limit in itertools.chain(range(0, 1000, 70), range(1000, 20000, 400)):  # noqa: B007
        reader, writer = os.pipe()
        status = forked(job.args, prepare)
        os.close(writer)
        with open(reader) as pipe:
            lines = pipe.read().splitlines()
        if not status:
            break
        assert status == 2 and len(lines) == 1 and lines[0].endswith(": File too large"), lines
        job.assert_untouched()
    assert limit and job.now() == job.new


def test_a_signal_between_renames_waits_even_if_another_thread_takes_it(cli):
    def prepare():
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        at_call(1, lambda: (send(signal.SIGTERM)(), time.sleep(0.05)), RENAMES)()

    job = Job(*JOBS["files"])
    assert forked(job.args, prepare) == -signal.SIGTERM
    assert job.now() == job.new


@pytest.mark.parametrize("pause", [0, 60])
def test_a_signal_during_a_finalizer_is_not_lost(cli, pause):
    class Finalized:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    job = Job(*JOBS["files"])
    assert forked(job.args, at_call(0, lambda: (bool(Finalized()), time.sleep(pause)), WRITES[:1])) == -signal.SIGTERM
    job.assert_untouched()


def test_an_ignored_signal_stays_ignored(cli):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        at_call(2, send(signal.SIGHUP))()

    job = Job(*JOBS["files"])
    assert (forked(job.args, prepare), job.now()) == (0, job.new)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_replaces_no_file(cli):
    job = Job("-o - --to csv --indices old.npy", {"old.npy": ORDER})
    assert forked(job.args, lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1)) == 2
    job.assert_untouched()


def test_a_failed_output_stops_a_change_in_place(cli):
    def fail():
        raise OSError(errno.EIO, "")

    job = Job("-o old.h5:/v --indices old.npy --in-place", {"old.h5": None, "old.npy": None})
    assert forked(job.args, at_call(0, fail, [(os, "fsync")])) == 2
    job.assert_untouched()


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "safetensors"])
def test_an_output_larger_than_the_disk_is_refused_before_the_work(cli, suffix):
    assert "but the disk has" in cli.fails("eval", "zeros((10**8, 10**8))", "-o", f"new/huge.{suffix}")


def test_a_replacement_is_flushed_before_it_is_renamed(cli, job, monkeypatch):
    flushed, replace = set(), os.replace

    def checked(source, target):
        renamed.append(os.stat(source).st_ino in flushed)
        replace(source, target)

    renamed = []
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.add(os.fstat(fd).st_ino))
    monkeypatch.setattr(os, "replace", checked)
    replaced = sum(map(os.path.exists, job.new))
    cli(*job.args)
    assert renamed == [True] * replaced and replaced


def race(commands):
    """The exit status of each, all started at one moment."""
    reader, writer = os.pipe()
    children = [start(args, lambda: os.read(reader, 1)) for args in commands]
    os.write(writer, bytes(len(children)))
    statuses = [*map(wait, children)]
    os.close(reader)
    os.close(writer)
    return statuses


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("suffix", "in_place"), sampled([("h5", 0), ("h5", 6), ("h5", 12), ("npz", 0), ("safetensors", 0)])
)
def test_twelve_writers_add_to_one_file(cli, suffix, in_place, exists):
    path, kept = f"all.{suffix}", {"kept": OLD} if exists else {}
    cli("eval", "full(1, 7)", "-o", f"{path if exists else f'other.{suffix}'}:kept")
    commands = [["eval", f"arange({n})", "-qo", f"{path}:d{n}", *["--in-place"] * (n < in_place)] for n in range(12)]
    assert race(commands) == [0] * 12
    assert contents(path) == kept | {f"d{n}": [*range(n)] for n in range(12)}
    assert not leftovers()


@pytest.mark.parametrize("address", ["one.npy", "one.h5:/x"])
def test_without_force_one_of_the_racers_for_an_address_wins(cli, address):
    statuses = race([["eval", f"full(1, {n})", "-qo", address] for n in range(6)])
    assert sorted(statuses) == [0] + [2] * 5
    assert cli.result("convert", address) == [statuses.index(0)]


def test_racers_for_two_files_do_not_deadlock(cli):
    np.save("x.npy", X)
    pairs = ["ab", "ba"] * 3
    commands = [["sort", "x.npy", "-qo", f"{v}.h5:{n}", "--indices", f"{i}.h5:{n}"] for n, (v, i) in enumerate(pairs)]
    assert race(commands) == [0] * 6
    assert contents("a.h5") == {str(n): ORDER if n % 2 else SORTED for n in range(6)}


@pytest.mark.parametrize("output", ["a.h5:/x", "a.h5:/x --in-place", "a.npz:x"])
def test_a_pipeline_reads_and_writes_one_file(cli, rng, output):
    path, x = output.partition(":")[0], rng.random(200_000)  # more than a pipe holds
    save(path, x=x, kept=OLD)
    script = f'set -o pipefail; "$@" sort {path}:x | "$@" eval -x - -fqo {output}'
    subprocess.run(["bash", "-c", script, "bash", *COMMAND], check=True)
    assert contents(path) == {"x": (-np.sort(x)).tolist(), "kept": OLD}


@pytest.mark.parametrize("option", ["--force", "--in-place"])
@pytest.mark.parametrize(
    ("path", "holder", "cause"),
    [
        ("a.h5", "file = h5py.File('a.h5', 'r+')", "is locked by another program"),
        ("a.h5", "file = h5py.File('a.h5', 'w', libver='latest'); file.swmr_mode = True", "is being written by"),
        ("a.npz", "fcntl.lockf(file := open('a.npz', 'a'), fcntl.LOCK_EX)", "is locked by another program"),
    ],
)
def test_a_file_that_another_program_holds_is_left_alone(cli, monkeypatch, path, holder, cause, option):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    save(path, kept=OLD)
    reader, writer = os.pipe()
    child = start([], lambda: exec(f"{holder}; os.write(writer, b'.'); time.sleep(100)", globals(), {"writer": writer}))
    os.close(writer)
    try:
        with open(reader, "rb", buffering=0) as pipe:
            assert pipe.read(1)
        assert f"{path}: {cause}" in cli.fails("eval", "1", "-o", f"{path}:new", option)
        assert "r+" not in holder or f"{path}: {cause}" in cli.fails("show", path)
    finally:
        os.kill(child, signal.SIGKILL)
        wait(child)
