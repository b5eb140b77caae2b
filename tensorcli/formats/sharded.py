"""A model in several files, with an index that says which tensor is in which.

Replacing the index is the one step that changes a model. New shards come before it, under names that no file has, and
the old ones go after it.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from math import prod
from typing import Any

from tensorcli.core import system
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Located, about
from tensorcli.core.files import File, Readable
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Sink, Tensor, chunkwise
from tensorcli.core.workspace import Workspace
from tensorcli.formats import registry, temporary
from tensorcli.formats.address import folder_at
from tensorcli.formats.base import Reader, ReadOptions, Writer
from tensorcli.formats.changes import require_unchanged
from tensorcli.formats.packed import bits_of
from tensorcli.formats.safetensors import MOST_HEADER_BYTES, SafetensorsWriter

SHARD_BYTES = 5 << 30


def _weight_map(index: Readable) -> dict[str, str]:
    """Each tensor's shard. Links are followed, as in a cache of downloads, but a name cannot lead out of the folder."""
    try:
        shards = json.loads(index.read(0, min(index.size, MOST_HEADER_BYTES)))["weight_map"]
        outside = [it for it in shards.values() if os.path.isabs(it) or os.pardir in it.split("/") or "\0" in it]
    except ValueError, TypeError, LookupError, AttributeError, RecursionError:
        raise Error("is no index of shards: it needs a weight_map from names to files") from None
    if outside:
        raise Error(f"names a shard outside its own folder: {outside[0]}")
    return dict(shards)


class ShardedReader(Reader):
    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        shards, self._as_opened = _weight_map(file), dict[str, os.stat_result]()
        self._folder = folder_at(os.path.dirname(file.path or file.name), workspace)
        files = [*dict.fromkeys(shards.values())]
        self._readers = dict(zip(files, self._folder.at_once(self._shard, files), strict=True))
        held = {shard: dict.fromkeys(reader.names()) for shard, reader in self._readers.items()}
        for name, shard in shards.items():
            if name not in held[shard]:
                raise Error(f"says that {name} is in {shard}, which lacks it")
        # What a shard holds beside what the index lists is part of the model to its loaders too.
        self._shards = shards | {name: shard for shard, names in held.items() for name in names if name not in shards}
        self.format = next((f"{reader.format} in {len(held):,} shards" for reader in self._readers.values()), "index")

    def _shard(self, shard: str) -> Reader:
        if not (file := self._folder.open(shard)):
            raise Error(f"names the shard {shard}, which is not there")
        with about(file.name):
            if isinstance(file, File) and file.path:
                self._as_opened[file.name] = os.fstat(file.fd)
            if getattr(kind := registry.reader_for(file), "format", "") not in ("safetensors", "PyTorch"):
                raise Error("is neither safetensors nor a file of PyTorch's, as a shard must be")
            return kind(file, self.workspace, self.options)

    def names(self) -> list[str]:
        return list(self._shards)

    def open(self, name: str) -> Tensor:
        return self._readers[self._shards[name]].open(name)

    def attributes(self, name: str) -> Mapping[str, Any]:
        return {key: value for reader in self._readers.values() for key, value in reader.attributes(name).items()}

    def other_files(self) -> Mapping[str, os.stat_result]:
        return self._as_opened

    def verify(self) -> None:
        for reader in self._readers.values():
            with about(reader.name):
                if isinstance(reader.file, File) and reader.file.path:
                    require_unchanged(os.fstat(reader.file.fd), self._as_opened[reader.name])


class ShardedWriter(Writer):
    """`file` gets the index."""

    default_name, holds_ml_dtypes = SafetensorsWriter.default_name, True

    def __init__(self, file: File, workspace: Workspace, compress: bool) -> None:
        super().__init__(file, workspace, compress)
        if not file.path:
            raise Error("shards cannot go down a pipe; write to FOLDER/model.safetensors.index.json")
        self._folder, self._stem = os.path.dirname(file.path), os.path.basename(file.name).removesuffix(registry.INDEX)
        if os.path.lexists(os.path.join(self._folder, single := f"{self._stem}.safetensors")):
            raise Error(f"loaders would take {single} for the model; remove that, or write elsewhere")
        self._shards: list[SafetensorsWriter] = []
        self._owners: dict[str, int] = {}
        self._metadata: dict[str, Any] = {}
        self._names: list[str] = []
        self._room = self._total = 0

    @classmethod
    def needs_order(cls, is_stream: bool, compress: bool, dtype: DType) -> bool:
        return SafetensorsWriter.needs_order(is_stream, compress, dtype)

    @classmethod
    def full_name(cls, name: str) -> str:
        return SafetensorsWriter.full_name(name)

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        self._make_room(nbytes := prod(shape) * bits_of(dtype) // 8)
        self._owners[name], self._room, self._total = len(self._shards) - 1, self._room - nbytes, self._total + nbytes
        return self._shards[-1].dense(name, shape, dtype)

    def _make_room(self, nbytes: int) -> None:
        if nbytes > self._room or not self._shards:
            index = os.path.join(self._folder, os.path.basename(self.file.name))
            file = temporary.create_temporary(temporary.temporary_path(index), index, self.file.name)
            self._shards.append(SafetensorsWriter(file, self.workspace, False))
            self._shards[-1].describe("", self._metadata)
            self._room = self.shard_bytes or SHARD_BYTES

    def describe(self, name: str, attributes: Mapping[str, Any]) -> list[str]:
        self._metadata |= {} if name else attributes
        for shard in self._shards:
            shard.describe(name, attributes)
        return [key for key, value in attributes.items() if name or not isinstance(value, str)]

    def close(self) -> None:
        self._write_index(self.file)

    def _write_index(self, index: File) -> None:
        total = len(self._shards)
        for tag in (f"-v{attempt}" * (attempt > 1) for attempt in count(1)):
            self._names = [f"{self._stem}{tag}-{at:05}-of-{total:05}.safetensors" for at in range(1, total + 1)]
            if not any(os.path.lexists(os.path.join(self._folder, name)) for name in self._names):
                break
        for shard in self._shards:
            shard.close()
        shards = {name: self._names[owner] for name, owner in self._owners.items()}
        index.write(
            json.dumps({"metadata": {"total_size": self._total}, "weight_map": shards}, indent=2).encode() + b"\n", 0
        )

    @classmethod
    def clashes(cls, old: File, names: list[str]) -> list[str] | None:
        with suppress(Error):
            shards = _weight_map(old)
            return [name for name in names if name in shards]
        return None

    def merge(self, old: File, merged: File) -> None:
        """What stays of the old model is copied to shards of its own."""
        with closing(ShardedReader(old, self.workspace, ReadOptions())) as reader:
            names = (
                name for name in reader.names() if name not in self._owners and not self.is_in_replaced_group(name)
            )
            self._room, self._metadata = -1, {**reader.attributes(""), **self._metadata}
            tensors = {name: reader.open(name) for name in names}
            for tensor, sink in [(it, self.dense(name, it.shape, it.dtype)) for name, it in tensors.items()]:
                for region in chunkwise(tensor, self.workspace.budget.block_bytes):
                    if (piece := sink.write(region, tensor.read(region))) is not None:
                        sink.append(piece)
        self._write_index(merged)

    @contextmanager
    def publishing(self, target: str) -> Iterator[None]:
        old: list[str] = []
        if os.path.exists(target):
            with closing((index := File(open(target, "rb"), target)).handle):
                for shard in self._shards:
                    temporary.copy_permissions(index, shard.file)
                    system.flush_to_disk(shard.file.fd)
                with suppress(Error):
                    old += _weight_map(index).values()
        paths = [os.path.join(self._folder, name) for name in self._names]
        if taken := [*filter(os.path.lexists, paths)]:
            raise Located(f"{taken[0]}: was made by another command meanwhile; nothing is written, so run this again")
        unwanted = paths
        try:
            for shard, path in zip(self._shards, paths, strict=True):
                os.replace(str(shard.file.path), path)
            yield
            unwanted = [os.path.join(self._folder, it) for it in {*old} - {*self._names} if it.endswith(".safetensors")]
        finally:
            _remove(unwanted)

    def abandon(self) -> None:
        _remove([str(shard.file.path) for shard in self._shards])


def _remove(paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
