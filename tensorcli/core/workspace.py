"""What work may use: a memory budget, scratch space for what exceeds it, and a way to have passes run."""

import os
from collections.abc import Callable
from weakref import finalize

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.budget import Budget
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import about
from tensorcli.core.files import File
from tensorcli.core.layout import as_bytes
from tensorcli.core.ownership import TEMPORARY_PREFIX, temporary_name
from tensorcli.core.passes import Run
from tensorcli.core.raw import Raw
from tensorcli.core.tensor import InMemory, Tensor


class Workspace:
    def __init__(self, budget: Budget, run: Run, scratch: str | None = None) -> None:
        """`run` hands a pass to whatever carries it out."""
        self.budget, self.run, self.scratch_folder = budget, run, scratch
        self._held_bytes = 0
        self._removals: list[Callable[[], object]] = []

    def close(self) -> None:
        for remove in self._removals:
            remove()

    def may_hold(self, nbytes: int) -> bool:
        """Small results stay in memory only until they add up, as those of a thousand tensors would."""
        self._held_bytes += nbytes
        return self._held_bytes <= max(self.budget.memory // 8, 1 << 20)

    def scratch(self) -> File:
        """Unless it is shared, the file has no name, so that it is gone when the process is, however that ends."""
        import tempfile

        folder = self.scratch_folder or tempfile.gettempdir()
        name = f"scratch space in {os.path.abspath(folder)} (--scratch moves it)"
        with about(name):
            if not self.budget.shared:
                return File(tempfile.TemporaryFile(dir=folder, prefix=TEMPORARY_PREFIX, buffering=0), name)
            path = os.path.abspath(os.path.join(folder, temporary_name()))
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            file = File(os.fdopen(fd, "r+b", 0), name, path)
            self._removals.append(finalize(file, os.unlink, path))
            return file


class Spool:
    """A 1-D tensor that grows, for results whose length is known only at the end."""

    def __init__(self, workspace: Workspace, dtype: DType) -> None:
        self.workspace, self.dtype = workspace, dtype
        self.length = 0
        self._held = bytearray()
        self._file: File | None = None
        self._reserved = 0

    def append(self, piece: Array) -> None:
        data, offset = as_bytes(piece.astype(self.dtype, copy=False)), self.length * self.dtype.itemsize
        self.length += piece.size
        if (
            not self._file
            and offset + len(data) <= self.workspace.budget.block_bytes
            and self.workspace.may_hold(len(data))
        ):
            self._held += data
            return
        if not self._file:
            self._file = self.workspace.scratch()
            self._file.write(self._held, 0)
        if offset + len(data) > self._reserved:
            ahead = len(data) + min(offset, self.workspace.budget.chunk_bytes)
            self._file.reserve(offset, ahead)
            self._reserved = offset + ahead
        self._file.write(data, offset)

    def tensor(self) -> Tensor:
        if self._file:
            return Raw(self._file, 0, (self.length,), self.dtype)
        return InMemory(np.frombuffer(self._held, self.dtype))
