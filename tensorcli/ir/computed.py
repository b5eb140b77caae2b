"""Tensors that are worked out from other nodes as they are read: joins, gathers, products and their like.

Their blocks do not lie over those of their arguments, so they cannot be part of a schedule. Each has a schedule of its
own for each argument, and asks it for the regions that it needs. To the pass that reads it, it is one more source.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Region, Shape, shape_of, slab
from tensorcli.core.tensor import Tensor, in_halves
from tensorcli.ir.graph import Node, Source, View, zeros
from tensorcli.ir.jobs import kept
from tensorcli.ir.later import Eventually
from tensorcli.ir.needs import Needs, longest
from tensorcli.ir.operation import Operation, Planning
from tensorcli.ir.schedule import Schedule

# What one more level of nesting counts for, beside reading the input once more.
NESTING = 1 / 8


def is_in_memory(node: Node) -> bool:
    """Whether any region of it is there without a copy."""
    if isinstance(node, View):
        return is_in_memory(node.args[0])
    return isinstance(node, Source) and getattr(node.tensor, "in_memory", False)


class Operand:
    """Any region of a node that one pass can compute. One that would take too much memory is computed in pieces."""

    def __init__(self, plan: Planning, node: Node) -> None:
        self.shape, self.dtype, self._needs = node.shape, node.dtype, plan.needs(node)
        self._most_bytes, usual = plan.budget.tile_bytes, slab(node.shape, plan.budget.block_bytes / self._needs.weight)
        self._schedule: Schedule = plan.evaluator(node, usual)
        self.is_in_memory = is_in_memory(plan.resolve(node))
        self.tensors = [tensor for tensor, _ in self._schedule.reads.values()]
        # What it asks of the blocks of a tensor that follows it. Whole lanes are better, and no longer a must.
        self.needs = self._needs._replace(span=(1,) * len(node.shape), run=longest(self._needs[:2]))

    def read(self, region: Region) -> Array:
        schedule, (span, _, chunk, weight, *_) = self._schedule, self._needs
        if not schedule.computes and not any(schedule.halos):
            return schedule.run(CPU, region, region, {})[0]
        hull = tuple(range(at[0], at[-1] + 1) if halo else at for at, halo in zip(region, schedule.halos, strict=True))
        long_axes = [
            axis for axis, at in enumerate(region) if len(at) > max(span[axis], chunk[axis] * (hull == region))
        ]
        if not long_axes or prod(longest([shape_of(hull), span])) * weight <= self._most_bytes:
            steps: list[Any] = [slice(None, None, at.step // wide.step) for at, wide in zip(region, hull, strict=True)]
            return np.asarray(schedule.run(CPU, hull, hull, {})[0])[tuple(steps) or ...]
        return in_halves(self.read, region, long_axes[0])


class Computed(Tensor):
    """A subclass sets `needs`, with no span, and bounds the memory of a `read` by itself."""

    needs: Needs

    def __init__(self, plan: Planning, like: Node, args: Sequence[Node]) -> None:
        self.shape, self.dtype, self.budget_bytes = like.shape, like.dtype, plan.budget.lane_bytes
        self.operands = [Operand(plan, arg) for arg in args]
        # How often it goes through the inputs. That doubles with each level of a chain that uses its last result twice.
        readers = Counter(tensor for operand in self.operands for tensor in operand.tensors)
        shared = (count * tensor.effort for tensor, count in readers.items() if isinstance(tensor, Computed))
        self.effort: float = NESTING + max([1, *shared, *(effort_of(it.tensors) for it in self.operands)])

    @property
    def chunks(self) -> Shape | None:  # type: ignore[override]
        return self.needs.chunk if self.needs.chunk_weight else None

    def parts(self) -> Iterable[Tensor]:
        return (tensor for operand in self.operands for tensor in operand.tensors)


def effort_of(tensors: Iterable[Tensor]) -> float:
    return sum(tensor.effort for tensor in tensors if isinstance(tensor, Computed))


class Assembly(Operation):
    """An operation that becomes a computed tensor. `make` is given the plan, the call, its arguments and `options`."""

    nests = True

    def __init__(
        self,
        make: Callable[..., Tensor],
        args: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        options: tuple[Hashable, ...],
    ) -> None:
        super().__init__(args, shape, (dtype,), ())
        self.make, self.options = make, options

    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        args = [kept("to work on whole lanes", [it])[0] if prod(plan.needs(it).span) > 1 else it for it in self.args]
        if tuple(args) != self.args:
            return Assembly(self.make, tuple(args), self.shape, self.dtype, self.options).parts
        return [Source(self.make(plan, self, args, *self.options))]


def assembled(
    make: Callable[..., Tensor], args: Sequence[Node], shape: Shape, dtype: DType, *options: Hashable
) -> Node:
    """If it has elements, so must some argument."""
    return Assembly(make, tuple(args), shape, dtype, options).parts[0] if prod(shape) else zeros(shape, dtype)
