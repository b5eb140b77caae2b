"""What work may use: a memory budget, scratch space for what exceeds it, and a way to have passes run."""

import os
from collections.abc import Callable, Sized
from weakref import WeakSet, finalize

from tensorcli.core.budget import Budget
from tensorcli.core.errors import about
from tensorcli.core.files import File
from tensorcli.core.ownership import TEMPORARY_PREFIX, temporary_name
from tensorcli.core.passes import Run


class Workspace:
    def __init__(self, budget: Budget, run: Run, scratch: str | None = None) -> None:
        """`run` hands a pass to whatever carries it out."""
        self.budget, self.run, self.scratch_folder = budget, run, scratch
        self._removals: list[Callable[[], object]] = []
        self.spooled: WeakSet[Sized] = WeakSet()  # what spools hold in memory

    def close(self) -> None:
        for remove in self._removals:
            remove()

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
