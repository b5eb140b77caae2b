"""Write one tensor as a series of pages."""

import re
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, DType
from tensorcli.core.errors import Error, needing
from tensorcli.core.names import Names
from tensorcli.core.raw import RawFile
from tensorcli.core.regions import Grid, Shape, whole
from tensorcli.core.tensor import Sink
from tensorcli.formats.base import Writer

with needing("tiff", "TIFF"):
    import tifffile

CLASSIC_BYTES = 2**32 - 2**28  # beyond so many, offsets need BigTIFF
PAGE_TAG_BYTES = 256


class TiffWriter(Writer):
    """Uncompressed pages lie side by side, and the workers fill them. Others are packed at the end, from scratch."""

    compresses = holds_names = True
    _values: RawFile | None = None
    _names = Names(())

    @classmethod
    def stored_type(cls, dtype: DType) -> DType:
        return np.dtype(np.uint8) if dtype == BOOL else super().stored_type(dtype)

    def label(self, name: str, names: Names) -> None:
        self._names = names

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        if len(shape) < 2 or not prod(shape):
            raise Error(f"TIFF holds images, and shape {shape} is none; use .npy")
        if self.compress:
            self._values = RawFile(self.workspace.scratch(), 0, shape, dtype)
            return self._values
        self.file.require_space(prod(shape) * dtype.itemsize)
        offset, nbytes = self._write(None, shape, dtype, returnoffset=True)
        self.file.reserve(offset, nbytes)
        return RawFile(self.file, offset, shape, dtype)

    def close(self) -> None:
        if values := self._values:
            self._write(
                _pages(values),
                values.shape,
                values.dtype,
                compression="zlib",
                compressionargs={"level": 1},
                predictor=values.dtype.kind in "iu" and values.dtype.itemsize < 8,
                maxworkers=self.workspace.budget.threads,
            )

    def _write(self, pages: Iterator[Array] | None, shape: Shape, dtype: DType, **options: Any) -> Any:
        axes = "".join(it.upper() if it and len(it) == 1 else "Q" for it in self._names.axes)
        is_stack = bool(re.fullmatch("T?Z?C?YXS?", axes)) and axes.endswith("S") == _is_colour(shape, dtype)
        is_large = prod(shape) * dtype.itemsize + PAGE_TAG_BYTES * prod(shape[:-2]) > CLASSIC_BYTES
        is_ome = self.file.name.lower().endswith((".ome.tif", ".ome.tiff"))
        is_imagej = (
            is_stack
            and not (is_ome or is_large)
            and dtype.name in ("uint8", "uint16", "float32")
            and 1 not in shape
            and (axes[-1] != "S" or dtype == np.uint8)
        )
        options |= {
            "photometric": "rgb" if _is_colour(shape, dtype) else "minisblack",
            "metadata": {"axes": axes} if is_stack else {},
        }
        try:
            with (
                open(self.file.fd, "r+b", closefd=False) as handle,
                tifffile.TiffWriter(
                    tifffile.FileHandle(handle, name="new"), bigtiff=is_large, imagej=is_imagej, ome=is_ome
                ) as tiff,
            ):
                return tiff.write(pages, shape=shape, dtype=dtype, **options)
        except (ValueError, tifffile.OmeXmlError) as error:
            raise Error(f"TIFF cannot hold {dtype} of shape {shape}: {error}") from error


def _is_colour(shape: Shape, dtype: DType) -> bool:
    return len(shape) > 2 and shape[-1] in (3, 4) and dtype.name in ("uint8", "uint16")


def _pages(values: RawFile) -> Iterator[Array]:
    """tifffile takes a last axis of length 1 for that of the samples."""
    rank = 2 + (_is_colour(values.shape, values.dtype) or (len(values.shape) > 2 and values.shape[-1] == 1))
    page = (1,) * (len(values.shape) - rank) + values.shape[-rank:]
    return (values.read(region).reshape(page[-rank:]) for region in Grid(whole(values.shape), page))
