"""The ways that sparse members are laid out, whichever container holds them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from math import prod

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error, about
from tensorcli.core.regions import Shape, checked_shape, whole
from tensorcli.core.sparse import Csr, Member, Scattered, make_random_access
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace


def shape_from(name: str, lengths: Array) -> Shape:
    lengths = np.asarray(lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
        raise Error(f"{name} must be a list of whole numbers")
    return checked_shape(lengths.tolist())


def compressed(name: str, by_rows: bool, matrix: Shape, batched: Shape | None, members: Sequence[Member]) -> Tensor:
    """CSR or CSC. A batch is stored as one tall `matrix`, with its true shape beside it."""
    for shape, ranks in ((matrix, (1, 2) if by_rows else (2,)), (batched or (0, 0), (2, 3))):
        if len(shape) not in ranks:
            raise Error(f"shape {shape} has rank {len(shape)}; a sparse tensor is a matrix or a batch of them")
    if batched and (prod(batched[:-1]), batched[-1]) != matrix:
        raise Error(f"dense_shape {batched} does not fit shape {matrix}")
    pointers, indices, values = members
    if by_rows:
        return Csr(name, batched or matrix, pointers, indices, values)
    return ByColumns(Csr(name, matrix[::-1], pointers, indices, values), batched or matrix)


def from_scipy(name: str, format: str, member: Callable[[str], Member], present: Collection[str]) -> Tensor:
    def stored_shape(key: str) -> Shape:
        tensor = member(key).tensor
        return shape_from(key, tensor.read(whole(tensor.shape)) if tensor.size <= 64 else ())

    shape = stored_shape("shape")
    if format in ("csr", "csc"):
        batched = stored_shape("dense_shape") if "dense_shape" in present else None
        return compressed(name, format == "csr", shape, batched, [*map(member, ("indptr", "indices", "data"))])
    if format == "coo" and shape:
        return Triplets(
            name, shape, [*map(member, ["coords"] if "coords" in present else ["row", "col"])], member("data")
        )
    if format == "dia" and len(shape) == 2:
        return Diagonals(name, shape, member("offsets"), member("data"))
    if format == "bsr" and len(shape) == 2:
        return Tiles(name, shape, *map(member, ("indptr", "indices", "data")))
    raise Error(f"is a sparse format that tensorcli does not know: {format} of shape {shape}")


class ByColumns(Scattered):
    def __init__(self, transposed: Csr, shape: Shape) -> None:
        super().__init__(transposed.name, shape, transposed.dtype, transposed.stored)
        self.transposed: Csr = transposed

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        entries = workspace.budget.task_entries
        for span in self.transposed.spans(range(self.shape[-1]), entries):
            piece = self.transposed.entries(span)
            yield piece.cols.astype(INT64) * self.shape[-1] + piece.each_row(piece.rows), piece.values


class _Line(Tensor):
    """One row of a 2-D tensor."""

    def __init__(self, tensor: Tensor, row: int) -> None:
        self._tensor, self._row, self.shape, self.dtype = tensor, range(row, row + 1), tensor.shape[1:], tensor.dtype

    def read(self, region: tuple[range, ...]) -> Array:
        return self._tensor.read((self._row, *region))[0]


class Triplets(Scattered):
    """COO: a member of coordinates for each axis, or one that has a row for each."""

    def __init__(self, name: str, shape: Shape, coordinates: list[Member], values: Member) -> None:
        super().__init__(name, shape, values.tensor.dtype, values.tensor.size)
        self._members, self._values = [*coordinates, values], values
        if len(coordinates) == 1 and len((stacked := coordinates[0].tensor).shape) == 2:
            coordinates = [Member(f"coords[{axis}]", _Line(stacked, axis)) for axis in range(min(64, stacked.shape[0]))]
        self._coordinates = coordinates[-1:] if len(shape) == 1 else coordinates
        if len(self._coordinates) != len(shape):
            raise Error(f"has coordinates for {len(coordinates)} axes, and shape {shape}")
        values.require_vector(integers=False)
        for member in self._coordinates:
            member.require_vector(integers=True, length=self.stored)

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        entries = workspace.budget.task_entries
        make_random_access(self._members)
        for start in range(0, self.stored, entries):
            stop = min(self.stored, start + entries)
            positions = np.zeros(stop - start, INT64)
            with about(self.name):
                for member, length in zip(self._coordinates, self.shape, strict=True):
                    positions = positions * length + member.indices(start, stop, length)
            yield positions, self._values.read(start, stop)


class Diagonals(Scattered):
    """DIA: each row of the values is a diagonal, indexed by column."""

    def __init__(self, name: str, shape: Shape, offsets: Member, values: Member) -> None:
        super().__init__(name, shape, values.tensor.dtype, values.tensor.size)
        if len(values.tensor.shape) != 2:
            raise Error(f"{values.name} has shape {values.tensor.shape}, and must have a row for each diagonal")
        offsets.require_vector(integers=True, length=values.tensor.shape[0])
        self._offsets, self._values = offsets, values

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        entries = workspace.budget.task_entries
        make_random_access([self._offsets, self._values])
        (height, width), values = self.shape, self._values.tensor
        for row, offset in enumerate(self._offsets.read(0, values.shape[0]).tolist()):
            inside = range(max(0, offset), min(width, height + offset, values.shape[1]))
            for start in range(0, len(inside), entries):
                part = inside[start : start + entries]
                cols = np.arange(part.start, part.stop)
                yield (cols - offset) * width + cols, _Line(values, row).read((part,))


class Tiles(Scattered):
    """BSR: CSR whose entries are small dense matrices."""

    def __init__(self, name: str, shape: Shape, pointers: Member, cols: Member, values: Member) -> None:
        super().__init__(name, shape, values.tensor.dtype, values.tensor.size)
        tile = values.tensor.shape[1:]
        if len(tile) != 2 or 0 in tile or shape[0] % tile[0] or shape[1] % tile[1]:
            raise Error(f"{values.name} has shape {values.tensor.shape}, whose tiles do not fill shape {shape}")
        cols.require_vector(integers=True, length=values.tensor.shape[0])
        self._grid = Csr(name, (shape[0] // tile[0], shape[1] // tile[1]), pointers, cols, cols)
        self._cols, self._values, self._tile = cols, values, tile

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        entries = workspace.budget.task_entries
        make_random_access([self._values])
        (height, width), grid = self._tile, self._grid
        within = np.arange(height)[:, None] * self.shape[1] + np.arange(width)
        for span in grid.spans(range(grid.shape[0]), max(1, entries // within.size)):
            pointers = grid.pointers(span)
            start, stop = int(pointers[0]), int(pointers[-1])
            with about(self.name):
                corners = self._cols.indices(start, stop, grid.shape[1]).astype(INT64) * width
            corners += np.repeat(np.array(span) * height * self.shape[1], np.diff(pointers))
            tiles = self._values.tensor.read((range(start, stop), *whole(self._tile)))
            yield (corners[:, None, None] + within).reshape(-1), tiles.reshape(-1)
