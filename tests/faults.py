"""Run the command in a forked child, with something going wrong at a chosen moment."""

import gc
import itertools
import os
import signal
import traceback
import warnings
from pathlib import Path

import h5py
import numpy as np
from safetensors.numpy import load_file

from tensorcli.cli.main import run
from tensorcli.core import system
from tensorcli.formats.hdf5.writer import Hdf5Writer

WRITES = [(os, name) for name in ("pwrite", "write", "copy_file_range", "fsync", "mkdir")] + [(system, "allocate")]
RENAMES = [(os, "replace"), (system, "rename_if_absent")]
STEPS = [*WRITES, *RENAMES, (os, "open"), (os, "fchmod"), (h5py.Group, "copy"), (Hdf5Writer, "_add_to")]


def start(args, prepare=lambda: None):
    """The child's process id. It calls `prepare` first."""
    with warnings.catch_warnings(action="ignore"):  # of idle threads, which the child does not need
        pid = os.fork()
    if not pid:
        try:
            gc.disable()
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
            os.environ.pop("TENSORCLI_TRACEBACK", None)
            prepare()
            os._exit(run([str(arg) for arg in args]))
        except BaseException:
            traceback.print_exc()
        os._exit(99)
    return pid


def wait(pid):
    """The exit status, or minus the signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def forked(args, prepare=lambda: None):
    return wait(start(args, prepare))


def at_call(number, action, calls=STEPS):
    """A `prepare` that runs `action` just before that one of the calls, counted from 0."""
    counter = itertools.count()

    def counted(function):
        def call(*args, **keywords):
            if next(counter) == number:
                action()
            return function(*args, **keywords)

        return call

    def prepare():
        for owner, name in calls:
            if hasattr(owner, name):
                setattr(owner, name, counted(getattr(owner, name)))

    return prepare


def send(number):
    return lambda: os.kill(os.getpid(), number)


def leftovers():
    return [path.name for path in Path().rglob(".tensorcli-*")]


def contents(path):
    """Every tensor of a file, as its own library reads it; None if there is no such file."""
    if not os.path.exists(path):
        return None
    if path.endswith(".npy"):
        return np.load(path).tolist()
    if path.endswith(".csv"):
        return np.loadtxt(path).tolist()
    if path.endswith(".safetensors"):
        return {name: array.tolist() for name, array in load_file(path).items()}
    with (np.load if path.endswith(".npz") else h5py.File)(path) as file:
        return {name: file[name][()].tolist() for name in file}
