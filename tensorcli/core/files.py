"""Bytes by offset: from files, which any thread may read and write, and from pipes."""

import fcntl
import io
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import IO, Any
from weakref import finalize

from tensorcli.core import system
from tensorcli.core.errors import Located, about, size_text

COPY_BYTES = 1 << 20
GAP_BYTES = 16 << 10  # reading through a gap of so many costs about as much as one more call
MERGED_BYTES = 4 << 20  # the most that one read of several spans takes
# A shorter read may be of a few rows, and a longer one would be resident twice while it is fetched.
FETCHED_BYTES = range(1 << 19, 1 << 24)
# Asking whether bytes are cached takes a tenth as long as reading them, so a yes stands for so many more reads.
TRUSTED_READS = 15


class OnlyHere(Exception):
    """Another machine cannot read a pipe, or a file that has no name."""


class Bytes(ABC):
    name: str

    @abstractmethod
    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill all of `buffer`, or fail."""

    def read_runs(self, buffer: memoryview, offsets: Iterable[int], run: int) -> None:
        """Fill `buffer` with `run` bytes from each offset."""
        for index, offset in enumerate(offsets):
            self.read_into(buffer[index * run : (index + 1) * run], offset)

    def read(self, offset: int, size: int) -> bytearray:
        data = bytearray(size)
        self.read_into(memoryview(data), offset)
        return data

    def at_once[Item, Result](self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        """Several reads, which overlap where each has to wait."""
        return map(read, items)

    def pieces(self, start: int, stop: int) -> Iterator[bytearray]:
        for offset in range(start, stop, COPY_BYTES):
            yield self.read(offset, min(COPY_BYTES, stop - offset))

    def cut_short(self) -> Located:
        return Located(f"{self.name}: is cut short: it ends before its last element")


class Held(Bytes):
    """In memory."""

    def __init__(self, data: bytearray, name: str) -> None:
        self.data, self.name = data, name

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > len(self.data):
            raise self.cut_short()
        buffer[:] = memoryview(self.data)[offset : offset + len(buffer)]

    def write(self, data: bytes, offset: int) -> None:
        self.data[offset : offset + len(data)] = data


class Readable(Bytes):
    """What readers get their bytes through: a file, or an object on a server."""

    handle: IO[bytes]  # for the libraries that want one
    path: str | None = None  # None for a scratch file, which has no name in any folder, and for an object
    is_remote = False
    gap_bytes = GAP_BYTES

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """The same for as long as it holds the same bytes."""

    def peek(self, offset: int, size: int) -> bytes:
        """So many bytes, or fewer at the end."""
        return bytes(self.read(offset, max(0, min(size, self.size - offset))))

    def read_spans(self, spans: Sequence[range]) -> list[memoryview]:
        """Those that lie near each other are read together."""
        found: list[memoryview] = [memoryview(b"")] * len(spans)

        def read(group: tuple[range, list[int]]) -> None:
            around, places = group
            if around.stop > self.size:
                raise self.cut_short()
            data = memoryview(self.read(around.start, len(around)))
            for at in places:
                found[at] = data[spans[at].start - around.start : spans[at].stop - around.start]

        deque(self.at_once(read, neighbourhoods(spans, self.gap_bytes)), 0)
        return found

    def ahead(self, spans: Sequence[range]) -> AbstractContextManager[None]:
        """Around a library that will read these through `handle`, on this thread and one by one."""
        return nullcontext()


def neighbourhoods(spans: Sequence[range], gap: int) -> list[tuple[range, list[int]]]:
    """Stretches that cover the spans, each with the places of those in it."""
    groups: list[tuple[range, list[int]]] = []
    for at in sorted((at for at, span in enumerate(spans) if span), key=lambda at: spans[at].start):
        around, places = groups[-1] if groups else (range(0), [])
        if places and spans[at].start <= around.stop + gap and spans[at].stop - around.start <= MERGED_BYTES:
            places.append(at)
            groups[-1] = range(around.start, max(around.stop, spans[at].stop)), places
        else:
            groups.append((spans[at], [at]))
    return groups


class Cursor(io.RawIOBase):
    """The first `size` bytes, as a file object."""

    def __init__(self, source: Bytes, size: int) -> None:
        self._source, self._size, self._position = source, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("the position lies before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        self._source.read_into(room, self._position)
        self._position += len(room)
        return len(room)


class File(Readable):
    """An open file. Positional calls need no lock and, unlike a memory map, cannot raise SIGBUS."""

    _trusted_reads, _was_on_disk = 0, False

    def __init__(self, handle: IO[bytes], name: str, path: str | None = None) -> None:
        self.handle, self.fd, self.name, self.path = handle, handle.fileno(), name, path
        finalize(self, handle.close)  # in a cycle, `__del__` could come after the handle's own, which complains

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    @property
    def identity(self) -> Hashable:
        status = os.fstat(self.fd)
        return (status.st_dev, status.st_ino, status.st_mtime_ns) if self.path else object()

    def peek(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, size, offset)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if len(buffer) in FETCHED_BYTES:
            self._fetch(offset, len(buffer))
        try:
            while buffer:
                if not (count := os.preadv(self.fd, [buffer], offset)):
                    raise self.cut_short()
                buffer, offset = buffer[count:], offset + count
        except OSError as error:
            raise Located(f"{self.name}: {error.strerror}") from error

    def _fetch(self, offset: int, size: int) -> None:
        if self._trusted_reads > 0:
            self._trusted_reads -= 1
        elif system.is_on_disk_only(self.fd, offset, size):
            system.fetch(self.fd, offset, size)
            self._was_on_disk = True
        elif not self._was_on_disk:
            self._trusted_reads = TRUSTED_READS

    def write(self, data: bytes | bytearray | memoryview, offset: int) -> None:
        data = memoryview(data)
        try:
            while data:
                count = os.pwrite(self.fd, data, offset)
                data, offset = data[count:], offset + count
        except OSError as error:
            raise Located(f"{self.name}: {error.strerror}") from error

    def copy_from(self, source: File, start: int, size: int, offset: int) -> None:
        while size and (count := system.copy_in_kernel(source.fd, start, self.fd, offset, size)):
            start, size, offset = start + count, size - count, offset + count
        # The plain copy takes over, and reports any real failure.
        for piece in source.pieces(start, start + size):
            self.write(piece, offset)
            offset += len(piece)

    def unlock(self) -> None:
        for lock in (fcntl.flock, fcntl.lockf):
            with suppress(OSError):
                lock(self.fd, fcntl.LOCK_UN)

    def require_space(self, size: int) -> None:
        disk = os.fstatvfs(self.fd)
        free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
        if disk.f_blocks and size > free:
            raise Located(f"{self.name}: needs {size_text(size)}, but the disk has {size_text(free)} free")

    def reserve(self, offset: int, size: int) -> None:
        """Claim disk space now: a full disk then shows before the work, and writing takes half the time."""
        with about(self.name):
            self.require_space(size)
            if size >= COPY_BYTES:
                system.allocate(self.fd, offset, size)


class Stream(Bytes):
    """Bytes that come once and in order, unless `buffer` is called before they are read."""

    def __init__(self, handle: io.BufferedIOBase, name: str, scratch: Callable[[], File]) -> None:
        self.handle, self.name, self.scratch = handle, name, scratch
        finalize(self, handle.close)
        self._lock = threading.Lock()
        self.position = 0
        self.buffered: File | None = None
        self.end: int | None = None  # where the stream must end, once a header has said so

    def take(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        data = memoryview(bytearray(size))
        return bytes(data[: self._fill(data)])

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if self.buffered:
            self.buffered.read_into(buffer, offset)
            return
        if offset < self.position:
            raise AssertionError("a stream was read out of order")
        self._skip_to(offset)
        if self._fill(buffer) < len(buffer):
            raise self.cut_short()

    def _fill(self, buffer: memoryview) -> int:
        """One system call at a time: a signal that came between two would wait for as long as the writer does."""
        filled = 0
        with about(self.name):
            while filled < len(buffer) and (count := self.handle.readinto1(buffer[filled:])):
                filled += count
        self.position += filled
        return filled

    def buffer(self, head: bytes = b"") -> File:
        """Copy the rest to a scratch file, at the same offsets. `head` is what was taken before."""
        with self._lock:
            if self.buffered:
                return self.buffered
            file = self.scratch()
            file.write(head, 0)
            buffer = memoryview(bytearray(COPY_BYTES))
            while count := self._fill(buffer):
                file.write(buffer[:count], self.position - count)
            file.name, self.buffered = self.name, file
            self.finish()
            return file

    def finish(self) -> None:
        """Read to the end, so that a failure of the writer, or a bad checksum, fails this command too."""
        if self.end is None:
            return
        self._skip_to(self.end)
        if self.position > self.end or self.take(1):
            raise Located(f"{self.name}: has more data after its first array; send one array at a time")

    def _skip_to(self, offset: int) -> None:
        while self.position < offset:
            if not self.take(min(COPY_BYTES, offset - self.position)):
                raise self.cut_short()
