"""Find true elements and turn their positions into coordinates."""

from tensorcli.core.layout import row_major
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Array, Namespace


def flat_positions(xp: Namespace, mask: Array) -> Array:
    """The row-major positions of a bool block's true elements."""
    mask = row_major(xp, mask).reshape(-1)
    count = int(xp.count_nonzero(mask))
    if mask.size // 50 < count <= mask.size // 10:
        # Up to 10% true, NumPy takes a loop that mispredicts at every hit. Padding selects its branchless one.
        mask = xp.concatenate([mask, xp.ones(mask.size // 8 - count, bool)])
    return xp.flatnonzero(mask)[:count]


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
