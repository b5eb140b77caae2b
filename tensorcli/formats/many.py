"""More files than may be open at once. Each is opened for its header, and again when its values are read."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from typing import NoReturn

from tensorcli.core.arrays import Array
from tensorcli.core.coding import Coded
from tensorcli.core.errors import Error, about
from tensorcli.core.files import Bytes, File, OnlyHere
from tensorcli.core.raw import Raw
from tensorcli.core.regions import Region
from tensorcli.core.sparse import Scattered, Sparse
from tensorcli.core.tensor import Tensor
from tensorcli.formats.inputs import Input, Inputs

MOST_OPEN = 32

type Version = tuple[int, int, int]


def _version(path: str) -> Version:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _require_version(path: str, version: Version) -> None:
    with about(path):
        if _version(path) != version:
            raise Error("was changed while it was being read; run the command again once it is complete")


class _ByPath(Bytes):
    """A file that is open only during each read."""

    def __init__(self, path: str, version: Version) -> None:
        self.name, self._version = path, version

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.read_runs(buffer, [offset], len(buffer))

    def read_runs(self, buffer: memoryview, offsets: Iterable[int], run: int) -> None:
        with about(self.name), open(self.name, "rb", buffering=0) as handle:
            File(handle, self.name).read_runs(buffer, offsets, run)
        _require_version(self.name, self._version)

    def __reduce__(self) -> NoReturn:
        raise OnlyHere


class ManyInputs:
    def __init__(self, new_inputs: Callable[[], Inputs]) -> None:
        self._new_inputs, self._lock = new_inputs, threading.Lock()
        self._open: dict[tuple[str, str], tuple[Inputs, Tensor]] = {}  # the longest unused first
        self._readers = Counter[tuple[str, str]]()
        self._kept: list[Inputs] = []
        self.warnings: dict[str, None] = {}
        self._has_coordinates = False  # those of several axes are kept from the first file only

    def __reduce__(self) -> NoReturn:
        raise OnlyHere

    def open(self, text: str) -> Input:
        """A sparse tensor, which is read in other ways than by region, keeps its file open."""
        self._kept.append(inputs := self._new_inputs())
        found = inputs.open(text)
        self.warnings |= inputs.warnings
        if isinstance(tensor := found.tensor, Sparse | Scattered) or not os.path.isfile(found.path):
            return found
        if names := found.names:  # labels cannot wait, since the file is closed
            lone = tuple(it for it in names.coordinates if len(it.axes) == 1 or not self._has_coordinates)
            found, self._has_coordinates = found._replace(names=names._replace(coordinates=lone)), True
            for coordinate in lone:
                coordinate.column.load()
        place, version = (found.path, found.name), _version(found.path)
        if type(tensor) is Raw and found.reader.format == "npy" and getattr(tensor.source, "path", None):
            self._kept.pop().finish()
            tensor.source = _ByPath(found.path, version)  # its header need not be parsed again
            return found
        if isinstance(tensor, Coded):
            coded = copy(tensor)
            coded.stored = _Reopened(self, place, version, tensor.stored, "stored")
            coded.marked = (
                coded.stored
                if tensor.marked is tensor.stored
                else _Reopened(self, place, version, tensor.marked, "marked")
            )
        self._kept.pop().finish()
        return found._replace(
            tensor=coded if isinstance(tensor, Coded) else _Reopened(self, place, version, tensor, "")
        )

    def read(self, place: tuple[str, str], version: Version, part: str, region: Region) -> Array:
        with self._lock:
            self._open[place] = self._open.pop(place) if place in self._open else self._opened(*place, version)
            tensor = self._open[place][1]
            self._readers[place] += 1
            for idle in [key for key in self._open if not self._readers[key]][: max(0, len(self._open) - MOST_OPEN)]:
                self._readers.pop(idle, None)
                self._open.pop(idle)[0].finish()
        try:
            return (getattr(tensor, part) if part else tensor).read(region)
        finally:
            with self._lock:
                self._readers[place] -= 1

    def _opened(self, path: str, name: str, version: Version) -> tuple[Inputs, Tensor]:
        _require_version(path, version)
        tensor = (inputs := self._new_inputs()).tensor(path, name)
        if tensor.stream:
            tensor.stream.buffer()
        return inputs, tensor

    def _all(self) -> list[Inputs]:
        return [*self._kept, *(inputs for inputs, _ in self._open.values())]

    def verify(self) -> None:
        for inputs in self._all():
            inputs.verify()

    def close(self) -> None:
        for inputs in self._all():
            inputs.close()


class _Reopened(Tensor):
    def __init__(self, many: ManyInputs, place: tuple[str, str], version: Version, like: Tensor, part: str) -> None:
        self._many, self._where = many, (place, version, part)
        self.shape, self.dtype, self.order, self.chunks, self.label = (
            like.shape,
            like.dtype,
            like.order,
            like.chunks,
            like.label,
        )

    def read(self, region: Region) -> Array:
        return self._many.read(*self._where, region)
