"""Pickle a kernel for another machine. Its files travel as paths, and are opened and checked on arrival."""

import io
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import cloudpickle

from tensorcli.core import system
from tensorcli.core.errors import Located
from tensorcli.core.files import File, OnlyHere, Stream
from tensorcli.core.passes import prepare_thread

# What guards or caches a tensor's state in one process starts afresh in another.
FRESH = {type(threading.Lock()): threading.Lock, threading.local: threading.local}


class Whereabouts(NamedTuple):
    path: str
    name: str
    version: tuple[int, int] | None  # an input's size and time of change; None for a file that is being written

    def open(self) -> File:
        """Never creates the file. So once an output has been renamed into place, a late task cannot find it."""
        try:
            file = File(open(self.path, "rb" if self.version else "r+b", buffering=0), self.name, self.path)  # noqa: SIM115
        except OSError as error:
            raise Located(
                f"{self.name}: a worker cannot open it in {os.path.dirname(self.path)}: {error.strerror}"
            ) from None
        if _version(file) != self.version:
            raise Located(f"{self.name}: a worker sees a different file at {self.path}")
        return file


def _version(file: File) -> tuple[int, int] | None:
    status = os.fstat(file.fd)
    return None if file.handle.writable() else (status.st_size, status.st_mtime_ns)


def whereabouts(file: File) -> Whereabouts:
    path = os.path.realpath(file.path) if file.path else ""
    if not os.path.isfile(path):
        raise OnlyHere
    return Whereabouts(path, file.name, _version(file))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    files: dict[Whereabouts, None]

    def persistent_id(self, thing: Any) -> Whereabouts | None:
        if isinstance(thing, Stream) and not (thing := thing.buffered):
            raise OnlyHere
        if not isinstance(thing, File):
            return None
        self.files[found := whereabouts(thing)] = None
        return found

    def reducer_override(self, thing: Any) -> Any:
        return (FRESH[type(thing)], ()) if type(thing) in FRESH else super().reducer_override(thing)


class Parcel:
    """A worker unpacks it once, and holds its files open for as long as Dask holds the parcel."""

    def __init__(self, pickled: bytes, files: Sequence[Whereabouts]) -> None:
        self.pickled, self.files = pickled, files

    @classmethod
    def of(cls, kernel: Callable[[Any], Any]) -> Parcel:
        pickler = _Pickler(buffer := io.BytesIO())
        pickler.files = {}
        pickler.dump(kernel)
        return cls(buffer.getvalue(), list(pickler.files))

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self.pickled, self.files)

    @cached_property
    def _unpacked(self) -> tuple[Callable[[Any], Any], list[File]]:
        system.keep_freed_memory()  # Dask tells glibc to return it at once
        files = {place: place.open() for place in self.files}

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(files.__getitem__)

        return Unpickler(io.BytesIO(self.pickled)).load(), list(files.values())

    def run(self, tasks: Sequence[Any]) -> list[Any]:
        kernel, files = self._unpacked
        prepare_thread()
        results = [kernel(task) for task in tasks]
        for file in files:
            os.close(os.dup(file.fd))  # a network file system sends what was written when a descriptor is closed
        return results
