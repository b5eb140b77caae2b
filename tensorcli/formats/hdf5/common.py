"""Opening HDF5 files, reading attributes, and turning the library's failures into messages."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from tensorcli.core import system
from tensorcli.core.errors import Error, Locked
from tensorcli.core.files import File, Readable

LIBRARY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError)
# Tasks read whole chunks once, so the library's caches, of 8 MB for each dataset and 32 MB for each file, gain nothing.
CHUNK_CACHE = {"rdcc_nbytes": 1 << 20, "rdcc_nslots": 521}
METADATA_CACHE_BYTES = 1 << 20

KNOWN_CAUSES = {
    "truncated file": "is cut short: it is smaller than its header says",
    "already open for write": "is being written by another program, or one that crashed (h5clear -s clears the mark)",
    "external raw data file": "keeps its values in an external file that is missing",
    "inflate() failed": "is damaged: a chunk does not decompress",
    "filter returned failure": "is damaged: a chunk does not decompress, or its checksum does not match",
}


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except LIBRARY_ERRORS as error:
        text = str(error.args[-1] if error.args else error)
        if "unable to lock" in text or "already open for read-only" in text:
            raise Locked from error
        if cause := next((cause for sign, cause in KNOWN_CAUSES.items() if sign in text), None):
            raise Error(cause) from error
        if number := re.search(r"errno = ([1-9]\d*)", text):
            raise Error(os.strerror(int(number[1]))) from error
        raise Error(f"HDF5 cannot handle it, so it may be cut short or damaged: {text}") from error


def open_file(
    file: Readable, mode: str, locking: bool = True, swmr: bool = False, track_order: bool = False
) -> h5py.File:
    with translated():
        if not file.path:
            root = h5py.File(file.handle, mode, track_order=track_order, **CHUNK_CACHE)
        else:
            usual = locking and system.has_locks(file.path)
            root = h5py.File(
                file.path, mode, locking=None if usual else False, swmr=swmr, track_order=track_order, **CHUNK_CACHE
            )
            if mode == "w":  # ext4 flushes a file that was truncated when it is next closed, so let that be now
                os.close(os.open(file.path, os.O_RDONLY))
        cache = root.id.get_mdc_config()
        cache.set_initial_size, cache.initial_size = True, METADATA_CACHE_BYTES
        cache.min_size = cache.max_size = METADATA_CACHE_BYTES
        root.id.set_mdc_config(cache)
        return root


def open_to_read(file: Readable) -> h5py.File:
    """A file whose writer has switched on single-writer, multiple-reader mode opens only in that mode."""
    try:
        return open_file(file, "r")
    except Error as error:
        if "already open for write" not in str(error.__cause__):
            raise
        try:
            return open_file(file, "r", swmr=True)
        except Error:
            raise error from None


def open_path(path: str) -> h5py.File:
    return open_to_read(File(open(path, "rb", buffering=0), path, path))


def attribute(item: Any, name: str) -> Any:
    """An attribute as people mean it: text as str, and a list of one as its element. None if it is absent."""
    if not h5py.h5a.exists(item.id, name.encode()):
        return None
    value = item.attrs[name]
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def attributes(item: Any) -> dict[str, Any]:
    """All attributes, with None for those that mean nothing outside their file."""
    found = dict[str, Any]()
    for name in item.attrs:
        try:
            bound = item.attrs.get_id(name).get_type().detect_class(h5py.h5t.REFERENCE)
            found[name] = None if bound else item.attrs[name]
        except LIBRARY_ERRORS:
            found[name] = None
    return found


def copy_attribute(source: Any, target: Any, name: str) -> None:
    old = source.attrs.get_id(name)
    kind = old.get_type().copy()
    if old.dtype.hasobject or old.shape is None:
        target.attrs.create(name, source.attrs[name], dtype=h5py.Datatype(kind))
        return
    # As bytes: converting a string that fills its width would cut off its last character.
    old.read(data := np.empty(old.shape, f"V{kind.get_size()}"), mtype=kind)
    h5py.h5a.create(target.id, old.name, kind, old.get_space()).write(data, mtype=kind)


def has_fill_in_heap(id: Any) -> bool:
    """The library's copy of such a dataset still points into the old file's heap, and so is damaged."""
    if (
        not isinstance(id, h5py.h5d.DatasetID)
        or id.get_create_plist().fill_value_defined() != h5py.h5d.FILL_VALUE_USER_DEFINED
    ):
        return False
    return bool(id.dtype.hasobject)
