import gc
import json
import os
import random
import shutil
import tempfile
import threading
from contextlib import contextmanager, suppress
from itertools import groupby
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import load

from benchmarks import servers
from tensorcli.cli.main import run
from tensorcli.core import loops
from tensorcli.core.raw import Raw

SHOWS_TRACEBACKS = bool(os.environ.get("TENSORCLI_TRACEBACK"))
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the scripts that tests start
# No test may reach a real service, or find a real key. Nothing listens on this port.
for name in [
    name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCE_")) or name.lower().endswith("_proxy")
]:
    del os.environ[name]
os.environ |= dict.fromkeys(["AWS_ENDPOINT_URL", "GOOGLE_BASE_URL"], f"http://{servers.HOST}:1")
os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
os.environ |= {
    "AWS_ACCESS_KEY_ID": servers.KEY,
    "AWS_SECRET_ACCESS_KEY": servers.SECRET,
    "GOOGLE_BEARER_TOKEN": servers.SECRET,
}


def pytest_collection_finish():
    """The collector would otherwise walk every test and library, again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


class Outcome(NamedTuple):
    status: int
    out: bytes
    err: str


class Cli:
    """The command line, run in this process and in a folder of its own."""

    def __init__(self, capture):
        self._capture = capture

    def run(self, *args, stdin=b""):
        with piped_in(stdin), np.errstate(all="ignore"):
            status = run([str(arg) for arg in args])
        out, err = self._capture.readouterr()
        return Outcome(status, out, err.decode())

    def __call__(self, *args, stdin=b""):
        outcome = self.run(*args, stdin=stdin)
        assert outcome.status == 0, f"{args}: {outcome.err}"
        return outcome

    def result(self, *args, stdin=b""):
        """The main result, by way of a .npy file."""
        self(*args, "-o", "result.npy", "-fq", stdin=stdin)
        return load("result.npy")

    def json(self, *args, status=0, stdin=b""):
        outcome = self.run(*args, "--json", stdin=stdin)
        assert outcome.status == status, outcome.err
        assert outcome.out.count(b"\n") == 1
        return json.loads(outcome.out, parse_constant=pytest.fail)

    def fails(self, *args, stdin=b""):
        """The one message of a command that must fail and leave the folder as it was."""
        before = snapshot()
        outcome = self.run(*args, stdin=stdin)
        assert outcome.status == 2, (args, outcome)
        assert outcome.err.count("tensorcli: error: ") == 1, outcome.err
        assert "a fault in tensorcli" not in outcome.err, outcome.err
        assert snapshot() == before
        return outcome.err


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def piped_in(data):
    def feed():
        with suppress(BrokenPipeError), open(writer, "wb") as pipe:
            pipe.write(data)

    saved, (reader, writer) = os.dup(0), os.pipe()
    os.dup2(reader, 0)
    os.close(reader)
    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield
    finally:
        os.dup2(saved, 0)
        os.close(saved)
        feeder.join()


@pytest.fixture(scope="session")
def playground():
    """In memory if there is room, as the tests make and remove some hundred thousand files."""
    in_memory = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 << 30
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else None, ignore_cleanup_errors=True) as folder:
        yield folder


@pytest.fixture
def cli(playground, monkeypatch, capfdbinary):
    folder = tempfile.mkdtemp(dir=playground)  # `tmp_path` lists all earlier folders to number the next
    monkeypatch.chdir(folder)
    for name in [*os.environ]:
        if name.startswith("TENSORCLI_") or name in ("PYTHONUNBUFFERED", "FORCE_COLOR", "NO_COLOR", "COLUMNS"):
            monkeypatch.delenv(name)
    if SHOWS_TRACEBACKS:
        monkeypatch.setenv("TENSORCLI_TRACEBACK", "1")
    monkeypatch.setattr(os, "fsync", lambda fd: None)  # only a crash could tell, and it would take most of the time
    with np.errstate(all="ignore"):
        yield Cli(capfdbinary)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def elements_read(monkeypatch):
    """How many elements have been read from each uncompressed file, by its name."""
    counts, read, lock = {}, Raw.read, threading.Lock()

    def counting(self, region):
        block = read(self, region)
        with lock:
            counts[self.source.name] = counts.get(self.source.name, 0) + block.size
        return block

    monkeypatch.setattr(Raw, "read", counting)
    return counts


@pytest.fixture
def compiling(monkeypatch):
    """Within `with compiling():` every loop is used, whatever the size and the budget. It lists those that were."""

    @contextmanager
    def compiling():
        used, call = [], loops.Loop.__call__

        def noting(loop, *arguments, **keywords):
            used.append((loop._trace.__name__, result := call(loop, *arguments, **keywords)))
            return result

        with monkeypatch.context() as patch, loops.looking_ahead(1):
            for cost in ("LOADING", "COMPILING", "CALLING", "LLVM_BYTES"):
                patch.setattr(loops, cost, 0)
            patch.setattr(loops.Loop, "__call__", noting)
            yield used

    return compiling


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as started:
        yield started


def half_of(items, draws):
    """Of each test's cases, but at least four."""
    for _, cases in groupby(items, lambda item: (item.path, item.originalname)):
        count = len(cases := [*cases])
        yield from (cases[at] for at in sorted(draws.sample(range(count), min(count, max(4, count // 2)))))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    if choice := os.environ.get("TEST_HALF"):
        items[:] = half_of(items, random.Random(choice))
    for item in items:
        for server in {"cluster", "seaweed"} & {*item.fixturenames}:  # so that only one process starts it
            item.add_marker(pytest.mark.xdist_group(server))


def pytest_generate_tests(metafunc):
    """`@pytest.mark.seeds(n)` gives a test n generators. TEST_SEEDS=10 runs ten times as many."""
    if marker := metafunc.definition.get_closest_marker("seeds"):
        seeds = range(ceil(marker.args[0] * float(os.environ.get("TEST_SEEDS", "1"))))
        metafunc.parametrize("rng", seeds, indirect=True)


@pytest.fixture
def rng(request):
    return np.random.default_rng(getattr(request, "param", 0))
