"""Write .npz. Workers checksum and deflate their own blocks, and `zipfile` writes the headers around them."""

import io
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from math import prod

import numpy as np
from isal import isal_zlib

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, listing
from tensorcli.core.files import File
from tensorcli.core.layout import as_bytes
from tensorcli.core.regions import Region, Shape
from tensorcli.core.tensor import Sink
from tensorcli.core.workspace import Workspace
from tensorcli.formats import npz
from tensorcli.formats.base import Writer
from tensorcli.formats.npy import header_bytes

type Piece = tuple[bytes | memoryview, int, int]  # the bytes to store, and the checksum and length of the original
LAST_DEFLATE_BLOCK = b"\x03\x00"


class MemberSink(Sink):
    """One member's bytes, from `start` in `file`."""

    sequential = True

    def __init__(self, file: File, start: int, info: zipfile.ZipInfo) -> None:
        self.file, self.start, self.info = file, start, info

    def write(self, region: Region, block: Array) -> Piece:
        return self.encode(as_bytes(block))

    def encode(self, data: bytes | memoryview) -> Piece:
        stored = data
        if self.info.compress_type:
            # A flush ends on a byte, so blocks that were deflated apart can be joined into one stream.
            deflater = isal_zlib.compressobj(1, wbits=-15)
            stored = deflater.compress(data) + deflater.flush(isal_zlib.Z_FULL_FLUSH)
        return stored, isal_zlib.crc32(data), len(data)

    def append(self, piece: Piece) -> None:
        (stored, checksum, length), info = piece, self.info
        self.file.write(stored, self.start + info.compress_size)
        info.CRC = isal_zlib.crc32_combine(info.CRC, checksum, length)
        info.compress_size += len(stored)
        info.file_size += length

    def close(self) -> None:
        if self.info.compress_type:
            self.append((LAST_DEFLATE_BLOCK, 0, 0))


class NpzWriter(Writer):
    default_name = "data"
    holds_sparse = compresses = True

    def __init__(self, file: File, workspace: Workspace, compress: bool) -> None:
        super().__init__(file, workspace, compress)
        self._members: list[MemberSink] = []
        self._end: int | None = 0  # None while a deflated member of unknown length is last in the file
        self._descriptions: dict[str, Array] = {}  # the small members that make a sparse file
        self._deflated: set[str] = set()  # the old members that are

    def expect(self, old: File) -> None:
        with suppress(Error):
            self._deflated = {name for name, info in _members(old).items() if info.compress_type}
            self._deflated |= npz.OF_SPARSE if self.default_name in self._deflated else set()

    @classmethod
    def needs_order(cls, is_stream: bool, compress: bool, dtype: DType) -> bool:
        return True

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        if self._descriptions and len(self._members) >= 3 and name in npz.OF_SPARSE:
            raise Error(f"SciPy's sparse layout takes the name {name} for itself")
        header, info = header_bytes(shape, dtype), self._info(name)
        if self._end is None:
            sink = MemberSink(self.workspace.scratch(), 0, info)
        else:
            info.header_offset = self._end
            sink = MemberSink(self.file, self._end + len(info.FileHeader(zip64=True)), info)
            self._end = None if info.compress_type else sink.start + len(header) + prod(shape) * dtype.itemsize
            if self._end:
                self.file.reserve(sink.start, self._end - sink.start)
        self._members.append(sink)
        sink.append(sink.encode(header))
        return sink

    def sparse(self, name: str, shape: Shape) -> tuple[str, str, str]:
        if name != self.default_name or self._members:
            raise Error("SciPy's sparse layout takes the whole file; give it a .npz of its own, without :NAME")
        matrix = np.array([prod(shape[:-1]), shape[-1]])
        self._descriptions = {"format": np.array(b"csr"), "shape": matrix, "_is_array": np.array(True)}
        if len(shape) == 3:
            self._descriptions["dense_shape"] = np.array(shape)
        return "indptr", "indices", "data"

    def close(self) -> None:
        in_place = [sink for sink in self._members if sink.file is self.file]
        for sink in in_place:
            self.file.write(sink.info.FileHeader(zip64=True), sink.info.header_offset)
        end = max((sink.start + sink.info.compress_size for sink in in_place), default=0)
        elsewhere = [(sink.file, sink.start, sink.info) for sink in self._members if sink not in in_place]
        with _archive(self.file, end, [sink.info for sink in in_place], elsewhere) as archive:
            for name, array in self._descriptions.items():
                archive.writestr(self._info(name), header_bytes(array.shape, array.dtype) + array.tobytes())

    @classmethod
    def clashes(cls, old: File, names: list[str]) -> list[str] | None:
        if old.size < 4 or old.read(0, 2) != b"PK":
            return None
        members = _members(old)
        if npz.is_sparse(members) and (own := sorted(npz.OF_SPARSE.intersection(names) - {cls.default_name})):
            raise Error(f"is a sparse matrix, whose layout takes the name {own[0]} for itself")
        for name in (name for name in names if name not in members):
            if whole := next((name[:end] for end, it in enumerate(name) if it == "/" and name[:end] in members), None):
                raise Error(f"{whole} is not a group, so it cannot hold {name}")
        return [name for name in names if name in members]

    def check_addition(self, old: File) -> None:
        members = _members(old)
        if self._descriptions and not npz.is_sparse(members) and (others := set(members) - {self.default_name}):
            raise Error(f"a sparse matrix takes the whole file, and this one holds {listing(sorted(others))}")

    def merge(self, old: File, merged: File) -> None:
        old_archive, new = npz.open_archive(old), _members(self.file)
        gone = new.keys() | (npz.of_sparse(_members(old)) if self.default_name in new else set())
        kept = [
            info
            for info in old_archive.infolist()
            if info.filename.removesuffix(".npy") not in gone and not self.is_in_replaced_group(info.filename)
        ]
        members = [(old, info) for info in kept] + [(self.file, info) for info in new.values()]
        with _archive(merged, 0, [], [(file, npz.data_offset(file, info), info) for file, info in members]) as archive:
            archive.comment = old_archive.comment

    def _info(self, name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(f"{name}.npy")
        info.compress_type = zipfile.ZIP_DEFLATED if self.compress or name in self._deflated else zipfile.ZIP_STORED
        info.external_attr, info.CRC = 0o644 << 16, 0
        return info

    @classmethod
    def full_name(cls, name: str) -> str:
        return name.lstrip("/")


def _members(file: File) -> dict[str, zipfile.ZipInfo]:
    return npz.members_of(npz.open_archive(file))


def _archive(
    file: File, end: int, present: list[zipfile.ZipInfo], copied: Iterable[tuple[File, int, zipfile.ZipInfo]]
) -> zipfile.ZipFile:
    """Copy members, still compressed, to the `end` of a file. Closing the result writes the archive's directory."""
    for source, start, original in copied:
        info = copy(original)
        info.header_offset, info.extra, info.flag_bits = end, b"", info.flag_bits & ~8  # sizes go in the header
        header = info.FileHeader(zip64=True)
        file.write(header, end)
        end += len(header)
        file.copy_from(source, start, info.compress_size, end)
        end += info.compress_size
        present.append(info)
    file.handle.seek(end)
    archive = zipfile.ZipFile(_Unbroken(file), "w")
    archive.filelist.extend(present)
    return archive


class _Unbroken(io.FileIO):
    """`zipfile` ignores a short write, which a full disk causes. This writes everything or fails."""

    def __init__(self, file: File) -> None:
        super().__init__(file.fd, "r+b", closefd=False)
        self._file = file

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        self._file.write(data, self.tell())
        self.seek(len(data), io.SEEK_CUR)
        return len(data)
