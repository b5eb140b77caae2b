"""Find true elements and turn their positions into coordinates."""

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.layout import row_major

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


def gather(xp: Namespace, lanes: Array, order: Array) -> Array:
    """`take_along_axis` on rows, for indices known to be in range."""
    return picked(xp, lanes, flat_places(xp, order, lanes.shape[1]))


def flat_places(xp: Namespace, order: Array, length: int) -> Array:
    """Indices within rows of `length`, as positions in all the rows."""
    return order if len(order) == 1 else order + xp.arange(0, len(order) * length, length)[:, None]
