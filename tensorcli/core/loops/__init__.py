"""Loops that are written in Python, traced once into LLVM's language, and compiled for this processor.

A loop stands beside a library call that gives the same bits, and takes over once the work ahead repays compiling it:

    @Loop
    def _add_rows(code: Code, rows: Pointer, keys: Pointer, sums: Pointer, count: Number, *, width: int) -> None:
        for row in code.range(count):
            source, target = rows + row * width, sums + keys[row] * width
            for span in code.batches(width, lanes=8):
                target[span] += source[span]

    if _add_rows.pays(nanoseconds=rows.size):
        _add_rows(rows, keys, sums, len(rows), width=rows.shape[1])

Arrays arrive as pointers to their first elements, numbers as `Number`, and keywords as they are. A loop checks no
index. Only this file is imported before a loop pays.
"""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tensorcli.core.loops.code import Code as Code
    from tensorcli.core.loops.code import Pointer as Pointer
    from tensorcli.core.loops.code import Span as Span
    from tensorcli.core.loops.numbers import Number as Number

# In nanoseconds, what a pass loses to loading LLVM and to compiling a loop, while other threads go on; and to a call.
LOADING, COMPILING, CALLING = 35e6, 6e6, 20e3
# What LLVM adds to the resident memory.
LLVM_BYTES = 85 << 20


class _Llvm:
    def __init__(self) -> None:
        self.lock, self.is_asked_for, self._is_suited = threading.Lock(), False, False

    def is_ready(self, wait: bool) -> bool:
        """The first call starts to load it, on a thread of its own."""
        is_first, self.is_asked_for = not self.is_asked_for, True
        if wait:
            self._load()
        elif is_first:
            with suppress(RuntimeError):  # no more threads are allowed
                threading.Thread(target=self._load).start()
        return self._is_suited

    @contextmanager
    def compiler(self) -> Iterator[Any]:
        """The workers need the GIL between any two calls, and by default would wait 5 ms for it each time."""
        with self.lock:
            usual = sys.getswitchinterval()
            sys.setswitchinterval(1e-4)
            try:
                from tensorcli.core.loops import native

                yield native
            finally:
                sys.setswitchinterval(usual)

    def _load(self) -> None:
        # If it finds no room under `ulimit -v`, or may not make code, the library calls go on.
        with suppress(OSError, MemoryError), self.compiler() as native:
            self._is_suited = native.is_suited()


_llvm = _Llvm()


def are_available() -> bool:
    """For a way of working that has no library call to go on with, and so waits for LLVM."""
    return _llvm.is_ready(wait=True)


class _Outlook(threading.local):
    tasks_ahead: float = 0  # for this thread; none where loops are not to be used
    passes_ahead: float = 1  # where each task of a pass runs passes of its own, which are likely to be alike
    savings: dict[Stake, float]  # in the task at hand


_outlook = _Outlook()


@contextmanager
def looking_ahead(tasks: float) -> Iterator[None]:
    """Allow loops in one task, which stands for so many like it on this thread."""
    before = _outlook.tasks_ahead, _outlook.passes_ahead
    _outlook.tasks_ahead, _outlook.passes_ahead, _outlook.savings = tasks, max(1, before[0]), {}
    try:
        yield
    finally:
        (_outlook.tasks_ahead, _outlook.passes_ahead), _outlook.savings = before, {}


class Stake:
    """What compiling something would save."""

    def __init__(self, weight: float = 1) -> None:
        """`weight` is how many simple loops it takes as long to compile as."""
        self._weight, self._forgone, self._is_open = weight, 0.0, False

    def is_won(self, nanoseconds: float) -> bool:
        """Whether calls that each save this much are likely to repay compiling, or would have done by now."""
        if not _outlook.tasks_ahead or nanoseconds < CALLING:
            return False
        self._forgone += nanoseconds
        saved = _outlook.savings[self] = _outlook.savings.get(self, 0) + nanoseconds
        cost = COMPILING * self._weight + LOADING * (not _llvm.is_asked_for)
        tracing = COMPILING * self._weight / 3  # each pass pays that, and finds the machine code there
        return (
            max(self._forgone / 4, saved * _outlook.tasks_ahead) >= tracing + (cost - tracing) / _outlook.passes_ahead
        )

    def pays(self, nanoseconds: float) -> bool:
        """Whether to use it for a call in which it saves that much. No task waits for LLVM, or for another's loop."""
        if not self._is_open and self.is_won(nanoseconds):
            self._is_open = _llvm.is_ready(wait=not LOADING)
        is_busy = bool(COMPILING) and _llvm.lock.locked()
        return self._is_open and not is_busy and bool(_outlook.tasks_ahead) and nanoseconds >= CALLING


class Loop(Stake):
    """It is compiled for each set of dtypes and keywords that it is called with, and gives back an integer."""

    def __init__(self, trace: Callable[..., Any], weight: float = 1) -> None:
        super().__init__(weight)
        self._trace, self._compiled = trace, dict[Hashable, Callable[..., int]]()

    def __call__(self, *arguments: Any, **keywords: Hashable) -> int:
        kinds = tuple((getattr(it, "dtype", None), isinstance(it, np.ndarray)) for it in arguments)
        if not (function := self._compiled.get(key := (kinds, *keywords.items()))):
            with _llvm.compiler() as native:
                function = self._compiled.get(key) or native.compiled(self._trace, kinds, keywords)
                self._compiled[key] = function
        return function(*(it.ctypes.data if isinstance(it, np.ndarray) else it for it in arguments))
