"""What is particular to --scheduler, on a real cluster on loopback. More comparisons are in test_elsewhere.py."""

import os
import pickle
import signal
import socket
import subprocess
import time
from functools import partial
from pathlib import Path

import distributed
import h5py
import numpy as np
import pytest
from support import COMMAND, assert_same, load, npy_bytes

from tensorcli.core.errors import Error
from tensorcli.execute import cluster as runner
from tensorcli.execute.shipping import Parcel


@pytest.fixture
def on_cluster(cluster):
    return "--scheduler", cluster.scheduler_address, "--memory", "1M"


@pytest.fixture
def x(cli, rng):
    np.save("x.npy", x := rng.integers(0, 1000, (300, 200)).astype("float32"))
    return x


@pytest.mark.parametrize("output", ["out.npy", "out.h5"])
def test_an_external_sort_is_read_and_written_by_the_workers(cli, x, on_cluster, elements_read, output):
    report = cli.json("sort", "x.npy", "--flat", "--indices", output, *on_cluster)
    assert_same(load(output), x.argsort(None, kind="stable"))
    assert (report["device"], report["threads"], report["outputs"][0]["max"]) == ("dask", 2, x.size - 1)
    assert not elements_read
    assert sorted(os.listdir()) == [output, "x.npy"]


def test_compressed_hdf5_is_inflated_by_the_workers(cli, x, on_cluster, monkeypatch):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(50, 100), compression="gzip")
    monkeypatch.setattr("tensorcli.formats.hdf5.codec.decode", pytest.fail)
    assert_same(cli.result("argmax", "x.h5", "--axis", 0, *on_cluster), x.argmax(0))


def test_a_pipe_is_read_here(cli, x, on_cluster):
    assert_same(cli.result("eval", "x - max(x)", "-", *on_cluster, stdin=npy_bytes(x)), x - x.max())


def test_a_workers_error_is_reported_like_any_other(cli, x, on_cluster):
    assert "uint8 cannot hold" in cli.fails("convert", "x.npy", "--dtype", "uint8", "-o", "out.npy", *on_cluster)


def test_a_bad_checksum_is_noticed(cli, x, on_cluster):
    np.savez("x.npz", x)
    damaged = bytearray(Path("x.npz").read_bytes())
    damaged[100_000] ^= 1
    Path("x.npz").write_bytes(damaged)
    assert "checksum" in cli.fails("eval", "max(x)", "x.npz", *on_cluster)


def test_each_sends_files_to_the_workers(cli, rng, on_cluster, elements_read):
    for number, array in enumerate(arrays := rng.random((20, 5, 6))):
        np.save(f"{number}.npy", array)
    cli("argmax", "--each", "*.npy", "--axis", 0, "-o", "out/{stem}.npy", "--values", "all.h5:{stem}", *on_cluster)
    for number, array in enumerate(arrays):
        assert_same(load(f"out/{number}.npy"), array.argmax(0))
        assert_same(load(f"all.h5:{number}"), array.max(0))
    assert "0.npy" not in elements_read
    assert "may run a file twice" in cli.fails("eval", "x + 1", "--each", "*.npy", "-o", "{name}", "-f", *on_cluster)


def test_a_killed_worker_costs_only_time(cli, x, monkeypatch):
    marker, of = os.path.abspath("killed"), Parcel.of

    def dying_once(kernel, task):
        result = kernel(task)
        if task[0][0][0].start > 100 and not os.path.exists(marker):
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    monkeypatch.setattr(Parcel, "of", lambda kernel: of(partial(dying_once, kernel)))
    cli("sort", "x.npy", "-o", "v.npy", "--indices", "i.npy", "--scheduler", "local", "--threads", 2, "--memory", "1M")
    assert os.path.exists(marker)
    assert_same(load("v.npy"), np.sort(x))
    assert_same(load("i.npy"), x.argsort(kind="stable"))


def test_a_late_duplicate_cannot_damage_a_finished_output(cli, x, on_cluster, monkeypatch):
    sent, original = [], runner.ClusterRunner._map

    def recording(self, parcel, work):
        tasks = list(work.tasks)
        parcel.run([])  # this copy now has its files open, like a worker that stalled
        sent.append((parcel, pickle.dumps(parcel), tasks))
        return original(self, parcel, type(work)(work.kernel, tasks, work.task_count, work.task_bytes))

    monkeypatch.setattr(runner.ClusterRunner, "_map", recording)
    cli("eval", "x + 1", "x.npy", "-o", "x.npy", "-f", *on_cluster)
    ((stalled, pickled, tasks),) = sent
    stalled.run(tasks)
    with pytest.raises(Error, match="a worker"):
        pickle.loads(pickled).run(tasks)
    assert_same(load("x.npy"), x + 1)


def test_workers_must_see_the_same_file(cli, x, on_cluster, monkeypatch):
    monkeypatch.setattr("tensorcli.execute.shipping._version", lambda file: (1, 2))
    assert "a worker sees a different file" in cli.fails("eval", "max(x)", "x.npy", *on_cluster)


@pytest.mark.parametrize(
    ("package", "version", "said"),
    [("python", "3.9.1.final.0", "python 3.9"), ("numpy", "1.26.4", "numpy 1.26"), ("tensorcli", None, "no tensorcli")],
)
def test_versions_are_compared_before_any_work_is_sent(cli, x, on_cluster, monkeypatch, package, version, said):
    def with_an_odd_worker(client, **options):
        found = get_versions(client, **options)
        next(iter(found["workers"].values()))["packages"][package] = version
        return found

    get_versions = distributed.Client.get_versions
    monkeypatch.setattr(distributed.Client, "get_versions", with_an_odd_worker)
    for sending in ("run", "submit"):
        monkeypatch.setattr(distributed.Client, sending, pytest.fail)
    assert f"has {said}, and this is" in cli.fails("eval", "max(x)", "x.npy", *on_cluster)


def test_losing_the_last_worker_is_an_error(cli, x, monkeypatch):
    def deserted(self, parcel, work):
        lone.scale(0)
        while self._client.nthreads():
            time.sleep(0.05)
        return original(self, parcel, work)

    original = runner.ClusterRunner._map
    monkeypatch.setattr(runner.ClusterRunner, "_map", deserted)
    monkeypatch.setattr(runner, "DESERTED_SECONDS", 0.1)
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as lone:
        assert "every worker is gone" in cli.fails(
            "sort", "x.npy", "-o", "y.npy", "--scheduler", lone.scheduler_address
        )


def test_a_cluster_without_workers_is_an_error(cli, monkeypatch):
    monkeypatch.setattr(runner, "WORKER_SECONDS", 0.2)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        assert "has no workers" in cli.fails("eval", "1", "--scheduler", empty.scheduler_address)


def test_an_unreachable_scheduler_is_one_message(cli, monkeypatch):
    monkeypatch.delenv("TENSORCLI_TRACEBACK", raising=False)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        done = subprocess.run([*COMMAND, "eval", "1", "--scheduler", address], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"no Dask scheduler answers at {address}" in done.stderr
