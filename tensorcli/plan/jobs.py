"""What a pass does with its blocks: write them, or fold them into a reduction. Several jobs can share a pass."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorcli.core.regions import Region, shape_of
from tensorcli.core.tensor import Array, Namespace, Sink
from tensorcli.kernels.reducers import State
from tensorcli.plan.graph import Reduce
from tensorcli.plan.sweep import Blocks

type Notes = dict[Any, Any]


class Job(Protocol):
    def compute(self, xp: Namespace, region: Region, block: Array) -> Any:
        """What to bring back from the device."""

    def visit(self, notes: Notes, region: Region, computed: Any) -> None:
        """Handle that on a worker. `notes` lasts for the task, and then goes to `collect`."""

    def collect(self, notes: Notes) -> None:
        """Take each task's notes, in order."""


class Unwritten(NamedTuple):
    block: Array


class Relay(Sink):
    """On another machine, this stands for a sink that cannot travel, and sends its blocks back."""

    def write(self, region: Region, block: Array) -> Unwritten:
        return Unwritten(block)


class Write:
    def __init__(self, sinks: Sequence[Sink]) -> None:
        self.sinks = sinks

    def __reduce__(self) -> tuple[Any, ...]:
        return Write, ([sink if sink.travels else Relay() for sink in self.sinks],)

    def compute(self, xp: Namespace, region: Region, block: Array) -> Array:
        return block

    def visit(self, notes: Notes, region: Region, computed: Array) -> None:
        for index, sink in enumerate(self.sinks):
            notes[region, index] = sink.write(region, computed)

    def collect(self, notes: Notes) -> None:
        for (region, index), piece in notes.items():
            sink = self.sinks[index]
            if (piece := sink.write(region, piece.block) if isinstance(piece, Unwritten) else piece) is not None:
                sink.append(piece)


class Fold:
    """A reduction over more than a block holds. Each part of the result is written as soon as it is complete."""

    def __init__(self, call: Reduce, sinks: Sequence[Sink]) -> None:
        self.reducer, self.axes, self.shape, self.sinks = call.reducer, call.axes, call.args[0].shape, sinks
        self._lane = call.args[0].size // call.size
        self._open: Notes = {}

    def compute(self, xp: Namespace, region: Region, block: Array) -> State:
        return self.reducer.reduce(xp, block, axes=self.axes, shape=self.shape, region=region)

    def visit(self, notes: Notes, region: Region, computed: State) -> None:
        place = tuple(range(1) if axis in self.axes else positions for axis, positions in enumerate(region))
        self._merge(notes, place, computed, prod(shape_of(region)))

    def collect(self, notes: Notes) -> None:
        for place, (state, count) in notes.items():
            self._merge(self._open, place, state, count)

    def _merge(self, states: Notes, place: Region, state: State, count: int) -> None:
        if place in states:
            earlier, earlier_count = states.pop(place)
            state, count = self.reducer.merge(np, earlier, state), earlier_count + count
        if count < prod(shape_of(place)) * self._lane:
            states[place] = state, count
            return
        for sink, part in zip(self.sinks, state, strict=True):
            sink.write(place, part)


def compute_all(jobs: Sequence[Job], xp: Namespace, region: Region, *blocks: Array) -> list[Any]:
    return [job.compute(xp, region, block) for job, block in zip(jobs, blocks, strict=True)]


def visit_all(jobs: Sequence[Job], blocks: Blocks) -> list[Notes]:
    all_notes: list[Notes] = [{} for _ in jobs]
    for region, all_computed in blocks:
        for job, notes, computed in zip(jobs, all_notes, all_computed, strict=True):
            job.visit(notes, region, computed)
    return all_notes
