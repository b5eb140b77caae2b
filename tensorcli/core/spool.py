"""Results whose length is known only at the end: in memory while they are small beside the budget, then in scratch."""

from bisect import bisect_right
from math import inf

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
        self.rest: File | None = None  # what follows them

    def __len__(self) -> int:
        return self.edges[-1]

    def append(self, piece: Array) -> None:
        is_most_of_its_base = piece.base is None or getattr(piece.base, "nbytes", inf) < 1.1 * piece.nbytes
        data = (piece if is_most_of_its_base else piece.copy()).reshape(-1).view(np.uint8)
        stop = len(self) + len(data)
        if self.arrays and len(self.arrays[-1]) + len(data) <= SHORT_BYTES:
            data = np.concatenate([self.arrays.pop(), data])
            self.edges.pop()
        self.arrays.append(data)
        self.edges.append(stop)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        target, number = np.frombuffer(buffer, np.uint8), bisect_right(self.edges, offset) - 1
        while len(target) and number < len(self.arrays):
            part = self.arrays[number][max(0, offset - self.edges[number]) :][: len(target)]
            target[: len(part)] = part
            target, number = target[len(part) :], number + 1
        if self.rest and len(target):
            self.rest.read_into(target.data, max(0, offset - len(self)))


class Spool:
    """A 1-D tensor that grows."""

    def __init__(self, workspace: Workspace, dtype: DType) -> None:
        self.workspace, self.dtype = workspace, dtype
        self.length = 0
        self._held, self._reserved = _Pieces(), 0
        # Spools that are made meanwhile do not know of each other, so one takes only a part of what is left.
        left = workspace.budget.spool_bytes - sum(map(len, workspace.spooled.copy()))
        self._room = max(workspace.budget.block_bytes, left // 4)
        workspace.spooled.add(self._held)

    def append(self, piece: Array) -> None:
        """The piece may be kept as it is, so it must not be changed afterwards."""
        piece = piece.astype(self.dtype, order="C", copy=False)
        if not self._held.rest and len(self._held) + piece.nbytes > self._room:
            self._spill()
        if file := self._held.rest:
            offset = self.length * self.dtype.itemsize - len(self._held)
            if offset + piece.nbytes > self._reserved:
                ahead = piece.nbytes + min(offset, self.workspace.budget.chunk_bytes)
                file.reserve(offset, ahead)
                self._reserved = offset + ahead
            file.write(as_bytes(piece), offset)
        else:
            self._held.append(piece)
        self.length += piece.size

    def tensor(self) -> Tensor:
        held = self._held
        tensor = Raw(held.rest if held.rest and not len(held) else held, 0, (self.length,), self.dtype)
        is_small = not held.rest and len(held) <= self.workspace.budget.block_bytes
        return InMemory(tensor.read((range(self.length),))) if is_small else tensor

    def _spill(self) -> None:
        """What was held only for being small goes too: nothing else accounts for it."""
        file = self.workspace.scratch()
        if len(self._held) <= self.workspace.budget.block_bytes:
            for start, data in zip(self._held.edges, self._held.arrays, strict=False):
                file.write(data, start)
            self._held = _Pieces()
        self._held.rest = file
