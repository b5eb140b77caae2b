"""The steps of a plan, and what each can say of itself."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from math import prod
from typing import Any

from tensorcli.core.budget import Budget
from tensorcli.core.errors import listing
from tensorcli.core.files import Stream
from tensorcli.core.regions import Grid, Shape, whole
from tensorcli.core.sparse import Scattered, Sparse
from tensorcli.core.tensor import Tensor
from tensorcli.ir.entries import ENTRY_BYTES, StoredEntries
from tensorcli.ir.graph import walk
from tensorcli.ir.jobs import Directly, Goal, OnBlocks, OnEntries, Traversal
from tensorcli.ir.needs import Needs
from tensorcli.ir.schedule import Schedule
from tensorcli.ir.temporary import Temporary
from tensorcli.ir.windows import size_of
from tensorcli.plan.blocks import Blocking

# Arrays that a kernel makes besides its result. Sorting with indices is the hungriest.
KERNEL_ARRAYS = 3


class Step:
    reason: str
    temporaries: Sequence[Temporary] = ()  # those that it is the first to write
    outputs: Sequence[str] = ()
    held: Collection[Temporary] = ()  # those that exist while it runs

    def reads(self) -> Iterable[tuple[Tensor, int]]:
        """With how many elements of each."""
        return ()

    def tasks(self, budget: Budget) -> tuple[int, int]:
        """How many, and the bytes that each takes."""
        return 1, 0

    def is_afterthought(self, budget: Budget) -> bool:
        return False

    def described(self, budget: Budget) -> dict[str, Any]:
        reads: Counter[str] = Counter()
        for tensor, elements in self.reads():
            if label := tensor.label or listing(dict.fromkeys(part.label for part in tensor.parts() if part.label), 3):
                reads[label] += elements * tensor.dtype.itemsize
        count, task_bytes = self.tasks(budget)
        in_memory, in_scratch = (sum(it.nbytes for it in self.held if it.in_memory is place) for place in (True, False))
        return {
            "reason": self.reason,
            "reads": [{"address": label, "bytes": nbytes} for label, nbytes in reads.items()],
            "writes": [*self.outputs, *(temporary.label for temporary in self.temporaries if temporary.label)],
            "block": None,
            "tasks": count,
            "memory": in_memory + task_bytes * budget.tasks_at_once(count, task_bytes),
            "scratch": in_scratch,
        }


class BufferPipe(Step):
    def __init__(self, reason: str, stream: Stream, tensor: Tensor) -> None:
        self.reason, self.stream, self.tensor = reason, stream, tensor

    def reads(self) -> Iterable[tuple[Tensor, int]]:
        return [(self.tensor, self.tensor.size)]

    def described(self, budget: Budget) -> dict[str, Any]:
        described = super().described(budget)
        scratch = described["scratch"] + self.tensor.size * self.tensor.dtype.itemsize
        return described | {"writes": ["a copy in scratch"], "scratch": scratch}


class BlockPass(Step):
    """Each task reads `batch` tiles, and runs the schedule on their blocks."""

    def __init__(
        self,
        reason: str,
        schedule: Schedule,
        shape: Shape,
        needs: Needs,
        traversal: Traversal,
        blocking: Blocking,
        pipes: int,
        work: OnBlocks | list[Goal],
    ) -> None:
        """`pipes` is how many of the reads are of pipes."""
        self.reason, self.schedule, self.shape, self.needs = reason, schedule, shape, needs
        self.traversal, self.blocking, self.pipes, self.work = traversal, blocking, pipes, work

    @property
    def grid(self) -> Grid:
        reduced = self.traversal.reduced
        order = () if self.traversal.ordered else tuple(sorted(range(len(self.shape)), key=reduced.__contains__))
        return Grid(whole(self.shape), self.blocking.tile, order)

    def batch(self, budget: Budget) -> int:
        if self.pipes or self.traversal.result_bytes:
            return 1
        tile, traversal = self.blocking.tile, self.traversal
        tile_bytes = prod(tile) * self.needs.weight
        # A state is cleared and merged once for each task, which must be small beside the reading.
        deep = prod(-(-self.shape[axis] // tile[axis]) for axis in traversal.reduced)
        for_state = min(deep, len(self.grid) // 8, int(8 * traversal.state_bytes // tile_bytes))
        return max(1, for_state, min(len(self.grid) // 32, int(budget.tile_bytes // tile_bytes)))

    @property
    def decoding_bytes(self) -> float:
        chunked = sum(bool(tensor.chunks) for tensor, _ in self.schedule.reads.values())
        return prod(self.blocking.tile) * self.needs.chunk_weight * chunked + 2 * self.needs.largest_chunk

    @property
    def computing_bytes(self) -> float:
        arrays = min(self.schedule.most_live, 2 + len(self.schedule.reads)) + KERNEL_ARRAYS
        return prod(self.blocking.block) * self.needs.weight * self.schedule.growth * arrays

    def tasks(self, budget: Budget) -> tuple[int, int]:
        waiting = 2 * prod(self.blocking.tile) * (self.traversal.result_bytes + self.needs.weight * self.pipes)
        waiting += 2 * self.traversal.state_bytes
        return -(-len(self.grid) // self.batch(budget)), int(self.decoding_bytes + self.computing_bytes + waiting)

    def is_afterthought(self, budget: Budget) -> bool:
        """Whether it goes once through no more than a tile, of what earlier steps left in memory."""
        reached = [*walk((tensor for tensor, _ in self.reads()), lambda tensor: tensor.parts())]
        is_at_hand = all(it.in_memory if isinstance(it, Temporary) else not it.label for it in reached)
        return is_at_hand and bool(reached) and prod(self.shape) * self.needs.weight <= budget.tile_bytes

    def reads(self) -> Iterable[tuple[Tensor, int]]:
        return ((tensor, size_of(window)) for tensor, window in self.schedule.reads.values())

    def described(self, budget: Budget) -> dict[str, Any]:
        return super().described(budget) | {"block": self.blocking.block}


class EntryPass(Step):
    def __init__(self, reason: str, stored: StoredEntries, work: OnEntries) -> None:
        self.reason, self.stored, self.work = reason, stored, work

    def reads(self) -> Iterable[tuple[Tensor, int]]:
        return [(self.stored.tensor, self.stored.tensor.stored)]

    def tasks(self, budget: Budget) -> tuple[int, int]:
        """An estimate, as the rows are cut when their pointers have been read."""
        entries = min(budget.task_entries, max(1, self.stored.tensor.stored))
        return max(1, -(-self.stored.tensor.stored // entries)), entries * ENTRY_BYTES


class DirectStep(Step):
    def __init__(self, reason: str, work: Directly) -> None:
        self.reason, self.work = reason, work

    def reads(self) -> Iterable[tuple[Tensor, int]]:
        return ((it, it.stored if isinstance(it, Sparse | Scattered) else it.size) for it in self.work.reads)
