"""What follows from --memory, and the paths that only larger tensors take. Peak memory itself is in the benchmark."""

import os
import subprocess
from collections import Counter
from itertools import product

import h5py
import ml_dtypes
import numpy as np
import pytest
from scipy import sparse
from support import COMMAND, assert_same, npy_bytes, pick, sampled, store

from tensorcli.core import machine
from tensorcli.core.raw import RawFile
from tensorcli.formats.hdf5 import codec

# A command, and NumPy's way to the same result.
JOBS = {
    "sort --axis {axis}": lambda x, axis: np.sort(x, axis),
    "eval argsort(x,axis={axis})": lambda x, axis: x.argsort(axis, kind="stable"),
    "argmax --axis {axis}": lambda x, axis: x.argmax(axis),
    "argmin": lambda x, axis: x.argmin(),
    "eval x==max(x,axis={axis},keepdims=True)": lambda x, axis: x == x.max(axis, keepdims=True),
    "eval sum(int16(x),axis={axis})": lambda x, axis: x.astype(int).sum(axis),
    "eval x.T": lambda x, axis: x.T,
    "where -e x>97": lambda x, axis: np.argwhere(x > 97),
}


@pytest.mark.seeds(80)
def test_larger_tensors_in_any_layout(cli, rng):
    shape = tuple(rng.permutation(pick(rng, [(2, 40001), (3, 100, 301), (260, 300), (17, 5000), (80000,)])))
    x = rng.integers(0, 100, shape).astype(pick(rng, ["uint8", "int16", "int64", "float16", "float32"]))
    axis, command = rng.integers(x.ndim), pick(rng, list(JOBS))
    x = np.sort(x, axis) if rng.random() < 0.2 else x
    limits = "--memory", pick(rng, ["1M", "8M", "2G"]), "--threads", pick(rng, [1, 3])
    assert_same(cli.result(*command.format(axis=axis).split(), store(rng, x), *limits), JOBS[command](x, axis))


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
@pytest.mark.parametrize("bits", [range(0x10000), range(0x7C00), range(0x8000, 0xFC00), range(5, 0xF000, 0x30)])
def test_every_16_bit_float(cli, rng, dtype, bits):
    address = store(rng, x := np.array(bits, "uint16").view(dtype))
    wide = x.astype("float32")
    assert_same(cli.result("convert", address, "--dtype", "float32"), wide, bits=False)
    (tally,) = cli.json("convert", address, "-o", "copy.safetensors")["outputs"]
    expected = np.nanmin(wide), np.nanmax(wide), np.isnan(wide).sum(), np.isinf(wide).sum()
    assert tuple(np.float32(tally[key]) for key in ("min", "max", "nan", "inf")) == expected


def test_large_blocks_reach_a_slow_reader_unchanged(cli):
    with subprocess.Popen([*COMMAND, "eval", "arange(3_000_001)"], stdout=subprocess.PIPE) as child:
        received = b"".join(iter(lambda: child.stdout.read(100_000), b""))
    assert received == npy_bytes(np.arange(3_000_001))


@pytest.mark.parametrize(
    ("job", "chunks", "memory"), sampled(product(JOBS, [(300, 8), (8, 300), (50, 50)], ["64K", "1M", "1G"]))
)
def test_each_chunk_is_inflated_a_few_times_at_most(cli, rng, monkeypatch, job, chunks, memory):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=(x := rng.random((300, 300)) * 100), chunks=chunks, compression="gzip")
    inflated, decode = [], codec.decode
    monkeypatch.setattr(codec, "decode", lambda data, *rest: inflated.append(data) or decode(data, *rest))
    assert_same(cli.result(*job.format(axis=0).split(), "x.h5", "--memory", memory), JOBS[job](x, 0))
    assert max(Counter(inflated).values()) <= 4


@pytest.mark.parametrize("job", ["sort --axis 0", "eval x==max(x,axis=0,keepdims=True)"])
def test_lanes_across_the_output_are_not_written_in_crumbs(cli, rng, monkeypatch, job):
    np.save("x.npy", x := np.asfortranarray(rng.random((4000, 60))))
    widths, write = [], RawFile.write
    monkeypatch.setattr(RawFile, "write", lambda *args: widths.append(args[2].shape[-1]) or write(*args))
    assert_same(cli.result(*job.split(), "x.npy", "--memory", "1M"), JOBS[job.replace("0", "{axis}")](x, 0))
    assert min(widths) > 8


def test_a_chunk_that_does_not_fit_is_refused_with_the_budget_it_needs(cli):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (10**7,), "f8", chunks=(10**7,), compression="gzip")
    needed = cli.fails("argmax", "x.h5", "--memory", "8M").split()[-1]
    assert cli("argmax", "x.h5", "--memory", needed).out == b"0\n"


def test_scratch_goes_where_it_is_told_and_leaves_nothing(cli, rng, monkeypatch):
    np.save("x.npy", rng.random(5000))
    os.mkdir("fast")
    opened, real = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *rest, **more: opened.append(path) or real(path, *rest, **more))
    cli("sort", "x.npy", "-o", "out/y.npy", "--memory", "16K", "--scratch", "fast")
    assert any("fast" in str(path) for path in opened)
    assert (os.listdir("fast"), os.listdir("out")) == ([], ["y.npy"])


@pytest.mark.parametrize(
    "files",
    [
        {"0::/job/step": "", "job/memory.max": "3000", "job/memory.stat": "anon 1000\nfile 9", "job/cpu.max": "5 10"},
        {"0::/job": "", "job/memory.max": "max", "job/memory.high": "2000\n", "job/cpu.max": "5 10"},
        {
            "4:memory:/job\n3:cpu,cpuacct:/job": "",
            "memory/job/memory.limit_in_bytes": "3000",
            "memory/job/memory.stat": "total_rss 1000",
            "cpu,cpuacct/job/cpu.cfs_quota_us": "5\n",
            "cpu,cpuacct/job/cpu.cfs_period_us": "10\n",
        },
    ],
)
def test_the_defaults_respect_control_groups(monkeypatch, files):
    texts = {f"/sys/fs/cgroup/{path}": text for path, text in files.items()} | {"/proc/self/cgroup": next(iter(files))}
    monkeypatch.setattr(machine, "kernel_text", lambda path: texts.get(os.path.normpath(path), ""))
    assert (machine.available_memory(), machine.usable_cpus()) == (2000, 1)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_sparse_row_is_not_read_again_for_each_block(cli, rng, elements_read, shuffled):
    matrix = sparse.csr_array(x := rng.integers(0, 3, (2, 150_000)))
    if shuffled:
        matrix.indices[:2], matrix.data[:2] = matrix.indices[1::-1].copy(), matrix.data[1::-1].copy()
    sparse.save_npz("x.npz", matrix, compressed=False)
    assert_same(cli.result("convert", "x.npz", "--memory", "16M"), x)
    assert shuffled or sum(elements_read.values()) < 6 * matrix.nnz


def test_a_short_lane_of_a_large_reduction_fits(cli, rng):
    np.save("x.npy", x := rng.integers(0, 9, (1000, 2000)))
    program = "s = sum(x, axis=1); take_along_axis(s, argsort(s), axis=0)"
    assert_same(cli.result("eval", program, "x.npy", "--memory", "16M"), np.sort(x.sum(1)))
