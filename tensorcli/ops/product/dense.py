"""A product that is computed block by block as it is read, so that what follows it need never store it."""

from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.budget import Budget
from tensorcli.core.dtypes import FLOAT32, FLOAT64
from tensorcli.core.regions import Grid, Region, Shape, grown, shape_of
from tensorcli.ir.computed import Computed
from tensorcli.ir.graph import Node
from tensorcli.ir.needs import no_needs
from tensorcli.ir.operation import Planning
from tensorcli.kernels.products import added, finished, multiplied

type Labels = tuple[int, ...]


class Terms(NamedTuple):
    """The axes of two operands and of their product, by label. Those that the product lacks are summed.

    With several `pieces`, the longest sum is cut into so many, and the product has a first axis that runs over them.
    """

    a: Labels
    b: Labels
    result: Labels
    pieces: int = 1

    @property
    def batch(self) -> list[int]:
        return [label for label in self.result if label in self.a and label in self.b]

    @property
    def sides(self) -> tuple[list[int], list[int]]:
        """The labels that come from `a` alone, and from `b` alone."""
        return [it for it in self.result if it not in self.b], [it for it in self.result if it not in self.a]

    @property
    def summed(self) -> list[int]:
        return [label for label in self.a if label not in self.result]

    def lengths(self, a: Shape, b: Shape) -> dict[int, int]:
        return dict(zip((*self.a, *self.b), (*a, *b), strict=True))


def side_of_a_block(budget: Budget, itemsize: int) -> int:
    return max(1, int(sqrt(budget.tile_bytes / itemsize)))


class Multiplied(Computed):
    def __init__(self, plan: Planning, like: Node, a: Node, b: Node, terms: Terms) -> None:
        super().__init__(plan, like, [a, b])
        self._terms, self._lengths, self._is_square = terms, terms.lengths(a.shape, b.shape), a is b
        lengths, side = self._lengths, side_of_a_block(plan.budget, self.dtype.itemsize)
        self.gains_from_a_gpu = self.dtype in (FLOAT32, FLOAT64)
        self._count = prod(lengths[label] for label in terms.summed)
        run, sizes = dict.fromkeys(lengths, 1), []
        for operand, labels, own in zip(self.operands, (terms.a, terms.b), terms.sides, strict=True):
            block = grown((1,) * len(own), tuple(lengths[it] for it in own), side, reversed(range(len(own))))
            run |= dict(zip(own, block, strict=True))
            sizes.append(prod(block))
            for label, short, whole in zip(labels, operand.needs.run, operand.needs.chunk, strict=True):
                run[label] = max(run[label], whole, short if label not in own or min(map(len, terms.sides)) == 0 else 1)
        self._steps = {label: run[label] for label in terms.summed}
        self._weight = max(self.dtype.itemsize, *(operand.needs.weight for operand in self.operands))
        # A thin result stands for much reading, and so is cut into more tasks than its own size would ask for.
        weight = self.dtype.itemsize * max(1, min(self._count, side) / min(sizes))
        shape = tuple(run[label] for label in terms.result)
        if terms.pieces > 1:
            shape, weight = (1, *shape), max(self.dtype.itemsize, plan.budget.block_bytes / prod(self.shape[1:]))
        self.needs = no_needs(self.shape, weight)._replace(run=shape, costly=True)

    def read(self, region: Region) -> Array:
        return self.read_with(np, region)

    def read_with(self, xp: Namespace, region: Region) -> Array:
        xp = xp if self.gains_from_a_gpu else np
        terms, whole = self._terms, {label: range(self._lengths[label]) for label in self._terms.summed}
        if terms.pieces == 1:
            return self._summed(xp, region, whole)
        label = max(whole, key=self._lengths.__getitem__)
        cuts = (range(*(self._lengths[label] * at // terms.pieces for at in (piece, piece + 1))) for piece in region[0])
        return xp.stack([self._summed(xp, region[1:], whole | {label: cut}) for cut in cuts])

    def _summed(self, xp: Namespace, region: Region, summed: dict[int, range]) -> Array:
        terms, at, total = self._terms, dict(zip(self._terms.result, region, strict=True)), None
        groups = terms.batch, *terms.sides
        batch, rows, cols = (prod(len(at[label]) for label in group) for group in groups)
        room = max(1, self.budget_bytes / (batch * (rows + cols) * self._weight))
        lengths, step = shape_of(tuple(summed.values())), [min(len(summed[it]), self._steps[it]) for it in summed]
        while prod(step) > 2 * room:
            step[step.index(max(step))] = -(-max(step) // 2)
        for part in Grid(tuple(summed.values()), grown(tuple(step), lengths, room, reversed(range(len(step))))):
            at |= dict(zip(summed, part, strict=True))
            regions = [tuple(at[label] for label in labels) for labels in (terms.a, terms.b)]
            a, is_same = xp.asarray(self.operands[0].read(regions[0])), self._is_square and regions[0] == regions[1]
            b = a if is_same else xp.asarray(self.operands[1].read(regions[1]))  # BLAS sees that
            a = a.transpose([*map(terms.a.index, [*groups[0], *groups[1], *summed])]).reshape(batch, rows, -1)
            b = b.transpose([*map(terms.b.index, [*groups[0], *summed, *groups[2]])]).reshape(batch, -1, cols)
            total = added(total, multiplied(xp.matmul, a, b, self._count), xp)
        assert total is not None
        order = [label for group in groups for label in group]
        block = total.reshape([len(at[label]) for label in order]).transpose([*map(order.index, terms.result)])
        return finished(block, self.dtype, region)
