"""Join tensors along an axis, or along a new one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.entries import Entries
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Region, Shape, changed_at, checked_axis, checked_shape, overlap, replaced
from tensorcli.core.sparse import Portion, Scattered, Sparse
from tensorcli.core.tensor import Stacked, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.computed import Computed
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node, Part, Source
from tensorcli.ir.needs import combined, run_shape
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.sparsity import may_be_sparse
from tensorcli.ir.value import Value, as_result, describe, typed
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_integer
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.casts import astype
from tensorcli.ops.shaping import expand_dims

# More stored tensors than this are stacked as they are, without a node and a schedule for each.
MANY = 32


def concatenate(arrays: Any, /, axis: Any = 0) -> Value:
    return _of_list(arrays, axis, stack=False)


def stack(arrays: Any, /, axis: Any = 0) -> Value:
    return _of_list(arrays, axis, stack=True)


def _of_list(arrays: Any, axis: Any, stack: bool) -> Value:
    if not isinstance(arrays, tuple) or not arrays:
        raise Error(f"expected a list of tensors, not {describe(arrays) if arrays != () else 'an empty one'}")
    named = [(f"tensor {place}", as_result(array)) for place, array in enumerate(arrays)]
    if axis is None and not stack:
        named, axis = [(name, shaping.ravel(value)) for name, value in named], 0
    return join_named(named, as_integer(axis, "axis"), stack)


def join_named(named: Sequence[tuple[str, Value]], axis: int, stack: bool) -> Value:
    """Dtypes combine as in NumPy, but a value that the common one cannot hold is an error."""
    first_name, first = named[0]
    if not first.shape and not stack:
        raise Error(f"{first_name} is a single number, with no axis to join along; add --stack")
    axis = checked_axis(axis, (*first.shape, 1) if stack else first.shape)
    free = [] if stack else [axis]
    for name, value in named:
        if replaced(value.shape, free, 0) != replaced(first.shape, free, 0):
            rule = "--stack needs one shape" if stack else f"they may differ only along axis {axis}"
            raise Misfit(f"{name} has shape {value.shape} and {first_name} has {first.shape}; {rule}")
    if stack and len(named) > MANY and all(_is_plain_like(first, value) for _, value in named):
        return shaping.moveaxis(typed(Source(Stacked([graph.tensor_of(value.node) for _, value in named]))), 0, axis)
    dtype = common_dtype(value for _, value in named)
    parts = [(name, astype(expand_dims(value, axis) if stack else value, dtype)) for name, value in named]
    if not any(part.missing for _, part in parts):
        return typed(joined([part.checked(f" of {name}") for name, part in parts], axis))
    together = joined([missing.with_gaps(part).checked(f" of {name}") for name, part in parts], axis)
    return missing.from_gaps(typed(together), typed(parts[0][1].node))


def _is_plain_like(first: Value, value: Value) -> bool:
    is_stored = isinstance(node := value.node, Source) and not node.holds_entries and not node.tensor.stream
    return (
        is_stored
        and not value.missing
        and not value.faults
        and (value.shape, value.dtype) == (first.shape, first.dtype)
    )


def common_dtype(values: Iterable[Value]) -> DType:
    """NumPy's, but 64-bit integers where that would turn integers into floats."""
    values = list(values)
    types = {value.dtype for value in values}
    if len(types) > 1:
        types = {dtypes.widened(dtype) if dtypes.is_ml(dtype) else dtype for dtype in types}
    dtype = np.result_type(*types)
    if all(map(dtypes.is_integer, types)) and not dtypes.is_integer(dtype):
        return dtypes.UINT64 if all(value.bounds[0] >= 0 for value in values) else dtypes.INT64
    return dtype


def joined(nodes: Sequence[Node], axis: int) -> Node:
    """The nodes have one dtype, and one shape but for `axis`. If all are sparse, so is the result."""
    shape = checked_shape(replaced(nodes[0].shape, [axis], sum(node.shape[axis] for node in nodes)))
    parts = tuple(piece for node in nodes for piece in _pieces(node, axis) if piece.size)
    return Join(parts, shape, axis).parts[0] if parts else graph.zeros(shape, nodes[0].dtype)


def _pieces(node: Node, axis: int) -> Sequence[Node]:
    """A join of joins is one join, so that appending in a loop makes no deep nest."""
    is_join = isinstance(node, Part) and isinstance(node.call, Join) and node.call.axes == (axis,)
    return node.args[0].args if is_join else [node]


class Join(Operation):
    reads_entries = nests = True

    def __init__(self, args: tuple[Node, ...], shape: Shape, axis: int) -> None:
        super().__init__(args, shape, (args[0].dtype,), (axis,))
        self.holds_entries = all(map(may_be_sparse, args))

    def lower(self, plan: Planning) -> list[Node]:
        entries = [stored for arg in self.args if (stored := plan.entries([arg])) and stored.keeps_zeros]
        if len(entries) < len(self.args):
            return [Source(Joined(plan, self))]
        follow = self.axes == (0,) and len(self.shape) > 1 and not any(stored.crops for stored in entries)
        return [Source((JoinedRows if follow else JoinedEntries)(self, entries))]


class Joined(Computed):
    def __init__(self, plan: Planning, join: Join) -> None:
        super().__init__(plan, join, join.args)
        (self._axis,), largest = join.axes, max(self.operands, key=lambda operand: prod(operand.shape))
        self._edges = list(accumulate((node.shape[self._axis] for node in join.args), initial=0))
        needs, run, own = combined(operand.needs for operand in self.operands), largest.needs.run, largest.shape
        self.order = tuple(sorted(range(len(own)), key=lambda at: 0 if run[at] == 1 else 1 + (run[at] == own[at])))
        if not needs.chunk_weight:
            needs = needs._replace(run=run_shape(plan.budget, self.shape, self.dtype.itemsize, self.order))
        self.needs = needs._replace(weight=max(self.dtype.itemsize, largest.needs.weight))

    def read(self, region: Region) -> Array:
        axis, edges, positions = self._axis, self._edges, region[self._axis]
        pieces = []
        for index in range(bisect_right(edges, positions[0]) - 1, bisect_left(edges, positions[-1] + 1)):
            _, inside = overlap(positions, edges[index], edges[index + 1])
            if own := range(edges[index + 1] - edges[index])[inside]:
                pieces.append(self.operands[index].read(changed_at(region, axis, own)))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis)


class JoinedRows(Sparse):
    """The rows of one sparse tensor after those of another, which needs no sort."""

    def __init__(self, join: Join, entries: Sequence[StoredEntries]) -> None:
        super().__init__("the result", join.shape, join.dtype, sum(stored.tensor.stored for stored in entries))
        self._entries, self.label = entries, ""
        self._edges = [*accumulate((prod(stored.tensor.shape[:-1]) for stored in entries), initial=0)]
        self.lists_empty_rows = any(stored.tensor.lists_empty_rows for stored in entries)

    def parts(self) -> Iterable[Tensor]:
        return (stored.tensor for stored in self._entries)

    def _met(self, rows: range) -> Iterator[tuple[StoredEntries, range, int]]:
        """Each one that has some of the rows, which of its own they are, and where it starts."""
        for index in range(bisect_right(self._edges, rows.start) - 1, bisect_left(self._edges, rows.stop)):
            start, stop = self._edges[index : index + 2]
            yield self._entries[index], range(max(rows.start, start) - start, min(rows.stop, stop) - start), start

    def spans(self, rows: range, entries: int) -> Iterator[range]:
        for stored, own, start in self._met(rows):
            yield from (range(span.start + start, span.stop + start) for span in stored.tensor.spans(own, entries))

    def portions(self, rows: range, entries: int) -> Iterator[Portion]:
        for stored, own, start in self._met(rows):
            for portion in stored.tensor.portions(own, entries):
                yield portion._replace(rows=range(portion.rows.start + start, portion.rows.stop + start))

    def count(self, rows: range) -> int:
        return sum(stored.tensor.count(own) for stored, own, _ in self._met(rows))

    def entries(self, rows: range, cols: range | None = None) -> Entries:
        parts = [
            (stored.of_rows(own, cols if len(own) == len(rows) else None), start)
            for stored, own, start in self._met(rows)
        ]
        if len(parts) == 1:
            return parts[0][0]._replace(rows=parts[0][0].rows + parts[0][1])
        counts = np.concatenate([np.diff(it.pointers) for it, _ in parts])
        columns, values = (np.concatenate([it[field] for it, _ in parts]) for field in (2, 3))
        numbers = np.concatenate([it.rows + start for it, start in parts])
        return Entries(numbers, np.cumulative_sum(counts, include_initial=True), columns, values)


class JoinedEntries(Scattered):
    def __init__(self, join: Join, entries: Sequence[StoredEntries]) -> None:
        super().__init__("the result", join.shape, join.dtype, sum(stored.tensor.stored for stored in entries))
        self._entries, (self._axis,), self.label = entries, join.axes, ""

    def parts(self) -> Iterable[Tensor]:
        return (stored.tensor for stored in self._entries)

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        joint, offset = prod(self.shape[self._axis :]), 0
        for stored in self._entries:
            own = prod(stored.functions.shape[self._axis :])
            for positions, values in stored.flat(workspace):
                yield positions + positions // own * (joint - own) + offset, values
            offset += own
