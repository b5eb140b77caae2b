"""A pass is a kernel mapped over tasks. A runner decides where that happens."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorcli.core.loops import looking_ahead


@contextmanager
def numpy_settings() -> Iterator[None]:
    """`prepare_thread` for a thread that is not ours, which gets its own settings back."""
    with np.errstate():
        prepare_thread()
        yield


def prepare_thread() -> None:
    """NumPy keeps these settings for each thread, and kernels rely on them."""
    np.seterr(all="ignore")
    np.setbufsize(1024)  # it copies a broadcast operand if rows are shorter than this, which halves its speed


class Pass[Result](NamedTuple):
    kernel: Callable[[Any], Result]
    tasks: Iterable[Any]  # drawn in order on the calling thread, so it may read from a pipe
    task_count: int
    task_bytes: int  # the most memory that one task takes
    holds_gil: bool = False  # threads would not help; the kernel, tasks and results can be pickled


def allowing_loops[Result](work: Pass[Result], threads: int) -> Pass[Result]:
    """Each task is told how many like it are ahead of its thread."""
    if work.holds_gil:
        return work
    ahead = count(work.task_count / threads, -1 / threads)
    return work._replace(kernel=partial(_with_loops, work.kernel), tasks=zip(work.tasks, ahead, strict=False))


def _with_loops[Result](kernel: Callable[[Any], Result], task_and_outlook: tuple[Any, float]) -> Result:
    with looking_ahead(max(1, task_and_outlook[1])):
        return kernel(task_and_outlook[0])


class Run(Protocol):
    def __call__[Result](self, work: Pass[Result], /) -> Generator[Result]:
        """Yield each task's result in order, with a bounded number in flight."""
