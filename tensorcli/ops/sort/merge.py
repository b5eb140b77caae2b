"""Sorted runs, read as if they were merged. Any range of ranks can be read alone, so ranges merge side by side.

Each run is cut into cells, and the cells of all runs are put in the order of their last elements. From that order
alone it is clear which cells lie wholly before a rank and which wholly after. The rest are read and sorted.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from math import isqrt

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.budget import Budget
from tensorcli.core.regions import Region, shape_of, single_lanes
from tensorcli.core.tensor import Tensor
from tensorcli.ops.sort.kernels import sort_block

# A merged range has this many cells for each run. It reads up to two more for each, so more cells waste less.
CELLS = 16
# With more runs than this, the pieces that a range reads from each become too short.
MOST_RUNS = 512
# A table of so many cells fits beside any budget. Making one takes about 60 bytes for each.
SMALL_TABLE = 1 << 18


def run_length(budget: Budget, length: int, weight: int) -> int:
    """Short runs sort in the cache. They grow, within the budget, only to stay few enough for one merge."""
    least = max(2, budget.tile_bytes // weight)
    return max(least, min(length // 256, budget.memory // 32 // weight))


def fan_in(budget: Budget, length: int, span: int, step: int, weight: int) -> int:
    """How many runs of `span` to merge at once, in ranges of `step`: as many as the table of cells allows."""
    cells = max(SMALL_TABLE, budget.memory // 256)
    runs = -(-length // span)
    most = max(2, min(MOST_RUNS, isqrt(cells * step // (2 * span)), step))
    return runs if runs <= most else min(most, isqrt(runs) + 1)


class ByRanks(ABC):
    """Each `group` elements along the last axis, read in order. `tensors` are keys, then a payload."""

    def __init__(self, tensors: Sequence[Tensor], group: int, step: int, descending: bool) -> None:
        self.tensors, self.group, self.step, self.descending = tensors, group, step, descending
        self._latest = threading.local()

    @property
    def parts(self) -> list[Merged]:
        """They are not kept here: a cycle would hold on to the runs until the collector came."""
        return [Merged(self, index, self.step) for index in range(len(self.tensors))]

    def read(self, region: Region, part: int) -> Array:
        """A task reads keys and payload one after the other, and they come from one merge."""
        waiting: dict[tuple[Region, int], Array] = vars(self._latest).setdefault("parts", {})
        if (region, part) not in waiting:
            waiting.clear()
            waiting.update({(region, index): block for index, block in enumerate(self._read(region))})
        return waiting.pop((region, part))

    def _read(self, region: Region) -> list[Array]:
        merged = []
        for lane in single_lanes(region):
            ranks = region[-1]
            while ranks:
                start = ranks[0] // self.group * self.group
                group = range(start, min(start + self.group, self.tensors[0].shape[-1]))
                now = range(ranks.start, min(ranks.stop, group.stop, ranks.start + self.step), ranks.step)
                blocks = self._ranks(lane, group, now[0] - start, now[-1] + 1 - start)
                merged.append([block[:: ranks.step] for block in blocks])
                ranks = ranks[len(now) :]
        joined = (pieces[0] if len(pieces) == 1 else np.concatenate(pieces) for pieces in zip(*merged, strict=True))
        return [block.reshape(shape_of(region)) for block in joined]

    @abstractmethod
    def _ranks(self, lane: Region, group: range, first: int, stop: int) -> list[Array]:
        """The elements of a group whose ranks are from `first` up to `stop`, which is at most a step."""


class Merge(ByRanks):
    """Each `fan_in` runs of `span` elements become one."""

    def __init__(self, tensors: Sequence[Tensor], span: int, fan_in: int, step: int, descending: bool) -> None:
        super().__init__(tensors, span * fan_in, step, descending)
        self.span = span
        self.cell = max(1, step // (CELLS * fan_in), min(-(-self.group // SMALL_TABLE), step // (2 * fan_in)))
        self._tables: dict[Region, tuple[Array, Array]] = {}
        self._lock = threading.Lock()

    def _ranks(self, lane: Region, group: range, first: int, stop: int) -> list[Array]:
        starts = np.array(group[:: self.span])
        lengths = np.minimum(self.span, group.stop - starts)
        owners, covered = self._table(lane, group)
        # A cell's last element has at most the cells before it, and less than one more of each run, below it.
        before = np.searchsorted(covered, first - len(starts) * self.cell, side="right")
        through = np.searchsorted(covered, stop) + 1
        low = np.minimum(np.bincount(owners[:before], minlength=len(starts)) * self.cell, lengths)
        high = np.minimum((np.bincount(owners[:through], minlength=len(starts)) + 1) * self.cell, lengths)
        pieces = list(map(range, (starts + low).tolist(), (starts + high).tolist(), strict=True))
        keys, *payload = (tensor.read_pieces(lane, pieces) for tensor in self.tensors)
        values, *order = sort_block(np, keys[None], descending=self.descending, length=keys.size, indices=bool(payload))
        wanted = slice(first - int(low.sum()), stop - int(low.sum()))
        return [values[0, wanted], *(block.take(order[0][0, wanted], mode="wrap") for block in payload)]

    def _table(self, lane: Region, group: range) -> tuple[Array, Array]:
        """The run that owns each cell, in merged order, and how many elements the cells cover up to each."""
        with self._lock:
            if (key := (*lane, group)) not in self._tables:
                if len(self._tables) > 1:
                    del self._tables[next(iter(self._tables))]
                runs = [group[start : start + self.span] for start in range(0, len(group), self.span)]
                # A run's last cell may be short, so its last element is added if the others miss it.
                ends = [[run[self.cell - 1 :: self.cell], run[len(run) - bool(len(run) % self.cell) :]] for run in runs]
                keys = np.concatenate([self.tensors[0].read((*lane, at)).reshape(-1) for pair in ends for at in pair])
                counts = [len(at) for pair in ends for at in pair]
                sizes = np.repeat([size for run in runs for size in (self.cell, len(run) % self.cell)], counts)
                owners = np.repeat(np.arange(len(counts)) // 2, counts)
                (order,) = sort_block(np, keys[None], descending=self.descending, length=keys.size, indices=True)[1]
                self._tables[key] = owners[order], np.cumsum(sizes[order])
            return self._tables[key]


class Merged(Tensor):
    def __init__(self, merge: ByRanks, part: int, step: int) -> None:
        self.merge, self.part = merge, part
        self.shape, self.dtype = merge.tensors[part].shape, merge.tensors[part].dtype
        self.chunks = (*[1] * (len(self.shape) - 1), step)

    def parts(self) -> Iterable[Tensor]:
        return self.merge.tensors

    def read(self, region: Region) -> Array:
        return self.merge.read(region, self.part)
