"""Open the tensors of an HDF5 file."""

import os
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import h5py

from tensorcli.core.coding import Marks
from tensorcli.core.dtypes import BOOL, NoTensor, NotNumeric
from tensorcli.core.errors import Error, about, listing
from tensorcli.core.files import Readable
from tensorcli.core.names import Names
from tensorcli.core.regions import Shape
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import cf, coordinates, sparse_layouts
from tensorcli.formats.adapters import without
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.changes import require_unchanged
from tensorcli.formats.hdf5 import common, matlab, netcdf4, nexus
from tensorcli.formats.hdf5.common import LIBRARY_ERRORS, attribute, translated
from tensorcli.formats.hdf5.contents import Contents
from tensorcli.formats.hdf5.dataset import field_names, filters_of, open_dataset, require_readable
from tensorcli.formats.hdf5.groups import STRUCTURAL, is_nullable, sparse_members, sparse_shape
from tensorcli.formats.hdf5.links import Datasets


class Hdf5Reader(Reader):
    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._root, self._dimensions = common.open_to_read(file), netcdf4.Dimensions()
        self.links = Datasets(self._root)
        self._other_files: dict[str, os.stat_result] = {}  # that values come from
        with translated():
            self._top = self._root["/"]  # a file looks this up again for each attribute
            self.may_grow = bool(self._root.swmr_mode)
            self._is_netcdf = netcdf4.is_netcdf_file(self._top, file.name)
            self._is_anndata = is_anndata(self._top)
            self._is_ours = netcdf4.OWN_MARK in str(attribute(self._top, "_NCProperties"))
        self._is_matlab = matlab.is_matlab_file(file)
        dialects = {"MATLAB 7.3": self._is_matlab, "netCDF-4": self._is_netcdf, "AnnData": self._is_anndata}
        self.format = next((name for name, applies in dialects.items() if applies), "HDF5")

    def names(self) -> list[str]:
        return self._contents.names

    def aliases(self) -> Mapping[str, str]:
        return self._contents.aliases

    @cached_property
    def _contents(self) -> Contents:
        return Contents(self.links, self._is_netcdf, self._is_matlab, self.options.raw)

    def find(self, name: str) -> str | None:
        path = full_name(name)
        for spelling in (path, path.replace(":", "/")):
            if self._locate(spelling):
                item = self.links.get(spelling)
                return (isinstance(item, h5py.Group) and nexus.default_signal(item, spelling)) or spelling
        return None

    def main(self) -> str | None:
        with translated():
            if self._is_anndata and "X" in self._root:
                return "/X"
            if sparse_members(self._top) or ("matrix" in self._top and sparse_members(self.links.get("/matrix"))):
                return "/" if sparse_members(self._top) else "/matrix"
            return nexus.default_signal(self._top, "/")

    def is_incidental(self, name: str) -> bool:
        parents = (name[:end] for end, mark in enumerate(name) if mark == "/" and end)
        if name in self._describing:
            return True
        in_cell = self._is_matlab and re.search(r"/\d+(/|$)", name)
        return bool(in_cell) or any(
            parent in self._listed and sparse_members(self.links.get(parent)) for parent in parents
        )

    @cached_property
    def _describing(self) -> set[str]:
        """Scales, and the variables that others point to as their coordinates or bounds."""
        found = set[str]()
        for name in self.names():
            with suppress(*LIBRARY_ERRORS):
                if isinstance(item := self.links.get(name), h5py.Dataset) and item.attrs:
                    pointed_to = coordinates.pointed_to({key: attribute(item, key) for key in coordinates.POINTING})
                    found.update(
                        [name] * item.is_scale, (posixpath.join(posixpath.dirname(name), it) for it in pointed_to)
                    )
        return found

    def axes(self, name: str, shape: Shape) -> Names | None:
        path, field = self._locate(name) or (name, "")
        with suppress(*LIBRARY_ERRORS):  # a tensor is of use without them
            item, group = self.links.opened(path), self.links.opened(posixpath.dirname(path))
            is_tenx = isinstance(item, h5py.Group) and "barcodes" in item and len(shape) == 2
            is_plain = isinstance(item, h5py.Dataset) and not field and shape
            has_scales = is_plain and any(key in item.attrs for key in ("DIMENSION_LIST", "DIMENSION_LABELS", "CLASS"))
            is_nexus = is_plain and str(attribute(group, "NX_class")) == "NXdata"
            if not (self._is_anndata or is_tenx or has_scales or is_nexus):
                return None
            from tensorcli.formats.hdf5 import axes

            if self._is_anndata or is_tenx:
                return axes.of_tenx(self, item, shape) if is_tenx else axes.of_anndata(self, self._root, name, shape)
            found = axes.of_scales(self, item, shape) if has_scales else None
            return found or (axes.of_nexus(self, item, group, posixpath.basename(path), shape) if is_nexus else None)
        return None

    @cached_property
    def _listed(self) -> set[str]:
        return set(self.names())

    def open(self, name: str) -> Tensor:
        path, field = self._locate(name) or (name, "")
        with translated():
            if (item := self.links.opened(path)) is None:
                raise self._dangling(path)
            if layout := sparse_members(item):
                return self._sparse(item, name, *layout)
            if is_nullable(item):
                return self._nullable(name)
            if not isinstance(item, h5py.Dataset) or matlab.is_cell(item):
                inside = [own for own in self.names() if own.startswith(name.rstrip("/") + "/")]
                kind = "MATLAB cell" if isinstance(item, h5py.Dataset) else "group"
                raise NoTensor(f"is a {kind}, not a tensor; it holds {listing(inside) or 'nothing'}")
            if "MATLAB_class" in item.attrs:
                return matlab.variable(item, lambda: self._dataset(path, name, field))
            if self._is_netcdf and netcdf4.is_bare_dimension(item) and not self.options.raw:
                raise NotNumeric("is a dimension without values")
            tensor = self._dataset(path, name, field)
            if self._is_netcdf:
                tensor = self._dimensions.padded(item, tensor)
            if self.options.raw:
                return tensor
            encoding = {key: _of_field(attribute(item, key), field) for key in cf.ENCODING if key in item.attrs}
            may_be_unwritten = (self._is_netcdf or netcdf4.is_netcdf_variable(item)) and not self._is_ours
            return cf.decoded(tensor, encoding, self.workspace, may_be_unwritten)

    def attributes(self, name: str) -> Mapping[str, Any]:
        item = self.links.get((self._locate(name) or ("/",))[0] if name else "/")
        with translated():
            found = without(common.attributes(item), (*STRUCTURAL, *["shape"] * bool(sparse_members(item))))
        found = {key: value for key, value in found.items() if not key.startswith("MATLAB_") and key != "H5PATH"}
        return netcdf4.descriptive(found, decoded=isinstance(item, h5py.Dataset) and not self.options.raw)

    def groups(self) -> list[str]:
        # A table of records is a group of its fields.
        parents = {name[:end] for name in self.names() for end, mark in enumerate(name) if mark == "/"}
        return sorted({"", *parents, *self._contents.groups} - self._listed)

    def storage(self, name: str) -> str:
        item = self.links.opened((self._locate(name) or (name,))[0])
        with translated():
            if layout := sparse_members(item):
                values = item.get("data")
                return ", ".join(["CSR" if layout[0] else "CSC", *(_filter_names(values) if values else [])])
            if is_nullable(item):
                return "nullable"
            if item.chunks:
                return ", ".join([f"chunks {'x'.join(map(str, item.chunks))}", *_filter_names(item)])
            return "virtual" if item.is_virtual else "external" if item.external else "contiguous"

    def other_files(self) -> Mapping[str, os.stat_result]:
        return self._other_files

    def verify(self) -> None:
        for path, before in self._other_files.items():
            with about(path):
                if os.path.samestat(now := os.stat(path), before) and not self.may_grow:
                    require_unchanged(now, before)

    def close(self) -> None:
        self.links.opened.cache_clear()
        self._root.close()

    def _dataset(self, path: str, name: str, field: str = "") -> Tensor:
        tensor = open_dataset(self.links, path, field, self.file, self.label(name))
        for source in require_readable(self.links.opened(path)):
            if source != self.file.path and source not in self._other_files:
                self._other_files[source] = os.stat(source)
        return tensor

    def _member(self, name: str, what: str, key: str) -> Member:
        path = f"{name.rstrip('/')}/{key}"
        if not isinstance(self.links.opened(path), h5py.Dataset):
            raise Error(f"is {what} without its {key} member")
        with about(self.label(path)):
            return Member(key, self._dataset(path, path))

    def _nullable(self, name: str) -> Tensor:
        values, mask = (self._member(name, "a nullable column", key).tensor for key in ("values", "mask"))
        if (mask.shape, mask.dtype) != (values.shape, BOOL):
            raise Error(f"has values of shape {values.shape}, and a mask that is not so many bools")
        return values if self.options.raw else cf.IfAnyMissing(values, Marks((True,)), mask, self.workspace)

    def _sparse(self, group: h5py.Group, name: str, by_rows: bool, keys: tuple[str, str, str]) -> Tensor:
        def member(key: str) -> Member:
            return self._member(name, "a sparse matrix", key)

        if "MATLAB_sparse" in group.attrs:
            return matlab.sparse(group, self.label(name), member)
        batched = group.attrs.get("dense_shape")
        batched = None if batched is None else sparse_layouts.shape_from("dense_shape", batched)
        shape = sparse_shape(group)
        return sparse_layouts.compressed(self.label(name), by_rows, shape, batched, [*map(member, keys)])

    def _locate(self, name: str) -> tuple[str, str] | None:
        """The link that a name means, and the field that the rest of it picks."""
        if self._is_netcdf and self.links.has(netcdf4.disguised(name)):
            return netcdf4.disguised(name), ""
        path = name
        while path:
            if self.links.has(path):
                field = name[len(path) + 1 :]
                item = self.links.get(path) if field else None
                is_field = isinstance(item, h5py.Dataset) and field in field_names(item)
                return (path, field) if is_field or not field else None
            path = path.rpartition("/")[0]
        return None

    def _link(self, path: str) -> Any:
        try:
            return self._root.get(path, getlink=True)
        except LIBRARY_ERRORS:
            return None

    def _dangling(self, path: str) -> NoTensor:
        """What another file was to hold may be numbers. A soft link to nothing hides none."""
        link = self._link(path)
        if isinstance(link, h5py.SoftLink):
            route = posixpath.join(posixpath.dirname(path), link.path).split("/")
            on_the_way = (self._link("/".join(route[: depth + 1])) for depth in range(1, len(route)))
            if not (outward := next((it for it in on_the_way if isinstance(it, h5py.ExternalLink)), None)):
                return NotNumeric(f"is a link to {link.path}, which does not exist")
            link = outward
        target = (
            f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else "something of an unknown kind"
        )
        return NoTensor(f"is a link to {target}, which does not exist")


def _of_field(value: Any, field: str) -> Any:
    """An attribute of a table may be a record too, with a value for each field."""
    for key in field.split("/") if field else ():
        if names := getattr(getattr(value, "dtype", None), "names", None):
            value = value[key] if key in names else None
    return None if isinstance(value, h5py.Empty) else value


def full_name(name: str) -> str:
    return "/" + "/".join(part for part in name.split("/") if part not in ("", "."))


def is_anndata(root: h5py.File) -> bool:
    return attribute(root, "encoding-type") == "anndata" or all(name in root for name in ("X", "obs", "var"))


def _filter_names(dataset: h5py.Dataset) -> list[str]:
    short = {1: "gzip", 307: "bzip2", 32001: "blosc", 32004: "lz4", 32008: "bitshuffle", 32015: "zstd", 32026: "blosc2"}
    return [
        short.get(number) or name.partition(" ")[0] or f"filter {number}"
        for number, name in filters_of(dataset).items()
    ]
