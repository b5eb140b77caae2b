"""List the tensors of an HDF5 file."""

from collections import deque
from typing import Any

import h5py

from tensorcli.formats.hdf5 import matlab, netcdf4
from tensorcli.formats.hdf5.common import translated
from tensorcli.formats.hdf5.dataset import field_names
from tensorcli.formats.hdf5.groups import is_nullable, neighbours, sparse_members
from tensorcli.formats.hdf5.links import Links, identity


class Contents:
    """Each object once, by a hard link if it has one; and the links that lead nowhere."""

    def __init__(self, links: Links, is_netcdf: bool, raw: bool) -> None:
        self._is_netcdf, self._raw = is_netcdf, raw
        self.names: list[str] = []
        self.groups: list[str] = []
        hard: deque[str] = deque(["/"])
        soft: deque[str] = deque()
        first_names: dict[Any, str] = {}
        further: dict[str, str] = {}
        with translated():
            while hard or soft:
                path = (hard or soft).popleft()
                if (item := links.get(path)) is None:
                    self.names.append(path)
                elif first_names.setdefault(identity(item.id), path) != path:
                    further[path] = first_names[identity(item.id)]
                else:
                    for child in self._visit(item, path):
                        inner = f"{path.rstrip('/')}/{child}"
                        (hard if links.is_hard(inner) else soft).append(inner)
        self.names.sort(key=lambda name: name.split("/"))
        listed = set(self.names)
        self.aliases = {alias: first for alias, first in further.items() if first in listed}
        for alias, first in further.items():
            if first not in listed and not alias.startswith(start := f"{first.rstrip('/')}/"):  # not back up the tree
                self.aliases |= {f"{alias}/{name[len(start) :]}": name for name in self.names if name.startswith(start)}

    def _visit(self, item: Any, path: str) -> list[str]:
        """List an object, and give the children that remain to be visited."""
        if isinstance(item, h5py.Dataset):
            if matlab.is_cell(item):
                return [*map(str, range(item.size))]
            if not (self._is_netcdf and netcdf4.is_bare_dimension(item)):
                path = path.replace(f"/{netcdf4.DISGUISE}", "/") if self._is_netcdf else path
                self.names += (f"{path}/{field}".removesuffix("/") for field in field_names(item))
            return []
        if not isinstance(item, h5py.Group):
            return []
        if sparse_members(item) or (is_nullable(item) and not self._raw):
            self.names.append(path)
            return neighbours(item)
        self.groups.append(path.rstrip("/"))
        return [name for name in neighbours(item) if name not in matlab.HIDDEN]
