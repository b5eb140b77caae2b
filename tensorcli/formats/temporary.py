"""Temporary files beside their targets, and the locks that tell a live one from a killed run's."""

import errno
import fcntl
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorcli.core.files import File

PREFIX = ".tensorcli-"


def _locked(path: str, flags: int, mode: int, lock: int) -> int:
    """Open and lock a file. Another run may remove it before the lock is held, and then this starts again."""
    while True:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, mode)
        try:
            fcntl.flock(fd, lock)
        except OSError:
            return fd  # the file system has no locks, so nothing is swept there either
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), os.stat(path)):
                return fd
        os.close(fd)


def temporary_path(target: str) -> str:
    return os.path.join(os.path.dirname(target), f"{PREFIX}{os.urandom(8).hex()}.tmp")


def create_temporary(path: str, target: str, name: str) -> File:
    """A new file to take `target`'s place, and from the start no more open to others than that is."""
    try:
        old = os.stat(target)
    except FileNotFoundError:
        old = None
    # A shared lock is enough to ward off a sweep, and does not block readers once the file is renamed.
    fd = _locked(path, os.O_EXCL, 0o600 if old else 0o666, fcntl.LOCK_SH)
    if old:
        with suppress(OSError):  # only root may give a file away, and anyone may try the group
            os.fchown(fd, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        with suppress(OSError):  # some file systems have no modes
            os.fchmod(fd, stat.S_IMODE(old.st_mode))
    return File(open(fd, "r+b", buffering=0), name, path)


@contextmanager
def turn_to_change(target: str) -> Iterator[None]:
    """Wait until no other tensorcli is changing `target`."""
    folder, name = os.path.split(target)
    path = os.path.join(folder, f"{PREFIX}{zlib.crc32(os.fsencode(name)):08x}.lock")
    fd = _locked(path, 0, 0o666, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(fd)


def is_locked(file: File) -> bool:
    """Whether another program holds the file for writing. If not, none can until the file is closed."""
    try:
        fcntl.flock(file.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno == errno.EWOULDBLOCK
    return False


def sweep(folder: str) -> None:
    """Remove what killed runs left: the temporary files that no process has locked."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(PREFIX) and name.endswith((".tmp", ".lock")):
                with suppress(OSError), open(path := os.path.join(folder, name), "r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                        os.unlink(path)
