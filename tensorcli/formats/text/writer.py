"""CSV, TSV and JSON, with the shortest digits that read back as the same value."""

import json
import re
from collections.abc import Callable
from functools import partial
from math import prod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.regions import Region, Shape, flat_start
from tensorcli.core.spreadsheets import as_cell
from tensorcli.core.tensor import Sink
from tensorcli.formats.base import Writer
from tensorcli.formats.outlet import Outlet

if TYPE_CHECKING:
    from tensorcli.core.names import Names

# Strings take far more room than numbers, so a block is spelt out in parts.
PART = 1 << 14


def spelt(values: Array) -> list[str]:
    """Each element of a 1-D array as text."""
    if values.dtype.kind in "biu" or values.dtype == np.float64:
        return list(map(repr, values.tolist()))  # Python's own is the fastest, where it has the type
    # The shortest digits of a float16 would make 65504 into 65500 for any reader.
    return [str(value).strip("()") for value in values.astype(dtypes.widened(values.dtype))]


class TextSink(Sink):
    sequential = True
    separator = ","
    _rows: list[str] | None = None
    _legend: Callable[[int, int], str] | None = None

    def __init__(self, outlet: Outlet, shape: Shape, separators: list[str], as_json: bool) -> None:
        """`separators[n]` follows an element that ends its n innermost axes."""
        self._outlet, self._shape, self._separators, self._as_json = outlet, shape, separators, as_json

    def add_labels(self, names: Names | None) -> None:
        """A header, and a first column unless the rows are a mere list, as those of `where` are."""
        if not (self._shape or (names and names.legend)):
            return
        names, cell = names or Names((None,) * len(self._shape)), partial(as_cell, separator=self.separator)

        def texts(axis: int) -> list[str]:
            if not (column := names.labels(axis)):
                return [*map(str, range(self._shape[axis]))]
            return [*map(cell, column.texts())] if column.is_text else column.texts()

        self._legend = names.legend
        if self._shape and not (names.legend and names.axes[0] is None and len(self._shape) == 2):
            self._rows = texts(0)
        corner = [cell(names.axes[0] or "")] if self._rows is not None else []
        header = texts(1) if len(self._shape) == 2 else [cell(names.title or "value")]
        self._outlet.send(f"{self.separator.join([*corner, *header])}\n".encode(errors="backslashreplace"))

    def _labelled(self, cells: list[str], values: Array, first: int) -> list[str]:
        width = self._shape[1] if len(self._shape) == 2 else 1
        if legend := self._legend:
            texts = (legend(int(it), at % width) if it == it else "" for at, it in enumerate(values.tolist(), first))
            cells = [text if re.fullmatch(r"[-+\d.e ]*", text) else as_cell(text, self.separator) for text in texts]
        if self._rows:
            for at in range(-first % width, len(cells), width):
                cells[at] = f"{self._rows[(first + at) // width]}{self.separator}{cells[at]}"
        return cells

    def write(self, region: Region, block: Array) -> tuple[int, Array]:
        # Spelling holds the GIL, so workers would gain nothing by it.
        return flat_start(region, self._shape), np.reshape(block, -1)

    def append(self, piece: tuple[int, Array]) -> None:
        first, values = piece
        for start in range(0, len(values), PART):
            part = values[start : start + PART]
            cells = self._labelled(spelt(part), part, first + start)
            text = [self._separators[0]] * (2 * len(cells))
            text[::2] = _for_json(part, cells) if self._as_json else cells
            for ended in range(1, len(self._shape) + 1):
                period = prod(self._shape[-ended:])
                places = range(2 * ((-first - start - 1) % period) + 1, len(text), 2 * period)
                text[places.start :: places.step] = [self._separators[ended]] * len(places)
            self._outlet.send("".join(text).encode())


def _for_json(values: Array, cells: list[str]) -> list[str]:
    if values.dtype.kind == "b":
        return [cell.lower() for cell in cells]
    for index in np.flatnonzero(~np.isfinite(values) | (values.dtype.kind == "c")):
        cells[index] = f'"{cells[index]}"'
    return cells


class TextWriter(Writer):
    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        self._outlet = Outlet(self.file.fd, self.file.name)
        sink = self.streamed(self._outlet, shape, dtype)
        assert sink
        return sink

    def close(self) -> None:
        self._outlet.flush()


class CsvWriter(TextWriter):
    separator: ClassVar[str] = ","

    @classmethod
    def streamed(cls, outlet: Outlet, shape: Shape, dtype: DType) -> Sink:
        if len(shape) > 2:
            raise Error(f"a table has at most two axes and the result has shape {shape}; reshape it, or use --to json")
        sink = TextSink(outlet, shape, [cls.separator if len(shape) == 2 else "\n", "\n", "\n"], as_json=False)
        sink.separator = cls.separator
        return sink


class TsvWriter(CsvWriter):
    separator = "\t"


class JsonWriter(TextWriter):
    """Nested lists. JSON has no NaN, infinity or complex number, so those are strings."""

    @classmethod
    def streamed(cls, outlet: Outlet, shape: Shape, dtype: DType) -> Sink:
        rank = len(shape)
        if 0 in shape and prod(shape[: shape.index(0)]) > 1 << 20:
            raise Error(f"an empty tensor of shape {shape} is too many empty lists for JSON")
        outlet.send((json.dumps(np.empty(shape).tolist()) + "\n" if 0 in shape else "[" * rank).encode())
        separators = [", ", *("]" * ended + ",\n" + " " * (rank - ended) + "[" * ended for ended in range(1, rank))]
        return TextSink(outlet, shape, [*separators[:rank], "]" * rank + "\n"], as_json=True)
