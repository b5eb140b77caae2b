"""What a reduction is to the planner: a way to reduce one block, and a way to merge two results."""

from abc import ABC, abstractmethod
from math import prod
from typing import ClassVar

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType
from tensorcli.core.layout import row_major
from tensorcli.core.regions import Axes, Region, Shape

type State = tuple[Array, ...]


# NumPy pays for each innermost loop, so a shorter axis than this is moved out of that place.
SHORT_AXIS = 32


def _as_stack(xp: Namespace, block: Array, axes: Axes, in_order: bool) -> tuple[Array, list[int]]:
    """A block as (outer, reduced, inner), laid out to reduce fast, and the order that its axes were put in."""
    order = sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]) * (block.shape[axis] > 1))
    reduced = list(axes) if in_order else [axis for axis in order if axis in axes]
    kept = [axis for axis in order if axis not in axes]
    last = max((order.index(axis) for axis in axes if block.shape[axis] > 1), default=0)
    start = sum(order.index(axis) < last for axis in kept)
    groups = kept[:start], reduced, kept[start:]
    outer, length, inner = (prod(block.shape[axis] for axis in group) for group in groups)
    if inner < SHORT_AXIS and length < SHORT_AXIS < outer:
        groups, outer, inner = ([], reduced, kept), 1, outer * inner
    order = [axis for group in groups for axis in group]
    stack = row_major(xp, block.transpose(order)).reshape(outer, length, inner)
    if 1 < inner < SHORT_AXIS <= length:
        stack = row_major(xp, stack.transpose(0, 2, 1)).reshape(outer * inner, length, 1)
    return stack, order


class Reducer(ABC):
    in_order: ClassVar[bool] = False  # whether it must see the elements in row-major order
    folds_with: str | None = None  # the ufunc that joins an element to the state, if that is all there is to it

    # Equal reducers make equal nodes. Dataclasses would do this too, and add 2 ms to every start.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    @abstractmethod
    def dtypes(self, dtype: DType) -> tuple[DType, ...]:
        """The dtype of each part of the state."""

    @abstractmethod
    def reduce_stack(self, xp: Namespace, stack: Array) -> State:
        """Reduce the middle axis of three."""

    @abstractmethod
    def merge(self, xp: Namespace, a: State, b: State) -> State: ...

    @abstractmethod
    def repeated(self, xp: Namespace, values: Array, times: Array, index: Array) -> State:
        """The state of each value taken `times` over, from `index` on. Sparse reductions start from these."""

    @abstractmethod
    def merge_segments(self, xp: Namespace, state: State, starts: Array) -> State:
        """Merge the neighbouring states from each of `starts` up to the next."""

    def reduce(self, xp: Namespace, block: Array, *, axes: Axes, shape: Shape, region: Region) -> State:
        """Reduce the `region` of a tensor of `shape`, keeping `axes` at length one."""
        stack, order = _as_stack(xp, block, axes, self.in_order)
        lengths = [1 if axis in axes else block.shape[axis] for axis in order]
        back = [order.index(axis) for axis in range(block.ndim)]
        return tuple(part.reshape(lengths).transpose(back) for part in self.reduce_stack(xp, stack))
