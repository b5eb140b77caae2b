"""The chunks and the codec of an output."""

import re
from math import prod
from typing import NamedTuple

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, UsageError
from tensorcli.core.regions import Shape, slab

CHUNK_BYTES = 1 << 20
MOST_CHUNK_BYTES = 1 << 30  # Blosc stops at 2 GiB, and HDF5's filters at 4
LEVELS = {"none": range(1), "gzip": range(10), "zstd": range(1, 23), "lz4": range(1, 10), "bitshuffle": range(1, 10)}


class Packing(NamedTuple):
    """What `--chunks` and `--codec` ask for."""

    chunks: Shape = ()
    codec: str = ""
    level: int | None = None
    is_for_all: bool = False  # the chunks are only for the tensors that have so many axes

    @classmethod
    def parse(cls, chunks: str | None, codec: str | None, is_for_all: bool) -> Packing:
        lengths = re.split("[,x]", re.sub(r"[\s()]", "", chunks).rstrip(",")) if chunks is not None else []
        if not all(re.fullmatch(r"-1|[1-9][0-9]*", length) for length in lengths):
            raise UsageError(
                f"--chunks takes a length for each axis, or -1 for all of it, as in -1,32,32, not {chunks!r}."
            )
        name, colon, level = (codec or "").lower().partition(":")
        if codec is not None and name not in LEVELS:
            raise UsageError(
                f"--codec is one of {', '.join(LEVELS)}, perhaps with a level as in zstd:3, not {codec!r}."
            )
        if colon and level not in map(str, LEVELS[name]):
            raise UsageError(f"The level of {name} is from {LEVELS[name][0]} to {LEVELS[name][-1]}, not {level!r}.")
        return cls(tuple(map(int, lengths)), name, int(level) if level else None, is_for_all)

    def chunk(self, shape: Shape, dtype: DType, is_part: bool = False) -> Shape:
        """A part of another tensor, such as a sparse one's indices, gets the usual chunks."""
        shape = tuple(length or 1 for length in shape)
        if self.chunks and len(self.chunks) != len(shape) and not (is_part or self.is_for_all):
            raise Error(f"--chunks has {len(self.chunks)} lengths, and the shape {shape} has {len(shape)}")
        if is_part or len(self.chunks) != len(shape):
            return slab(shape, CHUNK_BYTES // dtype.itemsize)
        chunk = tuple(
            size if length == -1 else min(size, length) for size, length in zip(shape, self.chunks, strict=True)
        )
        if prod(chunk) * dtype.itemsize > MOST_CHUNK_BYTES:
            raise Error(f"a chunk of {chunk} would be over 1 GiB; give smaller --chunks")
        return chunk
