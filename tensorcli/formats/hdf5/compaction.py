"""HDF5 forgets its free space when a file is closed, so a file whose datasets are replaced must be rebuilt at times."""

import os

import h5py
from h5py import h5f, h5o

from tensorcli.core.errors import Error
from tensorcli.core.files import File
from tensorcli.formats.hdf5 import references
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, copy_attribute, has_fill_in_heap, open_file

SLACK_BYTES = 256 << 10
# Text of any length lies in a heap that the library does not measure. This guesses its size, from that of the pointers.
HEAP_FACTOR = 4


def compacted(old: File, new: File) -> bool:
    """Rebuild `old` in `new` if it is over half unused and nothing would be lost. Otherwise leave `new` empty."""
    try:
        with open_file(old, "r") as root:
            if not _is_wasteful(root, old.size) or not _can_move(root):
                return False
            _rebuild(root, new)
    except (
        Error,
        *LIBRARY_ERRORS,
    ):  # a plain copy keeps what the library cannot make sense of, and reports a full disk
        os.ftruncate(new.fd, 0)
        return False
    return True


def _is_wasteful(root: h5py.File, size: int) -> bool:
    used = 0
    for name in references.objects(root):
        info = h5o.get_info(item := h5o.open(root.id, name))
        used += info.hdr.space.total
        used += sum(part.index_size + part.heap_size for part in (info.meta_size.obj, info.meta_size.attr))
        if info.type == h5o.TYPE_DATASET:
            used += item.get_storage_size() * (HEAP_FACTOR if item.dtype.hasobject else 1)
        if size <= 2 * used + SLACK_BYTES:
            return False
    return True


def _can_move(root: h5py.File) -> bool:
    """References hold addresses, and a user block or a paged layout belongs to the file itself."""
    strategy, persists, _ = root.id.get_create_plist().get_file_space_strategy()
    if root.userblock_size or persists or strategy != h5f.FSPACE_STRATEGY_FSM_AGGR or h5o.get_info(root.id).rc > 1:
        return False
    if any(has_fill_in_heap(h5o.open(root.id, name)) for name in references.objects(root)):
        return False
    return next(references.holders(root), None) is None


def _rebuild(root: h5py.File, new: File) -> None:
    is_ordered = bool(root["/"].id.get_create_plist().get_link_creation_order())
    libver = "v110" if root.id.get_create_plist().get_version()[0] >= 3 else None  # SWMR needs that superblock
    with h5py.File(new.path, "w", locking=False, track_order=is_ordered, libver=libver) as rebuilt:
        # In one call, so that an object with several names stays one object.
        rebuilt.copy(root["/"], holder := os.urandom(16).hex())
        for name in root["/"]:
            rebuilt.move(f"{holder}/{name}", name)
        del rebuilt[holder]
        for name in root.attrs:
            copy_attribute(root["/"], rebuilt["/"], name)
        rebuilt.id.set_comment(b".", root.id.get_comment(b"."))
