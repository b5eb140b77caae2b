"""A loop that makes a block row-major: it reads a small tile along one axis, and writes it along the other."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.loops import Loop

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

SIDES = {1: 16, 2: 8, 4: 8, 8: 4}  # of a tile, by the size of an element
CACHE_LINE_BYTES = 64


def in_a_loop(source: Array) -> Array | None:
    """A row-major copy of a block that has no axis of length 1. None if that would not pay."""
    side, size = SIDES.get(source.itemsize), source.itemsize
    if not side or size not in source.strides[:-1] or any(stride % size for stride in source.strides):
        return None
    *others, (width, across, _) = _axes(source)
    if not (columns := [axis for axis in others if axis[1] == 1]) or len(others) > 3:
        return None
    others.remove(columns[0])
    height, _, down = columns[0]
    is_dense = across == height < side, down == width < side
    if not _transpose.pays(source.size * (0.3 if size < 8 or any(is_dense) else 0.1)):
        return None
    copy, table = np.empty(source.shape, source.dtype), np.array([[1, 0, 0]] * (2 - len(others)) + others)
    tile, bits = (min(height, side), min(width, side)), f"u{size}"
    _transpose(source.view(bits), copy.view(bits), table, height, width, across, down, tile=tile, is_dense=is_dense)
    return copy


def _axes(source: Array) -> list[list[int]]:
    """Each one's length, and its strides in the source and in the copy. Those that follow on in both are one."""
    axes: list[list[int]] = []
    step = source.size
    for length, stride in zip(source.shape, source.strides, strict=True):
        step //= length
        if axes and axes[-1][1] * source.itemsize == length * stride:
            length *= axes.pop()[0]
        axes.append([length, stride // source.itemsize, step])
    return axes


@partial(Loop, weight=2)
def _transpose(
    code: Code,
    source: Pointer,
    copy: Pointer,
    table: Pointer,
    height: Number,
    width: Number,
    across: Number,
    down: Number,
    *,
    tile: tuple[int, int],
    is_dense: tuple[bool, bool],
) -> None:
    """Columns are `across` apart in the source, and rows `down` apart in the copy. `table` has two outer loops."""
    band = CACHE_LINE_BYTES // source.dtype.itemsize  # of rows, so that each line of the source is used up at once
    for i in code.range(table[0]):
        for j in code.range(table[3]):
            old, new = source + (i * table[1] + j * table[4]), copy + (i * table[2] + j * table[5])
            for first in code.range(0, height, band):
                for columns in code.spans(width, tile[1]):
                    for row in code.range(first, code.xp.minimum(first + band, height), tile[0]):
                        top, left = code.xp.minimum(row, height - tile[0]), columns.start
                        _move_tile(
                            code, old + (left * across + top), new + (top * down + left), across, down, tile, is_dense
                        )


def _move_tile(
    code: Code,
    old: Pointer,
    new: Pointer,
    across: Number,
    down: Number,
    tile: tuple[int, int],
    is_dense: tuple[bool, bool],
) -> None:
    """A tile that lies in one piece, in the source or in the copy, is moved as one vector."""
    height, width = tile
    if is_dense[0]:
        whole = old[code.span(0, height * width)]
        rows = [whole.shuffled(range(row, height * width, height)) for row in range(height)]
    else:
        columns = [old[code.span(column * across, height)] for column in range(width)]
        if is_dense[1]:
            order = [column * height + row for row in range(height) for column in range(width)]
            new[code.span(0, height * width)] = code.joined(columns).shuffled(order)
            return
        side = SIDES[old.dtype.itemsize]
        square = [columns[at % width].shuffled([lane % height for lane in range(side)]) for at in range(side)]
        rows = [row.shuffled(range(width)) for row in code.transposed(square)[:height]]
    for number, row in enumerate(rows):
        new[code.span(number * down, width)] = row
