"""Temporary files beside their targets, and the locks that tell a live one from a killed run's."""

import errno
import fcntl
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorcli.core import signals
from tensorcli.core.files import TEMPORARY_PREFIX, File, temporary_name

LEFTOVER = re.compile(rf"{re.escape(TEMPORARY_PREFIX)}[0-9a-f]+\.(tmp|lock)")
HOLDER = "held"  # the file whose lock stands for that of a folder
ACCESS_LIST = "system.posix_acl_access"


def _locked(path: str, flags: int, mode: int, lock: int) -> int:
    """Open and lock a file. Another run may remove it before the lock is held, and then this starts again."""
    while True:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, mode)
        try:
            fcntl.flock(fd, lock)
        except OSError:
            return fd  # the file system has no locks, so nothing is swept there either
        except BaseException:
            os.close(fd)
            raise
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), os.stat(path)):
                return fd
        os.close(fd)


def temporary_path(target: str) -> str:
    return os.path.join(os.path.dirname(target), temporary_name())


def create_temporary(path: str, target: str, name: str) -> File:
    """A new file to take `target`'s place, private until it gets the permissions of what it replaces."""
    # A shared lock is enough to ward off a sweep, and does not block readers once the file is renamed.
    fd = _locked(path, os.O_EXCL, 0o600 if os.path.exists(target) else 0o666, fcntl.LOCK_SH)
    return File(open(fd, "r+b", buffering=0), name, path)


@contextmanager
def folder_in(parent: str) -> Iterator[str]:
    """A private folder that is removed with all it holds: at the end or, after a kill, by a later sweep."""
    import shutil

    path = os.path.join(parent, temporary_name())
    try:
        os.mkdir(path, 0o700)
        with open(_locked(os.path.join(path, HOLDER), 0, 0o600, fcntl.LOCK_SH), "rb"):
            yield path
    finally:
        with signals.held():
            shutil.rmtree(path, ignore_errors=True)


def copy_permissions(old: File, new: File) -> None:
    """The owner, group, mode and access list, as far as this user and this file system allow."""
    status = os.fstat(old.fd)
    mode = stat.S_IMODE(status.st_mode)
    with suppress(OSError):  # only root may give a file away, and anyone may try the group
        os.fchown(new.fd, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    if os.fstat(new.fd).st_gid != status.st_gid:  # another group gets no more than everyone does
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError, AttributeError):  # the folder's default list may grant what the old file did not
        os.removexattr(new.fd, ACCESS_LIST)
    with suppress(OSError, AttributeError):
        os.setxattr(new.fd, ACCESS_LIST, os.getxattr(old.fd, ACCESS_LIST))
    with suppress(OSError):
        os.fchmod(new.fd, mode)


@contextmanager
def turn_to_change(target: str) -> Iterator[None]:
    """Wait until no other tensorcli is changing `target`."""
    folder, name = os.path.split(target)
    path = os.path.join(folder, f"{TEMPORARY_PREFIX}{zlib.crc32(os.fsencode(name)):08x}.lock")
    try:
        fd = _locked(path, 0, 0o666, fcntl.LOCK_EX)
    except BaseException:  # a signal may have come between making the file and locking it
        _remove_if_unlocked(path)
        raise
    try:
        with suppress(OSError):  # whatever the umask, other users of the folder must be able to wait for it
            os.fchmod(fd, 0o666)
        yield
    finally:
        with signals.held():
            with suppress(OSError):
                os.unlink(path)
            os.close(fd)


def is_locked(file: File) -> bool:
    """Whether another program holds the file for writing. If not, none can until the file is closed."""
    try:
        for lock in (fcntl.flock, fcntl.lockf):  # the two kinds do not see each other
            lock(file.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EWOULDBLOCK, errno.EACCES)
    return False


def sweep(folder: str) -> None:
    """Remove what killed runs left: the temporary files that no process has locked."""
    with suppress(OSError):
        for name in filter(LEFTOVER.fullmatch, os.listdir(folder)):
            _remove_if_unlocked(os.path.join(folder, name))


def _remove_if_unlocked(path: str) -> None:
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    with suppress(OSError), open(os.path.join(path, HOLDER) if is_folder else path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if is_folder:
            import shutil

            shutil.rmtree(path)
        elif os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
            os.unlink(path)
