"""What a command may use: a runner, a memory budget, and scratch space for what exceeds it."""

import os
from collections.abc import Callable
from math import prod
from weakref import finalize

import numpy as np

from tensorcli.core.device import CPU, Device
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, about, size_text
from tensorcli.core.files import File
from tensorcli.core.layout import as_bytes
from tensorcli.core.ownership import TEMPORARY_PREFIX, temporary_name
from tensorcli.core.passes import Runner
from tensorcli.core.raw import Raw, RawFile
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Array, InMemory, Tensor

# What a task may take beyond the budget. With the interpreter, this stays under the promised 100 MB.
SLACK_BYTES = 40 << 20


class OverBudget(Error):
    """Work that cannot be split does not fit."""


class Workspace:
    """Every size follows from `memory` and none from the thread count, so threads cannot change a result."""

    def __init__(
        self, runner: Runner, memory: int, scratch: str | None = None, device: Device = CPU, shared: bool = False
    ) -> None:
        """`shared` is for a runner on other machines: what passes leave for each other must then be in named files."""
        self.runner, self.memory, self.scratch_folder = runner, memory, scratch
        self.device, self.shared = device, shared
        self._removals: list[Callable[[], object]] = []
        self.block_bytes = max(1, min(device.block_bytes, memory // 256))
        unit = min(self.block_bytes, device.block_bytes // 4)
        self.run_bytes = unit // 16  # the shortest read or write worth a call
        self.tile_bytes = 8 * unit  # a block that serves two storage orders, or spans a reduction
        self.lane_bytes = 16 * unit  # a lane that is sorted whole
        self.chunk_bytes = max(32 * unit, min(memory // 32, 128 * unit))  # the most decoded chunks that a task holds
        self._spare = max(48 * unit, memory // 16)  # what is left for results kept between passes
        self._large = memory // 4

    def fresh(self) -> Workspace:
        """The same means, with none of the budget claimed."""
        other = Workspace(self.runner, self.memory, self.scratch_folder, self.device, self.shared)
        other._removals = self._removals
        return other

    def close(self) -> None:
        for remove in self._removals:
            remove()

    def require(self, nbytes: float, what: str) -> None:
        """Refuse work that cannot be split and does not fit."""
        if nbytes > self.memory + SLACK_BYTES:
            raise OverBudget(
                f"{what} needs {size_text(nbytes)} of memory at once and the budget is {size_text(self.memory)}; "
                f"use --memory {int(nbytes) // 2**20 + 1}M"
            )

    def has_room(self, nbytes: int) -> bool:
        """Whether a result of this size may stay in memory."""
        return nbytes <= self._spare and not self.shared

    def claim(self, nbytes: int) -> bool:
        fits = self.has_room(nbytes)
        self._spare -= nbytes * fits
        return fits

    def claim_large(self, nbytes: int) -> bool:
        """Like `claim`, from a share kept for the steps that are far slower through scratch."""
        fits = nbytes <= self._large and not self.shared
        self._large -= nbytes * fits
        return fits

    def scratch(self) -> File:
        """Unless it is shared, the file has no name, so that it is gone when the process is, however that ends."""
        import tempfile

        folder = self.scratch_folder or tempfile.gettempdir()
        name = f"scratch space in {os.path.abspath(folder)} (--scratch moves it)"
        with about(name):
            if not self.shared:
                return File(tempfile.TemporaryFile(dir=folder, prefix=TEMPORARY_PREFIX, buffering=0), name)
            path = os.path.abspath(os.path.join(folder, temporary_name()))
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            file = File(os.fdopen(fd, "r+b", 0), name, path)
            self._removals.append(finalize(file, os.unlink, path))
            return file

    def store(self, shape: Shape, dtype: DType) -> InMemory | RawFile:
        """A tensor to write and then read."""
        nbytes = prod(shape) * dtype.itemsize
        if self.claim(nbytes):
            return InMemory(np.empty(shape, dtype))
        file = self.scratch()
        file.reserve(0, nbytes)
        return RawFile(file, 0, shape, dtype)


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
        if not self._file and offset + len(data) <= self.workspace.block_bytes:
            self._held += data
            return
        if not self._file:
            self._file = self.workspace.scratch()
            self._file.write(self._held, 0)
        if offset + len(data) > self._reserved:
            ahead = len(data) + min(offset, self.workspace.chunk_bytes)
            self._file.reserve(offset, ahead)
            self._reserved = offset + ahead
        self._file.write(data, offset)

    def tensor(self) -> Tensor:
        if self._file:
            return Raw(self._file, 0, (self.length,), self.dtype)
        return InMemory(np.frombuffer(self._held, self.dtype))
