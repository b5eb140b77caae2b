"""GGUF: keys and values, a list of tensors, and their data. Its makers' package turns quantised blocks into floats.

The header is read here, as theirs makes an array of every word of a vocabulary, which takes seconds.
"""

import struct
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import FLOAT32, NoTensor
from tensorcli.core.errors import Error
from tensorcli.core.files import COPY_BYTES, Readable
from tensorcli.core.raw import Raw
from tensorcli.core.regions import Region, Shape, checked_shape, shape_of
from tensorcli.core.tensor import Tensor, in_halves
from tensorcli.core.workspace import Workspace
from tensorcli.formats.base import Reader, ReadOptions

PLAIN = {0: "float32", 1: "float16", 24: "int8", 25: "int16", 26: "int32", 27: "int64", 28: "float64", 30: "bfloat16"}
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
TEXT, LIST = 8, 9


class _Cursor:
    def __init__(self, file: Readable) -> None:
        self._file, self._size, self.position = file, file.size, 0
        self._start, self._held = 0, bytearray()

    def skip(self, nbytes: int) -> None:
        self.position += nbytes
        if self.position > self._size:
            raise Error("is cut short in its header, or damaged")

    def take(self, nbytes: int) -> bytearray:
        first = self.position
        self.skip(nbytes)
        if self.position > self._start + len(self._held):
            self._start, self._held = first, self._file.read(first, min(max(nbytes, COPY_BYTES), self._size - first))
        return self._held[first - self._start : self.position - self._start]

    def number(self, code: str = "Q") -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def text(self) -> str:
        if (length := self.number()) > 64 * COPY_BYTES:
            raise Error("has a damaged GGUF header")
        return self.take(length).decode(errors="surrogateescape")

    def value(self, kind: int) -> Any:
        """None for a list, which is passed over."""
        if kind != LIST:
            return self.text() if kind == TEXT else self.number(NUMBERS[kind])
        inner, count = self.number("I"), self.number()
        if inner in NUMBERS:
            self.skip(count * struct.calcsize(NUMBERS[inner]))
            return None
        for _ in range(count):
            self.skip(int.from_bytes(self.take(8), "little")) if inner == TEXT else self.value(inner)
        return None


class GgufReader(Reader):
    format = "GGUF"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        (cursor := _Cursor(file)).skip(4)
        if (version := cursor.number("I")) not in (2, 3):
            kind = "big-endian GGUF" if version >= 1 << 24 else f"GGUF version {version}"
            raise Error(f"is {kind}, which tensorcli does not read")
        tensors, keys = cursor.number(), cursor.number()
        self._entries: dict[str, tuple[Shape, int, int]] = {}
        try:
            self._metadata = {cursor.text(): cursor.value(cursor.number("I")) for _ in range(keys)}
            for name in (cursor.text() for _ in range(tensors)):
                shape = checked_shape([cursor.number() for _ in range(min(cursor.number("I"), 99))][::-1])
                self._entries[name] = shape, cursor.number("I"), cursor.number()
            self._start = cursor.position + -cursor.position % int(self._metadata.get("general.alignment", 32))
        except KeyError, ArithmeticError, TypeError, ValueError, RecursionError:
            raise Error("has a damaged GGUF header") from None

    def names(self) -> list[str]:
        return list(self._entries)

    def attributes(self, name: str) -> Mapping[str, Any]:
        return {} if name else self._metadata

    def storage(self, name: str) -> str:
        return "" if (kind := self._entries[name][1]) in PLAIN else str(_quantisation(kind).name)

    def open(self, name: str) -> Tensor:
        shape, kind, offset = self._entries[name]
        if kind in PLAIN:
            return self._stored(offset, shape, PLAIN[kind])
        quantisation = _quantisation(kind)
        from gguf import GGML_QUANT_SIZES, dequantize

        width, nbytes = GGML_QUANT_SIZES[quantisation]
        try:
            dequantize(np.zeros((1, nbytes), np.uint8), quantisation)
        except NotImplementedError:
            raise NoTensor(f"is quantised as {quantisation.name}, which tensorcli does not read") from None
        if not shape or shape[-1] % width:
            raise Error(f"is damaged: shape {shape} has no whole number of {quantisation.name} blocks in a row")
        return _Quantised(self._stored(offset, (*shape[:-1], shape[-1] // width, nbytes), "uint8"), shape, quantisation)

    def _stored(self, offset: int, shape: Shape, dtype: str) -> Raw:
        if self._start + offset + prod(shape) * dtypes.named(dtype).itemsize > self.file.size:
            raise self.file.cut_short()
        return Raw(self.file, self._start + offset, shape, dtypes.named(dtype))


def _quantisation(kind: int) -> Any:
    try:
        from gguf import GGMLQuantizationType

        return GGMLQuantizationType(kind)
    except ImportError:
        raise NoTensor("is quantised, and reading that needs the gguf package; install tensorcli[gguf]") from None
    except ValueError:
        raise NoTensor(f"is quantised as type {kind}, which tensorcli does not read") from None


class _Quantised(Tensor):
    def __init__(self, blocks: Raw, shape: Shape, quantisation: Any) -> None:
        self._blocks, self._quantisation = blocks, quantisation
        self.shape, self.dtype, self.order = shape, FLOAT32, tuple(range(len(shape)))

    def read(self, region: Region) -> Array:
        from gguf import dequantize

        (*rows, cols), (count, nbytes) = region, self._blocks.shape[-2:]
        if not all(region):
            return np.empty(shape_of(region), self.dtype)
        width = self.shape[-1] // count
        wanted = range(cols[0] // width, cols[-1] // width + 1)
        if len(wanted) * width > 4 * len(cols) and prod(map(len, rows)) * len(wanted) * width > COPY_BYTES:
            return in_halves(self.read, region, next(axis for axis, own in enumerate(region) if len(own) > 1))
        values = dequantize(self._blocks.read((*rows, wanted, range(nbytes))).reshape(1, -1), self._quantisation)
        return values.reshape(*map(len, rows), -1)[..., cols[0] % width :: cols.step][..., : len(cols)]
