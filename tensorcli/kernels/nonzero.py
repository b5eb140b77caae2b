"""Find true elements and turn their positions into coordinates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import INT64, DType, is_ml
from tensorcli.core.layout import row_major
from tensorcli.core.loops import Loop
from tensorcli.kernels.elementwise import is_nonzero

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

# From this length on, a lane repays a call of its own to `count_nonzero`, which is four times as fast as a sum.
COUNTED_LANE = 1 << 14
# The loop tests so many elements at once, and then goes through the bits that are set.
WORD = 64


def count_true(xp: Namespace, stack: Array) -> Array:
    """Along the middle axis of three, in the narrowest type that holds its length."""
    _, length, inner = stack.shape
    counter = np.min_scalar_type(length)
    if xp is not np or inner > 1 or not stack.size:
        return xp.add.reduce(stack.view(xp.uint8), axis=1, dtype=counter)
    if length >= COUNTED_LANE:
        return np.array([[np.count_nonzero(lane)] for lane in stack], counter)
    return np.einsum("ijk->ik", stack.view(np.uint8), dtype=counter)


def compacts(xp: Namespace, rows: Array, *columns: Array) -> bool:
    """Whether to call `compacted` on a matrix. What it saves grows with the number of elements that are kept."""
    is_plain = all(it.dtype.kind != "c" for it in (rows, *columns)) and not (is_ml(rows.dtype) and rows.itemsize == 1)
    if xp is not np or rows.shape[-1] < WORD or not is_plain:
        return False
    sample = is_nonzero(np, rows[:: len(rows) // 4 + 1, :: rows.shape[1] // 251 + 1])
    return _compact.pays(rows.size * min(0.5, 0.03 + 15 * np.count_nonzero(sample) / sample.size))


def compacted(rows: Array, columns: Sequence[Array | None], index: DType, origin: int) -> list[Array]:
    """Where each row starts among the non-zero elements, and where the last ends; then each column's elements there.

    The columns have the shape of `rows`. None stands for the positions within the rows, counted from `origin`.
    """
    pointers = np.empty(rows.size // rows.shape[-1] + 1, INT64)
    kept = [np.empty(rows.size, index if column is None else column.dtype) for column in columns]
    sources = [row_major(np, column) for column in columns if column is not None]
    numbered = tuple(column is None for column in columns)
    _compact(
        row_major(np, rows), len(pointers) - 1, rows.shape[-1], origin, pointers, *kept, *sources, numbered=numbered
    )
    return [pointers, *(it[: pointers[-1]].copy() for it in kept)]


@Loop
def _compact(
    code: Code,
    rows: Pointer,
    count: Number,
    width: Number,
    origin: Number,
    pointers: Pointer,
    *arrays: Pointer,
    numbered: tuple[bool, ...],
) -> None:
    sources, filled = iter(arrays[len(numbered) :]), code.variable(0)
    pairs = [
        (target, None if is_numbered else next(sources)) for target, is_numbered in zip(arrays, numbered, strict=False)
    ]
    for row in code.range(count):
        pointers[row] = filled.value
        for span in code.spans(width, WORD):
            for bit in code.set_bits(span.new_bits(is_nonzero(code.xp, (rows + row * width)[span]))):
                for target, source in pairs:
                    at = span.start + bit
                    target[filled.value] = source[row * width + at] if source else origin + at
                filled.value += 1
    pointers[count] = filled.value


def flat_positions(xp: Namespace, mask: Array) -> Array:
    """The row-major positions of a bool block's true elements."""
    mask = row_major(xp, mask).reshape(-1)
    if xp is not np or mask.size < 1024:
        return xp.flatnonzero(mask)
    # Up to 10% true, NumPy takes a loop that mispredicts at every hit. The words that have a hit are denser than that.
    words = mask[: mask.size // 8 * 8].view(np.uint64)
    has_hit = words != 0
    if np.count_nonzero(has_hit) > 0.6 * words.size and np.count_nonzero(mask) > mask.size // 10:
        return np.flatnonzero(mask)
    numbers = np.flatnonzero(has_hit)
    hits = words.take(numbers, mode="wrap").view(bool)
    positions = np.flatnonzero(np.concatenate([hits, mask[8 * words.size :]]))
    skipped = np.append(numbers, words.size) - np.arange(len(numbers) + 1)
    positions += (skipped << 3).take(positions >> 3, mode="wrap")
    return positions


def picked(xp: Namespace, block: Array, positions: Array) -> Array:
    """The elements at row-major positions. Those are known to be in range, and wrapping is cheaper than checking."""
    return xp.take(row_major(xp, block).reshape(-1), positions, mode="wrap")


def gather(xp: Namespace, lanes: Array, order: Array) -> Array:
    """`take_along_axis` on rows, for indices known to be in range."""
    return picked(xp, lanes, flat_places(xp, order, lanes.shape[1]))


def flat_places(xp: Namespace, order: Array, length: int) -> Array:
    """Indices within rows of `length`, as positions in all the rows."""
    return order if len(order) == 1 else order + xp.arange(0, len(order) * length, length)[:, None]
