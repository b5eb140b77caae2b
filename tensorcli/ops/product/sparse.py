"""Products of a sparse matrix with a dense one or with another, by SciPy, a few rows at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import matmul
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.entries import Entries, segment_starts
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Region, Shape, shape_of, whole
from tensorcli.core.sparse import Scattered
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir.computed import Computed, Operand
from tensorcli.ir.entries import ENTRY_BYTES, StoredEntries
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Job, OnEntries, Work
from tensorcli.ir.needs import no_needs
from tensorcli.ir.operation import Planning
from tensorcli.ir.temporary import Temporary
from tensorcli.kernels.products import added, finished, multiplied


def _matrix(entries: Entries, width: int) -> Any:
    """With a row for each of `entries.rows`."""
    pointers = entries.pointers.astype(entries.cols.dtype if len(entries.cols) < 2**31 else np.int64)
    return csr_array((entries.values, entries.cols, pointers), shape=(len(entries.rows), width))


class RowsTimesDense(Computed):
    """`sparse @ dense`."""

    def __init__(self, plan: Planning, like: Node, stored: StoredEntries, dense: Node) -> None:
        super().__init__(plan, like, [dense])
        self._stored, self._entries = stored, plan.budget.task_entries
        weight = max(self.dtype.itemsize, 4 * stored.tensor.stored / self.size)
        run = min(self.shape[1], max(1, plan.budget.block_bytes // self.dtype.itemsize))
        self.needs = no_needs(self.shape, weight)._replace(run=(1, run), costly=True)

    def parts(self) -> Iterable[Tensor]:
        return (self._stored.tensor, *super().parts())

    def read(self, region: Region) -> Array:
        (rows, cols), (dense,), result = region, self.operands, np.zeros(shape_of(region), self.dtype)
        count, step = dense.shape[0], max(1, int(self.budget_bytes // (len(cols) * dense.needs.weight)))
        step = count if dense.is_in_memory and len(cols) == self.shape[1] and self.dtype.kind in "fc" else step
        for span in self._stored.tensor.spans(range(rows[0], rows[-1] + 1), self._entries):
            entries = self._stored.of_rows(span).cropped(
                self._stored.tensor.shape, (rows, range(count)), (len(rows), count)
            )
            matrix, total = _matrix(entries, count), None
            for start in range(0, count, step):
                band = matrix if step >= count else matrix[:, start : start + step]
                if band.nnz:
                    total = added(
                        total, multiplied(matmul, band, dense.read((range(count)[start : start + step], cols)), count)
                    )
            if total is not None:
                result[entries.rows] = finished(total, self.dtype, (rows[0] + rows.step * entries.rows, cols))
        return result


class ColumnsTimesDense(Job[list[Node]]):
    """`sparse.T @ dense`, if a task can hold the result."""

    reason, takes_entries = "to multiply by the stored entries", True

    def __init__(self, like: Node, sparse: Node, dense: Node) -> None:
        super().__init__(sparse)
        self._like, self._dense, self.operands = like, dense, (sparse, dense)

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work:
        dense, store = Operand(plan, plan.resolve(self._dense)), plan.temporary(self._like.shape, self._like.dtype)
        step = max(1, int(plan.budget.tile_bytes // (dense.shape[1] * dense.needs.weight)))
        visit = partial(_transposed_product, dense, step, store.shape[0])
        return OnEntries(visit, partial(_add_up, store), outcome=[Source(store)])


def _transposed_product(dense: Operand, step: int, width: int, entries: Entries, blocks: list[Array]) -> Array | None:
    entries, total = entries._replace(values=blocks[0]), None
    for start in (np.unique(entries.rows // step) * step).tolist():
        own = entries.between(start, start + step)
        rows = dense.read((range(start + own.rows[0], start + own.rows[-1] + 1), range(dense.shape[1])))
        total = added(total, multiplied(matmul, _matrix(own, width).T, rows[own.rows - own.rows[0]], dense.shape[0]))
    return total


def _add_up(store: Temporary, parts: Iterator[Array | None], workspace: Workspace) -> None:
    total = np.zeros(store.shape, np.int64 if store.dtype.kind in "iu" else np.result_type(store.dtype, np.float64))
    for part in parts:
        total = total if part is None else added(total, part)
    store.write(whole(store.shape), finished(total, store.dtype, whole(store.shape)))


class SparseProduct(Scattered):
    """`a @ b`, with as many rows of `b` at a time as memory holds. What the bands give for one place adds up."""

    def __init__(self, shape: Shape, dtype: DType, a: StoredEntries, b: StoredEntries) -> None:
        estimate = a.tensor.stored * b.tensor.stored // b.tensor.shape[0]
        super().__init__("the product", shape, dtype, min(estimate, shape[0] * shape[1]))
        self._a, self._b, self.label = a, b, ""

    def parts(self) -> Iterable[Tensor]:
        return self._a.tensor, self._b.tensor

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        budget, b = workspace.budget, self._b
        for band in b.tensor.spans(b.rows, max(budget.task_entries, budget.memory // 128)):
            if len((right := b.of_rows(band)).cols):
                # SciPy takes memory for each column, so those of a very wide matrix are numbered anew.
                is_wide = self.shape[1] > budget.task_entries
                cols, numbers = np.unique_inverse(right.cols) if is_wide else (np.arange(self.shape[1]), right.cols)
                kernel = partial(
                    _times,
                    _matrix(right._replace(cols=numbers), len(cols)),
                    cols,
                    self.shape,
                    self.dtype,
                    b.tensor.shape[0],
                )
                count = 2 + self.stored // budget.task_entries
                yield from workspace.run(
                    Pass(
                        kernel,
                        self._tasks(right, len(cols), budget.task_entries),
                        count,
                        budget.task_entries * ENTRY_BYTES,
                    )
                )

    def _tasks(self, right: Entries, width: int, most: int) -> Iterator[Entries]:
        """Rows of `a`, with their columns numbered among the rows of `right`, that give about `most` entries."""
        for span in self._a.tensor.spans(self._a.rows, most):
            left = self._a.of_rows(span)
            numbers = np.searchsorted(right.rows, left.cols)
            left = left._replace(cols=numbers).filtered(right.rows.take(numbers, mode="clip") == left.cols)
            work = np.cumulative_sum(np.diff(right.pointers)[left.cols], include_initial=True)[left.pointers]
            cuts = left.rows[segment_starts(np.cumsum(np.minimum(np.diff(work), width)) // most)].tolist()
            for start, stop in pairwise([*cuts, span.stop]):
                own = left.between(start, stop)
                yield own._replace(rows=own.rows + start)


def _times(right: Any, cols: Array, shape: Shape, dtype: DType, terms: int, left: Entries) -> tuple[Array, Array]:
    product = multiplied(matmul, _matrix(left, right.shape[0]), right, terms)
    if isinstance(product, np.ndarray):
        product = csr_array(finished(product, dtype, (left.rows, cols)))
    product.sort_indices()
    return np.repeat(left.rows * shape[1], np.diff(product.indptr)) + cols[product.indices], product.data
