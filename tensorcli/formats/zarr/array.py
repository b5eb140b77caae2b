"""A Zarr array as a Tensor."""

import threading
from collections.abc import Iterable
from itertools import groupby
from math import prod
from operator import floordiv, mod

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import NoTensor
from tensorcli.core.errors import Error, about
from tensorcli.core.files import Readable
from tensorcli.core.folders import Folder
from tensorcli.core.regions import Place, Region, checked_shape
from tensorcli.core.tensor import Tensor
from tensorcli.formats.chunks import assembled
from tensorcli.formats.zarr.codecs import Codecs
from tensorcli.formats.zarr.metadata import Layout, step_of, understood

MOST_OPEN_SHARDS = 32
NOT_THERE = 2**64 - 1


def array_at(folder: Folder, path: str, layout: Layout) -> ZarrArray:
    return (Sharded if layout.steps and layout.steps[0][0] == "sharding_indexed" else ZarrArray)(folder, path, layout)


class ZarrArray(Tensor):
    """Text comes as objects."""

    chunks: Place

    def __init__(self, folder: Folder, path: str, layout: Layout) -> None:
        self._folder, self._start, self._layout = folder, f"{path}/".lstrip("/"), layout
        self.shape, self.chunks, self.order = layout.shape, layout.chunk, tuple(range(len(layout.shape)))
        self.dtype = np.dtype(object) if layout.stored.kind in "OUS" else dtypes.native(layout.stored)
        self._prepare()

    def _prepare(self) -> None:
        self._codecs = Codecs(self._layout.steps, self._layout.stored, self.chunks)

    def read(self, region: Region) -> Array:
        return assembled(region, self.chunks, self.dtype, self._decoded)

    def _decoded(self, places: list[Place]) -> Iterable[Array]:
        keys = [self._start + self._layout.key(place) for place in places]
        found = self._folder.at_once(self._folder.get, keys)
        return (self._chunk(key, it and it[0]) for key, it in zip(keys, found, strict=True))

    def _chunk(self, key: str, data: memoryview | None) -> Array:
        if data is None:
            return np.full(self.chunks, self._layout.fill, self.dtype)
        with about(self._folder.place(key)):
            return self._codecs.decode(data)


class Sharded(ZarrArray):
    """Each file holds a grid of chunks, and an index of where they lie in it."""

    def _prepare(self) -> None:
        (_, settings), *others = self._layout.steps
        if others:
            raise NoTensor(f"has {others[0][0]} around whole shards, which tensorcli does not read")
        with understood():
            self.chunks = checked_shape(settings["chunk_shape"])
            pairs = [*zip(self._layout.chunk, self.chunks, strict=True)]
            if any(not inner or outer % inner for outer, inner in pairs):
                raise ValueError(f"chunks {self.chunks} in shards {self._layout.chunk}")
            self._grid = tuple(outer // inner for outer, inner in pairs)
            self._codecs = Codecs([*map(step_of, settings["codecs"])], self._layout.stored, self.chunks)
            steps = [*map(step_of, settings["index_codecs"])]
        self._index_codecs = Codecs(steps, dtypes.UINT64, (*self._grid, 2))
        self._index_bytes = 16 * prod(self._grid) + 4 * sum(name == "crc32c" for name, _ in steps)
        self._index_is_first = settings.get("index_location") == "start"
        self._open: dict[str, tuple[Readable, Array] | None] = {}  # the longest unused first
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_open": {}}

    def _decoded(self, places: list[Place]) -> Iterable[Array]:
        keys = {at: self._start + self._layout.key(tuple(map(floordiv, at, self._grid, strict=True))) for at in places}
        shards = [(key, [*own]) for key, own in groupby(sorted(places, key=keys.__getitem__), keys.__getitem__)]
        found = {at: data for own in self._folder.at_once(self._stored, shards) for at, data in own.items()}
        return (self._chunk(keys[at], found.pop(at, None)) for at in places)

    def _stored(self, wanted: tuple[str, list[Place]]) -> dict[Place, memoryview]:
        key, places = wanted
        if not (shard := self._shard(key)):
            return {}
        entries = {at: shard[1][tuple(map(mod, at, self._grid, strict=True))].tolist() for at in places}
        spans = {at: range(start, start + size) for at, (start, size) in entries.items() if start != NOT_THERE}
        if any(span.stop > shard[0].size for span in spans.values()):
            raise shard[0].cut_short()
        return dict(zip(spans, shard[0].read_spans([*spans.values()]), strict=True))

    def _shard(self, key: str) -> tuple[Readable, Array] | None:
        with self._lock:
            if key in self._open:
                return self._open.setdefault(key, self._open.pop(key))
        shard = None
        if file := self._folder.open(key):
            with about(file.name):
                if file.size < self._index_bytes:
                    raise Error("is cut short: it has no room for its index")
                start = 0 if self._index_is_first else file.size - self._index_bytes
                shard = file, self._index_codecs.decode(file.read(start, self._index_bytes))
        with self._lock:
            self._open[key] = shard
            if len(self._open) > MOST_OPEN_SHARDS:
                del self._open[next(iter(self._open))]
        return shard
