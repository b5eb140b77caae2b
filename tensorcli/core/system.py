"""Every call that differs between operating systems. Those for macOS follow its manuals, and are not tested."""

import errno
import fcntl
import os
import resource
import signal
import sys
from contextlib import suppress
from functools import cache
from typing import Any

ACCESS_LIST = "system.posix_acl_access"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
PROT_READ, MAP_SHARED, MADV_SEQUENTIAL, MADV_HUGEPAGE, MADV_POPULATE_READ, CACHESTAT = 1, 1, 2, 14, 22, 451
PAGE_BYTES = resource.getpagesize()
MACOS_OPEN_FILES = 10240  # its hard limit reads as infinite, and asking for that fails
IS_LINUX = sys.platform == "linux"
AT_FDCWD, SWAP, EXCLUSIVE = -100, 2, 1 if IS_LINUX else 4


def kernel_text(path: str) -> str:
    """The text of a file in /proc or /sys, or nothing where there is no such file."""
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


# Files


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, max(soft, MACOS_OPEN_FILES)):
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def allocate(fd: int, offset: int, size: int) -> None:
    """Claim disk space, where the file system can. Where it cannot, `posix_fallocate` would write to every block."""
    if not IS_LINUX:
        return
    import ctypes

    if _libc().fallocate(fd, 0, ctypes.c_int64(offset), ctypes.c_int64(size)):
        number = ctypes.get_errno()
        if number not in (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINTR):
            raise OSError(number, os.strerror(number))


def flush_to_disk(fd: int) -> None:
    if full_flush := getattr(fcntl, "F_FULLFSYNC", None):  # on macOS, `fsync` leaves the data in the drive's cache
        with suppress(OSError):
            fcntl.fcntl(fd, full_flush)
            return
    os.fsync(fd)


def flush_folder(path: str) -> None:
    """With all that it holds. One call for its whole file system is far quicker than one for each file."""
    fd = os.open(path, os.O_RDONLY)
    try:
        _libc().syncfs(fd) if IS_LINUX else os.sync()
    finally:
        os.close(fd)


def exchange(first: str, second: str) -> bool:
    """Let two paths change places in one step. Gives whether the file system can."""
    return _rename(first, second, SWAP)


def rename_if_absent(path: str, target: str) -> bool:
    """Gives whether it did: not if there is a target, nor if the file system cannot make sure."""
    with suppress(FileExistsError):
        return _rename(path, target, EXCLUSIVE)
    return False


def _rename(first: str, second: str, way: int) -> bool:
    import ctypes

    one, other, libc = os.fsencode(first), os.fsencode(second), _libc()
    if not (libc.renameat2(AT_FDCWD, one, AT_FDCWD, other, way) if IS_LINUX else libc.renamex_np(one, other, way)):
        return True
    if (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        raise OSError(number, os.strerror(number))
    return False


def copy_in_kernel(source: int, start: int, target: int, offset: int, size: int) -> int:
    """Copy some bytes, by sharing their blocks if the file system can. Gives how many; none if it cannot be done."""
    with suppress(OSError, AttributeError):
        return os.copy_file_range(source, target, min(size, 1 << 28), start, offset)
    return 0


def is_on_disk_only(fd: int, offset: int, size: int) -> bool:
    """Whether most of these bytes are known not to be in the page cache. Linux tells from 6.5 on."""
    import ctypes

    asked, pages = (ctypes.c_uint64 * 2)(offset, size), (ctypes.c_uint64 * 5)()
    return IS_LINUX and not _libc().syscall(CACHESTAT, fd, asked, pages, 0) and 2 * pages[0] * PAGE_BYTES < size


def fetch(fd: int, offset: int, size: int) -> None:
    """Bring bytes into the page cache in huge pages, which can take half the time that `read` does.

    The map is never touched, so a file that shrinks raises no SIGBUS. Any failure is left for the read to find.
    """
    import ctypes

    libc, length = _libc(), ctypes.c_size_t(size + offset % PAGE_BYTES)
    libc.mmap.restype = ctypes.c_ssize_t
    address = libc.mmap(None, length, PROT_READ, MAP_SHARED, fd, ctypes.c_int64(offset - offset % PAGE_BYTES))
    if address != -1:
        for advice in (MADV_HUGEPAGE, MADV_SEQUENTIAL, MADV_POPULATE_READ):
            libc.madvise(ctypes.c_void_p(address), length, advice)
        libc.munmap(ctypes.c_void_p(address), length)


def copy_access_list(source: int, target: int) -> None:
    with suppress(OSError, AttributeError):  # the folder's default list may grant what the old file did not
        os.removexattr(target, ACCESS_LIST)
    with suppress(OSError, AttributeError):
        os.setxattr(target, ACCESS_LIST, os.getxattr(source, ACCESS_LIST))


def has_locks(path: str) -> bool:
    """Whether a file's file system offers `flock`."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)
    return True


def is_open_for_writing(fd: int) -> bool:
    """Whether a process of this machine has the file open to write, which it may do without any lock."""
    if not IS_LINUX:
        return False
    with suppress(OSError):  # a lease is refused if so, but also on NFS and on the files of other users
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease would end this process
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return False
    from glob import iglob

    status = os.fstat(fd)
    for link in iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):  # a link's own mode is that of the descriptor
            if os.lstat(link).st_mode & 0o200 and os.path.samestat(os.stat(link), status):
                return True
    return False


# Pipes


def widen_pipe(fd: int, nbytes: int = 1 << 20) -> None:
    """Let a pipe hold a whole block, so that its two ends seldom wait for each other."""
    with suppress(OSError, AttributeError):
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, nbytes)


def lend_to_pipe(fd: int, address: int, size: int) -> int:
    """Hand a pipe pages of memory without copying them. Gives how many bytes it took; none after a failure."""
    import ctypes

    return max(0, int(_libc().vmsplice(fd, (ctypes.c_size_t * 2)(address, size), ctypes.c_size_t(1), 0)))


# Processes


def keep_freed_memory() -> None:
    """Have glibc keep large blocks for the next allocation, which would otherwise fault in fresh pages."""
    with suppress(AttributeError):
        _libc().mallopt(M_MMAP_THRESHOLD, 32 << 20)
        _libc().mallopt(M_TRIM_THRESHOLD, 64 << 20)


def _process_fields(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat from the third on. The second is a name, which may hold anything."""
    return kernel_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def start_method() -> str:
    """A forked child would inherit any lock that another thread holds, and macOS starts threads unseen."""
    return "spawn" if not IS_LINUX else "fork" if _process_fields("self")[17:18] == ["1"] else "forkserver"


def process_space() -> str:
    """Text that two processes share only if a process id means the same to both."""
    with suppress(OSError):
        return kernel_text("/proc/sys/kernel/random/boot_id") + os.readlink("/proc/self/ns/pid")
    return os.uname().nodename


def process_start(pid: int) -> int | None:
    """A number that tells a running process from a later one with its id, or 0 if none is known. None if it ended."""
    if fields := _process_fields(pid):
        return None if fields[0] in "ZX" else int(fields[19])
    try:
        os.kill(pid, 0)
    except ProcessLookupError, OverflowError:
        return None
    except PermissionError:
        pass
    return 0
