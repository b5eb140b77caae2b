"""Read a table into a tensor, a few megabytes of lines at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from tensorcli.core.errors import Error, counted
from tensorcli.core.passes import Pass
from tensorcli.core.tensor import Array, Tensor
from tensorcli.core.workspace import Spool
from tensorcli.formats import registry
from tensorcli.formats.base import Reader
from tensorcli.formats.text import rows
from tensorcli.formats.text.layout import Layout, detect

PIECE_CHARACTERS = 1 << 20


class TextReader(Reader):
    format = "text"

    def names(self) -> list[str]:
        return [""]

    def open(self, name: str) -> Tensor:
        head, suffix = os.pread(self.file.fd, 4096, 0), os.path.splitext(self.name)[1].lower()
        if head.startswith(b"version https://git-lfs"):
            raise Error("is a Git LFS pointer and not the file itself; run git lfs pull")
        promised = suffix in registry.NEVER_WRITTEN or registry.SUFFIXES.get(suffix, "csv") not in registry.TEXT_FORMATS
        opening = f"is not a {suffix} file, nor in any other" if promised else "is not in any"
        foreign = Error(f"{opening} format that tensorcli reads: {registry.READABLE}")
        if any(byte < 9 for byte in head):
            raise foreign
        try:
            layout = detect(next(self._pieces(0))[1], self.options.header)
        except Error as error:
            raise foreign if promised else error from None
        if promised and (layout.headings or layout.labelled):
            raise foreign
        tensor = self._parse(layout)
        if layout.labelled and self._ends_with_totals():
            tensor.notes += ("the last row looks like totals, and was read as data",)
        return tensor

    def _ends_with_totals(self) -> bool:
        tail = os.pread(self.file.fd, 1 << 16, max(0, self.file.size - (1 << 16)))
        return any(re.match(rb'(?i)"?(grand )?(totals?|sum)\b', line) for line in tail.strip().splitlines()[-1:])

    def _parse(self, layout: Layout, dtype: DType | None = None) -> Tensor:
        """Assume the type of the first lines, and start again with a wider one if later lines need it."""
        count = self.file.size // PIECE_CHARACTERS + 1
        kernel = partial(rows.parse, layout, floats=dtype is not None and dtype == FLOAT64)
        work = Pass(kernel, self._pieces(layout.skipped), count, 48 << 20, holds_gil=True)
        spool, missing, blank = None, 0, 0
        with closing(self.workspace.runner.run(work)) as results:
            for values, own_missing, own_blank in results:
                missing, blank = missing + own_missing, blank + own_blank
                if values.size:
                    spool = spool or Spool(self.workspace, values.dtype if dtype is None else dtype)
                    if (wider := _wider(spool.dtype, values)) != spool.dtype:
                        break
                    spool.append(values)
            else:
                return _finished(spool or Spool(self.workspace, FLOAT64), layout, missing, blank)
        return self._parse(layout, wider)

    def _pieces(self, skipped: int) -> Iterator[tuple[int, str]]:
        """Whole lines, with the number of the first. Only numbers count, so a stray byte in a title does no harm."""
        os.lseek(self.file.fd, 0, os.SEEK_SET)
        with open(self.file.fd, encoding="utf-8-sig", errors="replace", closefd=False) as text:
            for _ in range(skipped):
                text.readline()
            line = skipped + 1
            yield line, (piece := text.read(PIECE_CHARACTERS) + text.readline())
            while piece:
                line += piece.count("\n")
                yield line, (piece := text.read(PIECE_CHARACTERS) + text.readline())


def _wider(dtype: DType, values: Array) -> DType:
    """The type to try next, if `dtype` cannot hold the values exactly."""
    fits_unsigned = dtype == UINT64 and values.dtype == INT64 and values.min() >= 0
    if dtype == FLOAT64 or values.dtype in (dtype, BOOL) or fits_unsigned:
        return dtype
    return FLOAT64 if dtype == UINT64 else values.dtype


def _finished(spool: Spool, layout: Layout, missing: int, blank: int) -> Tensor:
    tensor = spool.tensor()
    if layout.columns > 1:
        tensor = tensor.reshaped((spool.length // layout.columns, layout.columns)) or tensor
    skipped = [
        counted(layout.headings, "header line") if layout.headings else "",
        "a label column" if layout.labelled else "",
        counted(blank, "blank row") if blank else "",
    ]
    notes = [
        f"skipped {', '.join(filter(None, skipped))}" if any(skipped) else "",
        f"{counted(missing, 'missing cell')} read as NaN" if missing else "",
    ]
    tensor.has_missing, tensor.notes = bool(missing), tuple(filter(None, notes))
    return tensor
