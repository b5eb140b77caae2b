"""The objects of an open file, by their paths."""

import copyreg
import os
import re
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import h5py
import numpy as np

from tensorcli.core.files import File, OnlyHere
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, open_to_read, translated

MOST_OPEN_DATASETS = 16


def identity(id: Any) -> Hashable:
    """Equal for two names of one object. Unlike its id, this does not keep the object open."""
    status = h5py.h5g.get_objinfo(id)
    return status.fileno, status.objno


def _stored(path: str) -> bytes:
    """Old files have names that are not UTF-8. They keep their bytes, as file names do."""
    return path.encode(errors="surrogateescape")


class Links:
    """The objects of a file by their paths. In a dataset of references, as a MATLAB cell is, each has its number."""

    def __init__(self, root: h5py.File) -> None:
        self.root = root

    def has(self, path: str) -> bool:
        return self._has_link(path) or self._referenced(path) is not None

    def is_hard(self, path: str) -> bool:
        return self._has_link(path) and self.root.id.links.get_info(_stored(path)).type == h5py.h5l.TYPE_HARD

    def get(self, path: str) -> Any:
        """The object at a path, or None if a link leads nowhere."""
        try:
            return self.root[_stored(path)]
        except LIBRARY_ERRORS:
            with translated():
                if self.is_hard(path):
                    raise
            return self._referenced(path)

    def _has_link(self, path: str) -> bool:
        try:
            return path == "/" or bool(self.root.id.links.exists(_stored(path)))
        except LIBRARY_ERRORS:
            return False

    def _referenced(self, path: str) -> Any:
        above, _, last = path.rpartition("/")
        if not above or not re.search(r"/\d+(/|$)", path):
            return None
        parent = self.get(above)
        with suppress(*LIBRARY_ERRORS):
            if isinstance(parent, h5py.Group):
                return parent[_stored(last)]
            if isinstance(parent, h5py.Dataset) and parent.dtype == h5py.ref_dtype:
                return self.root[parent[np.unravel_index(int(last), parent.shape)]]
        return None


class Datasets(Links):
    """Each open dataset takes memory, and a file may have thousands, so only those last used stay open."""

    def __init__(self, root: h5py.File) -> None:
        super().__init__(root)
        self.opened = lru_cache(MOST_OPEN_DATASETS)(Links(root).get)


def own_file(root: h5py.File) -> File:
    """The file that the library has open, even if another has taken its path since."""
    return File(open(os.dup(root.id.get_vfd_handle()), "rb", buffering=0), root.filename, root.filename)


def _by_file(datasets: Datasets) -> tuple[Any, ...]:
    """They go to another machine as their file."""
    if datasets.root.driver != "sec2":
        raise OnlyHere
    return _reopened, (own_file(datasets.root),)


def _reopened(file: File) -> Datasets:
    import hdf5plugin  # noqa: F401 - importing it registers its filters

    return Datasets(open_to_read(file))


copyreg.pickle(Datasets, _by_file)
