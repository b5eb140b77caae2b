"""Plan, run the steps, and plan again from what they found, until all that is wanted is there."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, overload

from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.execute.passes import tasks_of
from tensorcli.execute.writing import work_for
from tensorcli.ir.jobs import Goal, Write
from tensorcli.ir.later import Eventually, Later, waited_for
from tensorcli.plan.draft import Draft, Known
from tensorcli.plan.planner import OrderEntries, plan
from tensorcli.plan.steps import BlockPass, BufferPipe, DirectStep, EntryPass, Step

if TYPE_CHECKING:
    from tensorcli.execute.reuse import Reuse


class Unexplained(Exception):
    """An explanation has come to its end: what follows would need the outcome of a step."""


class Computation:
    """What one call of `settle` computes is there for the next, if that still wants it."""

    def __init__(self, workspace: Workspace, order_entries: OrderEntries, only_explains: bool = False) -> None:
        self._workspace, self._order_entries, self._only_explains = workspace, order_entries, only_explains
        self._known = Known()
        self._explained: list[dict[str, Any]] = []
        self._depends_on: dict[str, None] = {}  # why the explanation stops, as an ordered set

    @overload
    def settle[Outcome](self, wanted: Later[Outcome], read_afterwards: Any = ()) -> Outcome: ...
    @overload
    def settle[Outcome](self, wanted: list[Eventually[Outcome]], read_afterwards: Any = ()) -> list[Outcome]: ...
    @overload
    def settle[Outcome](self, wanted: Eventually[Outcome], read_afterwards: Any = ()) -> Outcome: ...
    def settle(self, wanted: Any, read_afterwards: Any = ()) -> Any:
        """`wanted`, with its outcome in the place of each `Later` in it. Its values may be read afterwards too."""
        if not waited_for(wanted):
            return wanted
        budget, known, self._known = self._workspace.budget, self._known, Known()
        while True:
            planned, known, job, result = plan(
                (wanted, read_afterwards), budget, self._order_entries, known, self._only_explains
            )
            steps, planned, outcome = deque(planned), (), None
            while steps:  # a step that has run is let go, and with it the temporaries that only it read
                if self._only_explains:
                    self._explain(steps.popleft())
                else:
                    outcome = execute(steps.popleft(), self._workspace)
            if not job:
                self._known = known
                return result[0]
            if self._only_explains:
                self._depends_on |= {job.decides: None} if job.decides else {}
                raise Unexplained
            known = known._replace(outcomes={**known.outcomes, job: outcome})

    def side_by_side[Wanted: Later[Any]](self, wanted: Sequence[Wanted]) -> Generator[tuple[Wanted, Any]]:
        """Each of the small ones, with its outcome or its `Error`. The others are the caller's to settle."""
        from tensorcli.execute import side_by_side

        def settle(workspace: Workspace, piece: Wanted) -> Any:
            return Computation(workspace, self._order_entries).settle(piece)

        if (pieces := side_by_side.chosen(wanted, self._workspace.budget)) and self._only_explains:
            yield from ((piece, self.settle(piece)) for piece in pieces)
        elif pieces:
            with closing(side_by_side.outcomes(pieces, self._workspace, settle)) as outcomes:
                yield from zip(pieces, outcomes, strict=True)

    def reads_a_pipe(self, wanted: Any) -> bool:
        reached = Draft(wanted, self._workspace.budget, Known()).reachable()
        return any(isinstance(thing, Tensor) and thing.stream for thing in reached)

    def write(self, goals: list[Goal], reuse: Reuse) -> None:
        """As settling a `Write` does, by the plan of an earlier run if there is one."""

        def planned() -> Sequence[Step] | None:
            found = plan((Write(goals), ()), self._workspace.budget, self._order_entries, Known(), False)
            return None if found.waits_for else found.steps

        is_first = self._known == Known() and not self._only_explains
        if is_first and (steps := reuse.steps(goals, planned)) is not None:
            for step in steps:
                execute(step, self._workspace)
        else:
            self.settle(Write(goals))

    def explanation(self) -> dict[str, Any]:
        budget = self._workspace.budget
        return {
            "passes": self._explained,
            "depends_on": [*self._depends_on],
            "memory": budget.memory,
            "threads": budget.threads,
        }

    def _explain(self, step: Step) -> None:
        """Arithmetic on the small results of a pass is shown as the end of that pass."""
        if not step.reason:
            return
        budget = self._workspace.budget
        described, last = step.described(budget), self._explained[-1] if self._explained else None
        if last and step.is_afterthought(budget):
            last["writes"] += described["writes"]
            last["memory"] = max(last["memory"], described["memory"])
        else:
            self._explained.append(described)


def execute(step: Step, workspace: Workspace) -> Any:
    """Run one step, and give its outcome."""
    for temporary in step.temporaries:
        temporary.allocate(workspace)
    match step:
        case BufferPipe():
            return step.stream.buffer()
        case DirectStep():
            return step.work.work(workspace)
        case EntryPass():
            collect, tasks = step.work.collect, step.stored.visited(workspace.budget, step.work.visit)
        case BlockPass():
            work = work_for(step.work)
            collect, tasks = work.collect, tasks_of(step, work, workspace.budget)
    with closing(workspace.run(tasks)) as results:
        return collect(results, workspace)
