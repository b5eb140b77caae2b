"""Temporary files beside their targets, and the clearing of those that killed runs left."""

import errno
import fcntl
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorcli.core import signals, system
from tensorcli.core.files import File
from tensorcli.core.ownership import TEMPORARY_PREFIX, owner_runs, temporary_name
from tensorcli.formats import turns

LEFTOVER = rf"{re.escape(TEMPORARY_PREFIX)}[0-9a-f-]+\.(tmp|turn)"
# What another machine made is taken for a killed run's once it has lain unchanged for so long.
FOREIGN_SECONDS = 7 * 24 * 3600


def temporary_path(target: str) -> str:
    return os.path.join(os.path.dirname(target), temporary_name())


def create_temporary(path: str, target: str, name: str) -> File:
    """A new file to take `target`'s place, private until it gets the permissions of what it replaces."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600 if os.path.exists(target) else 0o666)
    return File(open(fd, "r+b", buffering=0), name, path)


@contextmanager
def folder_in(parent: str) -> Iterator[str]:
    """A private folder that is removed with all it holds: at the end or, after a kill, by a later command."""
    path = os.path.join(parent, temporary_name())
    try:
        os.mkdir(path, 0o700)
        yield path
    finally:
        with signals.held():
            remove(path)


def copy_permissions(old: File, new: File) -> None:
    """The owner, group, mode and access list, as far as this user and this file system allow."""
    status = os.fstat(old.fd)
    mode = stat.S_IMODE(status.st_mode)
    with suppress(OSError):  # only root may give a file away, and anyone may try the group
        os.fchown(new.fd, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    if os.fstat(new.fd).st_gid != status.st_gid:  # another group gets no more than everyone does
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    system.copy_access_list(old.fd, new.fd)
    with suppress(OSError):
        os.fchmod(new.fd, mode)


def is_locked(file: File) -> bool:
    """Whether another program has locked the file for writing. If not, none can until the file is closed."""
    try:
        for lock in (fcntl.flock, fcntl.lockf):  # the two kinds do not see each other
            lock(file.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EWOULDBLOCK, errno.EACCES)
    return False


def clear_leftovers(folder: str) -> None:
    """Remove what killed runs left."""
    with suppress(OSError):
        for name in (it for it in os.listdir(folder) if it.startswith(TEMPORARY_PREFIX) and re.fullmatch(LEFTOVER, it)):
            with suppress(OSError):
                is_old = time.time() > os.lstat(path := os.path.join(folder, name)).st_mtime + FOREIGN_SECONDS
                if name.endswith(turns.SUFFIX):
                    turns.clear_if_abandoned(path, is_old)
                elif (runs := owner_runs(name)) is False or (runs is None and is_old):
                    remove(path)


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            os.unlink(path)
