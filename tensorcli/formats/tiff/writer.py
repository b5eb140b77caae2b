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
            has_predictor, threads = (
                values.dtype.kind in "iu" and values.dtype.itemsize < 8,
                self.workspace.budget.threads,
            )
            packing = {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": has_predictor}
            self._write(values, values.shape, values.dtype, maxworkers=threads, **packing)

    def _write(self, values: RawFile | None, shape: Shape, dtype: DType, **options: Any) -> Any:
        is_large = prod(shape) * dtype.itemsize + PAGE_TAG_BYTES * prod(shape[:-2]) > CLASSIC_BYTES
        is_ome = self.file.name.lower().endswith((".ome.tif", ".ome.tiff"))
        axes = "".join(it.upper() if it and it in [*"tzcyxs"] else "Q" for it in self._names.axes)
        is_stated = bool(re.fullmatch("[TZC]*(S?YX|YXS)", axes))
        if is_ome and axes.strip("Q") and not is_stated:
            raise Error(
                f"OME has no room for the axes {self._names.axes}; end them with y and x, or write a plain .tif"
            )
        samples = (
            shape[axes.index("S")]
            if is_stated and "S" in axes
            else 0
            if axes.strip("Q") or len(shape) < 3
            else shape[-1]
        )
        is_colour = samples in (3, 4) and dtype.name in ("uint8", "uint16")
        has_samples = is_colour or (is_stated and samples > 1)
        suits_imagej = re.fullmatch("T?Z?C?YX" + "S?" * (is_colour and dtype == np.uint8), axes) and shape[-1] > 1
        is_imagej = bool(suits_imagej) and not (is_ome or is_large) and dtype.name in ("uint8", "uint16", "float32")
        options |= {
            "photometric": "rgb" if is_colour else "minisblack",
            "metadata": {"axes": axes} if is_stated else {},
        }
        options |= {"planarconfig": "separate" if axes.endswith("SYX") else "contig"} if has_samples else {}
        # Outside OME, tifffile takes a last axis of length 1 for that of the samples.
        rank = 2 + (has_samples or (len(shape) > 2 and shape[-1] == 1 and not is_ome))
        try:
            with open(self.file.fd, "r+b", closefd=False) as handle:
                dialect = {"bigtiff": is_large, "imagej": is_imagej, "ome": is_ome}
                with tifffile.TiffWriter(tifffile.FileHandle(handle, name="new"), **dialect) as tiff:  # type: ignore[arg-type]
                    return tiff.write(_pages(values, rank) if values else None, shape=shape, dtype=dtype, **options)
        except (ValueError, tifffile.OmeXmlError) as error:
            raise Error(f"TIFF cannot hold {dtype} of shape {shape}: {error}") from error


def _pages(values: RawFile, rank: int) -> Iterator[Array]:
    page = (1,) * (len(values.shape) - rank) + values.shape[-rank:]
    return (values.read(region).reshape(page[-rank:]) for region in Grid(whole(values.shape), page))
