"""Find true elements and turn their positions into coordinates."""

import numpy as np

from tensorcli.core.layout import row_major
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Array, Namespace

# From this length on, a lane repays a call of its own to `count_nonzero`, which is four times as fast as a sum.
COUNTED_LANE = 1 << 14


def count_true(xp: Namespace, stack: Array) -> Array:
    """Along the middle axis of three, in the narrowest type that holds its length."""
    _, length, inner = stack.shape
    counter = np.min_scalar_type(length)
    if xp is not np or inner > 1 or not stack.size:
        return stack.view(xp.uint8).sum(axis=1, dtype=counter)
    if length >= COUNTED_LANE:
        return np.array([[np.count_nonzero(lane)] for lane in stack], counter)
    return np.einsum("ijk->ik", stack.view(np.uint8), dtype=counter)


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


def coordinates(xp: Namespace, positions: Array, *, shape: Shape, length: int) -> tuple[Array]:
    """A column of row-major positions in `shape`, as rows of coordinates."""
    rest = positions[:, 0]
    rows = xp.empty((len(rest), length), xp.int64)
    for axis in range(length - 1, 0, -1):
        outer = rest // shape[axis]  # dividing by a scalar is vectorised; the remainder is not
        xp.subtract(rest, outer * shape[axis], out=rows[:, axis])
        rest = outer
    rows[:, 0] = rest
    return (rows,)
