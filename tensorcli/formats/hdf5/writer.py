"""Write HDF5. The library lays out the file, and the workers write or compress the values themselves."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from math import prod
from typing import Any

import h5py
import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Locked, about, listing
from tensorcli.core.files import File
from tensorcli.core.layout import padded
from tensorcli.core.names import Names
from tensorcli.core.raw import RawFile
from tensorcli.core.regions import Region, Shape, as_index
from tensorcli.core.tensor import Sink
from tensorcli.core.workspace import Workspace
from tensorcli.formats.base import Reader, Writer
from tensorcli.formats.chunks import ChunkSink
from tensorcli.formats.hdf5 import anndata_rules, codec, compaction, matlab, netcdf4, tenx_rules, update
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, open_file, translated
from tensorcli.formats.hdf5.dataset import filters_of
from tensorcli.formats.hdf5.groups import is_nullable, neighbours, sparse_members
from tensorcli.formats.hdf5.likeness import Likeness, copy_values, whole_of
from tensorcli.formats.hdf5.links import identity
from tensorcli.formats.hdf5.reader import Hdf5Reader, full_name, is_anndata
from tensorcli.formats.hdf5.references import Ties
from tensorcli.formats.packing import Packing
from tensorcli.formats.registry import is_hdf5


class Hdf5Writer(Writer):
    default_name = "/data"
    holds_sparse = compresses = declares_missing = takes_chunks = holds_names = True
    is_netcdf = False
    own_formats: tuple[str, ...] = ("HDF5", "AnnData")

    def __init__(self, file: File, workspace: Workspace, compress: bool) -> None:
        super().__init__(file, workspace, compress)
        self.root = open_file(
            file, "w", locking=False, track_order=self.is_netcdf
        )  # nothing else knows the temporary file
        self.shapes: dict[str, Shape] = {}  # of each tensor, as it is stored
        self.names: dict[str, Names] = {}
        self._sparse: set[str] = set()
        self._carried: list[str] = []  # copied as they are
        self._copied: dict[str, str] = {}  # all that has come from a file of this format
        self._held: h5py.File | None = None  # an old file that is to be changed in place
        self._awaited: set[str] = set()  # the members of sparse tensors, until they are started

    @classmethod
    def chunks_for(cls, shape: Shape, dtype: DType, packing: Packing, compress: bool, is_part: bool) -> Shape | None:
        chunk = packing.chunk(shape, dtype, is_part)
        is_asked_for = (
            compress or packing.codec not in ("", "none") or (len(packing.chunks) == len(shape) and not is_part)
        )
        return chunk if is_asked_for and shape and 0 not in shape else None

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        chunk = self.chunks_for(shape, dtype, self.packing, self.compress, name in self._awaited)
        if name in self._awaited:
            self._awaited.remove(name)
        else:
            self._claim(name, shape)
        nbytes = prod(shape) * dtype.itemsize
        with translated():
            if chunk:
                storage = codec.storage_for(self.packing, self.compress)
                dataset = self.root.create_dataset(name, shape, dtype, chunks=chunk, **storage)
                return _Chunks(dataset, self.file.name, self.packing.level)
            self.file.require_space(nbytes)
            plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            plist.set_obj_track_times(False)
            # The high-level call ignores these settings for a scalar.
            kind, space = h5py.h5t.py_create(dtype, logical=True), h5py.h5s.create_simple(shape)
            self.root[name] = dataset = h5py.Dataset(h5py.h5d.create(self.root.id, None, kind, space, plist))
            offset = dataset.id.get_offset() if nbytes else 0
        self.file.reserve(offset, nbytes)
        return RawFile(self.file, offset, shape, dtype)

    def sparse(self, name: str, shape: Shape) -> tuple[str, str, str]:
        self._claim(name, (prod(shape[:-1]), shape[-1]))
        with translated():
            attributes = self.root.create_group(name).attrs
            attributes.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": self.shapes[name]})
            if len(shape) == 3:
                attributes["dense_shape"] = shape
        members = f"{name}/indptr", f"{name}/indices", f"{name}/data"
        self._sparse.add(name)
        self._awaited.update(members)
        return members

    def _claim(self, name: str, shape: Shape) -> None:
        parents = (name[:end] for end, mark in enumerate(name) if mark == "/")
        if any(parent in self.shapes and parent not in self._sparse for parent in parents) or name in self.root:
            raise Error("one output would lie inside another; give them separate names")
        self.shapes[name] = shape

    def describe(self, name: str, attributes: Mapping[str, Any]) -> list[str]:
        if (name or "/") not in self.root:
            return list(attributes)
        own, left_out = self.root[name or "/"].attrs, []
        for key, value in attributes.items():
            if value is not None and key not in own:
                with suppress(*LIBRARY_ERRORS):
                    own[key] = value
                    continue
            left_out.append(key)
        return left_out

    def label(self, name: str, names: Names) -> None:
        self.names[name] = names
        for coordinate in names.coordinates:
            if self.is_netcdf or coordinate.name in names.axes:
                coordinate.column.load()

    @classmethod
    def carries(cls, reader: Reader) -> bool:
        return isinstance(reader, Hdf5Reader) and reader.format in cls.own_formats

    @classmethod
    def whole_of(cls, reader: Reader, name: str, is_unread: bool) -> str | None:
        assert isinstance(reader, Hdf5Reader)
        with translated():
            return None if cls.is_netcdf else whole_of(reader.links, name, is_unread)

    def carry(self, reader: Reader, source: str, name: str) -> None:
        assert isinstance(reader, Hdf5Reader)
        with translated():
            if reader.links.get(source) is not None or not reader.links.has(source):  # else it is a link to nothing
                copy_values(reader.links.root, source, self.root, name)
                self._carried.append(name)

    def complete_from(self, reader: Reader, names: Mapping[str, str]) -> None:
        assert isinstance(reader, Hdf5Reader)
        self._copied = {name: name for name in names.values()}
        with translated():
            (likeness := Likeness(reader.links.root, self.root, names, self._carried)).complete()
        self.names = {name: own for name, own in self.names.items() if name in likeness.lack_scales}

    def stand_alone(self) -> None:
        if self.names:
            with translated(), open_file(self.file, "r+", locking=False) as root:
                self._attach_scales(root)

    def _attach_scales(self, root: h5py.File) -> None:
        """This comes last, since a scale is tied to its dataset by addresses in the file."""
        from tensorcli.formats.hdf5 import scales

        for name, names in self.names.items():
            if isinstance(dataset := root[name], h5py.Dataset) and dataset.ndim == len(names.axes):
                scales.attach(dataset, names, self.is_netcdf)

    def declare_missing(self, name: str) -> None:
        with translated():
            self.root[name].attrs["_FillValue"] = self.root[name].dtype.type(np.nan)

    def close(self) -> None:
        with translated():
            self.root.close()

    def abandon(self) -> None:
        for root in (self.root, self._held):
            with suppress(*LIBRARY_ERRORS):
                if root is not None:
                    root.close()

    @classmethod
    def full_name(cls, name: str) -> str:
        return full_name(name).removesuffix("/")

    @classmethod
    def clashes(cls, old: File, names: list[str]) -> list[str] | None:
        if not is_hdf5(old):
            return None
        with open_file(old, "r") as root, translated():
            if matlab.is_matlab_file(old) or netcdf4.is_netcdf_file(root, ""):
                raise Error("is a MATLAB or netCDF file, which tensorcli does not write to")
            if (layout := sparse_members(root)) and {name[1:] for name in names} & (own := {*layout[1], "shape"}):
                if others := sorted(set(root) - own):
                    raise Error(f"is a sparse matrix as a whole, and replacing that would lose {listing(others)}")
                return None
            return [name for name in names if _is_taken(root, name)]

    def check_addition(self, old: File) -> None:
        with open_file(old, "r") as root, translated(), self._new_tensors() as new:
            if is_anndata(root):
                anndata_rules.require_fit(root, self.shapes, self._sparse, self.replaced_group)
                anndata_rules.require_same_labels(root, self.names)
            tenx_rules.require_fit(root, self.shapes, self.replaced_group)
            ties = Ties(root)
            if self._is_replaced_group(root):
                update.require_unused(ties, root[self.replaced_group], self.replaced_group)
                return
            places: dict[Any, str] = {}
            for name in self.shapes:
                if (other := places.setdefault(_place(root, name), name)) != name:
                    raise Error(f"{other} and {name} are two names for one tensor, and cannot take two results")
                if _is_taken(root, name):
                    update.require_replaceable(ties, name, new[name], self.packing)

    def _new_tensors(self) -> AbstractContextManager[h5py.File]:
        return nullcontext(self.root) if self.root else open_file(self.file, "r", locking=False)

    def _is_replaced_group(self, root: h5py.File) -> bool:
        return (
            bool(self.replaced_group) and _holder(root, self.replaced_group) is not None and self.replaced_group in root
        )

    def merge(self, old: File, merged: File) -> None:
        merged.require_space(old.size + self.file.size)
        replaces = self.replaced_group or self.clashes(old, list(self.shapes))
        if not (replaces and compaction.compacted(old, merged)):
            merged.copy_from(old, 0, old.size, 0)
        self._add_to(open_file(merged, "r+", locking=False))

    def open_in_place(self, old: File) -> Callable[[], None] | None:
        old.require_space(self.file.size)
        old.unlock()  # our lock gives way to the library's
        with suppress(Locked):  # others are reading it, and must go on seeing what they opened
            self._held = open_file(old, "r+")
            return partial(self._add_to, self._held)
        return None

    def _add_to(self, root: h5py.File) -> None:
        with translated(), root, self._new_tensors() as new:
            if self._is_replaced_group(root):
                update.remove(root, self.replaced_group)
            taken = [name for name in self.shapes if _is_taken(root, name)]
            alike = {name for name in taken if update.has_shape(root.get(name), update.tensor_shape(new[name]))}
            for name in (name for name in taken if name not in alike):
                update.remove(root, name)  # first, so that the new tensor can have its room
            updating = update.Update(self.file, new, root, self.workspace, self.packing)
            for name in self.shapes:
                if name in alike:
                    updating.replace(name, new[name], self.keeps_encoding)
                elif name not in root:  # else it came with the sparse matrix that it lies beside
                    root.copy(new[name], name)
                if is_anndata(root):
                    anndata_rules.mark(root, name)
            for name in self._carried:
                if root.get(name, getlink=True) is not None:
                    update.remove(root, name)
                copy_values(new, name, root, name)
            added = {
                name
                for name in self._copied
                if name in self.shapes or name in self._carried or (name or "/") not in root
            }
            Likeness(new, root, self._copied, self._carried).complete(described=added)
            if self.names and not is_anndata(root):
                self._attach_scales(root)
            groups = {name[:end] or "/" for name in self.shapes for end, mark in enumerate(name) if mark == "/"}
            for old, own in ((root[group].attrs, new[group].attrs) for group in groups):
                kept = () if self.renews_attributes and not is_anndata(root) else old
                for key in set(own) - {*kept, *anndata_rules.ENCODING}:
                    old[key] = own[key]


def _holder(root: h5py.File, name: str) -> h5py.Group | None:
    """The group that is to hold a name, if it exists yet. Refuses one that could only be had by harming something."""
    group, parts = root, name.strip("/").split("/")
    for depth, part in enumerate(parts[:-1], 1):
        if group.get(part, getlink=True) is None:
            return None
        path, group = "/" + "/".join(parts[:depth]), group.get(part)
        is_one_tensor = isinstance(group, h5py.Group) and (sparse_members(group) or is_nullable(group))
        if not isinstance(group, h5py.Group) or (
            is_one_tensor and parts[depth] in {"shape", *group} - {*neighbours(group)}
        ):
            raise Error(f"{path} is not a group, so it cannot hold {name}")
        if group.file != root:
            raise Error(f"{path} is a link into {group.file.filename}; write to that file instead")
    return group


def _place(root: h5py.File, name: str) -> tuple[Any, str]:
    """Equal for two names that links make one: the last object on the way that exists, and the rest of the name."""
    start = name
    while start and root.get(start) is None:
        start = start.rpartition("/")[0]
    return identity(root[start or "/"].id), name[len(start) :]


def _is_taken(root: h5py.File, name: str) -> bool:
    """Whether a tensor has this name."""
    group, last = _holder(root, name), name.rpartition("/")[2]
    if group is None or group.get(last, getlink=True) is None:
        return False
    item = group.get(last)
    if isinstance(item, h5py.Group) and len(item) and not sparse_members(item) and not is_nullable(item):
        raise Error(f"{name} is a group that holds other things; name a dataset in it")
    return True


class _Chunks(ChunkSink):
    def __init__(self, dataset: h5py.Dataset, name: str, level: int | None) -> None:
        super().__init__(dataset.shape, dataset.chunks)
        self._dataset, self._name, self._level, self._filters = dataset, name, level, tuple(filters_of(dataset))

    def encoded(self, region: Region, part: Array) -> tuple[Region, bytes | Array]:
        if self._filters not in codec.PIPELINES:  # the library's to do
            return region, part
        return region, codec.encode(padded(part, self.chunks), self._filters, self._level)

    def append(self, piece: list[tuple[Region, bytes | Array]]) -> None:
        with about(self._name), translated():
            for region, data in piece:
                if isinstance(data, bytes):
                    self._dataset.id.write_direct_chunk(tuple(axis.start for axis in region), data)
                else:
                    self._dataset[as_index(region)] = data
