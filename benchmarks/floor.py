"""floor.py BYTES INPUT...: start NumPy, read the inputs and write so many bytes, on every core, and do nothing else.

Reading HDF5 takes importing h5py and inflating the chunks of gzip datasets. The input `-` is a pipe.
"""

import fcntl
import os
import sys
from threading import Thread

os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

BLOCK = 1 << 20
THREADS = len(os.sched_getaffinity(0))
np.empty(30 << 20, np.uint8)  # once this is freed, glibc keeps buffers instead of faulting them in again

size, files, chunks = int(sys.argv[1]), [], []
for path in filter(os.path.isfile, sys.argv[2:]):
    fd = os.open(path, os.O_RDONLY)
    if path.endswith(".h5"):
        import h5py
        from isal import isal_zlib

        if (dataset := h5py.File(path)["data"]).compression == "gzip":
            inflated = np.prod(dataset.chunks) * dataset.dtype.itemsize
            dataset.id.chunk_iter(lambda at: chunks.append((fd, at.size, at.byte_offset, inflated)))  # noqa: B023
            continue
    files.append(fd)
if size:
    output = os.open("floor.out", os.O_WRONLY | os.O_CREAT)
    os.posix_fallocate(output, 0, size)
longest = max([size, *(os.fstat(fd).st_size for fd in files)])


def move(first):
    buffer = np.ones(BLOCK, np.uint8)
    for *place, inflated in chunks[first::THREADS]:
        isal_zlib.decompress(os.pread(*place), bufsize=inflated)
    for offset in range(first * BLOCK, longest, THREADS * BLOCK):
        for fd in files:
            os.preadv(fd, [buffer], offset)
        if offset < size:
            os.pwrite(output, buffer[: size - offset], offset)


def drain():
    fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, BLOCK)
    buffer = bytearray(BLOCK)
    while os.readv(0, [buffer]):
        pass


threads = [Thread(target=move, args=[first]) for first in range(THREADS)] + [Thread(target=drain)] * ("-" in sys.argv)
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
os._exit(0)
