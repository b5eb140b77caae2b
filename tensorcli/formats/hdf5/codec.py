"""HDF5's shuffle and deflate filters, done here to run on the worker threads: h5py runs one call at a time."""

from collections.abc import Sequence

import h5py
import numpy as np
from isal import isal_zlib

from tensorcli.core.arrays import Array
from tensorcli.core.layout import as_bytes, row_major

SHUFFLE, DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
PIPELINES = ((), (DEFLATE,), (SHUFFLE, DEFLATE))
LEVEL = 1  # of isal's 0 to 3; about as small as zlib's 4


def decode(data: bytes, filters: Sequence[int], nbytes: int, itemsize: int) -> Array | None:
    """A chunk's bytes, or None if they are not what the filters should give."""
    if DEFLATE in filters:
        try:
            data = isal_zlib.decompress(data, bufsize=nbytes)
        except isal_zlib.IsalError:
            return None
    if len(data) != nbytes:
        return None
    flat = np.frombuffer(data, np.uint8)
    return row_major(np, flat.reshape(itemsize, -1).T).reshape(-1) if SHUFFLE in filters else flat


def encode(chunk: Array, filters: Sequence[int] = (SHUFFLE, DEFLATE)) -> bytes:
    flat = np.frombuffer(as_bytes(chunk), np.uint8)
    if SHUFFLE in filters:
        flat = row_major(np, flat.reshape(chunk.size, -1).T)
    return bytes(isal_zlib.compress(flat, LEVEL) if DEFLATE in filters else flat)
