"""From a chunk to its bytes and back, by numcodecs."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType, NoTensor
from tensorcli.core.errors import Error, needing
from tensorcli.core.regions import Shape
from tensorcli.formats.packing import Packing
from tensorcli.formats.zarr.metadata import Step, understood

with needing("zarr", "Zarr"):
    import numcodecs

# A store chooses its codecs, so those that would run its code, as `pickle` does, are not here.
SAFE = {
    *("zstd", "blosc", "gzip", "zlib", "lz4", "bz2", "lzma", "shuffle", "vlen-utf8"),
    *("crc32c", "crc32", "adler32", "fletcher32", "jenkins_lookup3"),
    *("delta", "fixedscaleoffset", "quantize", "bitround", "astype", "packbits"),
}
SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
numcodecs.blosc.use_threads = False  # the workers are enough


def steps_for(packing: Packing, dtype: DType, version: int) -> list[Step]:
    """Version 3 has LZ4 and bitshuffle only within Blosc."""
    name, level = packing.codec or "zstd", 1 if packing.level is None else packing.level
    compressor: Step = name, {"level": level} | ({"checksum": False} if name == "zstd" and version == 3 else {})
    if name in ("lz4", "bitshuffle"):
        shuffle = 1 + (name == "bitshuffle")
        own = {"shuffle": SHUFFLES[shuffle], "typesize": dtype.itemsize} if version == 3 else {"shuffle": shuffle}
        compressor = "blosc", {"cname": "lz4", "clevel": packing.level or 5, "blocksize": 0} | own
    first: list[Step] = [("vlen-utf8", {})] if dtype.hasobject else [("bytes", {"endian": "little"})] * (version == 3)
    return [*first, *[compressor] * (name != "none")]


class _Deflate:
    """isal inflates three times as fast as numcodecs' zlib, and at level 1 deflates five times as fast."""

    def __init__(self, name: str, level: int) -> None:
        self._window, self._level = 31 if name == "gzip" else 15, level

    def encode(self, data: Any) -> bytes:
        import zlib

        from isal import isal_zlib

        return bytes((isal_zlib if self._level == 1 else zlib).compress(data, self._level, self._window))

    def decode(self, data: Any) -> bytes:
        from isal import isal_zlib

        return bytes(isal_zlib.decompress(data, self._window))


class Codecs:
    def __init__(self, steps: Sequence[Step], stored: DType, chunk: Shape) -> None:
        self._stored, self._chunk, self._order = stored, chunk, [*range(len(chunk))]
        self._codecs: list[Any] = []
        with understood():
            for name, settings in steps:
                self._add(name.removeprefix("numcodecs."), dict(settings))

    def _add(self, name: str, settings: dict[str, Any]) -> None:
        if name == "transpose" and not self._codecs:
            if sorted(settings["order"]) != sorted(self._order):
                raise ValueError(f"order {settings['order']}")
            self._order = [self._order[axis] for axis in settings["order"]]
        elif name == "bytes" and not (self._codecs and settings.get("endian") == "big"):
            self._stored = self._stored.newbyteorder(">") if settings.get("endian") == "big" else self._stored
        elif name not in SAFE:
            raise NoTensor(f"is coded with {name}, which tensorcli does not read")
        elif name in ("gzip", "zlib"):
            self._codecs.append(_Deflate(name, settings.get("level", 1)))
        else:
            if settings.get("shuffle") in SHUFFLES:
                settings["shuffle"] = SHUFFLES.index(settings["shuffle"])
            if name in ("delta", "fixedscaleoffset", "quantize"):
                settings.setdefault("dtype", self._stored.str)
            if name == "shuffle":
                settings.setdefault("elementsize", self._stored.itemsize)
            self._codecs.append(numcodecs.get_codec({"id": name, **settings}))

    def encode(self, chunk: Array) -> Any:
        data = chunk.reshape(-1)
        for codec in self._codecs:
            data = codec.encode(data)
        return data

    def decode(self, data: Any) -> Array:
        try:
            for codec in reversed(self._codecs):
                if isinstance(codec, numcodecs.Blosc) and int.from_bytes(bytes(data[12:16]), "little") > len(data):
                    raise ValueError  # it would read past the end
                data = codec.decode(data)
            flat = data if self._stored.hasobject else np.frombuffer(data, self._stored)
            if flat.size != prod(self._chunk):
                raise ValueError
        except MemoryError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise Error("is cut short or damaged: it does not decode to one chunk") from error
        return flat.reshape([self._chunk[axis] for axis in self._order]).transpose(np.argsort(self._order))
