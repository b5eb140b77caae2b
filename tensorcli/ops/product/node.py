"""The product of two tensors over labelled axes: its type, its missing cells, and the way to compute it."""

from copy import replace
from math import prod

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import INT64, UINT64, DType
from tensorcli.core.regions import checked_shape, whole
from tensorcli.core.sparse import Scattered
from tensorcli.ir import graph
from tensorcli.ir.computed import is_in_memory
from tensorcli.ir.entries import Listed, StoredEntries
from tensorcli.ir.graph import Node, Source, View
from tensorcli.ir.jobs import kept
from tensorcli.ir.later import Eventually, awaited
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.sparsity import may_be_sparse
from tensorcli.ir.value import Value, typed
from tensorcli.ops.creation import full
from tensorcli.ops.elementwise import bounds, missing
from tensorcli.ops.elementwise.arithmetic import logical_not
from tensorcli.ops.elementwise.composite import equal, multiply
from tensorcli.ops.product.dense import Labels, Multiplied, Terms, side_of_a_block
from tensorcli.ops.reduce.functions import total

# A result of fewer elements makes too few tasks, so a long sum is cut into pieces of at least so many terms.
FEW_RESULTS, LEAST_TERMS, MOST_PIECES = 1 << 22, 1 << 13, 64


def aligned(value: Value, own: Labels, labels: Labels) -> Value:
    return value.moved(lambda node: graph.transpose(node, (own.index(it) if it in own else None for it in labels)))


def result_type(a: Value, b: Value, terms: int) -> tuple[DType, tuple[int, int]]:
    """With its bounds, if it is an integer."""
    if not a.is_integer or not b.is_integer:
        return multiply(*(Value(graph.zeros((), it.dtype), it.nominal) for it in (a, b))).dtype, (
            0,
            0,
        )
    dtype = UINT64 if {a.dtype.kind, b.dtype.kind} - {"b"} == {"u"} else INT64
    (low, high), (least, greatest) = (
        bounds.multiply(bounds.multiply(a.bounds, b.bounds), (0, terms)),
        dtypes.limits(dtype),
    )
    return dtype, (max(low, least), min(high, greatest))


def as_factor(value: Value, dtype: DType) -> Node:
    """A missing cell adds nothing. Integers are converted block by block, as their size allows."""
    node = missing.replaced_by(value, 0).checked()
    return (
        graph.cast(node, np.dtype(np.uint8) if node.dtype == bool else node.dtype)
        if dtypes.is_integer(dtype)
        else graph.cast(node, dtype)
    )


def presence(value: Value) -> Value:
    return logical_not(missing.is_missing(replace(value, faults=())))


def contracted(a: Value, b: Value, terms: Terms) -> Value:
    """The lengths agree, and each label is in at least two of the three lists. Like a sum, it skips missing cells."""
    lengths, labels = terms.lengths(a.shape, b.shape), (*terms.result, *terms.summed)
    shape, count = checked_shape([lengths[it] for it in terms.result]), prod(lengths[it] for it in terms.summed)
    if not terms.summed or not any(terms.sides):
        products = multiply(aligned(a, terms.a, labels), aligned(b, terms.b, labels))
        return total("add", False, products, tuple(range(len(shape), len(labels)))) if terms.summed else products
    dtype, limits = result_type(a, b, count)
    if not count or not prod(shape):
        return full(shape, 0, dtype)
    (first, of_first), (second, of_second) = (_as_stored(*it, dtype) for it in ((a, terms.a), (b, terms.b)))
    longest, is_sparse = max(lengths[it] for it in terms.summed), may_be_sparse(first) or may_be_sparse(second)
    pieces = 1 if is_sparse else max(1, min(MOST_PIECES, longest, count // LEAST_TERMS, 4 * FEW_RESULTS // prod(shape)))
    pieces = pieces if prod(shape) < min(FEW_RESULTS, 64 * count) else 1
    node = Product(first, second, Terms(of_first, of_second, terms.result, pieces), dtype).parts[0]
    result = typed(node, limits) if pieces == 1 else total("add", False, typed(node, limits), 0)
    if a.missing or b.missing:
        return replace(result, missing=equal(contracted(presence(a), presence(b), terms), 0).node)
    return result


def _as_stored(value: Value, labels: Labels, dtype: DType) -> tuple[Node, Labels]:
    """A transpose is only another order of the labels. So is CSC."""
    while isinstance(node := value.node, View) and not value.missing and not value.faults:
        if node.region != whole(node.args[0].shape) or None in node.axes or len(node.axes) != len(node.region):
            break
        value, labels = (
            replace(value, node=node.args[0]),
            tuple(labels[node.axes.index(at)] for at in range(len(labels))),
        )
    if isinstance(node, Source) and isinstance(node.tensor, Scattered) and node.tensor.transposed and len(labels) == 2:
        value, labels = replace(value, node=Source(node.tensor.transposed)), labels[::-1]
    return as_factor(value, dtype), labels


class Product(Operation):
    reads_entries = nests = True

    def __init__(self, a: Node, b: Node, terms: Terms, dtype: DType) -> None:
        lengths = terms.lengths(a.shape, b.shape)
        super().__init__(
            (a, b), (terms.pieces,) * (terms.pieces > 1) + tuple(lengths[it] for it in terms.result), (dtype,), ()
        )
        self._terms = terms
        self._is_plain = len(terms.summed) == 1 and not terms.batch and max(len(a.shape), len(b.shape)) == 2
        self.holds_entries = self._is_plain and len(self.shape) == 2 and may_be_sparse(a) and may_be_sparse(b)

    def _with(self, place: int, node: Node, labels: Labels | None = None) -> list[Node]:
        """The same product, with another node for one operand."""
        args, terms = [*self.args], self._terms._replace(**{"ab"[place]: labels or self._terms[place]})  # type: ignore[arg-type]
        args[place] = node
        return Product(args[0], args[1], terms, self.dtype).parts

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        (a, b), terms = map(plan.resolve, self.args), self._terms
        stored = [plan.entries([it]) if self._is_plain and len(it.shape) == 2 else None for it in (a, b)]
        if any(stored := [it if it and it.keeps_zeros else None for it in stored]):
            return self._sparse(plan, stored)
        lengths, side = terms.lengths(a.shape, b.shape), side_of_a_block(plan.budget, self.dtype.itemsize)
        for place, (node, other_side) in enumerate(zip((a, b), terms.sides[::-1], strict=True)):
            is_reread = prod(lengths[it] for it in other_side) > side or (
                node.size * 16 < (b if node is a else a).size and terms.pieces == 1
            )
            if copy := _copy_of(plan, node, is_reread):
                return Product(copy, copy, terms, self.dtype).parts if a is b else self._with(place, copy)
        return [Source(Multiplied(plan, self, a, b, terms))]

    def _sparse(self, plan: Planning, stored: list[StoredEntries | None]) -> Eventually[list[Node]]:
        """SciPy wants the summed axis last in a sparse left operand, and first in a right one."""
        from tensorcli.ops.product import sparse

        (summed,), left = self._terms.summed, 0 if stored[0] else 1
        if all(stored):
            left = 0 if self._terms.result[0] in self._terms.a else 1
        labels, right = (self._terms.a, self._terms.b), 1 - left
        matrix, other, entries = self.args[left], self.args[right], stored[left]
        assert entries
        free = [label for at in (left, right) for label in labels[at] if label != summed]
        dense = graph.transpose(
            other, [labels[right].index(summed), labels[right].index(free[1]) if free[1:] else None]
        )
        like = graph.zeros((matrix.shape[labels[left].index(free[0])], dense.shape[1]), self.dtype)

        def oriented(nodes: list[Node]) -> list[Node]:
            return [graph.transpose(nodes[0], map(free.index, self._terms.result))]

        if labels[left][0] == summed:
            if not stored[right] and like.size * 8 <= max(plan.budget.lane_bytes, plan.budget.memory // 64):
                return oriented(awaited(sparse.ColumnsTimesDense(like, matrix, dense), [like]))
            return self._with(left, graph.transpose(matrix, (1, 0)), labels[left][::-1])
        if stored[right] and labels[right][0] != summed:
            return self._with(right, dense, labels[right][::-1])
        for place, own in enumerate(stored):
            if own and own.crops:
                return self._with(place, Source(Listed(own, self.args[place].shape)))
        if second := stored[right]:
            return [Source(sparse.SparseProduct(self.shape, self.dtype, entries, second))]
        if copy := _copy_of(plan, dense if labels[right][0] != summed else plan.resolve(other), True):
            return self._with(right, copy, (summed, *free[1:]))
        return oriented([Source(sparse.RowsTimesDense(plan, like, entries, dense))])


def _copy_of(plan: Planning, node: Node, is_reread: bool) -> Node | None:
    """An operand that is read again and again is held in memory, or at least computed only once."""
    needs, has_room = plan.needs(node), plan.has_large_room(node.size * node.dtype.itemsize)
    is_dear = needs.costly or bool(needs.chunk_weight)
    if is_reread and not is_in_memory(node) and (has_room or is_dear):
        return kept("to compute once what many blocks need", [node], has_room)[0]
    return None
