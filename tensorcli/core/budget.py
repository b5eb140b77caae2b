"""How much memory a command may use, and the sizes that follow from that."""

from tensorcli.core import loops
from tensorcli.core.device import CPU, Device
from tensorcli.core.errors import Error, size_text

# What a task may take beyond the budget. With the interpreter, this stays under the promised 100 MB.
SLACK_BYTES = 40 << 20
# So many tasks run at once while they mostly wait for replies.
WAITING_TASKS = 16


class OverBudget(Error):
    """Work that cannot be split does not fit."""


class Budget:
    """Every size follows from `memory` and none from `threads`, so threads cannot change a result."""

    def __init__(self, memory: int, threads: int = 1, device: Device = CPU, shared: bool = False) -> None:
        """`shared` is for workers on other machines: what passes leave for each other must then be in named files."""
        self.memory, self.threads, self.device, self.shared = memory, threads, device, shared
        self.waits_for_servers = False  # once an input is on one
        self.has_room_for_loops = memory >= 3 * loops.LLVM_BYTES
        self.block_bytes = max(1, min(device.block_bytes, memory // 256))
        unit = min(self.block_bytes, device.block_bytes // 4)
        self.run_bytes = unit // 16  # the shortest read or write worth a call
        self.tile_bytes = 8 * unit  # a block that serves two storage orders, or spans a reduction
        self.lane_bytes = 16 * unit  # a lane that is sorted whole
        self.chunk_bytes = max(32 * unit, min(memory // 32, 128 * unit))  # the most decoded chunks that a task holds
        self.task_entries = max(1, self.tile_bytes // 16)  # of a sparse tensor
        self.spare_bytes = -1 if shared else max(48 * unit, memory // 16)  # for results kept between passes
        self.large_bytes = -1 if shared else memory // 4  # for the steps that are far slower through scratch

    def allows(self, nbytes: float) -> bool:
        return nbytes <= self.memory + SLACK_BYTES

    def require(self, nbytes: float, what: str) -> None:
        """Refuse work that cannot be split and does not fit."""
        if not self.allows(nbytes):
            raise OverBudget(
                f"{what} needs {size_text(nbytes)} of memory at once and the budget is {size_text(self.memory)}; "
                f"use --memory {int(nbytes) // 2**20 + 1}M"
            )

    def tasks_at_once(self, task_count: int, task_bytes: int) -> int:
        room = self.memory * 3 // 4 - loops.LLVM_BYTES * self.has_room_for_loops
        threads = max(self.threads, WAITING_TASKS * self.waits_for_servers)
        return max(1, min(threads, task_count, room // max(1, task_bytes)))
