"""Gather entries, which come in row order, into CSR."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod

import numpy as np

from tensorcli.core.dtypes import INT64, DType, index_for
from tensorcli.core.layout import row_major
from tensorcli.core.regions import Region, Shape, flat_start
from tensorcli.core.sparse import INDEX_STEP, NARROW_ROW, Csr, Entries, Member
from tensorcli.core.tensor import Array, Namespace
from tensorcli.core.workspace import Spool, Workspace
from tensorcli.kernels.elementwise import is_nonzero
from tensorcli.kernels.nonzero import count_true, flat_positions, picked
from tensorcli.plan import sparse
from tensorcli.plan.graph import Node
from tensorcli.plan.needs import Demands
from tensorcli.plan.planner import Planner
from tensorcli.plan.sweep import Blocks, Visit


def pack(workspace: Workspace, shape: Shape, dtype: DType, pieces: Iterable[Entries], most: int) -> Csr:
    """A piece may continue the row that the one before it ended in. There are at `most` so many entries."""
    height = prod(shape[:-1])
    pointers = workspace.store((height + 1,), index := index_for(most))
    cols, values = Spool(workspace, index_for(shape[-1])), Spool(workspace, dtype)
    written = 0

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

    for entries in pieces:
        if len(entries.cols):
            written = write_pointers(int(entries.rows[-1]) + 1, entries.rows, entries.pointers)
            cols.append(entries.cols)
            values.append(entries.values)
    write_pointers(height + 1, np.zeros(0, INT64), np.zeros(1, INT64))
    members = Member("indptr", pointers), Member("indices", cols.tensor()), Member("data", values.tensor())
    return Csr("the result", shape, *members, canonical=True)


def most_entries(planner: Planner, node: Node) -> int:
    form = sparse.form_of(planner, [node])
    return form.stored.stored if form and not form.fills[0] else node.size


def entries_of[Result](
    planner: Planner, node: Node, keep_zeros: bool, then: Callable[[Entries], Result]
) -> Iterator[Result]:
    """What `then` makes, on the workers, of a node's non-zero elements and, if asked, of a sparse file's zeros."""
    if (form := sparse.form_of(planner, [node])) and not form.fills[0]:
        yield from form.run(partial(_stored_entries, keep_zeros, then))
        return
    demands = Demands(ordered=True, result_bytes=4 + node.dtype.itemsize + 16 // max(1, node.shape[-1]))
    visit = Visit(partial(_as_entries, node.shape, then), partial(_nonzero, node.shape[-1]))
    for task in planner.sweep([node], visit, demands):
        yield from task


def _stored_entries[Result](
    keep_zeros: bool, then: Callable[[Entries], Result], entries: Entries, blocks: list[Array]
) -> Result:
    entries = sparse.with_values(entries, blocks)
    return then(entries if keep_zeros else entries.filtered(is_nonzero(np, entries.values)))


def _nonzero(full_width: int, xp: Namespace, region: Region, block: Array) -> tuple[Array, Array, Array]:
    """A block's row pointers, columns and values."""
    width, positions = block.shape[-1], flat_positions(xp, stored := is_nonzero(xp, block))
    if width > NARROW_ROW:
        pointers = xp.searchsorted(positions, xp.arange(0, block.size + 1, width))
    else:
        pointers = xp.zeros(block.size // width + 1, xp.int64)
        pointers[1:] = xp.cumsum(count_true(xp, row_major(xp, stored.reshape(-1, width).T)[None])[0].astype(xp.int64))
    cols = positions.astype(index_for(full_width))
    cols -= cols // width * width - region[-1].start
    return pointers, cols, picked(xp, block, positions)


def _as_entries[Result](shape: Shape, then: Callable[[Entries], Result], blocks: Blocks) -> list[Result]:
    return [
        then(Entries(np.arange(len(pointers) - 1) + flat_start(region[:-1], shape[:-1]), pointers, cols, values))
        for region, (pointers, cols, values) in blocks
    ]
