"""Version 4: matrices one after another, each behind five integers and its name."""

import struct
from typing import NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import FLOAT64, INT64, DType
from tensorcli.core.files import Readable
from tensorcli.core.raw import Raw
from tensorcli.core.regions import checked_shape
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats.adapters import Converted
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.matlab.common import as_class, class_dtype, damaged
from tensorcli.formats.sparse_layouts import Triplets

TYPES = ("f8", "f4", "i4", "i2", "u2", "u1")
KINDS = ("double", "char", "sparse")


class Matrix(NamedTuple):
    kind: str
    stored: DType
    rows: int
    cols: int
    parts: int
    offset: int


class Version4Reader(Reader):
    format = "MATLAB"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._matrices: dict[str, Matrix] = {}
        offset, size = 0, file.size
        while offset < size:
            head = file.read(offset, 20)
            # The digits of the first integer give the byte order, a zero, the type and the kind.
            is_big_endian = int.from_bytes(head[:4], "little") >= 1000
            order = "<>"[is_big_endian]
            code, rows, cols, is_complex, name_length = struct.unpack(f"{order}5I", head)
            stored, kind = divmod(code - 1000 * is_big_endian, 10)
            if not 0 <= stored < len(TYPES) or kind >= len(KINDS) or is_complex > 1:
                raise damaged("a matrix has an unknown type")
            start = offset + 20 + name_length
            matrix = Matrix(KINDS[kind], np.dtype(order + TYPES[stored]), rows, cols, 1 + is_complex, start)
            if (end := start + rows * cols * matrix.parts * matrix.stored.itemsize) > size:
                raise damaged("it ends inside a matrix")
            self._matrices[file.read(offset + 20, name_length).rstrip(b"\0").decode("latin-1")] = matrix
            offset = end

    def names(self) -> list[str]:
        return list(self._matrices)

    def open(self, name: str) -> Tensor:
        kind, stored, rows, cols, parts, offset = self._matrices[name]
        dtype = class_dtype(kind)
        if kind == "double":
            starts = (offset + part * rows * cols * stored.itemsize for part in range(parts))
            return as_class([Raw(self.file, start, (rows, cols), stored, fortran=True) for start in starts], dtype)
        # A row for each entry, with its place and its value, and a last one with the shape.
        if not rows or cols not in (3, 4):
            raise damaged("a sparse matrix is not a list of entries")
        columns = [Raw(self.file, offset + at * rows * stored.itemsize, (rows - 1,), stored) for at in range(cols)]
        last = Raw(self.file, offset, (rows, cols), stored, fortran=True).read((range(rows - 1, rows), range(2)))
        places = [
            Member(key, Converted(it, INT64, _from_zero)) for key, it in zip(("row", "col"), columns, strict=False)
        ]
        shape = checked_shape((_from_zero(last[0]) + 1).tolist())
        return Triplets(self.label(name), shape, places, Member("data", as_class([*columns[2:]], FLOAT64)))


def _from_zero(places: Array) -> Array:
    """Places count from 1, and are stored as floats."""
    if ((whole := places.astype(INT64)) != places).any():
        raise damaged("a sparse matrix has a place that is no whole number")
    return whole - 1
