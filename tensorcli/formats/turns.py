"""Commands take turns to change a file. A turn is a folder beside it, which holds one file named for its owner.

A folder can be renamed into place only where there is none, or an empty one, and that holds on every file system.
A dead owner's file has a name of its own, so removing it cannot end a later turn by mistake.
"""

import errno
import os
import threading
import time
import zlib
from contextlib import suppress
from typing import Self

from tensorcli.core import signals
from tensorcli.core.errors import Error
from tensorcli.core.ownership import TEMPORARY_PREFIX, owner_runs, temporary_name

SUFFIX = ".turn"
# An owner on another machine cannot be looked at, so it touches its file this often, and is given up after so long.
HEARTBEAT_SECONDS = 5
SILENT_SECONDS = 120


class Turn:
    """Entering it waits until no other tensorcli is changing `target`."""

    def __init__(self, target: str) -> None:
        folder, name = os.path.split(target)
        self._path = os.path.join(folder, f"{TEMPORARY_PREFIX}{zlib.crc32(os.fsencode(name)):08x}{SUFFIX}")
        self._owner = temporary_name()
        self._draft, self._mark = os.path.join(folder, self._owner), os.path.join(self._path, self._owner)
        self._heart: tuple[threading.Thread, threading.Event] | None = None

    def __enter__(self) -> Self:
        try:
            os.mkdir(self._draft)
            with suppress(OSError):  # whatever the umask, other users must be able to clear it after a kill
                os.chmod(self._draft, 0o777)
            os.close(os.open(os.path.join(self._draft, self._owner), os.O_CREAT | os.O_WRONLY, 0o644))
            self._wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with signals.held():
            if self._heart:
                thread, over = self._heart
                over.set()
                if thread.is_alive():
                    thread.join()
            for folder in (self._draft, self._path):
                with suppress(OSError):
                    os.unlink(os.path.join(folder, self._owner))
                with suppress(OSError):
                    os.rmdir(folder)

    def may_be_long(self) -> None:
        over = threading.Event()
        self._heart = threading.Thread(target=self._beat, args=(over,), daemon=True), over
        self._heart[0].start()

    def require_held(self) -> None:
        if not os.path.exists(self._mark):
            raise Error("was taken over by a command on another machine, as this one stalled; run it again")

    def _beat(self, over: threading.Event) -> None:
        while not over.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._mark)

    def _wait(self) -> None:
        pause, seen, since = 0.002, None, time.monotonic()
        while True:
            try:
                return os.rename(self._draft, self._path)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EPERM, errno.EACCES):
                    raise
                if (owners := _owners(self._path)) != seen:
                    seen, since = owners, time.monotonic()
                is_silent = time.monotonic() > since + SILENT_SECONDS
                if is_silent and not owners:
                    raise Error(f"cannot be changed while {self._path} is there: {error.strerror}") from None
            clear_if_abandoned(self._path, is_silent)
            time.sleep(pause := min(0.1, 1.5 * pause))


def _owners(path: str) -> dict[str, int]:
    """With the time of its last sign of life."""
    with suppress(OSError), os.scandir(path) as entries:
        return {entry.name: entry.stat().st_mtime_ns for entry in entries}
    return {}


def clear_if_abandoned(path: str, is_silent: bool) -> None:
    with suppress(OSError):
        for owner in _owners(path):
            if (runs := owner_runs(owner)) is False or (runs is None and is_silent):
                os.unlink(os.path.join(path, owner))
        os.rmdir(path)
