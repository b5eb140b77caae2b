"""Run a pass on threads. NumPy, isal and file calls all release the GIL."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.passes import Pass, Result

# Starts a task, and gives a function that waits for its result.
Submit = Callable[[Callable[[Any], Any], Any], Callable[[], Any]]

# Work that holds the GIL goes to forked processes, if there is enough of it to repay starting them.
FORK_TASKS = 8

ignore_float_errors = partial(np.seterr, all="ignore")


class ThreadRunner:
    def __init__(self, threads: int, memory: int) -> None:
        self.threads, self.memory = threads, memory
        ignore_float_errors()
        # Freeing one large buffer makes glibc keep smaller ones instead of returning them to the kernel.
        # Kernels can then allocate freely: each block gets the same warm pages, without page faults.
        np.empty(min(30 << 20, memory // 16), np.uint8)

    def run(self, work: Pass[Result]) -> Generator[Result, None, None]:
        threads = min(self.threads, work.count, self.memory * 3 // 4 // max(1, work.task_bytes))
        if threads <= 1 or (work.holds_gil and work.count < FORK_TASKS):
            yield from map(work.kernel, work.tasks)
            return
        pending: deque[Callable[[], Result]] = deque()
        with (_processes if work.holds_gil else _threads)(threads) as submit:
            for task in work.tasks:
                pending.append(submit(work.kernel, task))
                if len(pending) >= 2 * threads:
                    yield pending.popleft()()
            while pending:
                yield pending.popleft()()


@contextmanager
def _threads(count: int) -> Iterator[Submit]:
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(count, initializer=ignore_float_errors)
    try:
        yield lambda kernel, task: pool.submit(kernel, task).result
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _processes(count: int) -> Iterator[Submit]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(count, get_context("fork"), initializer=_follow_parent)
    try:
        yield lambda kernel, task: pool.submit(kernel, task).result
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave signals to the parent, and end when it does, however that happens."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
