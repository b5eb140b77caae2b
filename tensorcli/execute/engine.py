"""The means that a computation runs on: threads or a cluster, a device, a budget and scratch space."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tensorcli.core import machine
from tensorcli.core.budget import Budget
from tensorcli.core.device import CPU
from tensorcli.core.errors import Error
from tensorcli.core.passes import Run
from tensorcli.core.workspace import Workspace
from tensorcli.execute.threads import ThreadRunner

if TYPE_CHECKING:
    from tensorcli.execute.reuse import Reuse

LEAST_DEFAULT_BUDGET = 8 << 20  # below it, blocks are so small that a command would seem to hang


class Engine(ExitStack):
    reuse: Reuse | None = None  # for the small files of a batch

    def __init__(
        self,
        threads: int | None = None,
        memory: int | None = None,
        scratch: str | None = None,
        device: str = "auto",
        scheduler: str | None = None,
        may_start_processes: bool = False,
        watching: Callable[[Run], Run] = lambda run: run,
    ) -> None:
        """`watching` wraps the running of each pass, to show its progress."""
        super().__init__()
        self._started, place = time.perf_counter(), CPU
        threads = threads or machine.usable_cpus()
        memory = memory or max(LEAST_DEFAULT_BUDGET, machine.available_memory() // 2)
        # `auto` means the CPU: no run on a GPU has yet shown a job that repays it.
        if device == "cuda":
            from tensorcli.execute.cuda import Cuda

            if scheduler:
                raise Error("--device cuda and --scheduler do not go together: workers compute on their CPUs")
            place = Cuda()
            memory = min(memory, place.free_bytes // 2)
        self.budget = Budget(memory, threads, place)
        run: Run = ThreadRunner(self.budget, may_start_processes).run
        if scheduler:
            if not find_spec("distributed"):
                raise Error("--scheduler needs Dask; install tensorcli[dask]")
            from tensorcli.execute.cluster import connected

            cluster = self.enter_context(connected(scheduler, run, threads, memory))
            run, self.budget = cluster.run, Budget(memory, cluster.threads, shared=True)
        self.workspace = Workspace(self.budget, watching(run), scratch)
        self.callback(self.workspace.close)

    def figures(self) -> dict[str, Any]:
        device = "dask" if self.budget.shared else self.budget.device.name
        return {"device": device, "threads": self.budget.threads, "seconds": time.perf_counter() - self._started}
