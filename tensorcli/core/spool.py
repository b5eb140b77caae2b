"""Results whose length is known only at the end: in memory while they are small beside the budget, then in scratch."""

from bisect import bisect_right

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.files import Bytes, File
from tensorcli.core.layout import as_bytes
from tensorcli.core.raw import Raw
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.workspace import Workspace

# Shorter pieces are joined, as each costs a call to read.
SHORT_BYTES = 1 << 14


class _Pieces(Bytes):
    """The arrays that the workers made, as they are: copying them would be a job for one thread."""

    def __init__(self) -> None:
        self.name, self.arrays, self.edges = "memory", list[Array](), [0]

    def __len__(self) -> int:
        return self.edges[-1]

    def append(self, piece: Array) -> None:
        data, stop = (
            (piece if piece.flags.owndata else piece.copy()).reshape(-1).view(np.uint8),
            len(self) + piece.nbytes,
        )
        if self.arrays and len(self.arrays[-1]) + len(data) <= SHORT_BYTES:
            data = np.concatenate([self.arrays.pop(), data])
            self.edges.pop()
        self.arrays.append(data)
        self.edges.append(stop)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        target, number = np.frombuffer(buffer, np.uint8), bisect_right(self.edges, offset) - 1
        while len(target):
            part = self.arrays[number][max(0, offset - self.edges[number]) :][: len(target)]
            target[: len(part)] = part
            target, number = target[len(part) :], number + 1


class Spool:
    """A 1-D tensor that grows."""

    def __init__(self, workspace: Workspace, dtype: DType) -> None:
        self.workspace, self.dtype = workspace, dtype
        self.length = 0
        self._held, self._reserved = _Pieces(), 0
        self._file: File | None = None
        # Spools that are made meanwhile do not know of each other, so one takes only a part of what is left.
        left = workspace.budget.spool_bytes - sum(len(it) for it in workspace.spooled.copy())
        self._room = max(workspace.budget.block_bytes, left // 4)
        workspace.spooled.add(self._held)

    def append(self, piece: Array) -> None:
        """The piece may be kept as it is, so it must not be changed afterwards."""
        piece = piece.astype(self.dtype, order="C", copy=False)
        offset, self.length = self.length * self.dtype.itemsize, self.length + piece.size
        if not self._file and offset + piece.nbytes <= self._room:
            self._held.append(piece)
            return
        if not self._file:
            self._file = self.workspace.scratch()
            for start, data in zip(self._held.edges, self._held.arrays, strict=False):
                self._file.write(data, start)
            self._held = _Pieces()
        if offset + piece.nbytes > self._reserved:
            ahead = piece.nbytes + min(offset, self.workspace.budget.chunk_bytes)
            self._file.reserve(offset, ahead)
            self._reserved = offset + ahead
        self._file.write(as_bytes(piece), offset)

    def tensor(self) -> Tensor:
        tensor = Raw(self._file or self._held, 0, (self.length,), self.dtype)
        is_small = not self._file and len(self._held) <= self.workspace.budget.block_bytes
        return InMemory(tensor.read((range(self.length),))) if is_small else tensor
