"""What a pass does with its blocks: write them, or fold them into a reduction. Several jobs can share a pass."""

from collections.abc import Sequence
from math import prod
from typing import Any, Protocol, TypeAlias

from tensorcli.core.regions import Region, shape_of
from tensorcli.core.tensor import Array, Namespace, Sink
from tensorcli.kernels.reducers import State
from tensorcli.plan.graph import Node, Reduce
from tensorcli.plan.sweep import Blocks

Notes: TypeAlias = dict[Any, Any]


class Job(Protocol):
    node: Node

    def visit(self, xp: Namespace, notes: Notes, region: Region, block: Array) -> None:
        """Handle one block on a worker. `notes` lasts for the task, and then goes to `collect`."""

    def collect(self, xp: Namespace, notes: Notes) -> None:
        """Take each task's notes, in order."""


class Write:
    def __init__(self, node: Node, sinks: Sequence[Sink]) -> None:
        self.node, self.sinks = node, sinks

    def visit(self, xp: Namespace, notes: Notes, region: Region, block: Array) -> None:
        for index, sink in enumerate(self.sinks):
            if (piece := sink.write(region, block)) is not None:
                notes[region, index] = piece

    def collect(self, xp: Namespace, notes: Notes) -> None:
        for (_, index), piece in notes.items():
            self.sinks[index].append(piece)


class Fold:
    """A reduction over more than a block holds. Each part of the result is written as soon as it is complete."""

    def __init__(self, call: Reduce, sinks: Sequence[Sink]) -> None:
        self.call, self.node, self.sinks = call, call.args[0], sinks
        self._open: Notes = {}

    def visit(self, xp: Namespace, notes: Notes, region: Region, block: Array) -> None:
        call = self.call
        state = call.reducer.reduce(xp, block, axes=call.axes, shape=self.node.shape, region=region)
        place = tuple(range(1) if axis in call.axes else positions for axis, positions in enumerate(region))
        self._merge(xp, notes, place, state, block.size)

    def collect(self, xp: Namespace, notes: Notes) -> None:
        for place, (state, count) in notes.items():
            self._merge(xp, self._open, place, state, count)

    def _merge(self, xp: Namespace, states: Notes, place: Region, state: State, count: int) -> None:
        if place in states:
            earlier, earlier_count = states.pop(place)
            state, count = self.call.reducer.merge(xp, earlier, state), earlier_count + count
        if count * self.call.size < prod(shape_of(place)) * self.node.size:
            states[place] = state, count
            return
        for sink, part in zip(self.sinks, state, strict=True):
            sink.write(place, part)


def visit_all(jobs: Sequence[Job], xp: Namespace, blocks: Blocks) -> list[Notes]:
    all_notes: list[Notes] = [{} for _ in jobs]
    for region, arrays in blocks:
        for job, notes, block in zip(jobs, all_notes, arrays, strict=True):
            job.visit(xp, notes, region, block)
    return all_notes
