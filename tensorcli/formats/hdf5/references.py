"""What else in a file points to an object. The address of a deleted one may be reused, so none may be left stale."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5l, h5o, h5r, h5t

from tensorcli.core.errors import Error
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS
from tensorcli.formats.hdf5.links import identity

type Holder = h5a.AttrID | h5py.Dataset


def objects(root: h5py.File) -> list[bytes]:
    names = [b"."]
    h5o.visit(root.id, names.append)
    return names


def holders(root: h5py.File) -> Iterator[tuple[str, Holder]]:
    """Each attribute and dataset of references, with the path of the object that it belongs to."""
    for name in objects(root):
        item, path = h5o.open(root.id, name), "/" + name.decode(errors="replace").removeprefix(".")
        for index in range(h5a.get_num_attrs(item)):
            if (attribute := h5a.open(item, index=index)).get_type().detect_class(h5t.REFERENCE):
                yield path, attribute
        if isinstance(item, h5py.h5d.DatasetID) and item.get_type().detect_class(h5t.REFERENCE):
            yield path, h5py.Dataset(item)


def read(holder: Holder) -> Any:
    if holder.shape is None:
        return np.empty(0, object)
    if isinstance(holder, h5py.Dataset):
        return holder[...]
    holder.read(values := np.zeros(holder.shape, holder.dtype))
    return values


def change_each(values: Any, change: Callable[[Any], Any]) -> bool:
    """Put what `change` gives, unless False, in the place of each reference. Gives whether it gave any."""
    if values.dtype.names:
        return any([change_each(values[name], change) for name in values.dtype.names])  # noqa: C419 - all must run
    changed = False
    for index in np.ndindex(values.shape) if values.dtype.hasobject else ():
        if isinstance(item := values[index], np.ndarray):
            changed |= change_each(item, change)
        elif isinstance(item, h5r.Reference) and item and (new := change(item)) is not False:
            values[index], changed = new, True
    return changed


def _target(root: h5py.File, reference: Any) -> Any:
    with suppress(*LIBRARY_ERRORS):
        return identity(h5r.dereference(reference, root.id))
    return None


def _referrers(root: h5py.File, targets: set[Any], kind: type) -> Iterator[tuple[str, Holder]]:
    """Those that hold a reference of a kind to one of the objects with these identities."""
    for path, holder in holders(root):
        try:
            values = read(holder)
        except LIBRARY_ERRORS:
            raise Error(f"{path} holds references of a kind that cannot be followed, so nothing is replaced") from None
        if change_each(values, lambda it: isinstance(it, kind) and _target(root, it) in targets and it):
            yield path, holder


class Ties:
    """What ties the objects of a file together. It is found once, as an update may replace thousands."""

    def __init__(self, root: h5py.File) -> None:
        self.root = root

    @cached_property
    def has_references(self) -> bool:
        return any(True for _ in holders(self.root))

    @cached_property
    def virtual_readers(self) -> dict[Any, str]:
        """By its identity, each dataset from which a virtual one in this file takes values, with the name of that."""
        items = (h5o.open(self.root.id, path) for path in objects(self.root))
        datasets = (h5py.Dataset(item) for item in items if isinstance(item, h5py.h5d.DatasetID))
        return {
            identity(source.id): dataset.name
            for dataset in datasets
            for place in (dataset.virtual_sources() if dataset.is_virtual else ())
            if place.file_name == "." and (source := self.root.get(place.dset_name)) is not None
        }

    def referrers(self, targets: set[Any], kind: type = h5r.Reference) -> Iterable[tuple[str, Holder]]:
        return _referrers(self.root, targets, kind) if self.has_references else ()

    def repoint(self, old: Any, new: Any, name: str) -> None:
        """Make every reference and hard link to `old`, which goes by `name`, lead to `new`."""
        root, key, info = self.root, identity(old.id), h5o.get_info(old.id)
        for _, holder in list(self.referrers({key})):
            change_each(values := read(holder), lambda it: _target(root, it) == key and new.ref)
            if isinstance(holder, h5py.Dataset):
                holder[...] = values
            else:
                holder.write(values)
        links: list[bytes | str] = []
        if info.rc == 1 and isinstance(root.get(name, getlink=True), h5py.HardLink):
            links.append(name)
        else:
            wanted = h5l.TYPE_HARD, info.addr
            root.id.links.visit(
                lambda own, link: links.append(own) if (link.type, link.u) == wanted else None, info=True
            )
        for link in links:
            del root[link]
            root[link] = new
