"""Put a new tensor in the place of an old one, and keep what belongs to that."""

from contextlib import closing
from functools import partial
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5o, h5p, h5r, h5s, h5t

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, listing
from tensorcli.core.files import File
from tensorcli.core.layout import padded
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Grid, Region, Shape, as_index, grown, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import cf
from tensorcli.formats.hdf5 import codec, references
from tensorcli.formats.hdf5.common import attributes, copy_attribute
from tensorcli.formats.hdf5.dataset import (
    MOST_CHUNKS,
    SMALL_CHUNK_BYTES,
    filters_of,
    is_plain,
    open_dataset,
    require_filters,
)
from tensorcli.formats.hdf5.groups import STRUCTURAL, is_nullable, neighbours, sparse_members, sparse_shape
from tensorcli.formats.hdf5.links import Datasets, identity
from tensorcli.formats.hdf5.references import Ties
from tensorcli.formats.packing import Packing

# Deflate, shuffle, Fletcher-32, szip, bzip2, LZF, Blosc, LZ4, bitshuffle, Zstandard and Blosc2.
LOSSLESS = {1, 2, 3, 4, 307, 32000, 32001, 32004, 32008, 32015, 32026}
SZIP, BITSHUFFLE = 4, 32008
LARGE_ATTRIBUTE_BYTES = 60_000  # only the newer kind of object header can hold these


def tensor_shape(item: Any) -> Shape | None:
    """Of a dataset, a sparse matrix or a nullable column; None for any other group."""
    if isinstance(item, h5py.Dataset):
        shape: Shape | None = item.shape
        kind = item.id.get_type()
        return shape + kind.get_array_dims() if shape is not None and isinstance(kind, h5t.TypeArrayID) else shape
    if sparse_members(item) and "dense_shape" in item.attrs:
        return tuple(item.attrs["dense_shape"].tolist())
    return sparse_shape(item) if sparse_members(item) else item["values"].shape if is_nullable(item) else None


def has_shape(item: Any, shape: Shape | None) -> bool:
    return item is not None and tensor_shape(item) == shape


def require_replaceable(ties: Ties, name: str, new: Any, packing: Packing) -> None:
    """Refuse now what could only be done by losing something."""
    old = (root := ties.root).get(name)
    if old is None:  # a link that leads nowhere
        return None
    is_same_shape = tensor_shape(old) == tensor_shape(new)
    if sparse_members(old) and (others := neighbours(old)) and not (is_same_shape and sparse_members(new)):
        raise Error(f"{name} also holds {listing(others)}, which only a sparse matrix of its shape can keep")
    stays = is_same_shape and _fits_into(old, new, packing)
    if not stays and (reader := ties.virtual_readers.get(identity(old.id))):
        raise Error(f"{reader} takes its values from {name}, which must keep its shape and its dtype")
    if not is_same_shape:
        return require_unused(ties, old, name)
    if old.file != root:
        raise Error(f"{name} is a link into {old.file.filename}; write to that file instead")
    if isinstance(old, h5py.Dataset):
        if lossy := [label or str(number) for number, label in filters_of(old).items() if number not in LOSSLESS]:
            raise Error(
                f"{name} is stored with the filter {lossy[0]}, which may change the values; write to another name"
            )
        require_filters(filters_of(old))
        if SZIP in filters_of(old) and isinstance(new, h5py.Dataset) and new.dtype.kind == "c":
            raise Error(f"{name} is stored with szip, which cannot hold {new.dtype}; write to another name")
        if getattr(new, "shape", None) != old.shape and (old.is_scale or "DIMENSION_LIST" in old.attrs):
            other = "a sparse matrix" if sparse_members(new) else "a dataset with more axes"
            raise Error(f"{name} has dimension scales, which {other} cannot keep; write to another name")
    if not stays:
        for path, _ in ties.referrers({identity(old.id)}, h5r.RegionReference):
            raise Error(
                f"{path} refers to a region of {name}, which a change of type would break; keep it with --dtype"
            )
    return None


def require_unused(ties: Ties, old: Any, name: str) -> None:
    """Nothing that stays may refer to what goes. A dataset's own scales do, and are detached."""
    root = ties.root
    if old.file != root or isinstance(root.get(name, getlink=True), h5py.SoftLink) or h5o.get_info(old.id).rc > 1:
        return  # only this name for it goes
    gone = {identity(item.id) for item in _with_contents(old)}
    for path, holder in ties.referrers(gone):
        if not f"{path}/".startswith(f"{name}/") and holder.name != b"REFERENCE_LIST":
            raise Error(f"{path} refers to {name}, which only a tensor of the same shape can replace")


def _with_contents(item: Any) -> list[Any]:
    return [item] if isinstance(item, h5py.Dataset) else [item[name] for name in references.objects(item)]


def remove(root: h5py.File, name: str) -> None:
    old = root.get(name) if isinstance(root.get(name, getlink=True), h5py.HardLink) else None
    for item in _with_contents(old) if old is not None and h5o.get_info(old.id).rc == 1 else ():
        for axis in item.dims if isinstance(item, h5py.Dataset) and "DIMENSION_LIST" in item.attrs else ():
            for scale in axis.values():
                axis.detach_scale(scale)
    del root[name]


def _fits_into(old: Any, new: Any, packing: Packing) -> bool:
    """Whether the old object can stay, so that all which points to it does."""
    if not isinstance(old, h5py.Dataset) or not isinstance(new, h5py.Dataset):
        return bool(sparse_members(old) and sparse_members(new))
    is_own = is_plain(old) and not old.external and not old.is_virtual
    is_repacked = (packing.chunks or packing.codec) and (old.chunks, filters_of(old)) != (new.chunks, filters_of(new))
    return is_own and not is_repacked and old.dtype.name == new.dtype.name and bool(filters_of(old) or not new.chunks)


class Update:
    """From the file of a command's new tensors to a file that holds old ones."""

    def __init__(
        self, source: File, new_root: h5py.File, root: h5py.File, workspace: Workspace, packing: Packing
    ) -> None:
        """A tensor stays stored as it was, but for what `packing` asks."""
        self._source, self._root, self._workspace, self._packing = source, root, workspace, packing
        self._datasets, self._ties = Datasets(new_root), Ties(root)

    def replace(self, name: str, new: Any, keeps_encoding: bool) -> None:
        """The two have one shape."""
        old = self._root[name]
        keeps_encoding = keeps_encoding and getattr(old, "dtype", None) == getattr(new, "dtype", None)
        keeps_encoding = keeps_encoding and not any(key in new.attrs for key in cf.ENCODING)
        stale = (*STRUCTURAL, *(() if keeps_encoding else cf.ENCODING), *["shape"] * bool(sparse_members(old)))
        stays = _fits_into(old, new, self._packing)
        kept = old if stays else self._root.create_group(None) if sparse_members(new) else self._created_like(old, new)
        if sparse_members(new):
            self._write_members(old, new, kept)
        else:
            self._write(new, kept)
        for key in list(old.attrs):
            if stays and key in stale:
                del old.attrs[key]
            elif not stays and key not in stale:
                copy_attribute(old, kept, key)
        for key in new.attrs:
            if key in kept.attrs:
                del kept.attrs[key]
            copy_attribute(new, kept, key)
        if not stays:
            self._ties.repoint(old, kept, name)

    def _write_members(self, old: Any, new: h5py.Group, kept: h5py.Group) -> None:
        layout = sparse_members(old)
        members = {
            key: self._created_like(old.get(key) if layout else old, new[key]) for key in ("indptr", "indices", "data")
        }
        for key, member in members.items():
            self._write(new[key], member)
            if layout and isinstance(former := old.get(key), h5py.Dataset):
                self._succeed(former, member)
        for key in set(kept) - set(neighbours(old)) if layout else ():
            del kept[key]
        kept.update(members)

    def _succeed(self, old: h5py.Dataset, new: h5py.Dataset) -> None:
        """A sparse matrix's member keeps its attributes and, if its length stays, what ties it to others."""
        for key, value in attributes(old).items():
            if value is not None or old.shape == new.shape:
                copy_attribute(old, new, key)
        if old.shape == new.shape:
            self._ties.repoint(old, new, old.name)

    def _created_like(self, old: Any, new: h5py.Dataset) -> h5py.Dataset:
        """A dataset of the new type and shape, without a name yet, stored as the old one is."""
        old = old.get("data", old.get("values")) if isinstance(old, h5py.Group) else old
        is_alike = old is not None and old.shape == new.shape
        may_grow = old is not None and old.maxshape == (None,) and new.ndim == 1  # as anndata's sparse members can
        plist = h5p.create(h5p.DATASET_CREATE)
        plist.set_obj_track_times(False)
        keeps_filters = old is not None and filters_of(old) and filters_of(old).keys() <= LOSSLESS
        filtered = old if keeps_filters and not self._packing.codec else new
        chunks = (
            (self._packing.chunks and new.chunks)
            or (old.chunks if is_alike or may_grow else None)
            or new.chunks
            or (new.size and filtered.chunks and _chunks_for(new))
        )
        if chunks:
            plist.set_chunk(chunks)
            stored = filtered.id.get_create_plist()
            for index in range(stored.get_nfilters()):
                number, flags, values, _ = stored.get_filter(index)
                plist.set_filter(number, flags, values[3:] if number == BITSHUFFLE else values)  # it adds three itself
        if is_alike:
            plist.set_attr_creation_order(old.id.get_create_plist().get_attr_creation_order())
            _keep_fill(old, new.dtype, plist)
        if old is not None and any(map(_is_large, map(old.attrs.get_id, old.attrs))):
            plist.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        limits = old.id.get_space() if is_alike and old.chunks else new.id.get_space()
        limits = h5s.create_simple(new.shape, (h5s.UNLIMITED,)) if may_grow else limits
        kind = h5t.py_create(old.dtype if is_alike and _is_enum_of(old, new.dtype) else new.dtype, logical=True)
        return h5py.Dataset(
            h5d.create(self._root.id, None, kind, limits if new.shape else h5s.create(h5s.SCALAR), plist)
        )

    def _write(self, new: h5py.Dataset, dataset: h5py.Dataset) -> None:
        if not new.size:
            return
        values = open_dataset(self._datasets, new.name, "", self._source, self._source.name)
        filters, chunks = tuple(filters_of(dataset)), dataset.chunks
        if chunks and filters in codec.PIPELINES and prod(chunks) * dataset.dtype.itemsize >= SMALL_CHUNK_BYTES:
            grid, nbytes = Grid(whole(values.shape), chunks), prod(chunks) * dataset.dtype.itemsize
            level = dataset.id.get_create_plist().get_filter_by_id(codec.ZSTD)[1] if codec.ZSTD in filters else ()
            level = next(iter(level), self._packing.level)
            work = Pass(partial(_encoded, values, chunks, dataset.dtype, filters, level), grid, len(grid), 4 * nbytes)
            with closing(self._workspace.run(work)) as results:
                for origin, data in results:
                    dataset.id.write_direct_chunk(origin, data)
            return
        unit = tuple(map(min, chunks or (1,) * new.ndim, new.shape, strict=True))
        elements = min(
            self._workspace.budget.tile_bytes // new.dtype.itemsize, MOST_CHUNKS * prod(unit) if chunks else new.size
        )
        for region in Grid(whole(values.shape), grown(unit, values.shape, elements, reversed(range(new.ndim)))):
            dataset[as_index(region)] = values.read(region)


def _is_large(attribute: Any) -> bool:
    return bool(prod(attribute.shape or ()) * attribute.get_type().get_size() > LARGE_ATTRIBUTE_BYTES)


def _is_enum_of(dataset: h5py.Dataset, dtype: DType) -> bool:
    return is_plain(dataset) and dataset.dtype == dtype and bool(h5py.check_enum_dtype(dataset.dtype))


def _keep_fill(old: h5py.Dataset, dtype: DType, plist: Any) -> None:
    """What a dataset holds where it is made longer, if the new type has that value and it is no part of an encoding."""
    if (
        is_plain(old)
        and old.dtype.kind in "iuf"
        and dtype.kind in "iuf"
        and old.fillvalue
        and "_FillValue" not in old.attrs
    ):
        fill = np.array([old.fillvalue])
        if np.array_equal(fill.astype(dtype), fill, equal_nan=True):
            plist.set_fill_value(fill.astype(dtype))


def _chunks_for(dataset: h5py.Dataset) -> Shape:
    return grown((1,) * dataset.ndim, dataset.shape, (1 << 20) // dataset.dtype.itemsize, reversed(range(dataset.ndim)))


def _encoded(
    values: Tensor, chunks: Shape, stored: Any, filters: tuple[int, ...], level: int | None, region: Region
) -> tuple[Shape, bytes]:
    chunk = padded(values.read(region).astype(stored, copy=False), chunks)
    return tuple(axis.start for axis in region), codec.encode(chunk, filters, level)
