"""`take_along_axis`."""

from collections.abc import Iterator
from copy import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import Grid, Shape, flat_start, replaced, slab, whole
from tensorcli.core.tensor import InMemory
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Blocks, Compute, Job, Keep, OnBlocks, Traversal, Work
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import Later, awaited
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value, as_result, broadcast_operands, derived
from tensorcli.kernels.nonzero import flat_places, gather
from tensorcli.ops.concat import joined
from tensorcli.ops.creation import full
from tensorcli.ops.elementwise import composite
from tensorcli.ops.elementwise.arithmetic import compare, logical
from tensorcli.ops.reduce.reducing import along_one_axis


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Value:
    over, axis = along_one_axis(arr, axis)
    value, picks = over.value, as_result(indices)
    if picks.dtype.kind not in "iu" or len(picks.shape) != len(value.shape):
        raise Error(
            f"the indices must be integers with {len(value.shape)} axes, like the tensor; add one with [:, None]"
        )
    if picks.node.size:
        over.require_elements("take_along_axis")
    outer = broadcast_operands(full(replaced(each.shape, [axis], 1), 0) for each in (value, picks))
    shape = composite.add(*outer).shape
    outside = logical("logical_or", compare("less", picks, -over.count), compare("greater_equal", picks, over.count))
    picks = picks.failing(outside.node, f"index {{value}}{{at}} is out of range for a lane of {over.count}", picks.node)
    places = graph.ufunc("remainder", [graph.cast(picks.node, INT64), graph.constant(over.count, INT64)], INT64)

    def of(lanes: Node) -> Node:
        every, at = (graph.broadcast(it, replaced(shape, [axis], it.shape[axis])) for it in (lanes, places))
        return taken(every, at, axis)

    result = replace(over.result(of(value.node)), missing=over.missing and of(over.missing))
    return derived(result.node, [result, picks], value.bounds, value.nominal)


def taken(lanes: Node, places: Node, axis: int) -> Node:
    """`places` are int64 and in range, with the same lengths as `lanes` on every other axis."""
    return Take.of(take, [lanes, places], axis, places.shape[axis], [lanes.dtype])[0]


class Take(LaneOperation):
    def in_pieces(self, plan: Planning, args: list[Node]) -> list[Node]:
        """A long lane is read once for each batch of places that fits in memory."""
        lanes, places = args
        batches = Grid(whole(places.shape), slab(places.shape, max(1, plan.budget.memory // 128)))
        parts = []
        for batch in batches:
            axes = range(len(batch))
            own, at = graph.view(lanes, (*batch[:-1], range(lanes.shape[-1])), axes), graph.view(places, batch, axes)
            picking = Later(_Pick, own, Compute("to fetch the places to pick", [at], "which elements are picked"))
            parts += awaited(Later(_stored, picking), [graph.zeros((at.size,), lanes.dtype)])
        return [graph.reshape(parts[0] if len(parts) == 1 else joined(parts, 0), places.shape)]


class _Pick(Job[Array]):
    reason = "to pick elements from long lanes"

    def __init__(self, lanes: Node, places: list[Array]) -> None:
        super().__init__(lanes)
        self._places = places[0]

    def on_blocks(self, plan: Planning) -> Work:
        (lanes,), places = self.nodes, self._places
        positions = flat_places(np, places.reshape(-1, places.shape[-1]), lanes.shape[-1]).reshape(-1)
        order = np.argsort(positions)

        def collect(tasks: Iterator[list[Array]], workspace: Workspace) -> Array:
            picked = np.empty(len(order), lanes.dtype)
            picked[order] = np.concatenate([*chain.from_iterable(tasks)])
            return picked

        return OnBlocks(partial(_pick, lanes.shape, positions[order]), collect, traversal=Traversal(ordered=True))


def _pick(shape: Shape, positions: Array, blocks: Blocks) -> list[Array]:
    """`positions` are row-major ones, in rising order."""
    picked = []
    for region, (block,) in blocks:
        start = flat_start(region, shape)
        picked.append(
            np.take(block, positions[slice(*np.searchsorted(positions, [start, start + block.size]))] - start)
        )
    return picked


def _stored(array: Array) -> Later[list[Node]]:
    return Keep("", [Source(InMemory(array))])


def take(xp: Namespace, lanes: Array, indices: Array, *, length: int) -> tuple[Array]:
    """Indices out of range are reported separately."""
    return (gather(xp, lanes, indices),)
