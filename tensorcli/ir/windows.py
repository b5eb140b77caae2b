"""The part of a node that a block needs, and how neighbouring parts become one with a halo.

In `x[1:] - x[:-1]` a block needs two parts of `x`, one position apart. Each could be computed by itself, but a chain of
twenty stencils would then need a thousand parts of its input. So their hull is computed once, and they are cut from it.
"""

from collections.abc import Iterable, Sequence
from math import prod

from tensorcli.core.regions import Region, Shape, as_slice

# For each axis of the node: the axis of the pass that picks among its positions, or None if every block needs them all;
# those positions; and its halo, which is how many more a block needs after its own.
type Reach = tuple[int | None, range, int]
type Window = tuple[Reach, ...]

# A block with its halos grows to more than so many times its size only for parts that all but coincide.
MOST_GROWTH = 4


def window_of(axes: Iterable[Reach]) -> Window:
    """A single position follows nothing, so that equal windows compare equal."""
    return tuple((None if len(positions) == 1 else followed, positions, halo) for followed, positions, halo in axes)


def place(window: Window, region: Region) -> Region:
    """Where a window lies for one block of the pass. Along an axis with a halo, the block has no gaps."""
    return tuple(
        positions if axis is None else _lengthened(positions[as_slice(region[axis])], halo)
        for axis, positions, halo in window
    )


def size_of(window: Window) -> int:
    return prod(len(positions) + halo for _, positions, halo in window)


def growth(window: Window, block: Shape) -> float:
    return prod(1 + halo / block[axis] for axis, _, halo in window if axis is not None)


def hulls(windows: Sequence[Window], block: Shape) -> list[Window]:
    """For each window, one around it that it shares with its neighbours, where that is no more to compute."""
    found: list[Window] = []
    owners: list[int] = []
    for window in windows:
        for owner, other in enumerate(found):
            if (hull := _hull(other, window)) and _is_worthwhile(hull, (other, window), block):
                found[owner] = hull
                break
        else:
            owner = len(found)
            found.append(window)
        owners.append(owner)
    return [found[owner] for owner in owners]


def cut(hull: Window, window: Window) -> tuple[slice, ...]:
    """What to take of a hull's block, whatever its size."""
    starts = [(own[1].start - wide[1].start) // wide[1].step for wide, own in zip(hull, window, strict=True)]
    spare = [len(wide[1]) + wide[2] - len(own[1]) - own[2] for wide, own in zip(hull, window, strict=True)]
    return tuple(slice(start, start - more or None) for start, more in zip(starts, spare, strict=True))


def _lengthened(positions: range, halo: int) -> range:
    step = positions.step
    return range(positions.start, positions.start + (len(positions) + halo) * step, step) if halo else positions


def _hull(first: Window, second: Window) -> Window | None:
    hull: list[Reach] = []
    for (axis, a, halo), (other_axis, b, other_halo) in zip(first, second, strict=True):
        shift, misfit = divmod(b.start - a.start, a.step)
        if axis != other_axis or a.step != b.step or misfit:
            return None
        length = max(len(a) + halo, shift + len(b) + other_halo) - min(0, shift)
        if axis is None and length > 1.5 * max(len(a), len(b)):
            return None
        own = length if axis is None else len(a)
        start = b.start if shift < 0 else a.start
        hull.append((axis, range(start, start + own * a.step, a.step), length - own))
    return tuple(hull)


def _is_worthwhile(hull: Window, parts: Iterable[Window], block: Shape) -> bool:
    def volume(window: Window) -> int:
        return prod(len(positions) if axis is None else block[axis] + halo for axis, positions, halo in window)

    joint, apart = volume(hull), [*map(volume, parts)]
    return joint <= 1.25 * max(apart) or (joint <= sum(apart) and growth(hull, block) <= MOST_GROWTH)
