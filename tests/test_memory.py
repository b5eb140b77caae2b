"""The promise that peak memory stays under --memory plus 100 MB, on inputs that are larger than that."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
from support import COMMAND, sampled

from tensorcli.cli.main import COMMANDS

BUDGET_MB = 16
SHAPE = (4096, 4096)  # 134 MB of float64
JOBS = [
    "sort x.npy --flat -o /dev/null",
    "unsort x.npy --indices order.npy -o /dev/null",
    "argmax x.npy --axis 0 -o /dev/null",
    "argmin x.npy",
    "where x.npy -o /dev/null",
    "csr-pack x.npy -o /dev/null",
    "csr-resize x.npy --shape 4000,4000 -o /dev/null",
    "csr-unpack x.npy --values /dev/null",
    "eval x.T-mean(x) x.npy -o /dev/null",
    "eval max(x[:300]@x.T,axis=1) x.npy -o /dev/null",
    "eval x.reshape(-1,128)[permutation(2**17)] x.npy -o /dev/null",
    "eval mean(x,0,by=arange(4096)//4) x.npy -o /dev/null",
    "info x.npy --stats",
    "show x.npy",
    "plot x.npy",
    "diff x.npy x.npy",
    "check x.npy",
    "convert x.npy --to hdf5 -o /dev/null",
    "concat x.npy x.npy --axis 1 -o /dev/null",
    "eval sum(x) crumbs.h5",
    "eval sum(x) wide.csv",
    "check many.h5",
]
# A child starts with the peak of the process that forks it, so a small one stands between.
PROBE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"""

pytestmark = [
    pytest.mark.xdist_group("memory"),
    pytest.mark.skipif(sys.platform != "linux", reason="counts as Linux does"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    np.save(folder / "x.npy", np.random.default_rng(0).random(SHAPE))
    np.save(folder / "order.npy", np.broadcast_to(np.arange(SHAPE[1], dtype="int16"), SHAPE))
    (folder / "wide.csv").write_text((",".join(["0.123456"] * 1_500_000) + "\n") * 2)
    with h5py.File(folder / "crumbs.h5", "w") as crumbs, h5py.File(folder / "many.h5", "w") as many:
        crumbs.create_dataset("x", (50_000, 3), "f4", chunks=(1, 3), fillvalue=1)
        for number in range(1500):
            many.create_dataset(f"d{number}", data=np.ones(4), chunks=(2,))
    yield folder
    for path in folder.iterdir():
        path.unlink()


def test_every_command_has_a_job():
    assert {job.split()[0] for job in JOBS} == set(COMMANDS) - {"completion"}


@pytest.mark.parametrize("job", sampled(JOBS))
def test_peak_memory(folder, job):
    args = [sys.executable, "-c", PROBE, *COMMAND, *job.split(), "--memory", f"{BUDGET_MB}M", "--scratch", "."]
    done = subprocess.run(args, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert float(done.stdout) < BUDGET_MB * 2**20 / 1e6 + 100
