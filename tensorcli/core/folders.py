"""Files by their keys, in a folder here or on a server: the chunks of a store, or the shards of a model."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from tensorcli.core.errors import about
from tensorcli.core.files import File, Readable


class Folder(ABC):
    name: str

    def place(self, key: str) -> str:
        return os.path.join(self.name, key)

    @abstractmethod
    def open(self, key: str) -> Readable | None:
        """None if there is no such file."""

    @abstractmethod
    def get(self, key: str) -> tuple[memoryview, Hashable] | None:
        """All of a file, and what tells it from another that takes its place."""

    @abstractmethod
    def children(self, key: str) -> list[str] | None:
        """The names in a folder within; None where they cannot be listed."""

    def at_once[Item, Result](self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        return map(read, items)


class LocalFolder(Folder):
    def __init__(self, name: str) -> None:
        self.name, self._path = name, os.path.abspath(name)

    def open(self, key: str) -> File | None:
        with about(name := self.place(key)):
            try:
                return File(open(path := os.path.join(self._path, key), "rb"), name, path)
            except FileNotFoundError, NotADirectoryError, IsADirectoryError:
                if os.path.islink(path) and not os.path.exists(path):  # as where git-annex has not fetched it
                    raise
        return None

    def get(self, key: str) -> tuple[memoryview, Hashable] | None:
        if not (file := self.open(key)):
            return None
        with about(file.name), file.handle:
            return memoryview(file.handle.read()), file.identity

    def children(self, key: str) -> list[str]:
        with about(self.place(key)), suppress(NotADirectoryError, FileNotFoundError):
            return sorted(os.listdir(os.path.join(self._path, key)))
        return []
