"""Write a Zarr store: the workers store the chunks, and the documents follow at the end."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from math import prod
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, about
from tensorcli.core.folders import LocalFolder
from tensorcli.core.layout import padded
from tensorcli.core.names import Column, Names
from tensorcli.core.regions import Region, Shape, whole
from tensorcli.core.tensor import Sink
from tensorcli.core.workspace import Workspace
from tensorcli.formats import coordinates
from tensorcli.formats.base import Reader, ReadOptions, Writer
from tensorcli.formats.chunks import ChunkSink
from tensorcli.formats.packing import Packing
from tensorcli.formats.zarr import metadata
from tensorcli.formats.zarr.codecs import Codecs, steps_for
from tensorcli.formats.zarr.metadata import Json, Layout
from tensorcli.formats.zarr.reader import ZarrReader, texts_of

ROOT = "/"


class ZarrWriter(Writer):
    """It fills a new folder. The name / makes the whole store one array."""

    default_name, version = ROOT, 3
    holds_sparse = compresses = declares_missing = takes_chunks = holds_names = True

    def __init__(self, folder: str, name: str, workspace: Workspace, old: ZarrReader | None) -> None:
        """`old` is the store that this will be added to."""
        self.folder, self._name, self.workspace, self._old = folder, name, workspace, old
        self.version = old.root.version if old else self.version
        self.layouts: dict[str, Layout] = {}
        self.sparse_names: set[str] = set()
        self.attributes: dict[str, Json] = {}
        self._dimensions: dict[str, list[str | None]] = {}
        self._names: dict[str, Names] = {}
        self._groups: set[str] = set()

    @classmethod
    def full_name(cls, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        for part in parts:
            if part == "zarr.json" or part.startswith(("..", ".z")) or "\0" in part:
                raise Error(f"Zarr has no room for the name {part}")
        return "".join(f"/{part}" for part in parts)

    @classmethod
    def chunks_for(cls, shape: Shape, dtype: DType, packing: Packing, compress: bool, is_part: bool) -> Shape:
        return packing.chunk(shape, dtype, is_part)

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        return self._start(
            name, shape, dtype, self.packing.chunk(shape, dtype, name.rpartition("/")[0] in self.sparse_names)
        )

    def sparse(self, name: str, shape: Shape) -> tuple[str, str, str]:
        """As AnnData does."""
        self.sparse_names.add(name := name.rstrip("/"))
        layout = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (prod(shape[:-1]), shape[-1])}
        self.describe(name, layout | ({"dense_shape": shape} if len(shape) == 3 else {}))
        return f"{name}/indptr", f"{name}/indices", f"{name}/data"

    def _start(self, name: str, shape: Shape, dtype: DType, chunk: Shape) -> ChunkSink:
        own = name.rstrip("/")
        around = (own[:end] for end, mark in enumerate(own) if mark == "/")
        if own in self._groups or own in self.layouts or any(it in self.layouts for it in around):
            raise Error("one output would lie inside another; give them separate names")
        self._groups.update(own[:end] for end, mark in enumerate(own) if mark == "/")
        keys = (("c",), "/") if self.version == 3 else ((), ".")
        steps = steps_for(self.packing, dtype, self.version)
        self.layouts[own] = layout = Layout(shape, dtype, chunk, np.zeros((), dtype), steps, *keys)
        return _Chunks(self.folder + own, self._name, layout)

    def describe(self, name: str, attributes: Mapping[str, Any]) -> list[str]:
        plain = {key: _plain(value) for key, value in attributes.items()}
        own = self.attributes.setdefault(self.full_name(name), {})
        own |= {key: value for key, value in plain.items() if value is not None and key not in own}
        return [key for key, value in plain.items() if value is None]

    def declare_missing(self, name: str) -> None:
        self.attributes.setdefault(name.rstrip("/"), {})["_FillValue"] = np.nan

    def label(self, name: str, names: Names) -> None:
        if name.rstrip("/") in self.sparse_names:
            return
        self._names[name.rstrip("/")] = names
        for coordinate in names.coordinates:
            coordinate.column.load()

    @classmethod
    def carries(cls, reader: Reader) -> bool:
        return isinstance(reader, ZarrReader)

    def carry(self, reader: Reader, source: str, name: str) -> None:
        assert isinstance(reader, ZarrReader)
        self._store(name, texts_of(reader.array(source)), reader.attributes(source), [*reader.dimensions(source)])

    def complete_from(self, reader: Reader, names: Mapping[str, str]) -> None:
        assert isinstance(reader, ZarrReader)
        for old, new in names.items():
            self.attributes[new] = {**reader.attributes(old), **self.attributes.get(new, {})}

    def _store(self, name: str, values: Array, attributes: Mapping[str, Any], dimensions: list[str | None]) -> None:
        sink = self._start(name, values.shape, values.dtype, Packing().chunk(values.shape, values.dtype))
        if values.size:
            sink.write(whole(values.shape), values)
        self._dimensions[name] = dimensions
        self.describe(name, attributes)

    def _add_labels(self, name: str, names: Names) -> None:
        """Each axis is named for the array that holds its labels: one that has them already, or a new one."""
        group, shape = name.rpartition("/")[0], self.layouts[name].shape
        axes = self._dimensions[name] = [*names.axes]
        for axis, own in enumerate(names.axes if name else ()):
            if own and f"{group}/{own}" != name:
                axes[axis] = self._holder(group, own, shape[axis : axis + 1], names.labels(axis), None)
        others = [
            self._holder(group, own, tuple(shape[at] for at in spanned), column, [axes[at] for at in spanned])
            for own, spanned, column in names.coordinates
            if name and own and own not in names.axes and f"{group}/{own}" != name
        ]
        stated = coordinates.pointed_to({"coordinates": self.attributes.get(name, {}).pop("coordinates", None)})
        others += [own for own in stated if getattr(self.layouts.get(f"{group}/{own}"), "shape", None) == ()]
        self.describe(name, {**names.attributes, **({"coordinates": " ".join(others)} if others else {})})

    def _holder(self, group: str, name: str, shape: Shape, column: Column | None, axes: list[str | None] | None) -> str:
        name = "_".join(name.replace("/", " ").split()).lstrip(".") or "axis"
        for own in (f"{name}_{number}" if number else name for number in count()):
            if (held := self._holds(path := f"{group}/{own}", shape, column)) is None and column:
                self._store(
                    path, coordinates.as_stored(column), coordinates.descriptive(column.attributes), axes or [own]
                )
            if held is not False:
                return own
        raise AssertionError

    def _holds(self, path: str, shape: Shape, column: Column | None) -> bool | None:
        """Whether the array at a path has these labels; None if there is none."""
        if path in self._groups:
            return False
        if path in self.layouts:
            self._write_documents(path)
        for reader in (self._own_reader(), self._old):
            if reader and reader.node(path):
                with suppress(Error):
                    array = reader.array(path)
                    found = (
                        texts_of(array)
                        if array.dtype.hasobject
                        else coordinates.as_stored(
                            coordinates.column_of(reader.open(path), reader.attributes(path), None)
                        )
                    )
                    return bool(
                        column and array.shape == shape and coordinates.are_same(found, reader.attributes(path), column)
                    )
                return False
        return None

    def _own_reader(self) -> ZarrReader:
        self._write_documents("")
        return ZarrReader(LocalFolder(self.folder), self.workspace, ReadOptions())

    def _write_documents(self, name: str) -> None:
        dimensions = None
        if layout := self.layouts.get(name):
            given = self._dimensions.get(name) or [None] * len(layout.shape)
            dimensions = [
                own or f"dim_{axis}_{length}"
                for axis, (own, length) in enumerate(zip(given, layout.shape, strict=True))
            ]
        for key, document in metadata.documents(
            self.version, self.attributes.get(name, {}), layout, dimensions
        ).items():
            write_json(f"{self.folder}{name}/{key}", document)

    def close(self) -> None:
        for name, names in self._names.items():
            self._dimensions[name] = [*names.axes]
        for name, names in self._names.items():
            self._add_labels(name, names)
        named = {*self.layouts, *self.attributes}
        for name in named | {it[:end] for it in named for end, mark in enumerate(it) if mark == "/"}:
            self._write_documents(name)

    def stand_alone(self) -> None:
        if self.version == 2:  # xarray warns without it. Version 3 has yet to specify one
            consolidate(self.folder, self.workspace)

    def abandon(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Zarr2Writer(ZarrWriter):
    version = 2


def write_json(path: str, document: Json) -> None:
    """To a new file, since an old one may be shared with the store that is being replaced."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "x") as file:
        json.dump(document, file, indent=2)


def consolidate(folder: str, workspace: Workspace) -> None:
    """List all of a group's documents in one."""
    reader = ZarrReader(LocalFolder(folder), workspace, ReadOptions())
    if reader.root.is_array:
        return
    if reader.root.version == 3:
        listed = {name[1:]: node.document for name, node in reader.tree.items() if name}
        inline = {"kind": "inline", "must_understand": False, "metadata": listed}
        write_json(f"{folder}/zarr.json", reader.root.document | {"consolidated_metadata": inline})
        return
    listed = {node.key: node.document for node in reader.tree.values()}
    listed |= {f"{name}/.zattrs"[1:]: node.attributes for name, node in reader.tree.items()}
    write_json(f"{folder}/.zmetadata", {"zarr_consolidated_format": 1, "metadata": listed})


def _plain(value: Any) -> Any:
    """As JSON has it; None if it has not."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return value if isinstance(value, str | int | float | dict) else None


class _Chunks(ChunkSink):
    def __init__(self, folder: str, name: str, layout: Layout) -> None:
        super().__init__(layout.shape, layout.chunk)
        self._folder, self._name, self._layout = folder, name, layout
        self._codecs = Codecs(layout.steps, layout.stored, layout.chunk)

    def encoded(self, region: Region, part: Array) -> None:
        place = tuple(axis.start // length for axis, length in zip(region, self.chunks, strict=True))
        path, data = f"{self._folder}/{self._layout.key(place)}", self._codecs.encode(padded(part, self.chunks))
        with about(self._name):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "xb") as file:
                file.write(data)

    def append(self, piece: list[None]) -> None:
        pass
