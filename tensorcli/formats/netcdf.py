"""netCDF-3, in its three variants: a header, the fixed variables, and then the others interleaved record by record."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.files import Readable
from tensorcli.core.names import Column, Coordinate, Names
from tensorcli.core.raw import Raw, dense_strides
from tensorcli.core.regions import Shape, checked_shape
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import cf, coordinates
from tensorcli.formats.adapters import without
from tensorcli.formats.base import Reader, ReadOptions

TYPES = dict(enumerate(map(np.dtype, ["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"]), 1))
DIMENSIONS, VARIABLES, ATTRIBUTES = 10, 11, 12


class Variable(NamedTuple):
    lengths: Shape  # with 0 first, if it grows by records
    dtype: DType
    offset: int
    attributes: dict[str, Any]
    axes: tuple[str, ...]

    @property
    def has_records(self) -> bool:
        return self.lengths[:1] == (0,)

    @property
    def nbytes(self) -> int:
        """Of one record, if it has records."""
        return prod(self.lengths[self.has_records :]) * self.dtype.itemsize


def _damaged(why: str) -> Error:
    return Error(f"is a netCDF-3 file that is cut short or damaged: {why}")


class Header:
    def __init__(self, file: Readable) -> None:
        self._file, self._left = file, file.size
        file.handle.seek(0)
        version = self._bytes(4)[3]
        self._count_bytes, offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8
        records = self._count()
        self.records = None if records == 256**self._count_bytes - 1 else records  # a stream does not know
        dimensions = [(self._name(), self._count()) for _ in self._list(DIMENSIONS)]
        lengths = [length for _, length in dimensions]
        self.attributes = self._attributes()
        self.variables: dict[str, Variable] = {}
        for _ in self._list(VARIABLES):
            name, axes = self._name(), [self._count() for _ in range(self._length())]
            if max(axes, default=-1) >= len(lengths) or any(not lengths[axis] for axis in axes[1:]):
                raise _damaged(f"the dimensions of {name} are impossible")
            if not name or name in self.variables:
                raise _damaged("a variable has no name of its own")
            attributes, dtype, _ = self._attributes(), self._type(), self._count()  # its size, which may have wrapped
            shape = checked_shape([lengths[axis] for axis in axes])
            own = tuple(dimensions[axis][0] for axis in axes)
            self.variables[name] = Variable(shape, dtype, self._integer(offset_bytes), attributes, own)
        self.size = file.size - self._left

    def _bytes(self, count: int) -> bytes:
        """Everything is padded to four bytes."""
        padded = count + -count % 4
        if padded > self._left or len(data := self._file.handle.read(padded)) < padded:
            raise _damaged("it ends inside its header")
        self._left -= padded
        return data[:count]

    def _integer(self, size: int) -> int:
        return int.from_bytes(self._bytes(size))

    def _count(self) -> int:
        return self._integer(self._count_bytes)

    def _length(self) -> int:
        """Of a list, whose items each take four bytes or more."""
        if 4 * (length := self._count()) > self._left:
            raise _damaged("it ends inside its header")
        return length

    def _name(self) -> str:
        return self._bytes(self._count()).rstrip(b"\0").decode(errors="surrogateescape")

    def _type(self) -> DType:
        if (number := self._integer(4)) not in TYPES:
            raise _damaged(f"there is no type {number}")
        return TYPES[number]

    def _list(self, tag: int) -> range:
        found, length = self._integer(4), self._length()
        if found != tag and (found or length):
            raise _damaged("its header has an unknown part")
        return range(length)

    def _attributes(self) -> dict[str, Any]:
        return {self._name(): self._value() for _ in self._list(ATTRIBUTES)}

    def _value(self) -> Any:
        dtype = self._type()
        data = self._bytes(self._count() * dtype.itemsize)
        if dtype.kind == "S":
            return data.rstrip(b"\0").decode(errors="replace")
        numbers = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
        return numbers[0] if len(numbers) == 1 else numbers


class Netcdf3Reader(Reader):
    format = "netCDF-3"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        self._header = header = Header(file)
        growing = [variable for variable in header.variables.values() if variable.has_records]
        # A lone variable's records are not padded.
        self._record_bytes = sum(it.nbytes + -it.nbytes % 4 * (len(growing) > 1) for it in growing)
        self._records = header.records or 0
        if header.records is None and growing:
            self._records = max(0, file.size - min(variable.offset for variable in growing)) // self._record_bytes
        for name, variable in header.variables.items():
            more = (self._records - 1) * self._record_bytes if variable.has_records else 0
            if more >= 0 and not header.size <= variable.offset <= file.size - more - variable.nbytes:
                raise _damaged(f"the values of {name} are not all there")
        used = (name for name, it in header.variables.items() if self._records or not it.has_records)
        for first, second in pairwise(sorted(used, key=lambda name: header.variables[name].offset)):
            if header.variables[first].offset + header.variables[first].nbytes > header.variables[second].offset:
                raise _damaged(f"the values of {first} run into those of {second}")

    def names(self) -> list[str]:
        return list(self._header.variables)

    def open(self, name: str) -> Tensor:
        shape, dtype, offset, attributes, _ = variable = self._header.variables[name]
        strides = dense_strides(shape, dtype.itemsize)
        if variable.has_records:
            shape, strides = (self._records, *shape[1:]), (self._record_bytes, *strides[1:])
        stored = Raw(self.file, offset, shape, dtype, strides=strides)
        return stored if self.options.raw else cf.decoded(stored, attributes, self.workspace, is_netcdf=True)

    def attributes(self, name: str) -> Mapping[str, Any]:
        if not name:
            return self._header.attributes
        return without(self._header.variables[name].attributes, () if self.options.raw else cf.ENCODING)

    def is_incidental(self, name: str) -> bool:
        variables = self._header.variables
        return variables[name].axes[: 1 if variables[name].dtype.kind == "S" else None] == (name,) or any(
            name in coordinates.pointed_to(it.attributes) for it in variables.values()
        )

    def axes(self, name: str, shape: Shape) -> Names | None:
        variables, found = self._header.variables, list[Coordinate]()
        axes, attributes = variables[name].axes, variables[name].attributes
        for axis, own in enumerate(axes):
            found += self._coordinate(own, (own,), (axis,))
        for own in dict.fromkeys(coordinates.pointed_to(attributes, ["coordinates"])):
            spanned = (
                variables[own].axes[: -1 if variables[own].dtype.kind == "S" else None] if own in variables else ()
            )
            if own not in axes and spanned and {*spanned} <= {*axes}:
                found += self._coordinate(own, spanned, tuple(map(axes.index, spanned)))
        return Names(axes, tuple(found), coordinates.descriptive(attributes)) if axes else None

    def _coordinate(self, name: str, spanned: tuple[str, ...], axes: tuple[int, ...]) -> list[Coordinate]:
        if not (variable := self._header.variables.get(name)):
            return []
        if variable.dtype.kind == "S" and variable.axes[:-1] == spanned and not variable.has_records:
            return [Coordinate(name, axes, Column(partial(self._texts, variable), {}, (self.identity, name)))]
        with suppress(Error):  # what cannot be read is no label
            if variable.axes == spanned:
                column = coordinates.column_of(self.open(name), variable.attributes, (self.identity, name))
                return [Coordinate(name, axes, column)]
        return []

    def _texts(self, variable: Variable) -> Array:
        data = self.file.peek(variable.offset, variable.nbytes)
        return coordinates.texts_of(np.frombuffer(data, "S1").reshape(variable.lengths))
