"""Matrix Market, parsed in pieces. SciPy's parser stops without a word at a character that it dislikes."""

import io
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from decimal import Decimal
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import FLOAT64, INT64, UINT64, DType
from tensorcli.core.errors import Error, counted
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Shape, checked_shape
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.workspace import Spool
from tensorcli.formats.adapters import Transposed
from tensorcli.formats.base import Reader
from tensorcli.formats.registry import MATRIX_MARKET_BANNER
from tensorcli.formats.sparse_layouts import Triplets
from tensorcli.formats.text import lines
from tensorcli.formats.text.cells import NUMBER, value_of

# The types of the numbers that make one value.
FIELDS: dict[str, list[DType]] = {
    **{name: [FLOAT64] for name in ("real", "double", "float")},
    **{"integer": [INT64], "unsigned-integer": [UINT64], "complex": [FLOAT64, FLOAT64], "pattern": []},
}
MIRRORS = {"general": None, "symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}


class Header(NamedTuple):
    is_sparse: bool
    field: str
    symmetry: str
    shape: Shape
    entries: int
    lines: int

    @property
    def index_dtype(self) -> DType:
        return dtypes.index_for(max(self.shape))

    @property
    def dtype(self) -> DType:
        return np.dtype(complex) if self.field == "complex" else [*FIELDS[self.field], FLOAT64][0]


class MatrixMarketReader(Reader):
    goes_through_all = True
    format = "Matrix Market"

    def names(self) -> list[str]:
        return [""]

    def open(self, name: str) -> Tensor:
        with lines.as_text(self.file, self.file.size) as text:
            header = _header(text)
        spools = [
            Spool(self.workspace, dtype) for dtype in [*[header.index_dtype] * 2 * header.is_sparse, header.dtype]
        ]
        triangles: set[bool] = set()
        for columns in self._pieces(header):
            mirror = MIRRORS[header.symmetry]
            for spool, column in zip(spools, columns, strict=True):
                spool.append(column)
            if header.is_sparse and mirror:
                rows, cols, values = (column[columns[0] != columns[1]] for column in columns)
                triangles.update(np.unique(rows > cols).tolist())
                for spool, column in zip(spools, (cols, rows, mirror(values)), strict=True):
                    spool.append(column)
        if len(triangles) > 1:
            raise Error(f"is {header.symmetry} and lists both triangles; list one, or write general in its first line")
        members = [Member(key, spool.tensor()) for key, spool in zip(("row", "col", "data"), spools, strict=False)]
        if header.is_sparse:
            return Triplets(self.name, header.shape, members[:2], members[2])
        if header.symmetry != "general":
            return self._unfolded(header, members[0])
        return Transposed(members[0].tensor.reshaped(header.shape[::-1]) or members[0].tensor)

    def _pieces(self, header: Header) -> Iterator[list[Array]]:
        found, count = 0, self.file.size // lines.PIECE_CHARACTERS + 1
        with lines.as_text(self.file, self.file.size) as text:
            work = Pass(
                partial(_parse, header), lines.pieces(text, header.lines, None), count, 48 << 20, holds_gil=True
            )
            with closing(self.workspace.run(work)) as results:
                for columns in results:
                    found += len(columns[0])
                    yield columns
        if found != header.entries:
            stated = f"line {header.lines} calls for {header.entries:,}"
            raise Error(f"is cut short or damaged: it has {counted(found, 'entry', 'entries')}, and {stated}")

    def _unfolded(self, header: Header, triangle: Member) -> Tensor:
        """A whole matrix from the columns of its lower triangle."""
        self.workspace.budget.require(
            prod(header.shape) * header.dtype.itemsize, "a symmetric array, which is read whole,"
        )
        matrix, mirror, start = np.zeros(header.shape, header.dtype), MIRRORS[header.symmetry], 0
        assert mirror
        for column in range(len(matrix)):
            first = column + (header.symmetry == "skew-symmetric")
            values = triangle.read(start, start := start + len(matrix) - first)
            matrix[column, first:], matrix[first:, column] = mirror(values), values
        return InMemory(matrix)


def _header(text: io.TextIOWrapper) -> Header:
    numbered = enumerate(iter(partial(text.readline, lines.LONG_LINE), ""), 1)
    filled = ((number, line) for number, line in numbered if line.strip())
    _, banner = next(filled, (0, ""))
    if not re.match(MATRIX_MARKET_BANNER, banner.encode()):
        raise Error(
            "lacks the first line of a Matrix Market file, such as %%MatrixMarket matrix coordinate real general"
        )
    words = banner.lower().partition("matrixmarket")[2].split()
    match words:
        case ["vector", *_]:
            raise Error("is a Matrix Market Vector, and only a matrix can be read")
        case ["matrix", "coordinate" | "array" as layout, field, symmetry] if field in FIELDS and symmetry in MIRRORS:
            is_sparse = layout == "coordinate"
        case _:
            raise Error(f"is a kind of Matrix Market file that is not known: {' '.join(words)[:80]}")
    if (field == "pattern" and not is_sparse) or (field == "unsigned-integer" and symmetry == "skew-symmetric"):
        raise Error(f"is a kind of Matrix Market file that cannot be: {' '.join(words)}")
    number, line = next(((number, line) for number, line in filled if not line.lstrip().startswith("%")), (0, ""))
    if not line:
        raise Error("is cut short: it ends before the line that gives its shape")
    sizes = _numbers(number, line, [INT64] * (2 + is_sparse))
    shape = checked_shape(sizes[:2])
    if symmetry != "general" and shape[0] != shape[1]:
        raise Error(f"line {number}: a {symmetry} matrix must be square")
    stored = prod(shape) if symmetry == "general" else shape[0] * (shape[0] + (-1 if "skew" in symmetry else 1)) // 2
    return Header(is_sparse, field, symmetry, shape, sizes[2] if is_sparse else stored, number)


def _parse(header: Header, piece: lines.Piece) -> list[Array]:
    """The rows and columns, if it has those, and the values."""
    if piece.column is not None:
        raise Error(f"line {piece.line} is far too long for one entry")
    types = [INT64, INT64] * header.is_sparse + FIELDS[header.field]
    record, text = np.dtype([("", dtype) for dtype in types]), piece.text.replace("D", "e").replace("d", "e")
    with suppress(ValueError, OverflowError):
        has_entries = re.search(r"(?m)^[ \t]*[^%\s]", text)  # NumPy warns if there is none
        columns = _entries(
            header, np.loadtxt(text.split("\n"), record, "%", ndmin=1) if has_entries else np.empty(0, record)
        )
        if not _fault(header, columns) and not np.isinf(columns[-1]).any():
            return [*(places.astype(header.index_dtype) for places in columns[:-1]), columns[-1]]  # less to send back
    numbered = enumerate((line.partition("%")[0] for line in piece.text.split("\n")), piece.line)
    records = {number: tuple(_numbers(number, line, types)) for number, line in numbered if line.strip()}
    columns = _entries(header, np.array(list(records.values()), record))
    if fault := _fault(header, columns):
        raise Error(f"line {list(records)[fault[0]]}: {fault[1]}")
    return columns


def _entries(header: Header, records: Array) -> list[Array]:
    columns = [records[name] for name in records.dtype.names]
    places, parts = [column - 1 for column in columns[: 2 * header.is_sparse]], columns[2 * header.is_sparse :]
    values = np.stack(parts, 1).view(header.dtype)[:, 0] if parts else np.ones(len(records))
    return [*places, values]


def _fault(header: Header, columns: list[Array]) -> tuple[int, str] | None:
    """The first entry that the header rules out, and why."""
    faults = {}
    if header.is_sparse:
        rows, cols, values = columns
        outside = (rows < 0) | (rows >= header.shape[0]) | (cols < 0) | (cols >= header.shape[1])
        faults[f"this entry lies outside shape {header.shape}, in which rows and columns count from 1"] = outside
        if header.symmetry == "skew-symmetric":
            faults["the diagonal of a skew-symmetric matrix is zero"] = (rows == cols) & (values != 0)
    if header.symmetry == "skew-symmetric" and header.dtype == INT64:
        faults["int64 cannot hold the negative of this"] = columns[-1] == dtypes.limits(INT64)[0]
    return next(((int(mask.argmax()), why) for why, mask in faults.items() if mask.any()), None)


def _numbers(number: int, line: str, types: list[DType]) -> list[Any]:
    words = line.split()
    try:
        if len(words) != len(types):
            raise Error(f"it has {counted(len(words), 'number')}, and must have {len(types)}")
        return [_number(word, dtype) for word, dtype in zip(words, types, strict=True)]
    except Error as error:
        raise Error(f"line {number}: {error}") from None


def _number(word: str, dtype: DType) -> Any:
    if not NUMBER.fullmatch(word.lower()) or "," in word:
        raise Error(f"{word[:40]!r} is not a number")
    if dtype == FLOAT64:
        return value_of(word + ".0" * word.lstrip("+-").isdigit(), ".")
    least, greatest = dtypes.limits(dtype)
    with suppress(ArithmeticError):  # R writes 100000 as 1e+05
        if least <= (exact := Decimal(word.lower().replace("d", "e"))) <= greatest and exact == int(exact):
            return int(exact)
    raise Error(f"{word[:40]} is not a whole number that {dtype} holds")
