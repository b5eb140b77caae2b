"""The table of formats. Each module is imported only when a file needs it."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tensorcli.core.files import Readable
    from tensorcli.formats.base import Reader, Writer

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
GZIP_MAGIC = b"\x1f\x8b"
SAFETENSORS_MAGIC = b"\0\0\0\0{"  # the top of a header's length, and the start of its JSON
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
MATRIX_MARKET_BANNER = rb"(?i)(\xef\xbb\xbf)?\s*%*\s*MatrixMarket"
OLD_TORCH_MAGIC = b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
STORES, STORE_MARKS = ("zarr", "zarr2"), ("zarr.json", ".zgroup", ".zarray")
INDEX = ".safetensors.index.json"
# What stands for the model in a folder, by preference.
MODELS = ((INDEX, ".safetensors"), (".bin.index.json", "pytorch_model.bin"), (".gguf",))


def _is_torch(file: Readable, head: bytes) -> bool:
    """Its zip archive has one folder, and the pickle or one of its companions comes first."""
    name = file.peek(30, int.from_bytes(head[26:28], "little")) if head.startswith(b"PK\x03\x04") else b""
    return (
        bool(re.fullmatch(rb"[^/]+/(data\.pkl|data/\d+|byteorder|version|\.[a-z_/]+)", name)) and name[-4:] != b".npy"
    )


def _is_index(file: Readable, head: bytes) -> bool:
    return (file.path or file.name).endswith(".index.json")


def _is_hdf5(file: Readable, head: bytes) -> bool:
    return is_hdf5(file) or head.startswith(b"MATLAB 7")


def is_hdf5(file: Readable) -> bool:
    """The signature stands at the start, or after a user block of 512 bytes times a power of two."""
    offsets = (0, *(1 << bits for bits in range(9, file.size.bit_length())))
    return any(file.peek(offset, len(HDF5_MAGIC)) == HDF5_MAGIC for offset in offsets)


def _is_other_matlab(file: Readable, head: bytes) -> bool:
    """Other programs put their own name first."""
    return head[124:] in (b"\0\1IM", b"\1\0MI")


def _is_old_matlab(file: Readable, head: bytes) -> bool:
    return file.name.lower().endswith(".mat") and 0 in head[:4]


def _is_matrix_market(file: Readable, head: bytes) -> bool:
    return bool(re.match(MATRIX_MARKET_BANNER, head)) or file.name.lower().endswith((".mtx", ".mtx.gz"))


class Format(NamedTuple):
    suffixes: str  # of an output
    writer: str = ""
    reader: str = ""
    signatures: tuple[bytes, ...] = ()
    offset: int = 0  # of the signature
    test: Callable[[Readable, bytes], bool] | None = (
        None  # of a file and its first bytes, if no format's signature fits
    )


# A new format is one line here. `--to` takes the names of those that have a writer.
FORMATS = {
    "npy": Format(".npy", "npy.NpyWriter", "npy.NpyReader", (NPY_MAGIC,)),
    "PyTorch": Format(".pt .pth .ckpt", "", "torch.reader.TorchReader", (OLD_TORCH_MAGIC,), test=_is_torch),
    "npz": Format(".npz", "npz_writer.NpzWriter", "npz.NpzReader", test=lambda _, head: head.startswith(ZIP_MAGICS)),
    "hdf5": Format(".h5 .hdf5 .hdf .he5 .nxs", "hdf5.writer.Hdf5Writer", "hdf5.reader.Hdf5Reader", test=_is_hdf5),
    "h5ad": Format(".h5ad", "hdf5.anndata_writer.AnnDataWriter"),
    "safetensors": Format(
        ".safetensors", "safetensors.SafetensorsWriter", "safetensors.SafetensorsReader", (SAFETENSORS_MAGIC,), 4
    ),
    "sharded": Format("", "sharded.ShardedWriter", "sharded.ShardedReader", test=_is_index),
    "GGUF": Format(".gguf", "", "gguf.GgufReader", (b"GGUF\1", b"GGUF\2", b"GGUF\3", b"GGUF\0")),
    "raw": Format(".raw", "headerless.RawWriter", "headerless.RawReader"),
    "zarr": Format(".zarr", "zarr.writer.ZarrWriter"),
    "zarr2": Format("", "zarr.writer.Zarr2Writer"),
    "tiff": Format(".tif .tiff .btf", "tiff.writer.TiffWriter", "tiff.reader.TiffReader", TIFF_MAGICS),
    "netcdf": Format(
        ".nc .nc4 .cdf", "hdf5.netcdf_writer.NetcdfWriter", "netcdf.Netcdf3Reader", (b"CDF\x01", b"CDF\x02", b"CDF\x05")
    ),
    "MATLAB": Format(".mat", "", "matlab.version5.Version5Reader", (b"MATLAB 5",), test=_is_other_matlab),
    "MATLAB 4": Format("", "", "matlab.version4.Version4Reader", test=_is_old_matlab),
    "Matrix Market": Format("", "", "matrix_market.MatrixMarketReader", test=_is_matrix_market),
    "csv": Format(".csv", "text.writer.CsvWriter", "text.reader.TextReader", test=lambda file, head: True),
    "tsv": Format(".tsv .txt", "text.writer.TsvWriter"),
    "json": Format(".json", "text.writer.JsonWriter"),
}
READABLE = (
    ".npy, .npz, HDF5, netCDF, Zarr, TIFF, MATLAB, safetensors, PyTorch, GGUF, Matrix Market or a table in UTF-8 text; "
    "for raw values, add --as"
)
TEXT_FORMATS = ("csv", "tsv", "json")
WRITERS = {name: format.writer for name, format in FORMATS.items() if format.writer}
SUFFIXES = {suffix: name for name in WRITERS for suffix in FORMATS[name].suffixes.split()}
NEVER_WRITTEN = {suffix: name for name, it in FORMATS.items() if not it.writer for suffix in it.suffixes.split()}


def is_gzip(file: Readable) -> bool:
    head = file.peek(0, 9)
    return head.startswith(GZIP_MAGIC) and not head.endswith(SAFETENSORS_MAGIC)


def is_headerless(file: Readable) -> bool:
    """Raw values may start with any bytes, so only a file's suffix, or a long signature, speaks against them."""
    suffix, head = os.path.splitext(file.name.removesuffix(".gz"))[1].lower(), file.peek(0, 128)
    is_known = suffix in (SUFFIXES | NEVER_WRITTEN).keys() - {".raw"} | {".mtx"}
    return not is_known and not head.startswith((NPY_MAGIC, HDF5_MAGIC)) and not _is_torch(file, head)


def raw_reader() -> type[Reader]:
    return _load(FORMATS["raw"].reader)


def is_store(path: str) -> bool:
    return os.path.isdir(path) and any(os.path.isfile(os.path.join(path, mark)) for mark in STORE_MARKS)


def models_among(files: Iterable[str]) -> list[str]:
    """Those that may stand for their folder's model. Shards do not."""
    names = [name for name in sorted(files) if not name.startswith(".") and not re.search(r"-\d+-of-\d+\.", name)]
    return next(filter(None, ([name for name in names if name.endswith(ends)] for ends in MODELS)), [])


def reader_for(file: Readable) -> type[Reader]:
    head = file.peek(0, 128)
    signed = (format for format in FORMATS.values() if head.startswith(format.signatures, format.offset))
    tested = (format for format in FORMATS.values() if format.test and format.test(file, head))
    reader: type[Reader] = _load((next(signed, None) or next(tested)).reader)
    return reader


def writer_for(format: str) -> type[Writer]:
    writer: type[Writer] = _load(WRITERS[format])
    return writer


@cache
def _load(place: str) -> type:
    module, _, name = place.rpartition(".")
    loaded: type = getattr(import_module(f"tensorcli.formats.{module}"), name)
    return loaded
