"""Bytes sent in order to a pipe, a device or a file."""

import mmap
import os
import select
import stat
from contextlib import suppress

import numpy as np

from tensorcli.core import signals, system
from tensorcli.core.errors import about

# After a signal, how long a reader that has stopped reading may keep the command from ending.
PATIENCE_MS = 1000
HUGE_PAGE_BYTES = 2 << 20


def is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


class Outlet:
    """The last piece is held back until `flush`. If the command fails late, its reader then fails too."""

    def __init__(self, fd: int, name: str) -> None:
        self.fd, self.name = fd, name
        self._started = False
        self._held = memoryview(b"")
        self._splices = system.IS_LINUX and stat.S_ISFIFO(os.fstat(fd).st_mode)
        system.widen_pipe(fd)

    def packed(self, data: memoryview) -> memoryview:
        """Bytes made ready to send, on any thread. A pipe takes pages of their own without copying them."""
        if not self._splices or len(data) < HUGE_PAGE_BYTES:
            return data
        # The reader sees these pages later, so they are never used again.
        pages = mmap.mmap(-1, -(-len(data) // HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        np.copyto(np.frombuffer(pages, np.uint8, len(data)), np.frombuffer(data, np.uint8))
        return memoryview(pages)[: len(data)]

    def send(self, data: bytes | bytearray | memoryview) -> None:
        if not data:
            return
        self.flush()
        self._held = memoryview(data)
        if len(data) > 1 << 16:  # too much to keep a reader waiting for
            self._held, early = self._held[-1:], self._held[:-1]
            self._write(early)

    def flush(self) -> None:
        held, self._held = self._held, memoryview(b"")
        self._write(held)

    def break_off(self, last_words: bytes) -> None:
        """If anything has gone out, end it with a few bytes in place of the piece that is held back."""
        if self._started and self._has_room(PATIENCE_MS if signals.was_received() else None):
            with suppress(OSError):
                os.write(self.fd, last_words)

    def _has_room(self, timeout_ms: int | None = None) -> bool:
        poll = select.poll()  # `select` takes no descriptor above 1023
        poll.register(self.fd, select.POLLOUT)
        return bool(poll.poll(timeout_ms))

    def _spliced(self, data: memoryview) -> int:
        """How many bytes the pipe took by `vmsplice`. After a failure, the plain write tells what it was."""
        if not isinstance(data.obj, mmap.mmap):
            return 0
        return system.lend_to_pipe(self.fd, np.frombuffer(data, np.uint8).ctypes.data, len(data))

    def _write(self, data: memoryview) -> None:
        with about(self.name):
            while data:
                self._started = True
                try:
                    data = data[self._spliced(data) or os.write(self.fd, data) :]
                except BlockingIOError:  # the program at the other end made the pipe non-blocking
                    self._has_room()
