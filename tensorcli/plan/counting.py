"""Count how often each value of 8 or 16 bits occurs. One pass then gives a tensor's statistics, or all of it sorted."""

import numpy as np

from tensorcli.core.tensor import Array
from tensorcli.plan.graph import Node
from tensorcli.plan.needs import Demands
from tensorcli.plan.planner import Planner
from tensorcli.plan.sweep import Blocks, Visit

PATTERNS = 1 << 16


def census(planner: Planner, node: Node) -> tuple[Array, Array]:
    """Each pattern of bits that occurs, as a value, and how often."""
    totals = np.zeros(PATTERNS, np.int64)
    for task in planner.sweep([node], Visit(_count_blocks), Demands(result_bytes=node.dtype.itemsize)):
        for patterns, counts in task:
            totals[patterns] += counts
    patterns = np.flatnonzero(totals)
    return patterns.astype(f"u{node.dtype.itemsize}").view(node.dtype), totals[patterns]


def _count_blocks(blocks: Blocks) -> list[tuple[Array, Array]]:
    all_counts = (_count(np.ravel(block, "K")) for _, (block,) in blocks)
    return [(patterns := np.flatnonzero(counts > 0), counts[patterns]) for counts in all_counts]


def _count(flat: Array) -> Array:
    if flat.dtype == bool:
        return np.array([flat.size - (trues := np.count_nonzero(flat)), trues])
    if flat.itemsize == 2 or flat.size < PATTERNS:
        return np.bincount(flat.view(f"u{flat.itemsize}"))
    even = flat.size // 2 * 2  # two bytes are counted as fast as one
    pairs = np.bincount(flat[:even].view(np.uint16), minlength=PATTERNS).reshape(256, 256)
    return pairs.sum(0) + pairs.sum(1) + np.bincount(flat[even:].view(np.uint8), minlength=256)
