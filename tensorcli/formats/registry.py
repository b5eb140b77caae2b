"""The table of formats. Each module is imported only when a file needs it."""

import os
import re
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorcli.core.files import File
    from tensorcli.formats.base import Reader, Writer

NPY_MAGIC = b"\x93NUMPY"
GZIP_MAGIC = b"\x1f\x8b"
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
MATRIX_MARKET_BANNER = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*%*\s*MatrixMarket")

# How a file starts, and its reader. Formats without such a signature are told in `reader_for`.
SIGNATURES = {
    NPY_MAGIC: "npy.NpyReader",
    b"PK\x03\x04": "npz.NpzReader",
    b"PK\x05\x06": "npz.NpzReader",
    b"CDF\x01": "netcdf.Netcdf3Reader",
    b"CDF\x02": "netcdf.Netcdf3Reader",
    b"CDF\x05": "netcdf.Netcdf3Reader",
    b"MATLAB 5": "matlab.version5.Version5Reader",
}
READABLE = ".npy, .npz, HDF5, netCDF, MATLAB, safetensors, Matrix Market or a table in UTF-8 text"

# What `--to` takes: each format's writer and its suffixes.
WRITERS = {
    "npy": ("npy.NpyWriter", ".npy"),
    "npz": ("npz_writer.NpzWriter", ".npz"),
    "hdf5": ("hdf5.writer.Hdf5Writer", ".h5 .hdf5 .hdf .he5 .nxs"),
    "h5ad": ("hdf5.writer.AnnDataWriter", ".h5ad"),
    "safetensors": ("safetensors.SafetensorsWriter", ".safetensors"),
    "csv": ("text.writer.CsvWriter", ".csv"),
    "tsv": ("text.writer.TsvWriter", ".tsv .txt"),
    "json": ("text.writer.JsonWriter", ".json"),
}
TEXT_FORMATS = ("csv", "tsv", "json")
SUFFIXES = {suffix: name for name, (_, suffixes) in WRITERS.items() for suffix in suffixes.split()}
NEVER_WRITTEN = {".mat": "MATLAB", ".nc": "netCDF", ".nc4": "netCDF", ".cdf": "netCDF"}


def is_hdf5(file: File) -> bool:
    """The signature stands at the start, or after a user block of 512 bytes times a power of two."""
    offsets = (0, *(1 << bits for bits in range(9, file.size.bit_length())))
    return any(os.pread(file.fd, len(HDF5_MAGIC), offset) == HDF5_MAGIC for offset in offsets)


def is_safetensors(head: bytes) -> bool:
    """The length of a header, far below 2**32, and the start of its JSON."""
    return head[4:9] == b"\0\0\0\0{"


def reader_for(file: File) -> type[Reader]:
    head = os.pread(file.fd, 128, 0)
    if signed := [place for magic, place in SIGNATURES.items() if head.startswith(magic)]:
        place = signed[0]
    elif is_safetensors(head):
        place = "safetensors.SafetensorsReader"
    elif is_hdf5(file) or head.startswith(b"MATLAB 7"):
        place = "hdf5.reader.Hdf5Reader"
    elif head[124:] in (b"\0\1IM", b"\1\0MI"):  # other programs put their own name first
        place = SIGNATURES[b"MATLAB 5"]
    elif file.name.lower().endswith(".mat") and 0 in head[:4]:  # version 4 has no signature
        place = "matlab.version4.Version4Reader"
    elif MATRIX_MARKET_BANNER.match(head) or file.name.lower().endswith((".mtx", ".mtx.gz")):
        place = "matrix_market.MatrixMarketReader"
    else:
        place = "text.reader.TextReader"
    reader: type[Reader] = _load(place)
    return reader


def writer_for(format: str) -> type[Writer]:
    writer: type[Writer] = _load(WRITERS[format][0])
    return writer


def _load(place: str) -> type:
    module, _, name = place.rpartition(".")
    loaded: type = getattr(import_module(f"tensorcli.formats.{module}"), name)
    return loaded
