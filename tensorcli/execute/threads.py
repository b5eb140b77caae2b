"""Run a pass on threads. NumPy, isal and file calls all release the GIL."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from tensorcli.core import system
from tensorcli.core.budget import Budget
from tensorcli.core.errors import Error
from tensorcli.core.passes import Pass, allowing_loops, prepare_thread

# Starts a task, and gives a function that waits for its result.
type Submit = Callable[[Callable[[Any], Any], Any], Callable[[], Any]]

# Work that holds the GIL goes to other processes, if there is enough of it to repay starting them.
FORK_TASKS = 8


class ThreadRunner:
    """The calling thread must have the settings of `prepare_thread`."""

    def __init__(self, budget: Budget, may_start_processes: bool) -> None:
        self._budget, self._may_start_processes = budget, may_start_processes
        # Freeing one large buffer makes glibc keep smaller ones instead of returning them to the kernel.
        # Kernels can then allocate freely: each block gets the same warm pages, without page faults.
        self._heap_bytes = min(30 << 20, budget.memory // 16)
        np.empty(self._heap_bytes, np.uint8)

    def run[Result](self, work: Pass[Result]) -> Generator[Result]:
        heap_bytes = self._heap_bytes if work.task_bytes > 1 << 20 else 0
        _use_huge_pages(heap_bytes)
        threads = self._budget.tasks_at_once(work.task_count, work.task_bytes)
        work = allowing_loops(work, threads) if self._budget.has_room_for_loops else work
        if threads == 1 or (work.holds_gil and not (self._may_start_processes and work.task_count >= FORK_TASKS)):
            yield from map(work.kernel, work.tasks)
            return
        pending: deque[Callable[[], Result]] = deque()
        with (
            _processes(threads, getattr(work.kernel, "func", work.kernel).__module__)
            if work.holds_gil
            else _threads(threads, heap_bytes) as submit
        ):
            for task in work.tasks:
                pending.append(submit(work.kernel, task))
                if len(pending) >= 2 * threads:
                    yield pending.popleft()()
            while pending:
                yield pending.popleft()()


def _use_huge_pages(nbytes: int) -> None:
    """NumPy asks for huge pages under a large array, and this thread's heap keeps them for the blocks that follow."""
    np.empty(nbytes * 15 // 16, np.uint8)


class _Job:
    """A future without the wake-ups: on blocks that take 100 microseconds, those would halve the speed."""

    def __init__(self, kernel: Callable[[Any], Any], task: Any) -> None:
        self._call: Callable[[], Any] | None = partial(kernel, task)
        self._failure: Exception | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        call, self._call = self._call, None
        try:
            self._result = call and call()
        except Exception as failure:
            self._failure = failure
        finally:
            self.unfinished.release()

    def result(self) -> Any:
        with self.unfinished:
            if self._failure:
                raise self._failure
            return self._result


@contextmanager
def _threads(count: int, heap_bytes: int) -> Iterator[Submit]:
    """The calling thread is one of them: it works while it waits."""
    waiting: SimpleQueue[_Job | None] = SimpleQueue()

    def work() -> None:
        prepare_thread()
        _use_huge_pages(heap_bytes)
        for job in iter(waiting.get, None):
            job.run()

    def take() -> _Job | None:
        with suppress(Empty):
            return waiting.get_nowait()
        return None

    def wait_for(job: _Job) -> Any:
        while job.unfinished.locked() and (other := take()):
            other.run()
        return job.result()

    def submit(kernel: Callable[[Any], Any], task: Any) -> Callable[[], Any]:
        waiting.put(job := _Job(kernel, task))
        return partial(wait_for, job)

    helpers = [threading.Thread(target=work, daemon=True) for _ in range(count - 1)]
    try:
        for helper in helpers:
            helper.start()
        yield submit
    finally:
        while take():
            pass
        for _ in helpers:
            waiting.put(None)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()


@contextmanager
def _processes(count: int, module: str) -> Iterator[Submit]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    context = get_context(system.start_method())
    context.set_forkserver_preload([module])
    pool = ProcessPoolExecutor(count, context, initializer=_follow_parent)
    try:
        yield lambda kernel, task: pool.submit(kernel, task).result
    except BrokenExecutor:
        raise Error("a worker process was killed; if memory ran out, give a smaller --memory or --threads") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave signals to the parent, and end when it does, however that happens."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    prepare_thread()
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
