"""HDF5's commonest filters, done here to run on the worker threads: h5py runs one call at a time."""

import zlib
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from tensorcli.core.arrays import Array
from tensorcli.core.layout import as_bytes, row_major
from tensorcli.formats.packing import Packing

SHUFFLE, DEFLATE, ZSTD = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE, 32015
PIPELINES = ((), (DEFLATE,), (SHUFFLE, DEFLATE), (ZSTD,), (SHUFFLE, ZSTD))


def storage_for(packing: Packing, compress: bool) -> dict[str, Any]:
    """As keywords of `create_dataset`."""
    if packing.codec == "none":
        return {}
    if packing.codec in ("", "gzip"):
        deflated = {"compression": "gzip", "compression_opts": packing.level, "shuffle": True}
        return deflated if packing.codec or compress else {}
    import hdf5plugin

    if packing.codec == "bitshuffle":  # its LZ4 has no levels
        return dict(
            hdf5plugin.Bitshuffle(cname="zstd", clevel=packing.level) if packing.level else hdf5plugin.Bitshuffle()
        )
    return {**(hdf5plugin.Zstd(packing.level or 1) if packing.codec == "zstd" else hdf5plugin.LZ4()), "shuffle": True}


def decode(data: bytes, filters: Sequence[int], nbytes: int, itemsize: int) -> Array | None:
    """A chunk's bytes, or None if they are not what the filters should give."""
    if DEFLATE in filters:
        try:
            data = isal_zlib.decompress(data, bufsize=nbytes)
        except isal_zlib.IsalError:
            return None
    elif ZSTD in filters:
        from compression import zstd

        try:
            data = zstd.ZstdDecompressor().decompress(data, nbytes + 1)
        except zstd.ZstdError:
            return None
    if len(data) != nbytes:
        return None
    flat = np.frombuffer(data, np.uint8)
    return row_major(np, flat.reshape(itemsize, -1).T).reshape(-1) if SHUFFLE in filters else flat


def encode(chunk: Array, filters: Sequence[int], level: int | None = None) -> bytes:
    """Unless a level is asked for, deflate is isal's 1, which is about as small as zlib's 4."""
    flat = np.frombuffer(as_bytes(chunk), np.uint8)
    if SHUFFLE in filters:
        flat = row_major(np, flat.reshape(chunk.size, -1).T)
    if ZSTD in filters:
        from compression import zstd

        return zstd.compress(as_bytes(flat), min(level or 1, 22))
    if DEFLATE in filters:
        return bytes(isal_zlib.compress(flat, 1) if level is None else zlib.compress(as_bytes(flat), level))
    return bytes(flat)
