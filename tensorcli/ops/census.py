"""Count how often each value of 8 or 16 bits occurs. One pass then gives a tensor's statistics, or all of it sorted."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.loops import Loop
from tensorcli.core.workspace import Workspace
from tensorcli.ir.jobs import Blocks, Job, OnBlocks, Traversal, Work
from tensorcli.ir.operation import Planning

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

PATTERNS = 1 << 16
TABLES = 2  # taken in turn, so that in a run of one value a count need not wait for the one before


class Census(Job[tuple[Array, Array]]):
    """Gives each pattern of bits that occurs, as a value, and how often."""

    reason, decides = "to count how often each value occurs", "which values there are"

    def on_blocks(self, plan: Planning) -> Work:
        return OnBlocks(_count_blocks, self._total, traversal=Traversal(result_bytes=self.nodes[0].dtype.itemsize))

    def _total(self, tasks: Iterator[list[tuple[Array, Array]]], workspace: Workspace) -> tuple[Array, Array]:
        totals, dtype = np.zeros(PATTERNS, np.int64), self.nodes[0].dtype
        for patterns, counts in chain.from_iterable(tasks):
            totals[patterns] += counts
        patterns = np.flatnonzero(totals)
        return patterns.astype(f"u{dtype.itemsize}").view(dtype), totals[patterns]


def _count_blocks(blocks: Blocks) -> list[tuple[Array, Array]]:
    all_counts = (_count(np.ravel(block, "K")) for _, (block,) in blocks)
    return [(patterns := np.flatnonzero(counts > 0), counts[patterns]) for counts in all_counts]


def _count(flat: Array) -> Array:
    if flat.dtype == bool:
        return np.array([flat.size - (trues := np.count_nonzero(flat)), trues])
    if flat.itemsize == 2:
        return _count_pairs(flat)
    if flat.size < PATTERNS:
        return np.bincount(flat.view(np.uint8))
    even = flat.size // 2 * 2  # two bytes are counted as fast as one
    pairs = _count_pairs(flat[:even]).reshape(256, 256)
    return pairs.sum(0) + pairs.sum(1) + np.bincount(flat[even:].view(np.uint8), minlength=256)


def _count_pairs(flat: Array) -> Array:
    patterns = flat.view(np.uint16)
    if not _add_counts.pays(patterns.size * 0.6):
        return np.bincount(patterns, minlength=PATTERNS if flat.itemsize == 1 else 0)
    _add_counts(patterns, counts := np.zeros((TABLES, PATTERNS), np.int32), patterns.size)
    return counts.sum(0, np.int32)


@Loop
def _add_counts(code: Code, patterns: Pointer, counts: Pointer, size: Number) -> None:
    for span in code.batches(size, 8):
        for lane, pattern in enumerate(patterns.each(span)):
            (counts + lane % TABLES * PATTERNS)[pattern] += 1
