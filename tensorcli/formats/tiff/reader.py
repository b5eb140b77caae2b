"""Each series of pages is a tensor, read by strip or tile."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from math import prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import NoTensor
from tensorcli.core.errors import Error, Located, needing
from tensorcli.core.files import Cursor, OnlyHere, Readable
from tensorcli.core.names import Names
from tensorcli.core.raw import Raw
from tensorcli.core.regions import Place, Region, Shape, checked_shape
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import cf
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.chunks import assembled

with needing("tiff", "TIFF"):
    import tifffile

tifffile.logger().addHandler(logging.NullHandler())  # what matters of its log becomes an error

GDAL_NODATA = 42113
TEXT_TAGS = ("ImageDescription", "Software", "DateTime", "XResolution", "YResolution", "ResolutionUnit")


@contextmanager
def _strictly() -> Iterator[None]:
    """tifffile logs what it finds broken, and goes on with fewer pages, or with zeros."""

    def note(record: logging.LogRecord) -> bool:
        is_grave = record.levelno >= logging.ERROR or re.search("series|value offset", record.getMessage())
        if record.thread == own and is_grave:
            complaints.append(record.getMessage().rpartition("> ")[2])
        return record.thread != own

    complaints, own = list[str](), threading.get_ident()
    tifffile.logger().addFilter(note)
    try:
        yield
    except Error, MemoryError:
        raise
    except Exception as error:  # a damaged file can cause any
        complaints.append(str(error))
    finally:
        tifffile.logger().removeFilter(note)
    if complaints:
        raise Error(f"is cut short or damaged, or has some of its pages in other files: {complaints[0]:.120}")


class TiffReader(Reader):
    """Several series are called 0, 1 and so on. The coarser levels of a pyramid are 0/level1 and so on."""

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        with _strictly():
            self._tiff = tifffile.TiffFile(Cursor(file, file.size), name="", size=file.size, _multifile=False)  # type: ignore[arg-type]
            self._series: dict[str, Any] = {
                f"{number}" + f"/level{depth}" * bool(depth): level
                for number, series in enumerate(self._tiff.series)
                for depth, level in enumerate(series.levels)
            }
            if not self._tiff.is_ome and "<OME " in self._tiff.pages.first.description:
                raise Error("is cut short or damaged: its OME description is not whole")
        self._series = {"": self._series["0"]} if len(self._series) == 1 else self._series
        self.format = "OME-TIFF" if self._tiff.is_ome else "ImageJ TIFF" if self._tiff.is_imagej else "TIFF"

    def names(self) -> list[str]:
        return [*self._series]

    def is_incidental(self, name: str) -> bool:
        return "/" in name or (self._series[name].keyframe.is_reduced and name != "0")

    def open(self, name: str) -> Tensor:
        series = self._series[name]
        with _strictly():
            if series.keyframe.dtype is None:
                raise NoTensor("has samples of a type that NumPy lacks")
            tensor, nodata = self._stored(series, self.label(name)), series.keyframe.tags.valueof(GDAL_NODATA)
        if nodata is None or self.options.raw:
            return tensor
        with suppress(Error):  # one that the type cannot hold marks no cell
            return cf.decoded(tensor, {"_FillValue": nodata}, self.workspace, False)
        return tensor

    def _stored(self, series: Any, name: str) -> Tensor:
        shape, stored = checked_shape(series.shape), np.dtype(self._tiff.byteorder + series.dtype.char)
        if not series.size:
            return InMemory(np.empty(shape, series.dtype))
        if series.transform is None and (offset := series.dataoffset) is not None:
            if offset + series.nbytes > self.file.size:
                raise self.file.cut_short()
            return Raw(self.file, offset, shape, stored)
        if series.transform is None and (axes := _page_axes(shape, series.keyframe.shaped, len(series))) is not None:
            return Pages(self.file, series, axes, name)
        self.workspace.budget.require(2 * series.nbytes, "a series whose pages do not follow its axes")
        return InMemory(series.asarray(maxworkers=1))

    def axes(self, name: str, shape: Shape) -> Names | None:
        series = self._series[name]
        is_stated = series.kind not in ("generic", "uniform", "shaped") or '"axes"' in series.keyframe.description
        axes = tuple(None if it in "QI" or series.axes.count(it) > 1 else it.lower() for it in series.axes)
        return Names(axes) if is_stated and any(axes) and len(axes) == len(shape) else None

    def attributes(self, name: str) -> Mapping[str, Any]:
        tags = self._series[name].keyframe.tags if name in self._series else {}
        return {key: tags[key].value for key in TEXT_TAGS if key in tags}

    def storage(self, name: str) -> str:
        page = self._series[name].keyframe
        cut = f"tiles {page.tilelength}x{page.tilewidth}" if page.is_tiled else "strips"
        return (
            "contiguous" if page.is_final else f"{cut}, {getattr(page.compression, 'name', page.compression)}".lower()
        )


def _page_axes(shape: Shape, page: Shape, pages: int) -> list[int | None] | None:
    """The tensor's axis for each of a page's five, or None for one of length 1. Those before them count the pages."""
    long = [axis for axis, length in enumerate(shape) if length > 1]
    axes = [long.pop() if length > 1 and long else None for length in reversed(page)][::-1]
    fits = tuple(1 if axis is None else shape[axis] for axis in axes) == page
    return axes if fits and prod(shape[axis] for axis in long) == pages else None


class Pages(Tensor):
    """A page's axes are its planes, depth, rows, columns, and the samples of a pixel."""

    chunks: Shape
    order: Shape

    def __init__(self, file: Readable, series: Any, axes: list[int | None], name: str) -> None:
        self._file, self._name, self._axes, first = file, name, axes, series.keyframe
        self.shape, self.dtype = tuple(series.shape), dtypes.native(series.dtype)
        *_, rows, columns, samples = first.shaped
        tile = first.tiledepth, first.tilelength, first.tilewidth
        self._segment = (1, *(tile if first.is_tiled else (1, min(rows, first.rowsperstrip or rows), columns)), samples)
        self._grid = tuple(-(-size // length) for size, length in zip(first.shaped, self._segment, strict=True))
        self.chunks = tuple(self._segment[axes.index(at)] if at in axes else 1 for at in range(len(self.shape)))
        self.order = tuple(range(len(self.shape)))
        self._leading = [at for at in self.order if at not in axes]
        if any(page is None for page in series):
            raise Error("has some of its pages in other files, or lacks them")
        # A page has a Python number for each segment, so only these arrays are kept.
        self._spans = np.array([(page.dataoffsets, page.databytecounts) for page in series], np.int64)
        if self._spans.shape[2] != prod(self._grid):
            raise Error("is damaged: its pages have another number of strips or tiles than their size needs")
        self._tables = [
            {"jpegtables": page.jpegtables, "jpegheader": first.jpegheader} if first.compression in (6, 7) else {}
            for page in series
        ]
        self._decode, self._blank = first.decode, first.nodata
        if first.compression != 1 and first.compression not in tifffile.TIFF.DECOMPRESSORS:
            cause = getattr(first.compression, "name", first.compression)
            raise NoTensor(f"is compressed with {cause}; install tensorcli[tiff], which has most compressions")

    def __reduce__(self) -> Any:
        raise OnlyHere

    def read(self, region: Region) -> Array:
        return assembled(region, self.chunks, self.dtype, self._decoded)

    def _decoded(self, places: list[Place]) -> Iterator[Array]:
        columns = np.array(places, int).reshape(len(places), len(self.shape)).T
        zeros = np.zeros(len(places), int)
        pages = np.ravel_multi_index((zeros, *columns[self._leading]), (1, *(self.shape[at] for at in self._leading)))
        numbers = np.ravel_multi_index([zeros if at is None else columns[at] for at in self._axes], self._grid)
        spans = [range(start, start + size * bool(start)) for start, size in self._spans[pages, :, numbers].tolist()]
        for page, number, data in zip(pages.tolist(), numbers.tolist(), self._file.read_spans(spans), strict=True):
            if not data:  # as GDAL leaves a tile without values
                yield np.full(self.chunks, self._blank, self.dtype)
                continue
            try:
                segment = self._decode(data, number, **self._tables[page])[0][None]
                segment = segment[(*(slice(1 if at is None else None) for at in self._axes),)]  # a tile may be larger
            except Exception as error:  # each codec has errors of its own
                raise Located(f"{self._name}: is damaged: page {page} does not decode ({error!s:.80})") from error
            yield segment.reshape([segment.shape[self._axes.index(at)] if at in self._axes else 1 for at in self.order])
