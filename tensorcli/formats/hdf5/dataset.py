"""An HDF5 dataset as a Tensor, read in the fastest way that its storage allows."""

import copyreg
import os
from itertools import product
from math import prod
from typing import Any

import h5py
import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, DType, NotNumeric
from tensorcli.core.errors import Error, about, listing
from tensorcli.core.files import File, OnlyHere
from tensorcli.core.raw import Raw
from tensorcli.core.regions import Region, as_index, checked_shape, overlap, shape_of
from tensorcli.core.tensor import Array, Tensor
from tensorcli.formats.hdf5 import codec
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, open_file, translated
from tensorcli.formats.hdf5.virtual import require_sources
from tensorcli.formats.npy import fields_of

# Below this, a chunk costs more in Python calls than the library takes to decode it.
SMALL_CHUNK_BYTES = 8 << 10
COMPLEX_FIELDS = [("r", "i"), ("real", "imag"), ("real", "img"), ("re", "im")]


def stored_dtype(dataset: h5py.Dataset) -> DType:
    try:
        dtype: DType = dataset.dtype
    except LIBRARY_ERRORS:
        raise NotNumeric("has a type that NumPy lacks") from None
    return dtype


def is_complex(dtype: DType) -> bool:
    return tuple(name.lower() for name in dtype.names or ()) in COMPLEX_FIELDS and dtype[0].kind in "iuf"


def field_names(dataset: h5py.Dataset) -> list[str]:
    """The fields of a table; one empty name for any other dataset."""
    try:
        dtype = stored_dtype(dataset)
    except NotNumeric:
        return [""]
    return [""] if is_complex(dtype) else list(fields_of(dtype))


def filters_of(dataset: h5py.Dataset) -> dict[int, str]:
    plist = dataset.id.get_create_plist()
    filters = map(plist.get_filter, range(plist.get_nfilters()))
    return {number: name.decode(errors="replace") for number, _, _, name in filters}


def open_dataset(dataset: h5py.Dataset, field: str, file: File, name: str) -> Tensor:
    stored = stored_dtype(dataset)
    if dataset.shape is None:
        raise NotNumeric("has a null dataspace: no shape and no values")
    if field or not is_complex(stored):
        _require_numbers(fields_of(stored)[field][0].base if field else stored.base)
    filters = _readable_filters(dataset)
    # Bytes can be taken as they lie only if the type is the plain one: not bfloat16, VAX or 12 bits in 16.
    plain = stored.kind in "biufc" and dataset.id.get_type() == h5py.h5t.py_create(stored, logical=True)
    has_large_chunks = dataset.chunks and prod(dataset.chunks) * stored.itemsize >= SMALL_CHUNK_BYTES
    if plain and has_large_chunks and tuple(filters) in codec.PIPELINES:
        return ByChunks(dataset, name, tuple(filters))
    is_contiguous = not (dataset.chunks or dataset.external or dataset.is_virtual)
    offset = dataset.id.get_offset() if plain and is_contiguous else None
    if offset is not None and dataset.id.get_storage_size() == dataset.nbytes > 0:
        return Raw(_file_of(dataset, file), offset, checked_shape(dataset.shape), stored)
    return ByLibrary(dataset, name, field)


def _readable_filters(dataset: h5py.Dataset) -> dict[int, str]:
    for source in require_sources(dataset) if dataset.is_virtual else [dataset]:
        require_filters(filters_of(source))
    return filters_of(dataset)


def _require_numbers(dtype: DType) -> None:
    if h5py.check_string_dtype(dtype):
        raise NotNumeric("holds text, not numbers that tensorcli reads")
    if h5py.check_vlen_dtype(dtype):
        raise NotNumeric("holds rows of unequal length")
    if dtype.kind == "O":
        raise NotNumeric("holds references to other objects")
    if dtype.names:
        raise NotNumeric(f"holds records; name one of the fields {listing(fields_of(dtype))}")
    dtypes.native(dtype)


def require_filters(filters: dict[int, str]) -> None:
    for number, name in filters.items():
        if not h5py.h5z.filter_avail(number):
            import hdf5plugin  # noqa: F401 - importing it registers its filters

            if not h5py.h5z.filter_avail(number):
                raise Error(f"is compressed with filter {number} ({name or 'unnamed'}), which hdf5plugin does not have")


def _file_of(dataset: h5py.Dataset, file: File) -> File:
    """The file that holds a dataset's bytes: ours, unless a link led elsewhere or the path was replaced since."""
    own = _own_file(dataset) if dataset.file.driver == "sec2" else file
    return file if os.path.samestat(os.fstat(own.fd), os.fstat(file.fd)) else own


def _own_file(dataset: h5py.Dataset) -> File:
    fd, path = os.dup(dataset.file.id.get_vfd_handle()), dataset.file.filename
    return File(open(fd, "rb", buffering=0), path, path)


def _by_address(dataset: h5py.Dataset) -> tuple[Any, ...]:
    """A dataset goes to another machine as its file and its name."""
    if dataset.file.driver != "sec2":
        raise OnlyHere
    return _reopened, (_own_file(dataset), dataset.name)


def _reopened(file: File, name: str) -> h5py.Dataset:
    _readable_filters(dataset := open_file(file, "r")[name])
    return dataset


copyreg.pickle(h5py.Dataset, _by_address)


class ByLibrary(Tensor):
    """Read through h5py, which knows every filter and type."""

    def __init__(self, dataset: h5py.Dataset, name: str, field: str = "") -> None:
        self._dataset, self._name, self._path = dataset, name, field.split("/") if field else []
        stored = fields_of(dataset.dtype)[field][0] if field else dataset.dtype
        self.shape = checked_shape(dataset.shape + stored.shape)
        self.dtype = np.result_type(stored[0], np.complex64) if stored.names else dtypes.native(stored.base)
        self.order, self.chunks = tuple(range(len(self.shape))), dataset.chunks and dataset.chunks + stored.shape

    def read(self, region: Region) -> Array:
        if 0 in shape_of(region):
            return np.empty(shape_of(region), self.dtype)
        rank = len(self._dataset.shape)
        with about(self._name), translated():
            source = self._dataset.fields(self._path[:1]) if self._path else self._dataset
            block: Array = np.asarray(source[as_index(region[:rank]) or ...])
        for field in self._path:
            block = block[field]
        if block.dtype.names:
            parts, block = block, np.empty(block.shape, self.dtype)
            block.real, block.imag = (parts[name] for name in parts.dtype.names)
        return _native(block[(..., *as_index(region[rank:]))], self.dtype)


class ByChunks(ByLibrary):
    def __init__(self, dataset: h5py.Dataset, name: str, filters: tuple[int, ...]) -> None:
        super().__init__(dataset, name)
        self._filters, self._stored, self._chunk = filters, dataset.dtype, dataset.chunks

    def read(self, region: Region) -> Array:
        met = list(product(*map(_chunks_met, region, self._chunk, strict=True)))
        if len(met) == 1:
            return self._part(region, *zip(*met[0], strict=True))
        block = np.empty(shape_of(region), self.dtype, "F" if self._chunk[-1] < 16 < self._chunk[0] else "C")
        for origin, outer, inner in (zip(*axes, strict=True) for axes in met):
            block[outer] = self._part(region, origin, outer, inner)
        return block

    def _part(
        self, region: Region, origin: tuple[int, ...], outer: tuple[slice, ...], inner: tuple[slice, ...]
    ) -> Array:
        itemsize = self._stored.itemsize
        try:
            skipped, data = self._dataset.id.read_direct_chunk(origin)
        except (*LIBRARY_ERRORS, MemoryError, SystemError):  # h5py takes any size for a chunk that is not there
            flat = None
        else:
            filters = [number for bit, number in enumerate(self._filters) if not skipped >> bit & 1]
            flat = codec.decode(data, filters, prod(self._chunk) * itemsize, itemsize)
        if flat is None:  # never written, or damaged: the library gives the fill value or the error
            return super().read(tuple(axis[cut] for axis, cut in zip(region, outer, strict=True)))
        return _native(flat.view(self._stored).reshape(self._chunk)[inner], self.dtype)


def _chunks_met(positions: range, length: int) -> list[tuple[int, slice, slice]]:
    """Each chunk that holds some of the positions: its start, which of them it holds, and where."""
    if not positions or positions.step >= length:
        starts = [position // length * length for position in positions]
    else:
        starts = list(range(positions[0] // length * length, positions[-1] + 1, length))
    return [(start, *overlap(positions, start, start + length)) for start in starts]


def _native(block: Array, dtype: DType) -> Array:
    return block.view(np.uint8) != 0 if dtype == BOOL else block.astype(dtype, copy=False).view(dtype)
