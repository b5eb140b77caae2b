"""How three nested loops go through blocks that are broadcast together, in the order that they lie in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.regions import Shape

DEPTH = 3


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    itemsize: int

    @classmethod
    def of(cls, block: Array) -> Layout:
        return cls(block.shape, block.strides, block.itemsize)

    @property
    def is_broadcast(self) -> bool:
        return any(length > 1 and not stride for length, stride in zip(self.shape, self.strides, strict=True))

    def fills(self, shape: Shape) -> bool:
        return all(step or length == 1 for step, length in zip(self.steps(shape), shape, strict=True))

    def steps(self, shape: Shape) -> Shape:
        """Its strides in elements, when it is broadcast to `shape`. A fraction counts as negative."""
        own = (
            0 if length == 1 else -1 if stride % self.itemsize else stride // self.itemsize
            for length, stride in zip(self.shape, self.strides, strict=True)
        )
        return (*[0] * (len(shape) - len(self.shape)), *own)


def common_order(shape: Shape, layouts: Sequence[Layout]) -> list[int] | None:
    """The axes from the slowest, if every block agrees with the first that is whole, or else with row-major order."""
    whole = next((layout.steps(shape) for layout in layouts if layout.fills(shape)), None)
    order = sorted(range(len(shape)), key=lambda axis: -whole[axis] if whole else axis)
    for steps in (layout.steps(shape) for layout in layouts):
        taken = [steps[axis] for axis in order if steps[axis]]
        if taken != sorted(taken, reverse=True) or min(steps) < 0:
            return None
    return order


def loop_table(shape: Shape, order: Sequence[int], layouts: Sequence[Layout]) -> Array | None:
    """A row for each loop: its length, then each block's step. None unless the innermost steps are 0 or 1."""
    all_steps, loops = [layout.steps(shape) for layout in layouts], list[list[int]]()
    for axis in (axis for axis in order if shape[axis] > 1):
        length, *steps = loop = [shape[axis], *(own[axis] for own in all_steps)]
        if loops and loops[-1][1:] == [step * length for step in steps]:  # it runs on into the one around it
            loop[0] *= loops.pop()[0]
        loops.append(loop)
    if not 0 < len(loops) <= DEPTH or max(loops[-1][1:]) > 1:
        return None
    return np.array([[1] * len(loops[0])] * (DEPTH - len(loops)) + loops)
