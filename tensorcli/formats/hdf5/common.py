"""Opening HDF5 files, and turning the library's failures into messages."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from tensorcli.core.errors import Error
from tensorcli.core.files import File

LIBRARY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError)

KNOWN_CAUSES = {
    "truncated file": "is cut short: it is smaller than its header says",
    "unable to lock": "is locked by another program, which may be writing it",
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
        if cause := next((cause for sign, cause in KNOWN_CAUSES.items() if sign in text), None):
            raise Error(cause) from error
        if number := re.search(r"errno = ([1-9]\d*)", text):
            raise Error(os.strerror(int(number[1]))) from error
        raise Error(f"HDF5 cannot handle it, so it may be cut short or damaged: {text}") from error


def open_file(file: File, mode: str, locking: bool | None = None) -> h5py.File:
    with translated():
        return h5py.File(file.path, mode, locking=locking) if file.path else h5py.File(file.handle, mode)


def attribute(item: Any, name: str) -> Any:
    """An attribute as people mean it: text as str, and a list of one as its element. None if it is absent."""
    if name not in item.attrs:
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


def sparse_members(item: Any) -> tuple[bool, tuple[str, str, str]] | None:
    """For a group that is one sparse matrix: whether it is by rows, and its pointers, indices and values."""
    if not isinstance(item, h5py.Group):
        return None
    encoding = attribute(item, "encoding-type") or attribute(item, "h5sparse_format")
    members = "indptr", "indices", "data"
    if isinstance(encoding, str) and encoding.removesuffix("_matrix") in ("csr", "csc"):
        return encoding.startswith("csr"), members
    if "MATLAB_sparse" in item.attrs:
        return False, ("jc", "ir", "data")
    return (False, members) if all(name in item for name in (*members, "shape")) else None  # 10x Genomics
