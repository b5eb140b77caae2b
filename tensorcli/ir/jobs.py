"""A job is what one step of a plan is to do with the elements of some nodes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.entries import Entries
from tensorcli.core.regions import Axes, Region, Shape
from tensorcli.core.tensor import Sink, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node, Reduce
from tensorcli.ir.later import Later, awaited
from tensorcli.ir.operation import Planning

type Blocks = Iterator[tuple[Region, Any]]

# The outcome of work that has to run before that is known.
UNKNOWN: Any = object()


class Traversal(NamedTuple):
    """How a pass must go through its grid, beyond what its nodes need."""

    ordered: bool = False  # row-major slabs, in order
    result_bytes: int = 0  # handed back to the main thread for each element
    reduced: Axes = ()  # blocks should be deep along these axes, and follow each other along them
    state_bytes: int = 0  # handed back for each task, however much it reads


def unchanged(xp: Namespace, region: Region, *blocks: Array) -> tuple[Array, ...]:
    return blocks


def without_regions(blocks: Blocks) -> list[Any]:
    return [computed for _, computed in blocks]


def run_through(results: Iterator[Any], workspace: Workspace) -> None:
    deque(results, maxlen=0)


class OnBlocks(NamedTuple):
    """A pass over the grid: `on_device` for each block, `visit` for each task, and `collect` on the calling thread.

    `on_device` gets the namespace, a region and the nodes' blocks. `visit` gets each region with what that gave.
    """

    visit: Callable[[Blocks], Any]
    # Takes the tasks' results in order, and gives the job's outcome.
    collect: Callable[[Iterator[Any], Workspace], Any] = run_through
    on_device: Callable[..., Any] = unchanged
    traversal: Traversal = Traversal()
    span: Shape = ()  # a block is a multiple of this
    run: Shape = ()  # and this long, if it can be
    outcome: Any = UNKNOWN  # if it does not depend on the values, so that planning can go on
    usual: Any = UNKNOWN  # what an explanation may take it to be


class OnEntries(NamedTuple):
    """A pass over stored entries. A task's `visit` gets some, and each node's values there."""

    visit: Callable[[Entries, list[Array]], Any]
    collect: Callable[[Iterator[Any], Workspace], Any]
    outcome: Any = UNKNOWN
    usual: Any = UNKNOWN


class Directly(NamedTuple):
    """Work that is not a pass over nodes."""

    work: Callable[[Workspace], Any]
    reads: Sequence[Tensor] = ()
    outcome: Any = UNKNOWN
    usual: Any = UNKNOWN


class Answer(NamedTuple):
    """No work at all."""

    outcome: Any


type Work = OnBlocks | OnEntries | Directly | Answer


class Job[Outcome](Later[Outcome]):
    """A `Later` whose outcome comes from a step, and not from a function.

    Its nodes have one shape. The planner readies them, and then asks for its work: on entries first, if it can.
    """

    reason: str  # for a plan to say: "to ..."; nothing, if it is too small to mention
    decides = ""  # what the rest of a plan waits for, if there is more to plan
    takes_entries = False

    def __init__(self, *nodes: Node) -> None:
        self.nodes, self.operands = nodes, nodes

    def on_blocks(self, plan: Planning) -> Work:
        raise NotImplementedError

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work | None:
        """None if it needs every element after all."""
        raise NotImplementedError


class Chore[Outcome](Job[Outcome]):
    """A job that is one function of the workspace."""

    def __init__(self, reason: str, decides: str, work: Directly) -> None:
        super().__init__()
        self.reason, self.decides, self._work, self.operands = reason, decides, work, tuple(work.reads)

    def on_blocks(self, plan: Planning) -> Work:
        return self._work


class SparseOrNot(Job[StoredEntries | None]):
    """A node's stored entries, if it is sparse and zero elsewhere."""

    takes_entries = True

    def on_blocks(self, plan: Planning) -> Work:
        return Answer(None)

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work:
        return Answer(stored if stored.keeps_zeros else None)


# The planner does the jobs below itself. Their nodes may have any shapes, and share as few passes as they can.


class Goal(NamedTuple):
    """A node to write to `sinks` or, without any, to keep for later passes."""

    node: Node
    sinks: tuple[Sink, ...] = ()
    label: str = ""  # of the output

    @property
    def folds(self) -> bool:
        return isinstance(self.node, Reduce)

    @property
    def visited(self) -> Node:
        """The node whose blocks the pass goes through."""
        return self.node.args[0] if self.folds else self.node


class Write(Job[None]):
    def __init__(self, goals: Iterable[Goal], reason: str = "to write the result") -> None:
        super().__init__()
        self.reason = reason
        self.goals = [goal for goal in goals if goal.node.size]


class Keep(Job[list[Node]]):
    """Gives nodes that read row-major copies. Large ones serve every reader, unless their owner will change them."""

    def __init__(self, reason: str, nodes: Iterable[Node], is_large: bool = False, is_changed: bool = False) -> None:
        super().__init__(*nodes)
        self.reason, self.is_large, self.is_shared = reason, is_large, is_large and not is_changed


def kept(reason: str, nodes: Sequence[Node], is_large: bool = False) -> list[Node]:
    return awaited(Keep(reason, nodes, is_large), nodes)


class Compute(Job[list[Array]]):
    """Gives small results, as arrays."""

    def __init__(self, reason: str, nodes: Iterable[Node], decides: str = "") -> None:
        super().__init__(*nodes)
        self.reason, self.decides = reason, decides
