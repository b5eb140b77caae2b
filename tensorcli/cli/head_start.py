"""Keep the disk busy with the inputs while NumPy is imported."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tensorcli.core import system

STEP_BYTES, LEAST_BYTES, MOST_BYTES = 4 << 20, 32 << 20, 256 << 20
MOST_FILES = 4


@contextmanager
def fetching(arguments: Iterable[str]) -> Iterator[None]:
    """The start of each large file that is named whole, perhaps after `NAME=`. It stops when the block ends."""
    is_over = threading.Event()

    def fetch(fd: int) -> None:
        for offset in range(0, MOST_BYTES, STEP_BYTES):
            if not is_over.is_set():
                system.fetch(fd, offset, STEP_BYTES)

    with ExitStack() as stack:  # closing a file later would drop the locks that the command has on it
        for path in (argument.rpartition("=")[2] for argument in [*arguments][:MOST_FILES]):
            with suppress(OSError, ValueError, RuntimeError):
                if os.path.isfile(path) and os.path.getsize(path) >= LEAST_BYTES:
                    stack.callback(os.close, fd := os.open(path, os.O_RDONLY))
                    if system.is_on_disk_only(fd, 0, LEAST_BYTES):
                        (thread := threading.Thread(target=fetch, args=[fd], daemon=True)).start()
                        stack.callback(thread.join)
        stack.callback(is_over.set)
        yield
