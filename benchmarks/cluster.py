"""Jobs on two Dask workers in processes of their own, beside dask.array on the same cluster."""

import re
import subprocess
import sys
import tempfile

from benchmarks.harness import Job, python

CLUSTER = """import sys
from distributed import LocalCluster
with LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""
# Workers map the files themselves, so no value passes through the client.
START = """import os, numpy as np, dask.array as da, distributed
client, here = distributed.Client({address!r}), os.getcwd()
def span(info): return tuple(slice(*ends) for ends in info['array-location'])
def load(name, rows=16384):
    x = np.load(name, 'r')
    chunks = da.core.normalize_chunks((rows, *x.shape[1:]), x.shape)
    def read(block_info): return np.asarray(np.load(f'{{here}}/{{name}}', 'r')[span(block_info[None])])
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0,) * x.ndim, x.dtype))
def save(x):
    np.lib.format.open_memmap('out.npy', 'w+', x.dtype, x.shape)
    def write(block, block_info): np.load(f'{{here}}/out.npy', 'r+')[span(block_info[0])] = block; return block[:0]
    da.map_blocks(write, x, meta=x._meta).sum().compute()
"""
GROUPED = """def sums(x, k):
    from scipy import sparse
    return (sparse.csr_array((np.ones(len(k), 'f4'), (k, np.arange(len(k)))), (100, len(k))) @ x)[None]
x, k = load('x.npy'), load('k.npy')
parts = da.blockwise(sums, 'igj', x, 'ij', k, 'i', new_axes={'g': 100}, adjust_chunks={'i': 1}, meta=x._meta[None])
np.save('out.npy', parts.sum(0).compute())"""


def dask(options, stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    cluster = stack.enter_context(subprocess.Popen([sys.executable, "-c", CLUSTER], cwd=folder, **pipes))
    address, rows = cluster.stdout.readline().decode().strip(), max(2, int(262144 * options.scale))
    inputs = {
        "x.npy": f"np.save(name, draw(({rows}, 1024)))",
        "lane.npy": f"np.save(name, draw({rows * 256}))",
        "w.npy": "np.save(name, draw((1024, 256)))",
        "k.npy": f"np.save(name, rng.integers(0, 100, {rows}))",
    }
    one_lane = "save(load('lane.npy', -1).map_blocks(np.argsort, kind='stable', dtype='i8'))"
    for name, command, script, tolerance in [
        ("sort of rows", "sort x.npy -o", "save(load('x.npy').map_blocks(np.sort))", 0),
        ("flat argsort", "sort lane.npy --indices", one_lane, 0),
        ("product", "eval 'x @ w' x.npy w.npy -o", "save(load('x.npy') @ load('w.npy'))", 1e-5),
        ("sums of 100 groups", "eval 'sum(x, 0, by=k)' x.npy k.npy -o", GROUPED, 1e-3),
    ]:
        used = {file: maker for file, maker in inputs.items() if file in re.split("[ =]", command)}
        peers = {"dask.array": python(START.format(address=address) + script)}
        yield Job(name, f"tensorcli {command} out.npy --scheduler {address}", peers, used, tolerance)
