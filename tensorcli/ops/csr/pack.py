"""Gather entries, which come in row order, into CSR."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from math import prod

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64, DType, index_for
from tensorcli.core.entries import NARROW_ROW, Entries
from tensorcli.core.layout import row_major
from tensorcli.core.regions import Region, Shape, flat_start, whole
from tensorcli.core.sparse import INDEX_STEP, Csr, Member
from tensorcli.core.workspace import Spool, Workspace
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node
from tensorcli.ir.jobs import Answer, Blocks, Job, OnBlocks, OnEntries, Traversal, Work
from tensorcli.ir.operation import Planning
from tensorcli.ir.temporary import Temporary
from tensorcli.kernels.elementwise import is_nonzero
from tensorcli.kernels.nonzero import WORD, compacted, compacts, count_true, flat_positions, picked


class Pack(Job[tuple[Csr, int]]):
    """A node's non-zero elements, cropped or padded to `shape`. Gives how many that dropped, too."""

    reason, decides, takes_entries = "to pack the entries", "how many entries there are", True

    def __init__(self, node: Node, shape: Shape, keep_zeros: bool) -> None:
        """`keep_zeros` is for those that a sparse tensor stores."""
        super().__init__(node)
        self._shape, self._keep_zeros = shape, keep_zeros
        self._crop = partial(_cropped, (1, *node.shape)[-3:], (1, *shape)[-3:])

    def on_blocks(self, plan: Planning) -> Work:
        (node,), width = self.nodes, self.nodes[0].shape[-1]
        traversal = Traversal(ordered=True, result_bytes=4 + node.dtype.itemsize + 16 // max(1, width))
        visit = partial(_as_entries, node.shape, self._crop)
        return OnBlocks(
            visit, self._gathering(plan, node.size), on_device=partial(_nonzero, width), traversal=traversal
        )

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work | None:
        tensor, is_as_stored = stored.tensor, stored.functions.is_identity and not stored.crops
        if is_as_stored and isinstance(tensor, Csr) and tensor.canonical and tensor.shape == self._shape:
            return Answer((tensor, 0))
        if not stored.keeps_zeros:
            return None
        return OnEntries(partial(_stored_entries, self._keep_zeros, self._crop), self._gathering(plan, tensor.stored))

    def _gathering(self, plan: Planning, most_entries: int) -> Callable[..., tuple[Csr, int]]:
        pointers = plan.temporary((prod(self._shape[:-1]) + 1,), index_for(most_entries))
        return partial(_gather, self._shape, self.nodes[0].dtype, pointers)


def _cropped(old: Shape, new: Shape, entries: Entries) -> tuple[Entries, int]:
    return entries if old == new else entries.cropped(old, whole(new), new), len(entries.cols)


def _gather(
    shape: Shape, dtype: DType, pointers: Temporary, tasks: Iterator[list[tuple[Entries, int]]], workspace: Workspace
) -> tuple[Csr, int]:
    """A piece may continue the row that the one before it ended in."""
    height, index = prod(shape[:-1]), pointers.dtype
    cols, values = Spool(workspace, index_for(shape[-1])), Spool(workspace, dtype)
    written = seen = 0

    def write_pointers(stop: int, rows: Array, starts: Array) -> int:
        starts = np.add(starts, cols.length, dtype=index)
        if len(rows) and rows[-1] - rows[0] < len(rows) and rows[0] <= written < stop:  # no row is left out
            pointers.write((range(written, stop),), starts[len(rows) - (stop - written) : -1])
            return stop
        for first in range(written, stop, INDEX_STEP):
            last = min(stop, first + INDEX_STEP) - 1
            low, high = np.searchsorted(rows, [first, last])
            # The empty rows before one that is there start where it does.
            repeats = np.diff(np.concatenate([[first - 1], rows[low:high], [last]]))
            pointers.write((range(first, last + 1),), np.repeat(starts[low : high + 1], repeats))
        return stop

    for entries, count in chain.from_iterable(tasks):
        seen += count
        if len(entries.cols):
            written = write_pointers(int(entries.rows[-1]) + 1, entries.rows, entries.pointers)
            cols.append(entries.cols)
            values.append(entries.values)
    write_pointers(height + 1, np.zeros(0, INT64), np.zeros(1, INT64))
    members = Member("indptr", pointers), Member("indices", cols.tensor()), Member("data", values.tensor())
    return Csr("the result", shape, *members, canonical=True), seen - cols.length


def _stored_entries[Result](
    keep_zeros: bool, then: Callable[[Entries], Result], entries: Entries, blocks: list[Array]
) -> list[Result]:
    entries = entries._replace(values=blocks[0])
    return [then(entries if keep_zeros else entries.filtered(is_nonzero(np, entries.values)))]


def _nonzero(full_width: int, xp: Namespace, region: Region, block: Array) -> list[Array]:
    """A block's row pointers, columns and values."""
    width = block.shape[-1]
    if width >= WORD and compacts(xp, block := row_major(xp, block).reshape(-1, width)):
        return compacted(block, [None, block], index_for(full_width), region[-1].start)
    positions = flat_positions(xp, stored := is_nonzero(xp, block))
    if width > NARROW_ROW:
        pointers = xp.searchsorted(positions, xp.arange(0, block.size + 1, width))
    else:
        pointers = xp.zeros(block.size // width + 1, xp.int64)
        pointers[1:] = xp.cumsum(count_true(xp, row_major(xp, stored.reshape(-1, width).T)[None])[0].astype(xp.int64))
    cols = positions.astype(index_for(full_width))
    cols -= cols // width * width - region[-1].start
    return [pointers, cols, picked(xp, block, positions)]


def _as_entries[Result](shape: Shape, then: Callable[[Entries], Result], blocks: Blocks) -> list[Result]:
    return [
        then(Entries(np.arange(len(pointers) - 1) + flat_start(region[:-1], shape[:-1]), pointers, cols, values))
        for region, (pointers, cols, values) in blocks
    ]
