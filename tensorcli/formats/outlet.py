"""Bytes sent in order to a pipe, a device or a file."""

import os
import select

from tensorcli.core.errors import about
from tensorcli.core.files import widen_pipe


class Outlet:
    """The last piece is held back until `flush`. If the command fails late, its reader then fails too."""

    def __init__(self, fd: int, name: str) -> None:
        self.fd, self.name = fd, name
        self.started = False
        self._held = memoryview(b"")
        widen_pipe(fd)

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

    def _write(self, data: memoryview) -> None:
        with about(self.name):
            while data:
                self.started = True
                try:
                    data = data[os.write(self.fd, data) :]
                except BlockingIOError:  # the program at the other end made the pipe non-blocking
                    select.select([], [self.fd], [])
