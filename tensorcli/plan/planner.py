"""Work through what is wanted, barrier by barrier, until it is all planned or the rest depends on values."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.budget import Budget
from tensorcli.core.sparse import Scattered
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.computed import effort_of, is_in_memory
from tensorcli.ir.entries import Listed, StoredEntries
from tensorcli.ir.graph import Map, Node, Reduce, Reshape, Source, View, walk
from tensorcli.ir.jobs import UNKNOWN, Answer, Chore, Compute, Directly, Goal, Job, Keep, OnBlocks, OnEntries, Write
from tensorcli.ir.later import Awaited, Later, awaited, changed, waited_for
from tensorcli.ir.operation import Operation
from tensorcli.ir.temporary import Temporary
from tensorcli.plan import sparse
from tensorcli.plan.draft import Draft, Known
from tensorcli.plan.passes import Passes, StartOver
from tensorcli.plan.steps import DirectStep, EntryPass, Step
from tensorcli.plan.survey import Survey

# Makes a sparse tensor whose entries are in row-major order, from one whose entries are not.
type OrderEntries = Callable[[Scattered], Later[list[Node]]]


MOST_NESTED_JOBS = 16
MOST_EFFORT = 4


class Plan(NamedTuple):
    steps: Sequence[Step]
    known: Known  # once the steps have run
    # The job of the last step, if nothing more can be planned without its outcome. Else all that was wanted.
    waits_for: Job[Any] | None
    result: Any


def plan(wanted: Any, budget: Budget, order_entries: OrderEntries, known: Known, assume: bool) -> Plan:
    """`wanted` holds jobs and other `Later`s, and any values that are to be read afterwards.

    With `assume`, a job that has a usual outcome is taken to have it. Such a plan is for showing, and cannot be run.
    """
    planner = Planner(wanted, budget, known, order_entries, assume)
    stack, result = [wanted], None
    while stack:
        try:
            result = planner.settled(stack[-1])
            stack.pop()
        except _TooDeep as deep:
            stack.append(deep.args[0])
        except _Waiting as waiting:
            return Plan(planner.steps, planner.known(), waiting.args[0], None)
    return Plan(planner.steps, planner.known(), None, result)


class _TooDeep(Exception):
    """Jobs that wait for jobs would use up Python's stack. This one is to be planned first, from the top."""


class _Waiting(Exception):
    """For a job's outcome. All that was planned is in the draft, so the next plan finds its way back here."""


class Planner(Draft):
    def __init__(self, wanted: Any, budget: Budget, known: Known, order_entries: OrderEntries, assume: bool) -> None:
        super().__init__(wanted, budget, known)
        self._order_entries, self._assume = order_entries, assume
        self.ready: Collection[Node] = ()
        self._depth = 0  # of the jobs being planned, each for the one before

    # Jobs, and what waits for them

    def settled(self, thing: Any) -> Any:
        """The same, with its outcome in the place of each `Later`."""
        for later in walk(waited_for(thing), self._waits_for):
            if isinstance(later, Job) and later not in self.outcomes:
                outcome = self._do(later)
            elif later not in self.outcomes:
                outcome = later.function(*self._with_outcomes(later.operands))
            else:
                outcome = self.outcomes[later]
            self.outcomes[later] = outcome  # first, so that the call is not made again if its outcome has to wait
            self.outcomes[later] = self.settled(outcome) if waited_for(outcome) else outcome
        return self._with_outcomes(thing)

    def _waits_for(self, later: Later[Any]) -> list[Later[Any]]:
        return [] if later in self.outcomes else waited_for(later.operands)

    def _with_outcomes(self, thing: Any) -> Any:
        return changed(thing, lambda part: self.outcomes[part] if isinstance(part, Later) else part)

    def _do(self, job: Job[Any]) -> Any:
        if self._depth >= MOST_NESTED_JOBS:
            raise _TooDeep(job)
        self._depth += 1
        try:
            while True:
                with suppress(StartOver):
                    return self._attempt(job)
        finally:
            self._depth -= 1

    def _attempt(self, job: Job[Any]) -> Any:
        match job:
            case Write():
                return self._write(job)
            case Compute():
                return self._compute(job)
        self._prepare(job.nodes)
        if isinstance(job, Keep):
            return self._keep(job)
        stored = self._settle_sparsity(job.nodes) if job.takes_entries else None
        work = (stored and job.on_entries(self, stored)) or job.on_blocks(self)
        made = self.take_unwritten()
        match work:
            case Answer():
                return work.outcome
            case Directly():
                self.add(DirectStep(job.reason, work), made)
            case OnEntries():
                assert stored
                self.add(EntryPass(job.reason, stored, work), made)
            case OnBlocks() if job.nodes[0].size:
                Passes(self).visit(job, work, made)
            case OnBlocks():
                nothing = Directly(partial(work.collect, iter(())))
                self.add(DirectStep(job.reason, nothing), made)
        outcome = work.usual if self._assume and work.outcome is UNKNOWN else work.outcome
        if outcome is UNKNOWN:
            raise _Waiting(job)
        return outcome

    def _write(self, job: Write) -> None:
        for related in self._related([goal for goal in job.goals if goal not in self.written]):
            self.focus[job] = related
            while pending := [goal for goal in related if goal not in self.written]:
                with suppress(StartOver):
                    self._round(pending, [], job.reason)

    def _related(self, goals: Sequence[Goal]) -> list[list[Goal]]:
        """Groups that share no input. Each round surveys all that is pending, which is too slow for thousands."""
        if len(goals) <= 8:
            return [list(goals)]
        inputs = [{self._origin(it) for it in walk([self.resolve(goal.node)], self.args_of)} - {None} for goal in goals]
        readers = Counter(each for own in inputs for each in own)
        alone = [all(readers[each] == 1 and not isinstance(each, Later) for each in own) for own in inputs]
        sharing = [goal for goal, is_alone in zip(goals, alone, strict=True) if not is_alone]
        return [sharing, *([goal] for goal in compress(goals, alone))]

    @staticmethod
    def _origin(node: Node) -> object:
        return node.tensor.stream or node if isinstance(node, Source) else getattr(node, "later", None)

    def _keep(self, job: Keep) -> list[Node]:
        if job.is_shared and all(
            isinstance(it := self.resolve(node), Source) and is_in_memory(it) for node in job.nodes
        ):
            return [*map(self.resolve, job.nodes)]
        self.outcomes[job] = []  # so that its own nodes do not count as being read again
        try:
            copies = Passes(self).keep(job.nodes, job.reason, job.is_large, is_job=True)
        finally:
            del self.outcomes[job]
        for node, copy in zip(job.nodes, copies, strict=True) if job.is_shared else ():
            self.replace(self.resolve(node), copy)  # so that no other job makes a second one
        return copies

    def _compute(self, job: Compute) -> Later[list[Array]]:
        """Its results take memory only once they are written."""
        results = [Temporary("", node.shape, node.dtype, in_memory=True) for node in job.nodes]
        write = Write((Goal(node, (result,)) for node, result in zip(job.nodes, results, strict=True)), job.reason)
        return Later(lambda _: Chore("", job.decides, Directly(partial(_arrays, results))), write)

    # Barriers

    def _prepare(self, nodes: Sequence[Node]) -> None:
        """Plan the steps that `nodes` wait for."""
        self.let_go()
        while self.waiting(nodes):
            with suppress(StartOver):
                self._round([], nodes, "")

    def _round(self, pending: Sequence[Goal], wanted: Sequence[Node], reason: str) -> None:
        """Lower one barrier, or plan one pass, toward the `pending` goals and the `wanted` nodes."""
        self.let_go()
        survey = self.waiting([*(goal.node for goal in pending), *wanted])
        if not survey or not any(self._lower(barrier, survey) for barrier in survey.barriers):
            Passes(self).toward(pending, wanted, reason)

    def _lower(self, barrier: Node, survey: Survey) -> bool:
        """Replace a barrier that takes more than a plain pass. Gives whether it is one."""
        match barrier:
            case Awaited():
                self.replace(barrier, self.settled(barrier.later)[barrier.index])
            case Reshape() if stored := self._settle_sparsity(barrier.args):
                self.replace(barrier, Source(Listed(stored, barrier.shape)))
            case Reshape():
                copy = Keep("to give it another shape", barrier.args)
                later = Later(lambda nodes: [graph.reshape(nodes[0], barrier.shape)], copy)
                self.replace(barrier, awaited(later, [barrier])[0])
            case Source(tensor=Scattered() as tensor):
                self.replace(barrier, awaited(self._order_entries(tensor), [barrier])[0])
            case Operation() if barrier.nests and (laborious := self._laborious(barrier.args)):
                (copy_of_it,) = Passes(self).keep([laborious], "to compute once what many blocks need", is_job=True)
                self.replace(laborious, copy_of_it)
            case Operation() if not isinstance(barrier, Reduce) or survey.is_sparse_reduction(barrier):
                for arg in barrier.args if barrier.reads_entries else ():
                    self._settle_sparsity([arg])
                self.ready = survey.barriers
                if (lowered := barrier.lower(self)) is None:
                    self.choose(dense=[barrier])
                    return True
                nodes = awaited(lowered, barrier.parts) if isinstance(lowered, Later) else lowered
                for part, node in zip(barrier.parts, nodes, strict=True):
                    self.replace(part, node)
            case _:
                return False
        return True

    def _laborious(self, args: Sequence[Node]) -> Node | None:
        """The first node on the way to an argument that already goes through the inputs several times."""
        for node in map(self.resolve, args):
            if effort_of(source.tensor for source in self.sources([node])) > MOST_EFFORT:
                inner = self._laborious(node.args) if isinstance(node, Map | View) else None
                return inner or (node if node not in self.survey([node]).sparse else None)
        return None

    # Sparsity

    def _settle_sparsity(self, nodes: Sequence[Node]) -> StoredEntries | None:
        """Compute the scalars that sparse nodes take, and sort the entries of the views that reorder them."""
        while True:
            self._prepare(nodes)
            if not (unsettled := sparse.unsettled(self, nodes)):
                return self.entries(nodes)
            for node, settled in unsettled:
                self.replace(node, settled)

    def entries(self, nodes: Sequence[Node]) -> StoredEntries | None:
        return sparse.entries(self, nodes)


def _arrays(results: Sequence[Temporary], workspace: Workspace) -> list[Array]:
    return [it.array if it.size else np.empty(it.shape, it.dtype) for it in results]
