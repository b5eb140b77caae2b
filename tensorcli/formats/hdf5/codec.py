"""HDF5's shuffle and deflate filters, done here to run on the worker threads: h5py runs one call at a time."""

from collections.abc import Sequence

import h5py
import numpy as np
from isal import isal_zlib

from tensorcli.core.tensor import Array, as_bytes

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
    return _unshuffled(flat.reshape(itemsize, -1)) if SHUFFLE in filters else flat


def _unshuffled(planes: Array) -> Array:
    # Shifting and joining pairs of planes is vectorised, and copying bytes at a stride is not.
    while len(planes) % 2 == 0 and planes.itemsize < 8:
        joined = planes[1::2].astype(f"<u{2 * planes.itemsize}")
        joined <<= 8 * planes.itemsize
        joined |= planes[::2]
        planes = joined
    return np.ascontiguousarray(planes.T).reshape(-1).view(np.uint8)


def encode(chunk: Array) -> bytes:
    flat = np.frombuffer(as_bytes(chunk), f"<u{min(chunk.itemsize, 8)}").reshape(chunk.size, -1).T
    planes = np.empty((len(flat), flat.itemsize, chunk.size), np.uint8)
    for byte in range(flat.itemsize):
        np.copyto(planes[:, byte], flat >> (8 * byte) if byte else flat, casting="unsafe")
    deflated: bytes = isal_zlib.compress(planes, LEVEL)
    return deflated
