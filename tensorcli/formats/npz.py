"""Read .npz: a zip archive of .npy members, or one sparse matrix in SciPy's layout."""

import io
import struct
import zipfile
import zlib
from contextlib import suppress
from functools import cached_property
from typing import Any

from isal import isal_zlib

from tensorcli.core.dtypes import NoTensor, NotNumeric
from tensorcli.core.errors import Error, Located, about
from tensorcli.core.files import COPY_BYTES, Bytes, Readable, Stream
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import npy, sparse_layouts
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.registry import NPY_MAGIC

SPARSE_MEMBERS = {"format", "shape", "data"}
# Every member that a sparse matrix may have.
OF_SPARSE = SPARSE_MEMBERS | {"indptr", "indices", "row", "col", "coords", "offsets", "_is_array", "dense_shape"}


def open_archive(file: Readable) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file.handle)
    except zipfile.BadZipFile, NotImplementedError, ValueError, OSError:
        raise Error("is a zip archive that is cut short or damaged") from None


def members_of(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Of two members with one name the last counts, as in NumPy."""
    return {info.filename.removesuffix(".npy"): info for info in archive.infolist() if not info.is_dir()}


def data_offset(file: Readable, info: zipfile.ZipInfo) -> int:
    """Where a member's bytes start, after its local header."""
    if info.header_offset < 0 or (header := file.read(info.header_offset, 30))[:4] != b"PK\x03\x04":
        raise Error("is a damaged zip member")
    return info.header_offset + 30 + int(sum(struct.unpack("<HH", header[26:])))


def _bad_checksum(name: str) -> Located:
    return Located(f"{name}: is damaged: its checksum does not match")


class StoredMember(Bytes):
    """Read in any order. The checksums of the pieces are joined, so the member need not be read twice."""

    def __init__(self, file: Readable, info: zipfile.ZipInfo, name: str) -> None:
        self.file, self.info, self.name, self.start = file, info, name, data_offset(file, info)
        self._checksums: dict[int, tuple[int, int]] = {}
        self._read = 0

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > self.info.file_size:
            raise self.cut_short()
        self.file.read_into(buffer, self.start + offset)
        self._read += len(buffer)
        if len(buffer) >= 1 << 16:
            self._checksums[offset] = len(buffer), isal_zlib.crc32(buffer)

    def __getstate__(self) -> dict[str, Any]:
        self._read = self.info.file_size  # another machine may read all of it, and will keep its checksums
        return vars(self)

    def verify(self, header_bytes: int) -> None:
        """A small slice of a large member goes unchecked: that would mean reading all of it."""
        size, position, checksum = self.info.file_size, 0, 0
        if self._read <= header_bytes or (size > 64 * COPY_BYTES and 2 * self._read < size):
            return
        for offset, (length, own) in [*sorted(self._checksums.items()), (size, (0, 0))]:
            if offset >= position:
                for piece in self.file.pieces(self.start + position, self.start + offset):
                    checksum = isal_zlib.crc32(piece, checksum)
                position, checksum = offset + length, isal_zlib.crc32_combine(checksum, own, length)
        if checksum != self.info.CRC:
            raise _bad_checksum(self.name)


class DeflatedMember(io.RawIOBase):
    """Inflated with isal, which is several times as fast as the zlib in `zipfile`."""

    def __init__(self, file: Readable, info: zipfile.ZipInfo, name: str) -> None:
        self._info, self._name, self._checksum = info, name, 0
        start = data_offset(file, info)
        self._pieces = file.pieces(start, start + info.compress_size)
        self._inflater = isal_zlib.decompressobj(-15)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._inflater.eof:
            compressed = self._inflater.unconsumed_tail or next(self._pieces, b"")
            try:
                data = self._inflater.decompress(compressed, len(buffer))
            except isal_zlib.IsalError:
                raise Located(f"{self._name}: is damaged: it does not inflate") from None
            if not data and not compressed:
                break
        buffer[: len(data)] = data
        self._checksum = isal_zlib.crc32(data, self._checksum)
        if (not data or self._inflater.eof) and self._checksum != self._info.CRC:
            raise _bad_checksum(self._name)
        return len(data)


class NpzReader(Reader):
    format = "npz"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._infos = members_of(open_archive(file))
        self._headers: dict[str, npy.Header] = {}
        self._is_sparse = is_sparse(self._infos)
        if self._infos and not any(info.filename.endswith(".npy") for info in self._infos.values()):
            raise Error("is a zip archive without .npy members")

    def names(self) -> list[str]:
        return [""] * self._is_sparse + list(self._fields)

    def main(self) -> str | None:
        return "" if self._is_sparse else None

    @cached_property
    def _fields(self) -> dict[str, tuple[str, str]]:
        fields, own = {}, of_sparse(self._infos)
        for member in (name for name in self._infos if name not in own):
            try:
                header = self._header(member)
            except Error:
                fields[member] = member, ""
            else:
                paths = zip(header.names(member), header.fields, strict=True)
                fields.update({name: (member, field) for name, field in paths})
        return fields

    def find(self, name: str) -> str | None:
        return name if name in self._infos else super().find(name)

    def open(self, name: str) -> Tensor:
        if self._is_sparse and not name:
            return sparse_layouts.from_scipy(self.name, self._sparse_format, self._member, self._infos)
        member, field = (name, "") if name in self._infos else self._fields[name]
        return self._header(member).tensor(field)

    def storage(self, name: str) -> str:
        member = name if name in self._infos else self._fields[name][0] if name else "data"
        layout = self._header(member).storage if name else self._sparse_format.upper()
        return ", ".join(filter(None, [layout, "deflate" * bool(self._infos[member].compress_type)]))

    def verify(self) -> None:
        for header in self._headers.values():
            if isinstance(header.source, StoredMember):
                header.source.verify(header.offset)
            elif isinstance(header.source, Stream) and header.source.position > header.offset:
                header.source.finish()

    @cached_property
    def _sparse_format(self) -> str:
        header = self._header("format")
        if header.dtype.kind not in "SU" or header.end - header.offset > 64:
            raise Error("has a format member that names no sparse format")
        stored = header.source.read(header.offset, header.end - header.offset)
        return stored.replace(b"\0", b"").decode("latin-1")

    def _member(self, name: str) -> Member:
        if name not in self._infos:
            raise Error(f"is a sparse matrix without its {name} member")
        self._headers.pop(name, None)  # a deflated member is read once, and an earlier attempt may have done so
        with about(self.label(name)):
            return Member(name, self._header(name).tensor(""))

    def _header(self, member: str) -> npy.Header:
        if member not in self._headers:
            info, name = self._infos[member], self.label(member)
            if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Error("is encrypted, or compressed with something other than deflate")
            source: Bytes
            if info.compress_type == zipfile.ZIP_STORED:
                source = StoredMember(self.file, info, name)
            else:
                source = Stream(io.BufferedReader(DeflatedMember(self.file, info, name)), name, self.workspace.scratch)
            if info.file_size < len(NPY_MAGIC) or source.read(0, len(NPY_MAGIC)) != NPY_MAGIC:
                raise _no_array(self.file, info)
            header = npy.read_header(source, len(NPY_MAGIC))
            header.require_within(info.file_size)
            if isinstance(source, Stream):
                source.end = info.file_size
            self._headers[member] = header
        return self._headers[member]


def _no_array(file: Readable, info: zipfile.ZipInfo) -> NoTensor:
    with suppress(zipfile.BadZipFile, zlib.error, EOFError), open_archive(file).open(info) as member:
        if not info.filename.endswith(".npy") and all(byte >= 9 for byte in member.read(4096)):
            return NotNumeric("holds text, and is not an array")
    return NoTensor("holds raw bytes, and is not an array")


def is_sparse(members: dict[str, zipfile.ZipInfo]) -> bool:
    return set(members) >= SPARSE_MEMBERS and not {"indptr", "row", "coords", "offsets"}.isdisjoint(members)


def of_sparse(members: dict[str, zipfile.ZipInfo]) -> set[str]:
    """Those that make up the sparse matrix, if there is one. Any other is a tensor beside it."""
    layouts = {"indptr", "indices"}, {"coords"}, {"row", "col"}, {"offsets"}
    own = next((layout for layout in layouts if layout <= members.keys()), OF_SPARSE)
    return own | SPARSE_MEMBERS | {"_is_array", "dense_shape"} if is_sparse(members) else set()
