"""Chunks that are whole rows and have no filter are read as they lie, without the library and its lock."""

from functools import cached_property
from math import prod
from typing import Any

import h5py
import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.errors import about
from tensorcli.core.files import Bytes, Readable
from tensorcli.core.regions import enclosing_slab
from tensorcli.formats.hdf5.common import translated
from tensorcli.formats.hdf5.links import Datasets

# Listing so many takes about as long as starting does.
MOST_CHUNKS = 100_000


def lie_in_order(dataset: h5py.Dataset) -> bool:
    """Whether its chunks are all there, and one after another are the row-major tensor."""
    shape, chunk = dataset.shape, dataset.chunks
    cut = next((axis for axis, length in enumerate(chunk) if length > 1), len(chunk) - 1)
    count = -(-prod(shape) // prod(chunk))
    is_slab = chunk == enclosing_slab(chunk, shape) and (prod(shape[:cut]) == 1 or not shape[cut] % chunk[cut])
    is_listed_right = dataset.maxshape[1:] == shape[1:]  # HDF5 2.0 gives wrong places if a later axis can grow
    return bool(is_slab and is_listed_right and 0 < count <= MOST_CHUNKS and dataset.id.get_num_chunks() == count)


class ChunkBytes(Bytes):
    def __init__(self, datasets: Datasets, path: str, name: str, file: Readable) -> None:
        self._datasets, self._path, self.name, self._file = datasets, path, name, file

    @cached_property
    def _runs(self) -> tuple[Array, Array]:
        """Where each stretch of neighbouring chunks starts in the tensor, and in the file."""
        dataset, found = self._datasets.opened(self._path), list[Any]()
        with about(self.name), translated():
            dataset.id.chunk_iter(found.append)
        offsets = np.array([it.byte_offset for it in sorted(found)])
        nbytes = prod(dataset.chunks) * dataset.dtype.itemsize
        firsts = np.flatnonzero(np.diff(offsets, prepend=-nbytes - 1) != nbytes)
        return np.append(firsts, len(offsets)) * nbytes, offsets[firsts]

    def read_into(self, buffer: memoryview, offset: int) -> None:
        starts, offsets = self._runs
        at = int(starts.searchsorted(offset, "right")) - 1
        while buffer:
            length = min(len(buffer), int(starts[at + 1]) - offset)
            self._file.read_into(buffer[:length], int(offsets[at] - starts[at]) + offset)
            buffer, offset, at = buffer[length:], offset + length, at + 1
