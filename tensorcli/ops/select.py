"""Keep the elements where a mask is true: `x[mask]`, and the step behind `where`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from math import prod

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import BOOL, DType, index_for
from tensorcli.core.entries import Entries
from tensorcli.core.layout import row_major
from tensorcli.core.regions import Region, Shape, flat_start
from tensorcli.core.workspace import Spool, Workspace
from tensorcli.ir import graph
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Job, OnBlocks, OnEntries, Traversal, Work, without_regions
from tensorcli.ir.later import GUESSED_LENGTH, Later
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value
from tensorcli.kernels.nonzero import compacted, compacts, flat_positions, picked
from tensorcli.ops.elementwise import missing


def masked(value: Value, mask: Value, axis: int) -> Later[Value]:
    """A mask of the axes from `axis` on. The result's length depends on the data, so it comes later."""
    mask, before, after = missing.condition(mask).settled(), value.shape[:axis], value.shape[axis + len(mask.shape) :]
    spread = graph.broadcast(graph.reshape(mask.node, (*mask.shape, *[1] * len(after))), value.shape)
    others = prod(before) * prod(after)

    def of_length(length: int, columns: list[Node]) -> Value:
        shape = (*before, length, *after)
        nodes = [graph.reshape(it, shape) for it in columns] or [graph.zeros(shape, it) for it in (value.dtype, BOOL)]
        return missing.from_columns(nodes, value)

    if others:
        select = Select(spread, missing.as_columns(value.only_where(spread)))
        later: Later[Value] = Later(lambda columns: of_length(columns[0].size // others, columns), select)
    else:
        later = Later(lambda places: of_length(places[0].size, []), Select(mask.node, [None]))
    return later.guessing(of_length(GUESSED_LENGTH, []))


class Select(Job[list[Node]]):
    """The elements of each column where `mask` is true, in row-major order. None stands for their flat positions."""

    reason, decides, takes_entries = "to pick the elements where a mask is true", "how many elements are picked", True

    def __init__(self, mask: Node, columns: Sequence[Node | None], limit: int | None = None) -> None:
        super().__init__(mask, *filter(None, columns))
        self._shape, self._index, self._limit = mask.shape, index_for(mask.size), limit
        self._types = [column.dtype if column else self._index for column in columns]
        self._wants_positions = [column is None for column in columns]

    def on_blocks(self, plan: Planning) -> Work:
        pick = partial(_pick, self._shape, self._index, self._wants_positions)
        traversal = Traversal(ordered=True, result_bytes=sum(dtype.itemsize for dtype in self._types))
        return OnBlocks(on_device=pick, visit=without_regions, collect=self._gather, traversal=traversal)

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work | None:
        pick = partial(_pick_entries, self._shape[-1], self._wants_positions)
        return OnEntries(pick, self._gather) if stored.keeps_zeros else None

    def _gather(self, tasks: Iterator[list[list[Array]]], workspace: Workspace) -> list[Node]:
        spools = [Spool(workspace, dtype) for dtype in self._types]
        for pieces in chain.from_iterable(tasks):
            room = None if self._limit is None else self._limit - spools[0].length
            for spool, piece in zip(spools, pieces, strict=True):
                spool.append(piece[:room])
            if spools[0].length == self._limit:
                break
        return [Source(spool.tensor()) for spool in spools]


def _pick(
    shape: Shape, index: DType, wants_positions: list[bool], xp: Namespace, region: Region, *blocks: Array
) -> list[Array]:
    mask, *values = blocks
    mask, origin = row_major(xp, mask).reshape(1, -1), flat_start(region, shape)
    if compacts(xp, mask, *values):
        return compacted(mask, [None if wanted else values.pop(0) for wanted in wants_positions], index, origin)[1:]
    positions = flat_positions(xp, mask)
    return [
        positions.astype(index) + origin if wanted else picked(xp, values.pop(0), positions)
        for wanted in wants_positions
    ]


def _pick_entries(width: int, wants_positions: list[bool], entries: Entries, blocks: list[Array]) -> list[list[Array]]:
    mask, *values = blocks
    return [[(entries.positions(width) if wanted else values.pop(0))[mask] for wanted in wants_positions]]
