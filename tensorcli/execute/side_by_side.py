"""Small pieces of work that share nothing, as the tensors of a model do. Each is too short to fill the threads."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from tensorcli.core.budget import Budget
from tensorcli.core.device import CPU
from tensorcli.core.errors import Error
from tensorcli.core.passes import Pass
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.execute.threads import ThreadRunner
from tensorcli.ir.graph import Node
from tensorcli.ir.jobs import Goal
from tensorcli.ir.later import Later
from tensorcli.plan.draft import Draft, Known

MOST_ELEMENTS = 1 << 23
FEWEST = 4
# Arrays of float64 that one piece may hold at a time, each as large as its largest node.
ARRAYS = 6


def chosen[Wanted: Later[Any]](wanted: Sequence[Wanted], budget: Budget) -> dict[Wanted, int]:
    """Those that suit it, with their bytes. The threads have no say, so they cannot change a result."""
    if budget.shared or budget.waits_for_servers or budget.device is not CPU:
        return {}
    small = {it: nbytes for it in wanted if (nbytes := _bytes_for(it, budget)) and nbytes <= budget.memory // 8}
    # Only a few run ahead of the oldest, so neighbours should take about as long as each other.
    return dict(sorted(small.items(), key=lambda it: -it[1])) if len(small) >= FEWEST else {}


def _bytes_for(wanted: Later[Any], budget: Budget) -> int | None:
    largest = 1
    for thing in Draft(wanted, budget, Known()).reachable():
        is_piped = isinstance(thing, Tensor) and thing.stream
        if is_piped or (isinstance(thing, Goal) and not all(sink.travels for sink in thing.sinks)):
            return None
        largest = max(largest, thing.size) if isinstance(thing, Node | Tensor) else largest
    return 8 * ARRAYS * largest if largest <= MOST_ELEMENTS else None


def outcomes(pieces: dict[Any, int], workspace: Workspace, settle: Callable[[Workspace, Any], Any]) -> Generator[Any]:
    """In order, and with its `Error` for one that fails. Each has one thread, and the plan that it would have alone."""
    runner = ThreadRunner(budget := Budget(workspace.budget.memory), may_start_processes=False)

    def attempt(wanted: Later[Any]) -> Any:
        try:
            return settle(Workspace(budget, runner.run, workspace.scratch_folder), wanted)
        except Error as error:
            return error

    return workspace.run(Pass(attempt, pieces, len(pieces), max(pieces.values())))
