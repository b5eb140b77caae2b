"""Count how often each value of 8 or 16 bits occurs. One pass then gives a tensor's statistics, or all of it sorted."""

from itertools import pairwise

import numpy as np

from tensorcli.core.regions import Region
from tensorcli.core.tensor import Array, Namespace, Tensor
from tensorcli.kernels import elementwise, sorting
from tensorcli.kernels.keys import is_nan, order_keys
from tensorcli.plan import graph
from tensorcli.plan.compress import compress
from tensorcli.plan.graph import Lanes, Node, Source
from tensorcli.plan.join import join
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


def can_sort(planner: Planner, call: Lanes) -> bool:
    """Whether a call asks for the values of one long lane of a narrow type."""
    is_one_long_lane = call.size == call.length > planner.workspace.lane_bytes // call.dtype.itemsize
    return call.kernel is sorting.sort and call.dtype.itemsize <= 2 and is_one_long_lane


def sort(planner: Planner, call: Lanes) -> Node:
    lane, descending = graph.reshape(call.args[0], (call.args[0].size,)), bool(dict(call.options)["descending"])
    if lane.dtype.kind not in "biu":
        planner.spool_streams([lane])
    values, counts = census(planner, lane)
    values, order = (
        it[0] for it in sorting.sort(np, values[None], descending=descending, length=len(values), indices=True)
    )
    edges, keys = np.concatenate([[0], np.cumsum(counts[order])]), order_keys(np, values)
    repeated, pieces, done = Source(Repeated(values, edges)), [], 0
    for first, stop in pairwise([0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]):
        if stop - first > 1:  # the two zeros, or several kinds of NaN, which tie and so keep the order they came in
            kernel = _is_zero if values[first] == 0 else is_nan
            pieces += [graph.along(repeated, 0, range(done, edges[first]))]
            pieces += compress(planner, graph.mapped(kernel, [lane], np.dtype(bool)), [lane])
            done = int(edges[stop])
    in_order = join(planner, [*pieces, graph.along(repeated, 0, range(done, lane.size))], 0)
    return graph.reshape(graph.along(in_order, 0, range(call.length)), call.shape)


def _is_zero(xp: Namespace, block: Array) -> Array:
    return ~elementwise.is_nonzero(xp, block)


class Repeated(Tensor):
    """Each value from its edge up to the next one."""

    def __init__(self, values: Array, edges: Array) -> None:
        self._values, self._edges = values, edges
        self.shape, self.dtype = (int(edges[-1]),), values.dtype

    def read(self, region: Region) -> Array:
        (positions,) = region
        first, last = np.searchsorted(self._edges, [positions[0], positions[-1]], side="right")
        before = -((positions.start - self._edges[first - 1 : last + 1]) // positions.step)
        return np.repeat(self._values[first - 1 : last], np.diff(np.clip(before, 0, len(positions))))
