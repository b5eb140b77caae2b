"""The table of formats. Each module is imported only when a file needs it."""

import os
import re
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tensorcli.core.files import File
    from tensorcli.formats.base import Reader, Writer

NPY_MAGIC = b"\x93NUMPY"
GZIP_MAGIC = b"\x1f\x8b"
SAFETENSORS_MAGIC = b"\0\0\0\0{"  # the top of a header's length, and the start of its JSON
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
MATRIX_MARKET_BANNER = rb"(?i)(\xef\xbb\xbf)?\s*%*\s*MatrixMarket"


def _is_hdf5(file: File, head: bytes) -> bool:
    return is_hdf5(file) or head.startswith(b"MATLAB 7")


def is_hdf5(file: File) -> bool:
    """The signature stands at the start, or after a user block of 512 bytes times a power of two."""
    offsets = (0, *(1 << bits for bits in range(9, file.size.bit_length())))
    return any(os.pread(file.fd, len(HDF5_MAGIC), offset) == HDF5_MAGIC for offset in offsets)


def _is_other_matlab(file: File, head: bytes) -> bool:
    """Other programs put their own name first."""
    return head[124:] in (b"\0\1IM", b"\1\0MI")


def _is_old_matlab(file: File, head: bytes) -> bool:
    return file.name.lower().endswith(".mat") and 0 in head[:4]


def _is_matrix_market(file: File, head: bytes) -> bool:
    return bool(re.match(MATRIX_MARKET_BANNER, head)) or file.name.lower().endswith((".mtx", ".mtx.gz"))


class Format(NamedTuple):
    suffixes: str  # of an output
    writer: str = ""
    reader: str = ""
    signatures: tuple[bytes, ...] = ()
    offset: int = 0  # of the signature
    test: Callable[[File, bytes], bool] | None = None  # of a file and its first bytes, if no format's signature fits


# A new format is one line here. `--to` takes the names of those that have a writer.
FORMATS = {
    "npy": Format(".npy", "npy.NpyWriter", "npy.NpyReader", (NPY_MAGIC,)),
    "npz": Format(".npz", "npz_writer.NpzWriter", "npz.NpzReader", (b"PK\x03\x04", b"PK\x05\x06")),
    "hdf5": Format(".h5 .hdf5 .hdf .he5 .nxs", "hdf5.writer.Hdf5Writer", "hdf5.reader.Hdf5Reader", test=_is_hdf5),
    "h5ad": Format(".h5ad", "hdf5.writer.AnnDataWriter"),
    "safetensors": Format(
        ".safetensors", "safetensors.SafetensorsWriter", "safetensors.SafetensorsReader", (SAFETENSORS_MAGIC,), 4
    ),
    "netCDF": Format(".nc .nc4 .cdf", "", "netcdf.Netcdf3Reader", (b"CDF\x01", b"CDF\x02", b"CDF\x05")),
    "MATLAB": Format(".mat", "", "matlab.version5.Version5Reader", (b"MATLAB 5",), test=_is_other_matlab),
    "MATLAB 4": Format("", "", "matlab.version4.Version4Reader", test=_is_old_matlab),
    "Matrix Market": Format("", "", "matrix_market.MatrixMarketReader", test=_is_matrix_market),
    "csv": Format(".csv", "text.writer.CsvWriter", "text.reader.TextReader", test=lambda file, head: True),
    "tsv": Format(".tsv .txt", "text.writer.TsvWriter"),
    "json": Format(".json", "text.writer.JsonWriter"),
}
READABLE = ".npy, .npz, HDF5, netCDF, MATLAB, safetensors, Matrix Market or a table in UTF-8 text"
TEXT_FORMATS = ("csv", "tsv", "json")
WRITERS = {name: format.writer for name, format in FORMATS.items() if format.writer}
SUFFIXES = {suffix: name for name in WRITERS for suffix in FORMATS[name].suffixes.split()}
NEVER_WRITTEN = {suffix: name for name, it in FORMATS.items() if not it.writer for suffix in it.suffixes.split()}


def is_gzip(file: File) -> bool:
    head = os.pread(file.fd, 9, 0)
    return head.startswith(GZIP_MAGIC) and not head.endswith(SAFETENSORS_MAGIC)


def reader_for(file: File) -> type[Reader]:
    head = os.pread(file.fd, 128, 0)
    signed = (format for format in FORMATS.values() if head.startswith(format.signatures, format.offset))
    tested = (format for format in FORMATS.values() if format.test and format.test(file, head))
    reader: type[Reader] = _load((next(signed, None) or next(tested)).reader)
    return reader


def writer_for(format: str) -> type[Writer]:
    writer: type[Writer] = _load(WRITERS[format])
    return writer


def _load(place: str) -> type:
    module, _, name = place.rpartition(".")
    loaded: type = getattr(import_module(f"tensorcli.formats.{module}"), name)
    return loaded
