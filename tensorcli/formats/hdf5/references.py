"""What else in a file points to an object. The address of a deleted one may be reused, so none may be left stale."""

from collections.abc import Callable, Iterator
from contextlib import suppress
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


def _read(holder: Holder) -> Any:
    if holder.shape is None:
        return np.empty(0, object)
    if isinstance(holder, h5py.Dataset):
        return holder[...]
    holder.read(values := np.zeros(holder.shape, holder.dtype))
    return values


def _change_each(values: Any, change: Callable[[Any], Any]) -> bool:
    """Put what `change` gives, if anything, in the place of each reference. Gives whether it gave any."""
    if values.dtype.names:
        return any([_change_each(values[name], change) for name in values.dtype.names])  # noqa: C419 - all must run
    changed = False
    for index in np.ndindex(values.shape) if values.dtype.hasobject else ():
        if isinstance(item := values[index], np.ndarray):
            changed |= _change_each(item, change)
        elif isinstance(item, h5r.Reference) and item and (new := change(item)):
            values[index], changed = new, True
    return changed


def _target(root: h5py.File, reference: Any) -> Any:
    with suppress(*LIBRARY_ERRORS):
        return identity(h5r.dereference(reference, root.id))
    return None


def referrers(root: h5py.File, targets: set[Any], kind: type = h5r.Reference) -> Iterator[tuple[str, Holder]]:
    """Those that hold a reference of a kind to one of the objects with these identities."""
    for path, holder in holders(root):
        try:
            values = _read(holder)
        except LIBRARY_ERRORS:
            raise Error(f"{path} holds references of a kind that cannot be followed, so nothing is replaced") from None
        if _change_each(values, lambda it: isinstance(it, kind) and _target(root, it) in targets and it):
            yield path, holder


def repoint(root: h5py.File, old: Any, new: Any) -> None:
    """Make every reference and hard link to `old` lead to `new`."""
    key = identity(old.id)
    for _, holder in list(referrers(root, {key})):
        _change_each(values := _read(holder), lambda it: _target(root, it) == key and new.ref)
        if isinstance(holder, h5py.Dataset):
            holder[...] = values
        else:
            holder.write(values)
    links: list[bytes] = []
    address = h5o.get_info(old.id).addr
    root.id.links.visit(
        lambda name, info: links.append(name) if (info.type, info.u) == (h5l.TYPE_HARD, address) else None, info=True
    )
    for name in links:
        del root[name]
        root[name] = new
