"""An HDF5 dataset as a Tensor, read in the fastest way that its storage allows."""

import os
from collections.abc import Iterator
from functools import partial
from math import prod
from operator import mul
from typing import Any

import h5py
import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, DType, NoTensor, NotNumeric
from tensorcli.core.errors import Error, about, listing
from tensorcli.core.files import File, Readable
from tensorcli.core.raw import Raw
from tensorcli.core.regions import (
    Grid,
    Place,
    Region,
    Shape,
    as_index,
    checked_shape,
    grown,
    shape_of,
    whole,
)
from tensorcli.core.tensor import Tensor
from tensorcli.formats.chunks import assembled, chunks_met, native
from tensorcli.formats.hdf5 import codec
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, translated
from tensorcli.formats.hdf5.links import Datasets, own_file
from tensorcli.formats.hdf5.unfiltered import ChunkBytes, lie_in_order
from tensorcli.formats.hdf5.virtual import require_external, require_sources
from tensorcli.formats.npy import fields_of

# Below this, a chunk costs more in Python calls than the library takes to decode it.
SMALL_CHUNK_BYTES = 8 << 10
# The library takes kilobytes of memory for each chunk that one call touches.
MOST_CHUNKS = 1024
COMPLEX_FIELDS = [("r", "i"), ("real", "imag"), ("real", "img"), ("re", "im")]


def stored_dtype(dataset: h5py.Dataset) -> DType:
    try:
        dtype: DType = dataset.dtype
    except LIBRARY_ERRORS:
        raise NoTensor("has a type that NumPy lacks") from None
    return dtype


def is_complex(dtype: DType) -> bool:
    return tuple(name.lower() for name in dtype.names or ()) in COMPLEX_FIELDS and dtype[0].kind in "iuf"


def field_names(dataset: h5py.Dataset) -> list[str]:
    """The fields of a table; one empty name for any other dataset."""
    try:
        dtype = stored_dtype(dataset)
    except NoTensor:
        return [""]
    return [""] if is_complex(dtype) else list(fields_of(dtype))


def filters_of(dataset: h5py.Dataset) -> dict[int, str]:
    plist = dataset.id.get_create_plist()
    filters = map(plist.get_filter, range(plist.get_nfilters()))
    return {number: name.decode(errors="replace") for number, _, _, name in filters}


def is_plain(dataset: h5py.Dataset) -> bool:
    """Whether its bytes can be taken as they lie: not bfloat16, VAX or 12 bits in 16."""
    try:
        stored = stored_dtype(dataset)
    except NoTensor:
        return False
    return stored.kind in "biufc" and bool(dataset.id.get_type() == h5py.h5t.py_create(stored, logical=True))


def open_dataset(datasets: Datasets, path: str, field: str, file: Readable, name: str) -> Tensor:
    stored = stored_dtype(dataset := datasets.opened(path))
    if dataset.shape is None:
        raise NotNumeric("has a null dataspace: no shape and no values")
    if field or not is_complex(stored):
        _require_numbers(fields_of(stored)[field][0].base if field else stored.base)
    if file.is_remote and (dataset.is_virtual or dataset.external or dataset.file != datasets.root):
        raise NoTensor("takes its values from other files, which cannot be followed on a server; download them")
    filters, plain = filters_of(dataset), is_plain(dataset)
    has_large_chunks = dataset.chunks and prod(dataset.chunks) * stored.itemsize >= SMALL_CHUNK_BYTES
    is_settled = not (file.is_remote or datasets.root.swmr_mode)
    if plain and has_large_chunks and not filters and is_settled and lie_in_order(dataset):
        return Raw(ChunkBytes(datasets, path, name, _file_of(dataset, file)), 0, checked_shape(dataset.shape), stored)
    if plain and has_large_chunks and tuple(filters) in codec.PIPELINES:
        return ByChunks(datasets, path, name, tuple(filters), file)
    is_contiguous = not (dataset.chunks or dataset.external or dataset.is_virtual)
    offset = dataset.id.get_offset() if plain and is_contiguous else None
    if offset is not None and dataset.id.get_storage_size() == dataset.nbytes > 0:
        return Raw(_file_of(dataset, file), offset, checked_shape(dataset.shape), stored)
    return ByLibrary(datasets, path, name, field, file)


def require_readable(dataset: h5py.Dataset) -> Iterator[str]:
    """The path of each file that the values come from, if they are all there and can be decompressed."""
    for source in require_sources(dataset) if dataset.is_virtual else [dataset]:
        require_filters(filters_of(source))
        yield from require_external(source)
        yield from [(file := source.file).filename] * (file.driver == "sec2")


def _require_numbers(dtype: DType) -> None:
    if h5py.check_string_dtype(dtype):
        raise NotNumeric("holds text, not numbers that tensorcli reads")
    if h5py.check_vlen_dtype(dtype):
        raise NoTensor("holds rows of unequal length")
    if dtype.kind == "O":
        raise NotNumeric("holds references to other objects")
    if dtype.names:
        raise NoTensor(f"holds records; name one of the fields {listing(fields_of(dtype))}")
    dtypes.native(dtype)


def require_filters(filters: dict[int, str]) -> None:
    for number, name in filters.items():
        if not h5py.h5z.filter_avail(number):
            import hdf5plugin  # noqa: F401 - importing it registers its filters

            if not h5py.h5z.filter_avail(number):
                raise Error(f"is compressed with filter {number} ({name or 'unnamed'}), which hdf5plugin does not have")


def _file_of(dataset: h5py.Dataset, file: Readable) -> Readable:
    """The file that holds a dataset's bytes: ours, unless a link led elsewhere or the path was replaced since."""
    if (root := dataset.file).driver != "sec2" or not isinstance(file, File):
        return file
    return file if os.path.sameopenfile(root.id.get_vfd_handle(), file.fd) else own_file(root)


class ByLibrary(Tensor):
    """Read through h5py, which knows every filter and type."""

    def __init__(self, datasets: Datasets, path: str, name: str, field: str, file: Readable) -> None:
        self._datasets, self._link, self._name, self._path = datasets, path, name, field.split("/") if field else []
        dataset, self._remote = self._dataset, file if file.is_remote else None
        stored = fields_of(dataset.dtype)[field][0] if field else dataset.dtype
        self.shape = checked_shape(dataset.shape + stored.shape)
        self.dtype = np.result_type(stored[0], np.complex64) if stored.names else dtypes.native(stored.base)
        if _is_one_bit(dataset.id.get_type(), self._path):
            self.dtype = BOOL
        self.order, self.chunks = tuple(range(len(self.shape))), dataset.chunks and dataset.chunks + stored.shape

    @property
    def _dataset(self) -> h5py.Dataset:
        return self._datasets.opened(self._link)

    def read(self, region: Region) -> Array:
        """The library makes one call at a time, so what it will want from a server is fetched before."""
        if 0 in shape_of(region):
            return np.empty(shape_of(region), self.dtype)
        if not self._remote or not self.chunks:
            return self._read(region)
        with about(self._name), translated():
            chunk = (dataset := self._dataset).chunks
            origins = (
                tuple(map(mul, place, chunk, strict=True)) for place, *_ in chunks_met(region[: len(chunk)], chunk)
            )
            found = [it for it in map(dataset.id.get_chunk_info_by_coord, origins) if it.size]
        with self._remote.ahead([range(it.byte_offset, it.byte_offset + it.size) for it in found]):
            return self._read(region)

    def _read(self, region: Region) -> Array:
        shape = shape_of(region)
        if not self.chunks:
            return self._read_at_once(region)
        unit = tuple(min(len(axis), max(1, n // axis.step)) for axis, n in zip(region, self.chunks, strict=True))
        if (step := grown(unit, shape, MOST_CHUNKS * prod(unit), reversed(range(len(shape))))) == shape:
            return self._read_at_once(region)
        block = np.empty(shape, self.dtype)
        for part, place in zip(Grid(region, step), Grid(whole(shape), step), strict=True):
            block[as_index(place)] = self._read_at_once(part)
        return block

    def _read_at_once(self, region: Region) -> Array:
        with about(self._name), translated():
            dataset = self._dataset
            rank = dataset.ndim
            block = _selection(dataset, region[:rank], self._path[:1])
        for field in self._path:
            block = block[field]
        if block.dtype.names:
            parts, block = block, np.empty(block.shape, self.dtype)
            block.real, block.imag = (parts[name] for name in parts.dtype.names)
        return native(block[(..., *as_index(region[rank:]))], self.dtype)


def _is_one_bit(kind: Any, field: list[str]) -> bool:
    for name in field:
        kind = kind.get_member_type(kind.get_member_index(name.encode()))
    kind = kind.get_super() if isinstance(kind, h5py.h5t.TypeArrayID) else kind
    # h5py does not give the precision of a bit field, with which its description ends.
    return isinstance(kind, h5py.h5t.TypeBitfieldID) and kind.get_size() == 1 and kind.encode().endswith(b"\1\0")


def _selection(dataset: h5py.Dataset, region: Region, field: list[str]) -> Array:
    """PyTables and pandas store a bool as a field of one bit, which the library converts to nothing."""
    kind = dataset.id.get_type()
    if kind.detect_class(h5py.h5t.BITFIELD) and not dataset.dtype.hasobject:
        space, block = dataset.id.get_space(), np.empty(shape_of(region), dataset.dtype)
        if region:
            space.select_hyperslab(*zip(*((axis.start, len(axis), axis.step) for axis in region), strict=True))
        dataset.id.read(h5py.h5s.create_simple(shape_of(region)), space, block, kind)
        return block
    return np.asarray((dataset.fields(field) if field else dataset)[as_index(region) or ...])


class ByChunks(ByLibrary):
    """Decoded here, on many threads at once."""

    chunks: Shape

    def __init__(self, datasets: Datasets, path: str, name: str, filters: tuple[int, ...], file: Readable) -> None:
        super().__init__(datasets, path, name, "", file)
        self._filters, self._stored = filters, self._dataset.dtype

    def _read(self, region: Region) -> Array:
        return assembled(region, self.chunks, self.dtype, partial(map, self._chunk))

    def _chunk(self, place: Place) -> Array:
        origin, itemsize = tuple(map(mul, place, self.chunks, strict=True)), self._stored.itemsize
        try:
            skipped, data = self._dataset.id.read_direct_chunk(origin)
        except (*LIBRARY_ERRORS, MemoryError, SystemError):  # h5py takes any size for a chunk that is not there
            flat = None
        else:
            filters = [number for bit, number in enumerate(self._filters) if not skipped >> bit & 1]
            flat = codec.decode(data, filters, prod(self.chunks) * itemsize, itemsize)
        if flat is None:  # never written, or damaged: the library gives the fill value or the error
            ends = zip(origin, self.chunks, self.shape, strict=True)
            return self._read_at_once(tuple(range(start, min(size, start + length)) for start, length, size in ends))
        return flat.view(self._stored).reshape(self.chunks)
