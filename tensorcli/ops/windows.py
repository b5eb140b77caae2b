"""Tensors whose elements come from a stretch of neighbours along one axis."""

from abc import abstractmethod
from functools import reduce
from math import prod

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.regions import Axes, Region, changed_at, shape_of
from tensorcli.core.tensor import in_halves
from tensorcli.ir import graph
from tensorcli.ir.computed import Assembly, Computed, assembled
from tensorcli.ir.graph import Map, Node, Part
from tensorcli.ir.operation import Planning
from tensorcli.ir.reducer import Reducer
from tensorcli.kernels import elementwise

# A block is so many times as long as its halo, if it can be.
DEPTH = 16
# A longer window would need halos that no block repays.
LONGEST_DOUBLED = 1 << 17


class Neighbourhood(Computed):
    """It reads its first argument with a halo of about `reach`."""

    def __init__(self, plan: Planning, like: Node, args: list[Node], axis: int, reach: int) -> None:
        super().__init__(plan, like, args)
        self.axis, needs = axis, self.operands[0].needs
        run = changed_at(needs.run, axis, min(self.shape[axis], max(needs.run[axis], DEPTH * reach)))
        chunk = changed_at(needs.chunk, axis, min(self.shape[axis], needs.chunk[axis]))
        self.needs = needs._replace(run=run, chunk=chunk, weight=max(needs.weight, self.dtype.itemsize))

    @abstractmethod
    def unbroken(self, region: Region) -> Array:
        """A region without gaps along the axis."""

    def read(self, region: Region) -> Array:
        along = region[self.axis]
        hull = changed_at(region, self.axis, range(along[0], along[-1] + 1))
        if len(hull[self.axis]) > len(along) and prod(shape_of(hull)) * self.needs.weight > self.budget_bytes:
            return in_halves(self.read, region, self.axis)
        return self.unbroken(hull)[(*[slice(None)] * self.axis, slice(None, None, along.step))]


class _Windows(Neighbourhood):
    def __init__(self, plan: Planning, like: Node, args: list[Node], axis: int) -> None:
        super().__init__(plan, like, args, axis, 1)
        needs, width = self.needs, like.shape[-1]
        self.needs = needs._replace(span=(*needs.span, 1), run=(*needs.run, width), chunk=(*needs.chunk, 1))

    def unbroken(self, region: Region) -> Array:
        (*outer, within), along = region, region[self.axis]
        stretch = range(along[0] + within[0], along[-1] + within[-1] + 1)
        block = self.operands[0].read(changed_at(tuple(outer), self.axis, stretch))
        windows = np.lib.stride_tricks.sliding_window_view(block, within[-1] - within[0] + 1, self.axis)
        return windows[..., :: within.step]


def windowed(axis: int, width: int, node: Node) -> Node:
    """With a last axis that runs over the window at each position."""
    shape = (*changed_at(node.shape, axis, node.shape[axis] - width + 1), width)
    return assembled(_Windows, [node], shape, node.dtype, axis)


def folded_by_doubling(reducer: Reducer, node: Node, axes: Axes) -> Node | None:
    """A fold of exactly the windows of a node, from shifted slices: twice as wide a window is two narrower ones."""
    inner = node.args[0] if isinstance(node, Map) and node.kernel is elementwise.cast else node
    call, name = inner.call if isinstance(inner, Part) else None, reducer.folds_with
    if not isinstance(call, Assembly) or call.make is not _Windows or not name or call.shape[-1] > LONGEST_DOUBLED:
        return None
    (axis,), (dtype,), width = call.options, reducer.dtypes(node.dtype), call.shape[-1]
    assert isinstance(axis, int)
    source = graph.cast(call.args[0], node.dtype)
    level = graph.cast(source, dtype) if len(axes) == 1 else folded_by_doubling(reducer, source, axes[:-1])
    if axes[-1:] != (len(call.shape) - 1,) or not level:
        return None
    pieces, done, length = [], 0, call.shape[axis]
    for step in (1 << bit for bit in range(width.bit_length())):
        if width & step:
            pieces.append(graph.along(level, axis, range(done, done + length)))
            done += step
        if done < width:
            count = level.shape[axis] - step
            level = graph.ufunc(name, [graph.along(level, axis, range(at, at + count)) for at in (0, step)], dtype)
    total = reduce(lambda a, b: graph.ufunc(name, [a, b], dtype), pieces)
    return graph.transpose(total, [*range(len(total.shape)), None])
