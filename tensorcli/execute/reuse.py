"""What one file of a batch leaves for the next ones of its shape: the nodes of its program, and its plan."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from typing import Any

from tensorcli.core.arrays import Array
from tensorcli.core.coding import Coded
from tensorcli.core.regions import Region
from tensorcli.core.sparse import Scattered, Sparse
from tensorcli.core.tensor import Sink, Tensor
from tensorcli.ir.jobs import Goal
from tensorcli.plan.steps import BlockPass, Step

MOST_KEPT = 16


class StandIn(Tensor):
    """For one input after another. Nodes that are made from it are then the same for each."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.dtype, self.order, self.chunks, self.reads_afresh = _likeness(tensor)
        self.tensor = tensor

    def read(self, region: Region) -> Array:
        return self.tensor.read(region)

    def read_pieces(self, lane: Region, pieces: Sequence[range]) -> Array:
        return self.tensor.read_pieces(lane, pieces)


def _likeness(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.order, tensor.chunks, tensor.reads_afresh


class Reuse:
    """For runs with the same settings, one after another."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}  # the longest unused first

    def recalled[Thing](
        self, key: Hashable, make: Callable[[], Thing], may_keep: Callable[[Thing], bool] = bool
    ) -> Thing:
        if key in self._kept:
            return self._kept.setdefault(key, self._kept.pop(key))  # type: ignore[no-any-return]
        if may_keep(thing := make()):
            self._kept[key] = thing
            if len(self._kept) > MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return thing

    def standing_for(self, tensor: Tensor, place: int) -> Tensor:
        """`place` tells it from the other inputs of its run."""
        if isinstance(tensor, Coded | Sparse | Scattered) or tensor.stream:
            return tensor
        stand_in = self.recalled((place, _likeness(tensor)), lambda: StandIn(tensor))
        stand_in.tensor, stand_in.label = tensor, tensor.label
        return stand_in

    def steps(self, goals: Sequence[Goal], plan: Callable[[], Sequence[Step] | None]) -> Sequence[Step] | None:
        """Those that write the goals. None if `plan` gives none, as it must where they depend on values."""
        key = tuple((goal.node, *((it.sequential, it.in_memory, it.chunks) for it in goal.sinks)) for goal in goals)
        sinks = [sink for goal in goals for sink in goal.sinks]
        steps, old_sinks = self.recalled(key, lambda: (plan(), sinks), lambda made: _can_repeat(made[0]))
        new = dict(zip(old_sinks, sinks, strict=True))
        return steps if old_sinks is sinks else [_with_sinks(step, new) for step in steps or ()]


def _can_repeat(steps: Sequence[Step] | None) -> bool:
    """What is kept must hold no file and no large array."""
    return steps is not None and all(
        isinstance(step, BlockPass)
        and isinstance(step.work, list)
        and all(it.in_memory and it.nbytes <= 1 << 20 for it in step.temporaries)
        and all(isinstance(tensor, StandIn) or tensor in step.held for tensor, _ in step.reads())
        for step in steps
    )


def _with_sinks(step: Step, new: dict[Sink, Sink]) -> Step:
    step = copy(step)
    assert isinstance(step, BlockPass) and isinstance(step.work, list)
    step.work = [goal._replace(sinks=tuple(new.get(sink, sink) for sink in goal.sinks)) for goal in step.work]
    return step
