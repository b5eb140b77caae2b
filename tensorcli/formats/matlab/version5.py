"""Versions 5 to 7: elements that each have a type and a length, and may be deflated or hold others."""

import struct
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from math import prod
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, DType, NoTensor
from tensorcli.core.errors import Error, listing
from tensorcli.core.files import COPY_BYTES, Bytes, Held, Readable
from tensorcli.core.raw import Raw
from tensorcli.core.regions import Region, Shape, checked_shape
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import sparse_layouts
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.matlab.common import MOST_NESTING, as_class, class_dtype, damaged, with_imaginary

TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8", 16: "u1"}
MATRIX, COMPRESSED = 14, 15
CLASSES = {
    **{1: "cell", 2: "struct", 3: "object", 4: "char", 5: "sparse", 6: "double", 7: "single", 8: "int8", 9: "uint8"},
    **{10: "int16", 11: "uint16", 12: "int32", 13: "uint32", 14: "int64", 15: "uint64", 16: "function", 17: "opaque"},
}
NUMERIC = {CLASSES[number] for number in range(5, 16)}
IS_COMPLEX, IS_LOGICAL = 0x800, 0x200
HEADER_BYTES = 128
# More than the flags, the shape and the name of a variable take.
VARIABLE_HEAD_BYTES = 4096


class Element(NamedTuple):
    source: Bytes
    order: str
    type: int
    start: int
    stop: int

    def inner(self) -> Iterator[Element]:
        offset = self.start
        while offset < self.stop:
            if offset + 8 > self.stop:
                raise damaged("it ends inside an element")
            type, size = struct.unpack(f"{self.order}II", self.source.read(offset, 8))
            start, offset = offset + 8, offset + 8 + size + -size % 8 * (type != COMPRESSED)
            if type >> 16:  # up to four bytes share eight with their tag
                type, size, start, offset = type & 0xFFFF, type >> 16, start - 4, start
            if start + size > min(offset, self.stop):
                raise damaged("it ends inside an element")
            yield Element(self.source, self.order, type, start, start + size)

    @property
    def dtype(self) -> DType:
        if self.type not in TYPES:
            raise damaged(f"there is no type {self.type} of numbers")
        return np.dtype(self.order + TYPES[self.type])

    def tensor(self, shape: Shape, exactly: bool = True) -> Raw:
        spare = self.stop - self.start - prod(shape) * self.dtype.itemsize
        if spare < 0 or (spare and exactly):
            raise damaged(f"{self.stop - self.start:,} bytes of {self.dtype.name} do not make shape {shape}")
        return Raw(self.source, self.start, shape, self.dtype, fortran=True)

    def data(self) -> bytes:
        return bytes(self.source.read(self.start, self.stop - self.start))

    def integers(self, least: int) -> list[int]:
        count = (self.stop - self.start) // self.dtype.itemsize
        if self.dtype.kind == "f" or not least <= count <= 64:
            raise damaged("the head of a variable makes no sense")
        return [*map(int, np.frombuffer(self.data(), self.dtype, count))]


def _next(elements: Iterator[Element]) -> Element:
    if not (element := next(elements, None)):
        raise damaged("a variable lacks a part")
    return element


class Variable(NamedTuple):
    name: str
    kind: str
    flags: int
    shape: Shape
    whole: Callable[[], Element]  # which may have to be inflated

    @classmethod
    def of(cls, matrix: Element, whole: Callable[[], Element] | None = None) -> Variable:
        whole = whole or (lambda: matrix)
        if matrix.type != MATRIX:
            raise damaged("something other than a variable stands in the place of one")
        if matrix.start == matrix.stop:  # a cell or a field that was never set
            return cls("", "unset value", 0, (0, 0), whole)
        parts = matrix.inner()
        flags = _next(parts).integers(2)[0]
        if not (kind := CLASSES.get(flags & 0xFF)):
            raise damaged(f"there is no class {flags & 0xFF}")
        shape = () if kind == "opaque" else checked_shape(_next(parts).integers(1))
        name = _next(parts).data().decode(errors="surrogateescape")
        return cls(name, "object" if kind == "opaque" else kind, flags, shape, whole)

    @property
    def dtype(self) -> DType:
        dtype = class_dtype(self.kind)
        return with_imaginary(dtype) if self.flags & IS_COMPLEX else BOOL if self.flags & IS_LOGICAL else dtype

    def body(self) -> Iterator[Element]:
        parts = self.whole().inner()
        for _ in "flags", "shape", "name":
            _next(parts)
        return parts

    def leaves(self, path: str, depth: int = 0) -> Iterator[tuple[str, Variable]]:
        """What it holds, by names such as `run/y`. Cells, and several structs' values of a field, count from 0."""
        if self.kind not in ("cell", "struct"):
            yield path, self
            return
        if depth > MOST_NESTING:
            raise Error(f"has cells or structs nested over {MOST_NESTING} deep")
        parts, count, fields = self.body(), prod(self.shape), [""]
        if self.kind == "struct":
            width, text = max(1, _next(parts).integers(1)[0]), _next(parts).data()
            names = (text[start : start + width].partition(b"\0")[0] for start in range(0, len(text), width))
            fields = [f"/{name.decode(errors='surrogateescape')}" for name in names]
        for index in range(count * len(fields)):
            number, field = divmod(index, len(fields))
            inner = path + fields[field] + f"/{number}" * (self.kind == "cell" or count > 1)
            yield from Variable.of(_next(parts)).leaves(inner, depth + 1)

    def dense(self) -> Tensor:
        parts = self.body()
        stored = [_next(parts).tensor(self.shape) for _ in range(1 + bool(self.flags & IS_COMPLEX))]
        own = stored[0].dtype
        if next(parts, None) or (self.dtype.kind in "iu" and (own.kind == "f" or own.itemsize > self.dtype.itemsize)):
            raise damaged(f"what a variable holds does not fit its class, {self.kind}")
        return as_class([*stored], self.dtype)

    def sparse(self, label: str) -> Tensor:
        """Its rows and values may have room for more entries than there are."""
        if len(self.shape) != 2:
            raise damaged("a sparse variable is no matrix")
        parts = self.body()
        rows, pointers = _next(parts), Member("jc", _next(parts).tensor((self.shape[1] + 1,)))
        pointers.require_vector(integers=True)
        entries = checked_shape(pointers.read(self.shape[1], self.shape[1] + 1).tolist())
        values = [_next(parts) for _ in range(1 + bool(self.flags & IS_COMPLEX))]
        if self.dtype == BOOL and values[0].stop - values[0].start < entries[0] * values[0].dtype.itemsize:
            values = [values[0]._replace(type=2)]  # MATLAB writes these as bytes, and calls them doubles
        data = as_class([part.tensor(entries, exactly=False) for part in values], self.dtype)
        members = [pointers, Member("ir", rows.tensor(entries, exactly=False)), Member("data", data)]
        return sparse_layouts.compressed(label, False, self.shape, None, members)


class Deferred(Tensor):
    """A variable that is inflated only if its values are needed."""

    def __init__(self, variable: Variable) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype

    def ready(self) -> Tensor:
        return self._dense

    @cached_property
    def _dense(self) -> Tensor:
        return self._variable.dense()

    def read(self, region: Region) -> Array:
        return self._dense.read(region)


class Version5Reader(Reader):
    format = "MATLAB"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._room = workspace.budget.spare_bytes  # for inflated variables
        if not (order := {b"IM": "<", b"MI": ">"}.get(bytes(file.read(HEADER_BYTES - 2, 2)))):
            raise damaged("it gives no byte order")
        variables = map(self._variable, Element(file, order, 0, HEADER_BYTES, file.size).inner())
        # One without a name holds the state of the objects.
        self._variables = {variable.name: variable for variable in variables if variable.name}
        self._leaves = cache(lambda name: dict(self._variables[name].leaves(name)))

    def names(self) -> list[str]:
        return [leaf for name in self._variables for leaf in self._leaves(name)]

    def find(self, name: str) -> str | None:
        path = name.strip("/").replace(":", "/")
        top = path.partition("/")[0]
        return path if top in self._variables and (path == top or path in self._leaves(top)) else super().find(name)

    def main(self) -> str | None:
        numeric = [name for name, variable in self._variables.items() if variable.kind in NUMERIC]
        return numeric[0] if len(numeric) == 1 else None

    def open(self, name: str) -> Tensor:
        leaves = self._leaves(name if name in self._variables else name.partition("/")[0])
        if name not in leaves:
            raise NoTensor(f"is a MATLAB {self._variables[name].kind}; it holds {listing(leaves) or 'nothing'}")
        return leaves[name].sparse(self.label(name)) if leaves[name].kind == "sparse" else Deferred(leaves[name])

    def _variable(self, element: Element) -> Variable:
        if element.type != COMPRESSED:
            return Variable.of(element)
        head = bytearray()
        for piece in self._inflating(element, VARIABLE_HEAD_BYTES):
            if len(head := head + piece) >= VARIABLE_HEAD_BYTES:
                break
        matrix = _next(Element(Held(head, self.name), element.order, 0, 0, 1 << 33).inner())
        return Variable.of(matrix, cache(partial(self._inflated, element, matrix)))

    def _inflating(self, element: Element, step: int) -> Iterator[bytes]:
        inflater, pieces = isal_zlib.decompressobj(), self.file.pieces(element.start, element.stop)
        while not inflater.eof:
            compressed = inflater.unconsumed_tail or next(pieces, b"")
            try:
                data = inflater.decompress(compressed, step)
            except isal_zlib.IsalError:
                raise damaged("a variable does not inflate, or its checksum does not match") from None
            if not data and not compressed:
                raise damaged("it ends inside a variable")
            yield data

    def _inflated(self, element: Element, matrix: Element) -> Element:
        """The `matrix` whose head was seen, in memory or in scratch."""
        fits = matrix.stop <= self._room
        self._room -= matrix.stop * fits
        store = Held(bytearray(), self.name) if fits else self.workspace.scratch()
        size = 0
        for data in self._inflating(element, COPY_BYTES):
            store.write(data, size)
            if (size := size + len(data)) > matrix.stop + 8:
                break
        if not matrix.stop <= size <= matrix.stop + 8:
            raise damaged("a variable does not have the length that it states")
        return matrix._replace(source=store)
