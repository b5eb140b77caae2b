"""Element-wise functions of several sparse tensors, or of some and of vectors, as in `x / rows` or `x + y`.

Such a function is sparse if it gives zero wherever nothing is stored. That depends on the vectors: it does not hold for
`x / rows` if one of `rows` is zero. So they are computed first, and the function is tried on them.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.entries import Entries, from_positions, segment_starts
from tensorcli.core.regions import whole
from tensorcli.core.sparse import Portion, Sparse
from tensorcli.core.tensor import Tensor
from tensorcli.ir.entries import Listed, StoredEntries
from tensorcli.ir.graph import Constant, Map, Node, Source
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import Later, awaited
from tensorcli.ir.sparsity import Dense, unbroadcast
from tensorcli.kernels.elementwise import ElementError, is_nonzero
from tensorcli.plan.draft import Draft


def settled(draft: Draft, node: Map, sparse: dict[Node, StoredEntries | None]) -> list[tuple[Node, Node]]:
    """What to put in the place of the node, or first in that of its `sparse` arguments."""
    dense = Dense(node.kernel, node.args, node.shape, node.dtype, node.options, node.located)
    args = [sparse.get(arg) or draft.resolve(unbroadcast(arg)) for arg in draft.args_of(node)]
    vectors = [arg for arg in args if isinstance(arg, Node) and not isinstance(arg, Constant)]
    given = [arg.value if isinstance(arg, Constant) else arg for arg in args]
    ones = [np.ones(1, arg.dtype) if isinstance(arg, Node) else arg for arg in given]
    vector_bytes = 8 * np.prod(np.broadcast_shapes(*(vector.shape for vector in vectors)))
    if not all(sparse.values()) or vector_bytes > draft.budget.memory // 4 or not _keeps_zeros(node, ones):
        return [(node, dense)]
    if cropped := [
        (arg, Source(Listed(stored, arg.shape))) for arg, stored in sparse.items() if stored and stored.crops
    ]:
        return [*cropped]

    def combined(dense: Map, given: list[Array], arrays: list[Array]) -> list[Node]:
        known = iter(arrays)
        args = [next(known) if arg is None else arg for arg in given]
        return [Source(Combined(dense, args)) if _keeps_zeros(dense, args) else dense]

    arrays = Compute("to find the vectors that a sparse tensor meets", vectors, "whether its zeros stay zeros")
    later = Later(combined, dense, [None if isinstance(it, Node) else it for it in given], arrays if vectors else [])
    return [(node, awaited(later, [node])[0])]


def _keeps_zeros(node: Map, args: Sequence[StoredEntries | Array]) -> bool:
    try:
        fills = _applied(node, [arg.fills[0] if isinstance(arg, StoredEntries) else arg for arg in args])
    except ElementError:
        return False
    return not is_nonzero(np, fills).any()


def _applied(node: Map, arrays: Sequence[Array]) -> Array:
    kernel = partial(node.kernel, np, **dict(node.options))
    if not node.located:
        return kernel(*arrays)
    arrays = np.broadcast_arrays(*arrays)
    return kernel(*arrays, region=whole(arrays[0].shape))


class Combined(Sparse):
    """It has an entry wherever one of its sparse arguments has."""

    def __init__(self, node: Map, args: Sequence[StoredEntries | Array]) -> None:
        self._sparse = [arg for arg in args if isinstance(arg, StoredEntries)]
        self._tensors = list(dict.fromkeys(stored.tensor for stored in self._sparse))
        super().__init__(self._tensors[0].name, node.shape, node.dtype, sum(it.stored for it in self._tensors))
        self._node, self._args = Map(node.kernel, (), node.shape, node.dtype, node.options, node.located), args
        self.lists_empty_rows = any(tensor.lists_empty_rows for tensor in self._tensors)

    def parts(self) -> Iterable[Tensor]:
        return self._tensors

    def spans(self, rows: range, entries: int) -> Iterator[range]:
        starts = {span.start for tensor in self._tensors for span in tensor.spans(rows, entries)}
        return (range(*ends) for ends in pairwise(sorted({*starts, rows.stop})))

    def portions(self, rows: range, entries: int) -> Iterator[Portion]:
        return self._tensors[0].portions(rows, entries) if len(self._tensors) == 1 else super().portions(rows, entries)

    def count(self, rows: range) -> int:
        return sum(tensor.count(rows) for tensor in self._tensors)

    def entries(self, rows: range, cols: range | None = None) -> Entries:
        is_alike, width = len(self._tensors) == 1, self.shape[-1]
        own = [stored.of_rows(rows, cols if is_alike else None) for stored in self._sparse]
        entries, values = (own[0], [it.values for it in own]) if is_alike else self._united(own)
        arrays = [
            values.pop(0) if isinstance(arg, StoredEntries) else entries.picked_from(arg, self.shape)
            for arg in self._args
        ]
        try:
            return entries._replace(values=np.broadcast_to(_applied(self._node, arrays), entries.cols.shape))
        except ElementError as error:
            error.position = [*map(int, np.unravel_index(entries.positions(width)[error.position[0]], self.shape))]
            raise

    def _united(self, own: Sequence[Entries]) -> tuple[Entries, list[Array]]:
        """The places that any of them has, and the values of each there."""
        listed = np.concatenate([entries.positions(self.shape[-1]) for entries in own])
        order = np.argsort(listed, kind="stable")  # which merges rising runs
        starts, places = segment_starts(listed := listed[order]), np.empty_like(order)
        places[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
        columns = [np.repeat(stored.fills[0], len(starts)) for stored in self._sparse]
        for column, entries in zip(columns, own, strict=True):
            column[places[: len(entries.cols)]], places = entries.values, places[len(entries.cols) :]
        return from_positions(listed[starts], starts, self.shape[-1]), columns
