"""Bytes sent in order to a pipe, a device or a file."""

import os
import select
import stat
from contextlib import suppress

from tensorcli.core import signals
from tensorcli.core.errors import about
from tensorcli.core.files import widen_pipe

# After a signal, how long a reader that has stopped reading may keep the command from ending.
PATIENCE_MS = 1000


class Outlet:
    """The last piece is held back until `flush`. If the command fails late, its reader then fails too."""

    def __init__(self, fd: int, name: str) -> None:
        self.fd, self.name = fd, name
        self._started = False
        self._held = memoryview(b"")
        widen_pipe(fd)

    @property
    def is_pipe(self) -> bool:
        mode = os.fstat(self.fd).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)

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

    def _write(self, data: memoryview) -> None:
        with about(self.name):
            while data:
                self._started = True
                try:
                    data = data[os.write(self.fd, data) :]
                except BlockingIOError:  # the program at the other end made the pipe non-blocking
                    self._has_room()
