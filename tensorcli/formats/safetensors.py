"""safetensors: a JSON header, and then each tensor's elements."""

import json
import threading
from collections.abc import Mapping
from math import prod
from typing import Any

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType, NoTensor
from tensorcli.core.errors import Error, size_text
from tensorcli.core.files import File, Readable
from tensorcli.core.raw import Raw, RawFile
from tensorcli.core.regions import Region, Shape, checked_shape
from tensorcli.core.tensor import Sink, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats.base import Reader, ReadOptions, Writer
from tensorcli.formats.packed import Packed, PackedSink, bits_of
from tensorcli.formats.registry import SAFETENSORS_MAGIC

MOST_HEADER_BYTES = 100_000_000
METADATA = "__metadata__"
# Widest first: tensors are stored in this order, which keeps each one aligned.
DTYPES = {
    **{"U64": "uint64", "I64": "int64", "F64": "float64", "C64": "complex64", "F32": "float32", "U32": "uint32"},
    **{"I32": "int32", "BF16": "bfloat16", "F16": "float16", "U16": "uint16", "I16": "int16"},
    **{
        "F8_E5M2FNUZ": "float8_e5m2fnuz",
        "F8_E4M3FNUZ": "float8_e4m3fnuz",
    },
    **{"F8_E8M0": "float8_e8m0fnu", "F8_E4M3": "float8_e4m3fn"},
    **{"F8_E5M2": "float8_e5m2", "I8": "int8", "U8": "uint8"},
    **{"F6_E3M2": "float6_e3m2fn", "F6_E2M3": "float6_e2m3fn", "F4": "float4_e2m1fn", "BOOL": "bool"},
}
CODES = {name: code for code, name in DTYPES.items()}


class Header:
    def __init__(self, file: Readable) -> None:
        length = int.from_bytes(file.read(0, 8), "little")
        if length > MOST_HEADER_BYTES:
            raise Error(f"has a header of {size_text(length)}, and the limit is 100 MB")
        self.start = 8 + length
        try:
            self.entries: dict[str, Any] = json.loads(file.read(8, min(length, file.size)))
            self.metadata: dict[str, str] = dict(self.entries.pop(METADATA, None) or {})
            for entry in self.entries.values():
                begin, end = entry["data_offsets"]
                numbers = [begin, end - begin, *entry["shape"]]
                if type(entry["dtype"]) is not str or any(type(number) is not int or number < 0 for number in numbers):
                    raise ValueError
        except ValueError, TypeError, LookupError, AttributeError, RecursionError:
            raise Error("has a damaged safetensors header") from None
        if self.start + max((entry["data_offsets"][1] for entry in self.entries.values()), default=0) > file.size:
            raise file.cut_short()


class SafetensorsReader(Reader):
    format = "safetensors"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._header = Header(file)

    def names(self) -> list[str]:
        return list(self._header.entries)

    def open(self, name: str) -> Tensor:
        entry = self._header.entries[name]
        if entry["dtype"] not in DTYPES:
            raise NoTensor(f"has the type {entry['dtype']}, which tensorcli does not read")
        dtype, shape = dtypes.named(DTYPES[entry["dtype"]]), checked_shape(entry["shape"])
        begin, end = entry["data_offsets"]
        if 8 * (end - begin) != prod(shape) * bits_of(dtype):
            raise Error(f"is damaged: shape {shape} of {dtype} does not take {end - begin:,} bytes")
        return (Packed if bits_of(dtype) < 8 else Raw)(self.file, self._header.start + begin, shape, dtype)

    def attributes(self, name: str) -> Mapping[str, Any]:
        return {} if name else self._header.metadata


def _write_header(
    file: File, sized: Mapping[str, tuple[dict[str, Any], int]], metadata: Mapping[str, str]
) -> dict[str, int]:
    """Lay out entries of the given byte sizes, and give each one's offset in the file."""
    rank = {code: place for place, code in enumerate(DTYPES)}
    entries: dict[str, Any] = {METADATA: metadata} if metadata else {}
    end = 0
    for name in sorted(sized, key=lambda name: (rank.get(sized[name][0]["dtype"], len(rank)), name)):
        entry, nbytes = sized[name]
        entries[name], end = {**entry, "data_offsets": [end, end + nbytes]}, end + nbytes
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
    text += b" " * (-len(text) % 8)
    file.reserve(0, 8 + len(text) + end)
    file.write(len(text).to_bytes(8, "little") + text, 0)
    return {name: 8 + len(text) + entries[name]["data_offsets"][0] for name in sized}


class SafetensorsWriter(Writer):
    """The header comes first and lists every tensor, so it is written when the first block arrives."""

    default_name = "data"
    holds_ml_dtypes = True

    def __init__(self, file: File, workspace: Workspace, compress: bool) -> None:
        super().__init__(file, workspace, compress)
        self._sized: dict[str, tuple[dict[str, Any], int]] = {}
        self._metadata: dict[str, str] = {}
        self._offsets: dict[str, int] | None = None
        self._lock = threading.Lock()

    @classmethod
    def needs_order(cls, is_stream: bool, compress: bool, dtype: DType) -> bool:
        return bits_of(dtype) < 8

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        if dtype.name not in CODES:
            raise Error(f"safetensors has no {dtype}; cast it with --dtype")
        if name == METADATA:
            raise Error(f"safetensors reserves the name {name}")
        nbytes, spare_bits = divmod(prod(shape) * bits_of(dtype), 8)
        if spare_bits:
            raise Error(f"shape {shape} of {dtype} does not fill whole bytes; cast it with --dtype")
        self._sized[name] = {"dtype": CODES[dtype.name], "shape": shape}, nbytes
        if bits_of(dtype) < 8:
            return PackedSink(self.file, lambda: self.offsets()[name], dtype)
        return _Slot(self, name, shape, dtype)

    def offsets(self) -> dict[str, int]:
        with self._lock:
            if self._offsets is None:
                self._offsets = _write_header(self.file, self._sized, self._metadata)
            return self._offsets

    def describe(self, name: str, attributes: Mapping[str, Any]) -> list[str]:
        kept = {key: value for key, value in attributes.items() if not name and isinstance(value, str)}
        self._metadata.update(kept)
        return [key for key in attributes if key not in kept]

    def close(self) -> None:
        self.offsets()

    @classmethod
    def full_name(cls, name: str) -> str:
        return name.lstrip("/")

    @classmethod
    def clashes(cls, old: File, names: list[str]) -> list[str] | None:
        if old.peek(4, len(SAFETENSORS_MAGIC)) != SAFETENSORS_MAGIC:
            return None
        entries = Header(old).entries
        return [name for name in names if name in entries]

    def merge(self, old: File, merged: File) -> None:
        headers = {file: Header(file) for file in (old, self.file)}
        origins = {
            name: (file, entry)
            for file, header in headers.items()
            for name, entry in header.entries.items()
            if file is not old or not self.is_in_replaced_group(name)
        }
        sized = {
            name: (entry, entry["data_offsets"][1] - entry["data_offsets"][0]) for name, (_, entry) in origins.items()
        }
        metadata = self._metadata | headers[old].metadata | (self._metadata if self.renews_attributes else {})
        for name, offset in _write_header(merged, sized, metadata).items():
            file, entry = origins[name]
            merged.copy_from(file, headers[file].start + entry["data_offsets"][0], sized[name][1], offset)


class _Slot(Sink):
    travels = True

    def __init__(self, writer: SafetensorsWriter, name: str, shape: Shape, dtype: DType) -> None:
        self._writer, self._name, self._shape, self._dtype = writer, name, shape, dtype

    def write(self, region: Region, block: Array) -> None:
        RawFile(*self._place()).write(region, block)

    def __reduce__(self) -> tuple[Any, ...]:
        return RawFile, self._place()

    def _place(self) -> tuple[File, int, Shape, DType]:
        return self._writer.file, self._writer.offsets()[self._name], self._shape, self._dtype
