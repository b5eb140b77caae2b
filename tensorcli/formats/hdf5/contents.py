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

    def __init__(self, links: Links, is_netcdf: bool, is_matlab: bool, raw: bool) -> None:
        self._is_netcdf, self._hidden, self._raw = is_netcdf, matlab.HIDDEN * is_matlab, raw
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
        to_groups = {alias: f"{first.rstrip('/')}/" for alias, first in further.items() if first not in listed}
        direct = {name: name for name in self.names} | self.aliases
        for alias, start in to_groups.items():
            routes = [(alias, start)]  # each group that the link leads to, in one step or in several, once
            for route, group in routes:
                if alias.startswith(group):  # not back up the tree
                    continue
                self.aliases |= {
                    f"{route}/{it[len(group) :]}": own for it, own in direct.items() if it.startswith(group)
                }
                for link, target in to_groups.items():
                    if link.startswith(group) and all(target != seen for _, seen in routes):
                        routes.append((f"{route}/{link[len(group) :]}", target))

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
        return [name for name in neighbours(item) if name not in self._hidden]
