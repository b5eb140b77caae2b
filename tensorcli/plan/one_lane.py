"""Sort one long lane without an external sort, which would sort every element twice.

A lane that is in order already is left as it is.
Values of up to 16 bits are counted. Wider ones, if they fit in memory, are split by rank and sorted side by side.
Both ways forget the sign of a zero and the bits of a NaN, so those are picked from the input again.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import BOOL, INT64
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Region
from tensorcli.core.sparse import Scattered
from tensorcli.core.tensor import Array, InMemory, Namespace, Positions, Tensor
from tensorcli.kernels import sorting
from tensorcli.kernels.elementwise import is_nonzero
from tensorcli.kernels.keys import from_keys, is_nan, order_keys, signed
from tensorcli.plan import graph
from tensorcli.plan.compress import compress
from tensorcli.plan.counting import census
from tensorcli.plan.graph import Lanes, Map, Node, Source
from tensorcli.plan.join import join
from tensorcli.plan.needs import Demands
from tensorcli.plan.planner import Goal, Planner
from tensorcli.plan.sweep import Blocks, Visit

# A longer sort would keep a signal waiting.
MOST_ELEMENTS = 1 << 27
# So many elements at the start show most lanes to be out of order.
SAMPLE = 64


class Tie(NamedTuple):
    """The ranks of the zeros, or of NaN."""

    of_nan: bool
    ranks: range


# Gives the sorted values, perhaps their indices, and where ties must be put back.
type Method = Callable[[Planner, Node, bool], tuple[list[Node], list[Tie]]]


def sort(planner: Planner, call: Lanes) -> list[Node] | None:
    """Nodes for the parts of `call`, or None if it is no sort that can be done here."""
    workspace, arg, options = planner.workspace, call.args[0], dict[str, Any](call.options)
    is_one_long_lane = call.size == call.length > workspace.lane_bytes // call.dtype.itemsize
    if call.kernel is not sorting.sort or not is_one_long_lane or arg.dtype.kind == "c":
        return None
    lane, descending = graph.reshape(arg, (arg.size,)), options["descending"]
    if not (method := _choose_method(planner, lane, descending, options["indices"], call.dtype.itemsize)):
        return None
    wants_values = options.get("values", True)
    if wants_values and not dtypes.is_integer(lane.dtype):
        planner.spool_streams([lane])
    (values, *order), ties = method(planner, lane, descending)
    parts = [_with_ties(planner, lane, values, ties), *order] if wants_values else order
    return [graph.reshape(graph.along(part, 0, range(call.length)), call.shape) for part in parts[: len(call.dtypes)]]


def _choose_method(planner: Planner, lane: Node, descending: bool, indices: bool, itemsize: int) -> Method | None:
    """The threads have no say in the choice: it shapes the blocks of later steps, and so how their sums round."""
    if lane.dtype.itemsize <= 2 and not indices:
        return _counted
    if lane.dtype == BOOL:
        return _truths_with_indices
    if _is_in_order(planner, lane, descending):
        return _as_it_is
    fits_keys = not indices or (lane.dtype.itemsize == 4 and lane.size <= 2**32)
    workspace = planner.workspace
    if fits_keys and workspace.device is CPU and workspace.claim_large(lane.size * itemsize):  # a GPU has no part in it
        return _split_with_indices if indices else _split
    return None


def _as_it_is(planner: Planner, lane: Node, descending: bool) -> tuple[list[Node], list[Tie]]:
    return [lane, Source(Positions(lane.size))], []


def _is_in_order(planner: Planner, lane: Node, descending: bool) -> bool:
    """Reading stops at the first block that is not. A lane that is dear to read twice is not looked at."""
    if not isinstance(lane, Source) or isinstance(lane.tensor, Scattered) or lane.tensor.stream or lane.tensor.chunks:
        return False
    head = (range(min(SAMPLE, lane.size)),)
    if not planner.workspace.shared and not sorting.is_sorted(np, lane.tensor.read(head)[None], descending):
        return False  # on a cluster, all reading is left to the workers
    edges: list[Array] = []
    with closing(planner.sweep([lane], Visit(partial(_ends, descending)), Demands(ordered=True))) as tasks:
        for ends in chain.from_iterable(tasks):
            if ends is None or not sorting.is_sorted(np, np.array([edges := [*edges[-1:], *ends]]), descending):
                return False
    return True


def _ends(descending: bool, blocks: Blocks) -> list[Array | None]:
    """The first and last element of each block that is in order."""
    return [block[[0, -1]] if sorting.is_sorted(np, block[None], descending) else None for _, (block,) in blocks]


def _counted(planner: Planner, lane: Node, descending: bool) -> tuple[list[Node], list[Tie]]:
    values, counts = census(planner, lane)
    keys = order_keys(np, values, descending)
    order = np.argsort(keys)
    edges = np.concatenate([[0], np.cumsum(counts[order])])
    distinct = zip(*np.unique(keys[order], return_index=True, return_counts=True), strict=True)
    ties = [Tie(key != 0, range(edges[first], edges[first + count])) for key, first, count in distinct if count > 1]
    return [Source(Repeated(values[order], edges))], ties


def _truths_with_indices(planner: Planner, lane: Node, descending: bool) -> tuple[list[Node], list[Tie]]:
    planner.spool_streams([lane])
    masks = [graph.ufunc("logical_not", [lane], BOOL), lane][:: -1 if descending else 1]
    first, last = (compress(planner, mask, [None])[0] for mask in masks)
    values = Repeated(np.array([descending, not descending]), np.array([0, first.size, lane.size]))
    return [Source(values), graph.cast(join(planner, [first, last], 0), INT64)], []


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


def _split(planner: Planner, lane: Node, descending: bool) -> tuple[list[Node], list[Tie]]:
    def turned(node: Node) -> Node:
        return (
            graph.ufunc("negative" if lane.dtype.kind == "f" else "invert", [node], lane.dtype) if descending else node
        )

    array = _sorted_in_memory(planner, turned(lane))
    if lane.dtype.kind != "f":
        return [turned(Source(InMemory(array)))], []
    least_positive = np.finfo(lane.dtype).smallest_subnormal
    return [turned(Source(InMemory(array)))], _ties(array, [0, least_positive, np.nan])


def _split_with_indices(planner: Planner, lane: Node, descending: bool) -> tuple[list[Node], list[Tie]]:
    key_type, _, nan_key = signed(lane.dtype.itemsize)
    keys = graph.mapped(order_keys, [lane], key_type, descending=descending)
    array = _sorted_in_memory(planner, Map(_with_positions, (keys,), keys.shape, INT64, (), True))
    packed = Source(InMemory(array))
    order = graph.ufunc("bitwise_and", [packed, graph.constant(2**32 - 1, INT64)], INT64)
    keys = graph.cast(graph.ufunc("right_shift", [packed, graph.constant(32, INT64)], INT64), key_type)
    values = graph.mapped(from_keys, [keys], lane.dtype, dtype=lane.dtype, descending=descending)
    return [values, order], _ties(array, [0, 1 << 32, nan_key << 32]) if lane.dtype.kind == "f" else []


def _ties(array: Array, firsts: list[float]) -> list[Tie]:
    """`firsts` are what the zeros, the elements after them, and NaN start with."""
    zeros, others, nans = np.searchsorted(array, np.array(firsts, array.dtype)).tolist()
    return [Tie(False, range(zeros, others)), Tie(True, range(nans, len(array)))]


def _with_positions(xp: Namespace, keys: Array, *, region: Region) -> Array:
    return keys.astype(xp.int64) << 32 | xp.arange(region[0].start, region[0].stop)


def _sorted_in_memory(planner: Planner, lane: Node) -> Array:
    """Each pass splits every piece in two by rank, until there is one for each thread. The last sorts them."""
    planner.write([Goal(lane, (InMemory(array := np.empty(lane.shape, lane.dtype)),))])
    runner = planner.workspace.runner
    threads = runner.threads
    pieces = [(array, threads * -(-len(array) // (threads * MOST_ELEMENTS)))]
    while pieces:
        results = runner.run(Pass(_split_or_sort, pieces, len(pieces), task_bytes=0))  # all in place
        pieces = [piece for halves in results for piece in halves]
    return array


def _split_or_sort(task: tuple[Array, int]) -> list[tuple[Array, int]]:
    piece, shares = task
    if all(sorting.is_sorted(np, piece[None, at : at + 2**20 + 1], False) for at in range(0, len(piece), 2**20)):
        return []
    if shares == 1:
        piece.sort()
        return []
    piece.partition(middle := len(piece) * (shares // 2) // shares)
    return [(piece[:middle], shares // 2), (piece[middle:], shares - shares // 2)]


def _with_ties(planner: Planner, lane: Node, values: Node, ties: list[Tie]) -> Node:
    """`values`, with the elements that tie in the order they came in."""
    pieces, done = list[Node](), 0
    for of_nan, ranks in ties:
        if ranks:
            tied = graph.mapped(is_nan if of_nan else _is_zero, [lane], BOOL)
            pieces += graph.along(values, 0, range(done, ranks.start)), *compress(planner, tied, [lane])
            done = ranks.stop
    return join(planner, [*pieces, graph.along(values, 0, range(done, values.size))], 0) if pieces else values


def _is_zero(xp: Namespace, block: Array) -> Array:
    return ~is_nonzero(xp, block)
