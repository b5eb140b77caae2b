"""What a pass does with its blocks: write them, or fold them into a reduction. Several goals can share a pass."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.regions import Region, shape_of
from tensorcli.core.tensor import Sink
from tensorcli.core.workspace import Workspace
from tensorcli.ir.graph import Reduce
from tensorcli.ir.jobs import Blocks, Goal, OnBlocks
from tensorcli.ir.reducer import State

type Notes = dict[Any, Any]


class Handler(Protocol):
    def visit(self, notes: Notes, region: Region, computed: Any) -> None:
        """Handle a block, or its state, on a worker. `notes` lasts for the task, and then goes to `collect`."""

    def collect(self, notes: Notes) -> None:
        """Take each task's notes, in order."""


class Unwritten(NamedTuple):
    block: Array


class Relay(Sink):
    """On another machine, this stands for a sink that cannot travel, and sends its blocks back."""

    def write(self, region: Region, block: Array) -> Unwritten:
        return Unwritten(block)


class Writing:
    def __init__(self, sinks: Sequence[Sink]) -> None:
        self.sinks = sinks

    def __reduce__(self) -> tuple[Any, ...]:
        return Writing, ([sink if sink.travels else Relay() for sink in self.sinks],)

    def visit(self, notes: Notes, region: Region, computed: Array) -> None:
        for index, sink in enumerate(self.sinks):
            notes[region, index] = sink.write(region, computed)

    def collect(self, notes: Notes) -> None:
        for (region, index), piece in notes.items():
            sink = self.sinks[index]
            if (piece := sink.write(region, piece.block) if isinstance(piece, Unwritten) else piece) is not None:
                sink.append(piece)


class Folding:
    """A reduction over more than a block holds. Each part of the result is written as soon as it is complete."""

    def __init__(self, call: Reduce, sinks: Sequence[Sink]) -> None:
        self.reducer, self.axes, self.sinks = call.reducer, call.axes, sinks
        self._lane = call.args[0].size // call.size
        self._open: Notes = {}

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


def _visit_all(handlers: Sequence[Handler], blocks: Blocks) -> list[Notes]:
    all_notes: list[Notes] = [{} for _ in handlers]
    for region, all_computed in blocks:
        for handler, notes, computed in zip(handlers, all_notes, all_computed, strict=True):
            handler.visit(notes, region, computed)
    return all_notes


def work_for(goals: OnBlocks | list[Goal]) -> OnBlocks:
    if isinstance(goals, OnBlocks):
        return goals
    handlers: list[Handler] = [
        Folding(node, sinks) if isinstance(node, Reduce) else Writing(sinks) for node, sinks, _ in goals
    ]

    def collect(results: Iterator[list[Notes]], workspace: Workspace) -> None:
        for all_notes in results:
            for handler, notes in zip(handlers, all_notes, strict=True):
                handler.collect(notes)

    return OnBlocks(partial(_visit_all, handlers), collect)
