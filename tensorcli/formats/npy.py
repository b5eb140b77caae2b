"""NumPy's .npy: a header, and then the elements as they lie in memory."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from math import prod

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType, NoTensor, native
from tensorcli.core.errors import Error, listing, size_text, without_warnings
from tensorcli.core.files import Bytes, Readable, Stream
from tensorcli.core.layout import as_bytes
from tensorcli.core.raw import Raw, RawFile, dense_strides
from tensorcli.core.regions import Region, Shape, checked_shape
from tensorcli.core.tensor import Sink, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats.base import Reader, ReadOptions, Writer
from tensorcli.formats.outlet import Outlet
from tensorcli.formats.registry import NPY_MAGIC

MOST_HEADER_BYTES = 1 << 20


class Header:
    def __init__(self, source: Bytes, offset: int, shape: Shape, dtype: DType, fortran: bool) -> None:
        """`offset` is that of the first element."""
        self.source, self.offset, self.shape, self.dtype, self.fortran = source, offset, shape, dtype, fortran
        self.fields = fields_of(dtype)

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.dtype.itemsize

    def require_within(self, size: int) -> None:
        if self.end > size and not self.dtype.hasobject:
            needs, has = (size_text(end - self.offset) for end in (self.end, size))
            exact = f"{self.end - size:,} bytes are missing" if needs == has else f"only {has} follow"
            raise Error(f"is cut short: shape {self.shape} of {self.dtype.name} needs {needs}, and {exact}")

    def names(self, prefix: str) -> list[str]:
        """The array's own name or, if it holds records, one for each field."""
        return [f"{prefix}/{field}" if prefix and field else prefix or field for field in self.fields]

    def tensor(self, field: str) -> Tensor:
        if self.dtype.hasobject:
            native(np.dtype(object))
        if not self.dtype.names:
            return Raw(self.source, self.offset, self.shape, self.dtype, self.fortran)
        if not field:
            raise NoTensor(f"holds records; name one of the fields {listing(self.fields)}")
        dtype, offset = self.fields[field]
        step = -1 if self.fortran else 1
        strides = dense_strides(self.shape[::step], self.dtype.itemsize)[::step]
        strides += dense_strides(dtype.shape, dtype.base.itemsize)
        shape = checked_shape(self.shape + dtype.shape)
        return Raw(self.source, self.offset + offset, shape, dtype.base, strides=strides)

    @property
    def storage(self) -> str:
        words = {"Fortran order": self.fortran, "big-endian": self.dtype.byteorder == ">", "field": self.dtype.names}
        return ", ".join(word for word, applies in words.items() if applies)


def fields_of(dtype: DType) -> dict[str, tuple[DType, int]]:
    """Each innermost field by its path, with its dtype and offset. A dtype without fields has the one path ""."""
    if not dtype.names or not dtype.fields:
        return {"": (dtype, 0)}
    return {
        f"{name}/{path}" if path else name: (inner, dtype.fields[name][1] + offset)
        for name in dtype.names
        for path, (inner, offset) in fields_of(dtype[name]).items()
    }


def read_header(source: Bytes, offset: int) -> Header:
    """The header whose magic string ends at `offset`."""
    version = source.read(offset, 2)[0]
    if version not in (1, 2, 3):
        raise Error(f"is .npy version {version}, and only 1 to 3 are known")
    width = 2 if version == 1 else 4
    length = int.from_bytes(source.read(offset + 2, width), "little")
    if length > MOST_HEADER_BYTES:
        raise Error(f"has a header of {size_text(length)}, and the limit is {size_text(MOST_HEADER_BYTES)}")
    described = _parsed(bytes(source.read(offset + 2 + width, length)), version)
    return Header(source, offset + 2 + width + length, *described)


@lru_cache(1)  # a batch has the same one again and again
def _parsed(text: bytes, version: int) -> tuple[Shape, DType, bool]:
    # Python 2 wrote long integers as 2L.
    text = re.sub(rb"(?<=\d)L(?=\s*[,)])", b"", text)
    try:
        with without_warnings():
            fields = ast.literal_eval(text.decode("utf-8" if version == 3 else "latin-1"))
            dtype = np.lib.format.descr_to_dtype(fields["descr"])
        shape, fortran = fields["shape"], fields["fortran_order"]
        is_shape = type(shape) is tuple and all(type(length) is int for length in shape)
        if dtype.shape or type(fortran) is not bool or not is_shape:
            raise ValueError
    except ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, OverflowError:
        raise Error("has a damaged .npy header") from None
    return checked_shape(shape), dtype, fortran


def header_bytes(shape: Shape, dtype: DType) -> bytes:
    text = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return NPY_MAGIC + b"\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


class NpyReader(Reader):
    """Arrays that were saved one after another to one file are called 0, 1, 2 and so on."""

    format = "npy"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._index(list(_headers(file)))

    def _index(self, headers: list[Header]) -> None:
        self._members = {
            name: (header, field)
            for number, header in enumerate(headers)
            for name, field in zip(header.names(str(number) * (len(headers) > 1)), header.fields, strict=True)
        }

    def names(self) -> list[str]:
        return list(self._members)

    def open(self, name: str) -> Tensor:
        header, field = self._members[name]
        return header.tensor(field)

    def storage(self, name: str) -> str:
        return self._members[name][0].storage


def _headers(file: Readable) -> Iterator[Header]:
    offset, size = 0, file.size
    while file.peek(offset, len(NPY_MAGIC)) == NPY_MAGIC:
        header = read_header(file, offset + len(NPY_MAGIC))
        header.require_within(size)
        yield header
        offset = size if header.dtype.hasobject else header.end
    if size - offset > 4096 or any(file.read(offset, size - offset)):
        raise Error(f"has {size - offset:,} more bytes than its header accounts for")


class NpyPipeReader(NpyReader):
    """An array that is read as it arrives. The magic string has been taken from the stream already."""

    def __init__(self, stream: Stream) -> None:
        self.name, self._stream = stream.name, stream
        header = read_header(stream, len(NPY_MAGIC))
        self._index([header])
        stream.end = header.end

    def verify(self) -> None:
        self._stream.finish()


class NpyWriter(Writer):
    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        header = header_bytes(shape, dtype)
        self.file.reserve(0, len(header) + prod(shape) * dtype.itemsize)
        self.file.write(header, 0)
        return RawFile(self.file, len(header), shape, dtype)

    @classmethod
    def streamed(cls, outlet: Outlet, shape: Shape, dtype: DType) -> Sink:
        return Streamed(outlet, header_bytes(shape, dtype))


class Streamed(Sink):
    sequential = True

    def __init__(self, outlet: Outlet, header: bytes) -> None:
        self._outlet = outlet
        outlet.send(header)

    def write(self, region: Region, block: Array) -> memoryview:
        return self._outlet.packed(as_bytes(block))

    def append(self, piece: memoryview) -> None:
        self._outlet.send(piece)
