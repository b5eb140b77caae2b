"""Find the tensors in an HDF5 file."""

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import h5py

from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.errors import Error, about, listing
from tensorcli.core.files import File
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import sparse_layouts
from tensorcli.formats.adapters import without
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.hdf5 import common, matlab, netcdf4, nexus
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, attribute, sparse_members, translated
from tensorcli.formats.hdf5.dataset import field_names, filters_of, open_dataset

# Attributes that describe how a tensor is stored in its file, and not the tensor.
STRUCTURAL = ("encoding-type", "encoding-version", "h5sparse_format", "h5sparse_shape", "dense_shape")


class Contents(NamedTuple):
    names: list[str]
    groups: list[str]
    aliases: list[str]


class Hdf5Reader(Reader):
    def __init__(self, file: File, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._root, self._dimensions = common.open_file(file, "r"), netcdf4.Dimensions()
        with translated():
            self._is_netcdf = netcdf4.is_netcdf_file(self._root, file.name)
            self._is_anndata = is_anndata(self._root)
        dialects = {"MATLAB 7.3": matlab.is_matlab_file(file), "netCDF-4": self._is_netcdf, "AnnData": self._is_anndata}
        self.format = next((name for name, applies in dialects.items() if applies), "HDF5")

    def names(self) -> list[str]:
        return self._contents.names

    def aliases(self) -> list[str]:
        return self._contents.aliases

    @cached_property
    def _contents(self) -> Contents:
        """Each object once, by a hard link if it has one; and the links that lead nowhere."""
        found = Contents([], [], [])
        hard: deque[str] = deque(["/"])
        soft: deque[str] = deque()
        seen = set()
        with translated():
            while hard or soft:
                path = (hard or soft).popleft()
                if (item := self._get(path)) is None:
                    found.names.append(path)
                elif item.id in seen:
                    found.aliases.append(path)
                else:
                    seen.add(item.id)
                    if isinstance(item, h5py.Group) and not sparse_members(item):
                        found.groups.append(path.rstrip("/"))
                        for inner in _children(item, path):
                            (hard if self._is_hard_link(inner) else soft).append(inner)
                    else:
                        found.names.extend(self._names_of(item, path))
        found.names.sort(key=lambda name: name.split("/"))
        return found

    def _names_of(self, item: Any, path: str) -> list[str]:
        if not isinstance(item, h5py.Dataset):
            return [path] if isinstance(item, h5py.Group) else []
        if self._is_netcdf:
            if netcdf4.is_bare_dimension(item):
                return []
            path = path.replace(f"/{netcdf4.DISGUISE}", "/")
        return [f"{path}/{field}".removesuffix("/") for field in field_names(item)]

    def find(self, name: str) -> str | None:
        path = full_name(name)
        for spelling in (path, path.replace(":", "/")):
            if self._locate(spelling):
                item = self._get(spelling)
                return (isinstance(item, h5py.Group) and nexus.default_signal(item, spelling)) or spelling
        return None

    def main(self) -> str | None:
        with translated():
            if self._is_anndata and "X" in self._root:
                return "/X"
            if sparse_members(self._root) or sparse_members(self._get("/matrix")):
                return "/" if sparse_members(self._root) else "/matrix"
            return nexus.default_signal(self._root, "/")

    def open(self, name: str) -> Tensor:
        path, field = self._locate(name) or (name, "")
        with translated():
            if (item := self._get(path)) is None:
                raise NotNumeric(f"is a link to {self._link_target(path)}, which does not exist")
            if layout := sparse_members(item):
                return self._sparse(item, name, *layout)
            if not isinstance(item, h5py.Dataset):
                inside = [own for own in self.names() if own.startswith(name.rstrip("/") + "/")]
                raise NotNumeric(f"is a group, not a tensor; it holds {listing(inside) or 'nothing'}")
            if "MATLAB_class" in item.attrs:
                return matlab.variable(item, lambda: self._dataset(item, name, field))
            tensor = self._dataset(item, name, field)
            if self._is_netcdf:
                tensor = self._dimensions.padded(item, tensor)
            if self._decodes(item):
                return netcdf4.variable(item, tensor, self.workspace)
            return tensor

    def attributes(self, name: str) -> Mapping[str, Any]:
        item = self._get((self._locate(name) or ("/",))[0] if name else "/")
        with translated():
            found = without(common.attributes(item), (*STRUCTURAL, *["shape"] * bool(sparse_members(item))))
        found = {key: value for key, value in found.items() if not key.startswith("MATLAB_")}
        return netcdf4.descriptive(found, decoded=bool(name) and self._decodes(item))

    def groups(self) -> list[str]:
        # A table of records is a group of its fields.
        parents = {name[:end] for name in self.names() for end, mark in enumerate(name) if mark == "/"}
        return sorted({"", *parents, *self._contents.groups})

    def storage(self, name: str) -> str:
        item = self._get((self._locate(name) or (name,))[0])
        with translated():
            if layout := sparse_members(item):
                values = item.get("data")
                return ", ".join(["CSR" if layout[0] else "CSC", *(_filter_names(values) if values else [])])
            if item.chunks:
                return ", ".join([f"chunks {'x'.join(map(str, item.chunks))}", *_filter_names(item)])
            return "virtual" if item.is_virtual else "external" if item.external else "contiguous"

    def close(self) -> None:
        self._root.close()

    def _decodes(self, dataset: h5py.Dataset) -> bool:
        return not self.options.raw and (self._is_netcdf or netcdf4.is_netcdf_variable(dataset))

    def _dataset(self, dataset: h5py.Dataset, name: str, field: str = "") -> Tensor:
        return open_dataset(dataset, field, self.file, self.label(name))

    def _sparse(self, group: h5py.Group, name: str, by_rows: bool, keys: tuple[str, str, str]) -> Tensor:
        def member(key: str) -> Member:
            if not isinstance(dataset := group.get(key), h5py.Dataset):
                raise Error(f"is a sparse matrix without its {key} member")
            with about(self.label(f"{name}/{key}")):
                return Member(key, self._dataset(dataset, f"{name}/{key}"))

        if "MATLAB_sparse" in group.attrs:
            return matlab.sparse(group, self.label(name), member)
        stated = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
        if stated is None:
            stated = member("shape").read(0, min(64, member("shape").tensor.size))
        batched = group.attrs.get("dense_shape")
        batched = None if batched is None else sparse_layouts.shape_from("dense_shape", batched)
        shape = sparse_layouts.shape_from("shape", stated)
        return sparse_layouts.compressed(self.label(name), by_rows, shape, batched, [*map(member, keys)])

    def _locate(self, name: str) -> tuple[str, str] | None:
        """The link that a name means, and the field that the rest of it picks."""
        if self._is_netcdf and self._has_link(netcdf4.disguised(name)):
            return netcdf4.disguised(name), ""
        path = name
        while path:
            if self._has_link(path):
                field = name[len(path) + 1 :]
                item = self._get(path) if field else None
                is_field = isinstance(item, h5py.Dataset) and field in field_names(item)
                return (path, field) if is_field or not field else None
            path = path.rpartition("/")[0]
        return None

    def _has_link(self, path: str) -> bool:
        try:
            return path == "/" or bool(self._root.id.links.exists(_stored(path)))
        except LIBRARY_ERRORS:
            return False

    def _is_hard_link(self, path: str) -> bool:
        return bool(self._root.id.links.get_info(_stored(path)).type == h5py.h5l.TYPE_HARD)

    def _get(self, path: str) -> Any:
        """The object at a path, or None if a link leads nowhere."""
        try:
            return self._root[_stored(path)]
        except LIBRARY_ERRORS:
            with translated():
                if self._has_link(path) and self._is_hard_link(path):
                    raise
            return None

    def _link_target(self, path: str) -> str:
        try:
            link = self._root.get(path, getlink=True)
        except LIBRARY_ERRORS:
            return "something of an unknown kind"
        return f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else link.path


def full_name(name: str) -> str:
    return "/" + "/".join(part for part in name.split("/") if part not in ("", "."))


def _children(group: h5py.Group, path: str) -> list[str]:
    names = (name.decode(errors="surrogateescape") for name in group.id)
    return [f"{path.rstrip('/')}/{name}" for name in names if name not in matlab.HIDDEN]


def _stored(path: str) -> bytes:
    """Old files have names that are not UTF-8. They keep their bytes, as file names do."""
    return path.encode(errors="surrogateescape")


def is_anndata(root: h5py.File) -> bool:
    return attribute(root, "encoding-type") == "anndata" or all(name in root for name in ("X", "obs", "var"))


def _filter_names(dataset: h5py.Dataset) -> list[str]:
    short = {1: "gzip", 307: "bzip2", 32001: "blosc", 32004: "lz4", 32008: "bitshuffle", 32015: "zstd", 32026: "blosc2"}
    return [
        short.get(number) or name.partition(" ")[0] or f"filter {number}"
        for number, name in filters_of(dataset).items()
    ]
