"""Sort one long lane without an external sort, which would sort every element twice.

A lane that is in order already is left as it is.
Values of up to 16 bits are counted. Wider ones are dealt into buckets or else, if they fit in memory, split by rank.
Counting and splitting forget the sign of a zero and the bits of a NaN, so those are picked from the input again.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.budget import Budget
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import BOOL, INT64
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Region, Shape
from tensorcli.core.sparse import Scattered
from tensorcli.core.tensor import Positions, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.graph import Map, Node, Source
from tensorcli.ir.jobs import Blocks, Chore, Directly, Job, Keep, OnBlocks, Traversal, Work
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import Eventually, Later
from tensorcli.ir.operation import Planning
from tensorcli.ir.temporary import Temporary
from tensorcli.kernels.elementwise import is_nonzero
from tensorcli.kernels.keys import from_keys, is_nan, order_keys, signed
from tensorcli.ops.census import Census
from tensorcli.ops.concat import joined
from tensorcli.ops.select import Select
from tensorcli.ops.sort import dealing
from tensorcli.ops.sort.kernels import is_sorted

OUT_OF_ORDER, UNEVEN = "out of order", "uneven"

# A longer sort would keep a signal waiting.
MOST_ELEMENTS = 1 << 27
# So many elements at the start show most lanes to be out of order.
SAMPLE = 64


class Tie(NamedTuple):
    """The ranks of the zeros, or of NaN."""

    of_nan: bool
    ranks: range


# The sorted values, perhaps their indices, and where ties must be put back.
type Sorted = tuple[list[Node], list[Tie]]


def way(call: LaneOperation, plan: Planning) -> Callable[[], Eventually[list[Node]]] | None:
    """The threads have no say in the choice: it shapes the blocks of later steps, and so how their sums round."""
    budget, arg, options = plan.budget, call.args[0], dict[str, Any](call.options)
    if not call.size == call.length > budget.lane_bytes // call.dtype.itemsize or arg.dtype.kind == "c":
        return None
    lane, descending, indices = graph.reshape(arg, (arg.size,)), options["descending"], options["indices"]
    method: Callable[[Node, bool], Later[Sorted]]
    if lane.dtype.itemsize <= 2 and not indices:
        method = _counted
    elif lane.dtype == BOOL:
        method = _truths_with_indices
    elif OUT_OF_ORDER not in call.hints and _is_cheap_to_reread(lane, plan):
        return lambda: Later(_unless_in_order, call, lane, _is_in_order(lane, descending, budget))
    elif UNEVEN not in call.hints and _is_cheap_to_reread(lane, plan) and dealing.suits(lane, indices, budget):
        return lambda: Later(_unless_uneven, call, dealing.dealt(lane, descending, indices, plan))
    elif indices and (lane.dtype.itemsize != 4 or lane.size > 2**32):
        return None
    elif budget.device is CPU and plan.has_large_room(lane.size * call.dtype.itemsize):  # a GPU has no part in it
        method = _split_with_indices if indices else _split
    else:
        return None
    has_ties = options.get("values", True) and not dtypes.is_integer(lane.dtype)
    return lambda: Later(
        _with_ties, _Wanted.of(call), lane if has_ties else None, method(lane, descending)
    ).seldom_reading()


class _Wanted(NamedTuple):
    """What is asked of a sort. Unlike the call itself, this does not have its input read again."""

    shape: Shape
    length: int
    values: bool
    results: int

    @classmethod
    def of(cls, call: LaneOperation) -> _Wanted:
        return cls(call.shape, call.length, bool(dict(call.options).get("values", True)), len(call.dtypes))

    def parts(self, nodes: list[Node]) -> list[Node]:
        nodes = nodes[not self.values :][: self.results]
        return [graph.reshape(graph.along(node, 0, range(self.length)), self.shape) for node in nodes]


# In order already


def _is_cheap_to_reread(lane: Node, plan: Planning) -> bool:
    if not isinstance(lane, Source) or isinstance(lane.tensor, Scattered):
        return False
    return not plan.is_piped(lane.tensor) and not lane.tensor.chunks


def _is_in_order(lane: Node, descending: bool, budget: Budget) -> Later[bool]:
    if budget.shared:  # all reading is left to the workers
        return IsInOrder(lane, descending)
    tensor, head = graph.tensor_of(lane), (range(min(SAMPLE, lane.size)),)

    def peek(workspace: Workspace) -> Eventually[bool]:
        return is_sorted(np, tensor.read(head)[None], descending) and IsInOrder(lane, descending)

    return Chore("", "", Directly(peek, usual=False))


class IsInOrder(Job[bool]):
    """Reading stops at the first block that is not."""

    reason = "to see whether the lane is in order already"

    def __init__(self, lane: Node, descending: bool) -> None:
        super().__init__(lane)
        self._descending = descending

    def on_blocks(self, plan: Planning) -> Work:
        return OnBlocks(partial(_ends, self._descending), self._follow, traversal=Traversal(ordered=True), usual=False)

    def _follow(self, tasks: Iterator[list[Array | None]], workspace: Workspace) -> bool:
        edges: list[Array] = []
        for ends in chain.from_iterable(tasks):
            if ends is None or not is_sorted(np, np.array([edges := [*edges[-1:], *ends]]), self._descending):
                return False
        return True


def _unless_in_order(call: LaneOperation, lane: Node, is_in_order: bool) -> list[Node]:
    return _Wanted.of(call).parts([lane, Source(Positions(lane.size))]) if is_in_order else call.hinted(OUT_OF_ORDER)


def _unless_uneven(call: LaneOperation, dealt: list[Node] | None) -> list[Node]:
    if not dealt:
        return call.hinted(UNEVEN)
    return _Wanted.of(call).parts([dealt[0], *(graph.cast(it, INT64) for it in dealt[1:])])


# By counting


def _counted(lane: Node, descending: bool) -> Later[Sorted]:
    def repeated(census: tuple[Array, Array]) -> Sorted:
        values, counts = census
        keys = order_keys(np, values, descending)
        order = np.argsort(keys)
        edges = np.concatenate([[0], np.cumsum(counts[order])])
        distinct = zip(*np.unique(keys[order], return_index=True, return_counts=True), strict=True)
        ties = [Tie(key != 0, range(edges[first], edges[first + count])) for key, first, count in distinct if count > 1]
        return [Source(Repeated(values[order], edges))], ties

    return Later(repeated, Census(lane))


def _truths_with_indices(lane: Node, descending: bool) -> Later[Sorted]:
    def one_after_the_other(first: list[Node], last: list[Node]) -> Sorted:
        values = Repeated(np.array([descending, not descending]), np.array([0, first[0].size, lane.size]))
        return [Source(values), graph.cast(joined([*first, *last], 0), INT64)], []

    masks = [graph.ufunc("logical_not", [lane], BOOL), lane][:: -1 if descending else 1]
    return Later(one_after_the_other, *(Select(mask, [None]) for mask in masks))


# In memory


def _split(lane: Node, descending: bool) -> Later[Sorted]:
    dtype, is_float = lane.dtype, lane.dtype.kind == "f"

    def turned(node: Node) -> Node:
        return graph.ufunc("negative" if is_float else "invert", [node], dtype) if descending else node

    firsts = [0, np.finfo(dtype).smallest_subnormal, np.nan] if is_float else []
    return _in_memory(turned(lane), firsts, lambda in_order: [turned(in_order)])


def _split_with_indices(lane: Node, descending: bool) -> Later[Sorted]:
    dtype, (key_type, _, nan_key) = lane.dtype, signed(lane.dtype.itemsize)

    def unpacked(packed: Node) -> list[Node]:
        order = graph.ufunc("bitwise_and", [packed, graph.constant(2**32 - 1, INT64)], INT64)
        keys = graph.cast(graph.ufunc("right_shift", [packed, graph.constant(32, INT64)], INT64), key_type)
        return [graph.mapped(from_keys, [keys], dtype, dtype=dtype, descending=descending), order]

    keys = graph.mapped(order_keys, [lane], key_type, descending=descending)
    packed = Map(_with_positions, (keys,), keys.shape, INT64, (), True)
    return _in_memory(packed, [0, 1 << 32, nan_key << 32] if dtype.kind == "f" else [], unpacked)


def _in_memory(lane: Node, firsts: list[Any], results: Callable[[Node], list[Node]]) -> Later[Sorted]:
    """Each round splits every piece in two by rank, until there is one for each thread. The last sorts them."""

    def sorting(kept: list[Node]) -> Later[Sorted]:
        store, nodes = graph.tensor_of(kept[0]), results(kept[0])
        assert isinstance(store, Temporary)

        def work(workspace: Workspace) -> Sorted:
            array, threads = store.array, workspace.budget.threads
            pieces = [(array, threads * -(-len(array) // (threads * MOST_ELEMENTS)))]
            while pieces:
                halves = workspace.run(Pass(_split_or_sort, pieces, len(pieces), task_bytes=0))  # all in place
                pieces = list(chain.from_iterable(halves))
            return nodes, _ties(array, firsts) if firsts else []

        return Chore("to sort it where it is", "", Directly(work, [store], usual=(nodes, [])))

    return Later(sorting, Keep("to hold the lane in memory", [lane], is_large=True, is_changed=True))


# Ties


def _with_ties(wanted: _Wanted, lane: Node | None, found: Sorted) -> Eventually[list[Node]]:
    """The sorted values, with the elements that tie in the order that they came in."""
    (values, *order), ties = found[0], [tie for tie in found[1] if tie.ranks]
    if not lane or not ties:
        return wanted.parts([values, *order])

    def mended(values: Node, order: list[Node], tied: list[list[Node]]) -> list[Node]:
        pieces, done = list[Node](), 0
        for (_, ranks), elements in zip(ties, tied, strict=True):
            pieces += graph.along(values, 0, range(done, ranks.start)), *elements
            done = ranks.stop
        return wanted.parts([joined([*pieces, graph.along(values, 0, range(done, values.size))], 0), *order])

    masks = (graph.mapped(is_nan if tie.of_nan else _is_zero, [lane], BOOL) for tie in ties)
    return Later(mended, values, order, [Select(mask, [lane]) for mask in masks])


def _ends(descending: bool, blocks: Blocks) -> list[Array | None]:
    """The first and last element of each block that is in order."""
    return [block[[0, -1]] if is_sorted(np, block[None], descending) else None for _, (block,) in blocks]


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


def _ties(array: Array, firsts: list[float]) -> list[Tie]:
    """`firsts` are what the zeros, the elements after them, and NaN start with."""
    zeros, others, nans = np.searchsorted(array, np.array(firsts, array.dtype)).tolist()
    return [Tie(False, range(zeros, others)), Tie(True, range(nans, len(array)))]


def _with_positions(xp: Namespace, keys: Array, *, region: Region) -> Array:
    return keys.astype(xp.int64) << 32 | xp.arange(region[0].start, region[0].stop)


def _split_or_sort(task: tuple[Array, int]) -> list[tuple[Array, int]]:
    piece, shares = task
    if all(is_sorted(np, piece[None, at : at + 2**20 + 1], False) for at in range(0, len(piece), 2**20)):
        return []
    if shares == 1:
        piece.sort()
        return []
    piece.partition(middle := len(piece) * (shares // 2) // shares)
    return [(piece[:middle], shares // 2), (piece[middle:], shares - shares // 2)]


def _is_zero(xp: Namespace, block: Array) -> Array:
    return ~is_nonzero(xp, block)
