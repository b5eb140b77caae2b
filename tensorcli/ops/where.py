"""The coordinates of the true elements."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.core.layout import row_major
from tensorcli.core.loops import Loop
from tensorcli.core.regions import Shape
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import GUESSED_LENGTH, Later
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.ops import shaping
from tensorcli.ops.elementwise import composite, missing
from tensorcli.ops.reduce.functions import count_nonzero
from tensorcli.ops.select import Select

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer


def count_hits(condition: Value, limit: int | None) -> Value:
    hits = count_nonzero(condition)
    return hits if limit is None else composite.minimum(hits, min(limit, condition.node.size))


def argwhere(a: Any) -> Later[Value]:
    condition = as_result(a)
    guess = typed(graph.zeros((GUESSED_LENGTH, len(condition.shape)), INT64))
    return Later[Value](lambda found: found[0], hits(condition, None, None)).guessing(guess)


def hits(condition: Value, source: Value | None, limit: int | None) -> Later[list[Value]]:
    """The coordinates and, if a `source` is given, its elements there."""
    shape = condition.shape
    try:
        source = source and shaping.broadcast_to(source, shape)
    except Error:
        assert source
        raise Error(
            f"--values takes the first input, whose shape {source.shape} does not broadcast to the condition's {shape}"
        ) from None

    def results(columns: list[Node]) -> list[Value]:
        positions = graph.transpose(columns[0], [0, None])
        (rows,) = LaneOperation.of(_coordinates, [positions], 1, len(shape), [INT64], shape=shape)
        return [
            typed(rows, (0, max(shape, default=0))),
            *([missing.from_columns(columns[1:], source)] if source else []),
        ]

    columns = missing.as_columns(source) if source else []
    return Later(results, Select(missing.condition(condition).checked(), [None, *columns], limit))


def _coordinates(xp: Namespace, positions: Array, *, shape: Shape, length: int) -> tuple[Array]:
    """A column of row-major positions in `shape`, as rows of coordinates."""
    rest = positions[:, 0]
    rows = xp.empty((len(rest), length), xp.int64)
    if xp is np and _write_coordinates.pays(rows.size * 0.35):
        _write_coordinates(row_major(xp, rest), rows, len(rows), shape=shape)
    else:
        for axis, coordinate in _unravelled(rest, shape):
            rows[:, axis] = coordinate
    return (rows,)


def _unravelled(rest: Array, shape: Shape) -> Iterator[tuple[int, Array]]:
    for axis in range(len(shape) - 1, 0, -1):
        outer = rest // shape[axis]  # dividing by a scalar is vectorised; the remainder is not
        yield axis, rest - outer * shape[axis]
        rest = outer
    yield 0, rest


@Loop
def _write_coordinates(code: Code, positions: Pointer, rows: Pointer, count: Number, *, shape: Shape) -> None:
    for row in code.range(count):
        for axis, coordinate in _unravelled(positions[row].astype(np.uint64), shape):
            rows[row * len(shape) + axis] = coordinate
