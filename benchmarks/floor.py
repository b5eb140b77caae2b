"""floor.py BYTES INPUT...: start NumPy, read the inputs and write so many bytes, on every core, and do nothing else."""

import os
import sys
from threading import Thread

os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

BLOCK = 1 << 20
THREADS = len(os.sched_getaffinity(0))

size, inputs = int(sys.argv[1]), [os.open(path, os.O_RDONLY) for path in sys.argv[2:] if os.path.isfile(path)]
if size:
    output = os.open("floor.out", os.O_WRONLY | os.O_CREAT)
    os.posix_fallocate(output, 0, size)
longest = max([size, *(os.fstat(fd).st_size for fd in inputs)])


def move(first):
    buffer = np.ones(BLOCK, np.uint8)
    for offset in range(first * BLOCK, longest, THREADS * BLOCK):
        for fd in inputs:
            os.preadv(fd, [buffer], offset)
        if offset < size:
            os.pwrite(output, buffer[: size - offset], offset)


for thread in (threads := [Thread(target=move, args=[first]) for first in range(THREADS)]):
    thread.start()
for thread in threads:
    thread.join()
os._exit(0)
