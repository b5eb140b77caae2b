"""What a copy of a file needs beside its tensors: text, groups, links, attributes, scales and references."""

import posixpath
from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import h5py
from h5py import h5r, h5t

from tensorcli.formats import cf
from tensorcli.formats.hdf5 import references
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, copy_attribute, has_fill_in_heap
from tensorcli.formats.hdf5.groups import STRUCTURAL, is_nullable, sparse_members
from tensorcli.formats.hdf5.links import Links, identity

SCALE_TIES = ("DIMENSION_LIST", "REFERENCE_LIST")


def whole_of(links: Links, name: str, is_unread: bool) -> str | None:
    """A table, an enum, a nullable column, 10x's matrix, or what is stored in a type that no tensor has."""
    path = next(it for it in (name, *_parents(name), "/") if links.has(it))
    if isinstance(item := links.get(path), h5py.Group):
        return path if path != "/" and (is_nullable(item) or (sparse_members(item) and "barcodes" in item)) else None
    if item is None or path != name:
        return path
    kind = item.id.get_type().get_class()
    is_enum = kind == h5t.ENUM and item.dtype != bool
    is_odd = is_unread and (kind not in (h5t.INTEGER, h5t.FLOAT) or item.id.get_type().get_size() > 8)
    return path if is_enum or is_odd else None


def _parents(name: str) -> list[str]:
    """The nearest first."""
    return [name[:end] for end in range(len(name) - 1, 0, -1) if name[end] == "/"]


def copy_values(source: h5py.File, name: str, root: h5py.File, new_name: str) -> None:
    """A dataset, all those in a group, or one field of a table; without their attributes."""
    if name not in source:
        table = next(it for it in _parents(name) if it in source)
        root[new_name] = reduce(getitem, name[len(table) + 1 :].split("/"), source[table][...])
    elif isinstance(item := source[name], h5py.Group):
        root.create_group(new_name)
        for key in (key for key in item if isinstance(item.get(key, getlink=True), h5py.HardLink)):
            copy_values(source, f"{name}/{key}", root, f"{new_name}/{key}")
    elif has_fill_in_heap(item.id):
        root.create_dataset(new_name, data=item[...], dtype=item.dtype, fillvalue=item.fillvalue)
    else:
        root.copy(item, new_name, without_attrs=True)


class Likeness:
    """`names` has the new name of each member and group that was copied. The file's own is ""."""

    def __init__(self, source: h5py.File, root: h5py.File, names: Mapping[str, str], carried: Collection[str]) -> None:
        self._source, self._root, self._carried, names = source, root, {*carried}, dict(names)
        for old, new in [*names.items()]:
            if new in self._carried and isinstance(group := source.get(old), h5py.Group):
                inside = [it.decode() for it in references.objects(group)[1:]]
                names |= {f"{old}/{key}": f"{new}/{key}" for key in inside}
                self._carried.update(f"{new}/{key}" for key in inside)
        self.lack_scales: set[str] = set()  # as theirs were not copied
        self._names = {old or "/": new or "/" for old, new in names.items() if source.get(old or "/") is not None}
        self._by_identity = {identity(source[old].id): new for old, new in self._names.items()}

    def complete(self, described: Container[str] | None = None) -> None:
        """Only the new names in `described` get attributes, if it is given."""
        for new in self._names.values():
            if new not in self._root:
                self._root.create_group(new)
        pairs = [
            (self._source[old], self._root[new])
            for old, new in self._names.items()
            if described is None or new in described or new in self._carried
        ]
        for old, new in self._names.items():
            item, copy = self._source[old], self._root[new]
            if isinstance(item, h5py.Group) and isinstance(copy, h5py.Group):
                self._link(item, old, copy)
        for item, copy in pairs:
            self._describe(item, copy)
        for item, copy in pairs:
            if isinstance(item, h5py.Dataset) and isinstance(copy, h5py.Dataset):
                self._attach(item, copy)
                if item.id.get_type().detect_class(h5t.REFERENCE) and item.shape is not None:
                    references.change_each(values := item[...], self._repointed)
                    copy[...] = values

    def _link(self, group: h5py.Group, path: str, copy: h5py.Group) -> None:
        for key in (key for key in group if copy.get(key, getlink=True) is None):
            link, target = group.get(key, getlink=True), group.get(key)
            if isinstance(target, h5py.Datatype):
                copy[key] = target.dtype
            elif target is None:
                copy[key] = link
            elif (new := self._by_identity.get(identity(target.id))) and posixpath.join(path, key) not in self._names:
                copy[key] = self._root[new] if isinstance(link, h5py.HardLink) else h5py.SoftLink(new)

    def _describe(self, item: Any, copy: Any) -> None:
        """Those that said how the old values were stored are the new ones' to give."""
        is_decoded = isinstance(item, h5py.Dataset) and item.dtype.kind in "iufcV"
        stale = (*STRUCTURAL, "shape") if sparse_members(item) or is_nullable(item) else cf.ENCODING * is_decoded
        stale = () if copy.name in self._carried else stale
        for key in (key for key in item.attrs if key not in (*stale, *SCALE_TIES)):
            with suppress(*LIBRARY_ERRORS):
                holds_references = item.attrs.get_id(key).get_type().detect_class(h5t.REFERENCE)
                copy.attrs.pop(key, None)
                if holds_references:
                    references.change_each(values := references.read(item.attrs.get_id(key)), self._repointed)
                    copy.attrs.create(key, values, dtype=item.attrs.get_id(key).dtype)
                else:
                    copy_attribute(item, copy, key)

    def _attach(self, dataset: h5py.Dataset, copy: h5py.Dataset) -> None:
        has_scales = "DIMENSION_LIST" in dataset.attrs and dataset.attrs.get_id("DIMENSION_LIST").shape == (
            dataset.ndim,
        )
        for axis, own in zip(dataset.dims, copy.dims, strict=False) if has_scales else ():
            for scale in axis.values():
                if not (new := self._by_identity.get(identity(scale.id))):
                    self.lack_scales.add(copy.name)
                elif self._root[new] not in own.values():
                    own.attach_scale(self._root[new])

    def _repointed(self, reference: Any) -> Any:
        """One to what was not copied becomes empty."""
        with suppress(*LIBRARY_ERRORS):
            copy = self._root[self._by_identity[identity(self._source[reference].id)]]
            if isinstance(reference, h5r.RegionReference):
                return h5r.create(copy.id, b".", h5r.DATASET_REGION, h5r.get_region(reference, self._source.id))
            return copy.ref
        return type(reference)()
