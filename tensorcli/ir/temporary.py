"""What one step leaves for later ones. A plan only describes it; it gets its storage when it is first written."""

from collections.abc import Iterable, Sequence

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.raw import Cells, RawFile
from tensorcli.core.regions import Region, Shape
from tensorcli.core.tensor import InMemory, Sink, Tensor
from tensorcli.core.workspace import Workspace


class Temporary(Tensor, Sink):
    _storage: InMemory | RawFile | Cells
    cell: Shape | None = None  # if it is to lie in a file as a grid of these

    def __init__(self, label: str, shape: Shape, dtype: DType, in_memory: bool, is_large: bool = False) -> None:
        """A large one is in memory, and counts against a share of the budget of its own."""
        self.label, self.shape, self.dtype, self.in_memory, self.is_large = label, shape, dtype, in_memory, is_large
        self.travels = not in_memory
        self.order, self.reads_afresh = None if in_memory else tuple(range(len(shape))), not in_memory

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def allocate(self, workspace: Workspace) -> None:
        """A large one starts as zeros."""
        if self.in_memory:
            self._storage = InMemory((np.zeros if self.is_large else np.empty)(self.shape, self.dtype))
            return
        file = workspace.scratch()
        if self.cell:
            self._storage = cells = Cells(file, self.shape, self.dtype, self.cell)
        else:
            self._storage = RawFile(file, 0, self.shape, self.dtype)
        file.reserve(0, cells.nbytes if self.cell else self.nbytes)

    @property
    def array(self) -> Array:
        assert isinstance(self._storage, InMemory)
        return self._storage.array

    def read(self, region: Region) -> Array:
        return self._storage.read(region)

    def read_pieces(self, lane: Region, pieces: Sequence[range]) -> Array:
        return self._storage.read_pieces(lane, pieces)

    def write(self, region: Region, block: Array) -> None:
        self._storage.write(region, block)

    def reshaped(self, shape: Shape) -> Tensor:
        return _Reshaped(self, shape)

    def stored_as(self, shape: Shape) -> Tensor:
        tensor = self._storage.reshaped(shape)
        assert tensor
        return tensor


class _Reshaped(Tensor):
    def __init__(self, temporary: Temporary, shape: Shape) -> None:
        self._temporary, self.shape, self.dtype = temporary, shape, temporary.dtype
        self.order, self.reads_afresh = (
            None if temporary.in_memory else tuple(range(len(shape))),
            temporary.reads_afresh,
        )

    def parts(self) -> Iterable[Tensor]:
        return (self._temporary,)

    def reshaped(self, shape: Shape) -> Tensor:
        return _Reshaped(self._temporary, shape)

    def read(self, region: Region) -> Array:
        return self._temporary.stored_as(self.shape).read(region)

    def read_pieces(self, lane: Region, pieces: Sequence[range]) -> Array:
        return self._temporary.stored_as(self.shape).read_pieces(lane, pieces)
