"""Diagonals and triangles."""

from copy import replace
from math import prod, sqrt
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import Region, shape_of
from tensorcli.ir.computed import Computed, assembled
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.needs import no_needs
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.sparsity import may_be_sparse
from tensorcli.ir.value import Value, as_result
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_integer
from tensorcli.ops.creation import positions
from tensorcli.ops.elementwise.arithmetic import chosen, compare
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.elementwise.composite import add
from tensorcli.ops.joining import pad
from tensorcli.ops.reduce.functions import total

# A diagonal is read in squares of this side: smaller ones take more calls, and larger ones are mostly wasted.
SQUARE = 128


def _beside_diagonal(name: str, rows: int, cols: int, k: Any) -> Value:
    """How each column compares with that of its row on the `k`-th diagonal."""
    return compare(name, positions(cols), shaping.expand_dims(add(positions(rows), as_integer(k, "k")), 1))


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = FLOAT64) -> Value:
    rows, cols = shaping.as_shape((N, N if M is None else M))
    return as_asked(_beside_diagonal("equal", rows, cols, k), FLOAT64 if dtype is None else dtype)


def triangle(name: str, m: Any, k: Any = 0) -> Value:
    value = as_result(m)
    if not value.shape:
        raise Error("a triangle needs a tensor with an axis")
    rows, cols = (value.shape * 2)[-2:]
    masked = chosen(_beside_diagonal(name, rows, cols, k), value, as_asked(0, value.dtype))
    if len(value.shape) < 2 or not value.node.size or may_be_sparse(value.node):
        return masked
    return replace(masked, node=_Halved(masked.node, name == "greater_equal", as_integer(k, "k")).parts[0])


class _Halved(Operation):
    """A triangle. If it is dear to compute, as a product is, the blocks that hold only zeros are skipped."""

    nests = True

    def __init__(self, masked: Node, is_upper: bool, offset: int) -> None:
        super().__init__((masked,), masked.shape, (masked.dtype,), ())
        self.is_upper, self.offset = is_upper, offset

    def lower(self, plan: Planning) -> list[Node]:
        needs = plan.needs(masked := self.args[0])
        if needs.costly and prod(needs.span) == 1 and plan.budget.device is CPU:
            return [Source(_Triangle(plan, masked, self.is_upper, self.offset))]
        return [masked]


class _Triangle(Computed):
    def __init__(self, plan: Planning, masked: Node, is_upper: bool, offset: int) -> None:
        super().__init__(plan, masked, [masked])
        self.needs, self._is_upper, self._offset = self.operands[0].needs, is_upper, offset

    def read(self, region: Region) -> Array:
        rows, cols = region[-2:]
        is_met = cols[-1] - rows[0] >= self._offset if self._is_upper else cols[0] - rows[-1] <= self._offset
        return self.operands[0].read(region) if is_met else np.zeros(shape_of(region), self.dtype)


def diag(v: Any, k: Any = 0) -> Value:
    value, offset = as_result(v), as_integer(k, "k")
    if len(value.shape) == 2:
        return diagonal(value, offset)
    if len(value.shape) != 1:
        raise Error(f"diag needs a vector or a matrix, and the shape is {value.shape}; see diagonal")
    row = pad(value, (max(0, offset), max(0, -offset)))
    return chosen(_beside_diagonal("equal", row.node.size, row.node.size, offset), row, as_asked(0, value.dtype))


def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Value:
    if len((value := as_result(a)).shape) < 2:
        raise Error(f"a diagonal needs two axes, and the shape is {value.shape}")
    value, shift = shaping.moveaxis(value, (axis1, axis2), (-2, -1)), as_integer(offset, "offset")
    value = shaping.sliced(value, (..., slice(max(0, -shift), None), slice(max(0, shift), None)))
    shape = (*value.shape[:-2], min(value.shape[-2:]))
    return value.moved(lambda node: assembled(_Diagonal, [node], shape, node.dtype))


class _Diagonal(Computed):
    def __init__(self, plan: Planning, like: Node, args: list[Node]) -> None:
        super().__init__(plan, like, args)
        needs = self.operands[0].needs
        self._weight, side = needs.weight, min(SQUARE, self.shape[-1])
        self.needs = no_needs(self.shape, needs.weight * side)._replace(run=(*needs.run[:-2], side), costly=True)

    def read(self, region: Region) -> Array:
        *stack, along = region
        side = max(1, min(SQUARE, int(sqrt(self.budget_bytes / self._weight / prod(map(len, stack))))))
        squares = ((*stack, along[at : at + side], along[at : at + side]) for at in range(0, len(along), side))
        return np.concatenate([self.operands[0].read(it).diagonal(0, -2, -1).copy() for it in squares], -1)


def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Value:
    return total("add", False, diagonal(a, offset, axis1, axis2), -1, dtype)
