"""Values in other files. HDF5 reads what is missing there as fill values without a word, so they are checked first."""

import os
from collections.abc import Iterator

import h5py

from tensorcli.core.errors import Error
from tensorcli.formats.hdf5.common import open_path

MOST_NESTING = 8


def require_sources(dataset: h5py.Dataset, depth: int = 0) -> Iterator[h5py.Dataset]:
    """Each dataset that the values come from, or an error that names the one that is missing."""
    if depth > MOST_NESTING:
        raise Error("is a virtual dataset that refers to itself")
    plist = dataset.id.get_create_plist()
    checked = set()
    for index in range(plist.get_virtual_count()):
        # In a numbered series, the library counts the files itself; there must be a first.
        names = plist.get_virtual_filename(index), plist.get_virtual_dsetname(index)
        file_name, name = (text.replace("%b", "0").replace("%%", "%") for text in names)
        if (file_name, name) in checked:
            continue
        checked.add((file_name, name))
        with open_path(_found(dataset, file_name)) as file:
            if not isinstance(source := file.get(name), h5py.Dataset):
                raise Error(f"is a virtual dataset whose source {file_name}:{name} is missing")
            yield from require_sources(source, depth + 1) if source.is_virtual else [source]


def require_external(dataset: h5py.Dataset) -> Iterator[str]:
    """Each raw file that the values lie in, or an error that names the one that is missing or too short."""
    left, folder = dataset.nbytes, os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    for name, offset, size in dataset.external or ():
        if left > 0:
            if not os.path.isfile(path := os.path.join(folder, name)):
                raise Error(f"keeps its values in an external file that is missing: {path}")
            if os.path.getsize(path) < offset + min(left, size):
                raise Error(f"keeps its values in an external file that is cut short: {path}")
            yield path
        left -= size


def _found(dataset: h5py.Dataset, name: str) -> str:
    """Where the library will find a source file."""
    own: str = dataset.file.filename
    if name == ".":
        return own
    folder, relative = os.path.dirname(os.path.abspath(own)), os.path.basename(name) if os.path.isabs(name) else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(":")
    folders = [*prefixes, folder, "", os.path.dirname(os.path.realpath(own))]
    for path in (name, *(os.path.join(folder, relative) for folder in folders)):
        if os.path.isfile(path):
            return path
    raise Error(f"is a virtual dataset whose source file {name} is missing")
