"""What the shared options give a command to run on."""

import time
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from tensorcli.cli.options import Settings
from tensorcli.cli.progress import Progress
from tensorcli.core import machine, system
from tensorcli.core.device import CPU
from tensorcli.core.errors import Error
from tensorcli.core.passes import Runner
from tensorcli.core.workspace import Workspace
from tensorcli.runners.threads import ThreadRunner

LEAST_DEFAULT_BUDGET = 8 << 20  # below it, blocks are so small that a command would seem to hang


class Engine(ExitStack):
    def __init__(self, title: str, settings: Settings) -> None:
        super().__init__()
        self._started = time.perf_counter()
        system.raise_open_file_limit()  # each input stays open, and `concat` may have thousands
        self.threads = settings.threads or machine.usable_cpus()
        memory, device = settings.memory or max(LEAST_DEFAULT_BUDGET, machine.available_memory() // 2), CPU
        # `auto` means the CPU until runs on real GPUs show where one is both right and faster.
        if settings.device == "cuda":
            from tensorcli.runners.cuda import Cuda

            if settings.scheduler:
                raise Error("--device cuda and --scheduler do not go together: workers compute on their CPUs")
            device = Cuda()
            memory = min(memory, device.free_bytes // 2)
        runner: Runner = ThreadRunner(self.threads, memory)
        if settings.scheduler:
            if not find_spec("distributed"):
                raise Error("--scheduler needs Dask; install tensorcli[dask]")
            from tensorcli.runners.cluster import connected

            runner = self.enter_context(connected(settings.scheduler, runner, self.threads, memory))
            self.threads = runner.threads
        self.progress = Progress(runner, title, shown=not settings.quiet)
        self.workspace = Workspace(self.progress, memory, settings.scratch, device, shared=bool(settings.scheduler))
        self.callback(self.workspace.close)
        self.callback(self.progress.close)

    def figures(self) -> dict[str, Any]:
        device = "dask" if self.workspace.shared else self.workspace.device.name
        return {"device": device, "threads": self.threads, "seconds": time.perf_counter() - self._started}
