"""A plan in the making: the steps so far, what they will have made, and what is still needed after them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from tensorcli.core.budget import Budget
from tensorcli.core.dtypes import DType
from tensorcli.core.files import Stream
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Tensor
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Node, Source, walk
from tensorcli.ir.jobs import Goal, Write
from tensorcli.ir.later import Awaited, Later, contents, waited_for
from tensorcli.ir.needs import Needs
from tensorcli.ir.schedule import Schedule
from tensorcli.ir.temporary import Temporary
from tensorcli.ir.value import Value
from tensorcli.plan.steps import BufferPipe, Step
from tensorcli.plan.survey import Choices, Survey


class Known(NamedTuple):
    """What earlier steps have settled. A plan starts from one of these, and gives the next."""

    replacements: Mapping[Node, Node] = {}  # the nodes that stand for what has been computed or lowered
    outcomes: Mapping[Later[Any], Any] = {}
    written: frozenset[Goal] = frozenset()
    buffered: frozenset[Stream] = frozenset()
    choices: Choices = Choices()
    temporaries: int = 0  # how many have been named


class Draft:
    def __init__(self, wanted: Any, budget: Budget, known: Known) -> None:
        self.budget, self.steps = budget, list[Step]()
        self.outcomes, self.written = dict(known.outcomes), set(known.written)
        self.in_hand: list[Any] = [wanted]  # all that is still to be computed can be reached from these
        self.focus: dict[Write, Sequence[Goal]] = {}  # the goals being planned, of a job that has unrelated others
        self._replacements, self._buffered = dict(known.replacements), set(known.buffered)
        self._choices, self._named = known.choices, known.temporaries
        self._surveyed: Survey | None = None  # the latest, while it holds
        self._held = {it for it in self.reachable() if isinstance(it, Temporary)} if known.temporaries else set()
        self._unwritten: list[Temporary] = []
        self._looked_at = 0, len(self._replacements), self._named  # how far planning was when `let_go` last looked

    def known(self) -> Known:
        """Without what nothing needs any more, so that its memory and scratch are let go."""
        self.focus.clear()
        self._surveyed = None  # it refers back to this, and a cycle would keep files open
        needed = set(self.reachable()) if self._replacements or self.outcomes else set()
        return Known(
            {node: new for node, new in self._replacements.items() if node in needed},
            {later: outcome for later, outcome in self.outcomes.items() if later in needed},
            frozenset(goal for job in needed if isinstance(job, Write) for goal in job.goals if goal in self.written),
            frozenset(self._buffered),
            Choices(*(nodes & needed for nodes in self._choices)),
            self._named,
        )

    # The graph, as it stands after the steps so far

    def resolve(self, node: Node) -> Node:
        while node in self._replacements:
            node = self._replacements[node]
        return node

    def args_of(self, node: Node) -> list[Node]:
        return [self.resolve(arg) for arg in node.args] if node.size else []

    def replace(self, node: Node, new: Node) -> None:
        if new is not node:
            self._replacements[node], self._surveyed = new, None

    def choose(self, dense: Iterable[Node] = (), apart: Iterable[Node] = ()) -> None:
        self._choices, self._surveyed = (
            Choices(self._choices.dense.union(dense), self._choices.apart.union(apart)),
            None,
        )

    def survey(self, nodes: Iterable[Node]) -> Survey:
        """If all the nodes are ready it may be an earlier one, whose barriers are then not theirs."""
        roots = [*map(self.resolve, nodes)]
        if not self._surveyed or not all(root in self._surveyed.needs for root in roots):
            self._surveyed = Survey(self.budget, roots, self.args_of, self._choices)
        return self._surveyed

    def waiting(self, nodes: Sequence[Node]) -> Survey | None:
        """A survey with the barriers before some nodes, if there are any."""
        survey = self.survey(nodes)
        return None if all(self.resolve(node) in survey.needs for node in nodes) else survey

    def needs(self, node: Node) -> Needs:
        return self.survey([node]).needs[self.resolve(node)]

    def sources(self, nodes: Iterable[Node]) -> list[Source]:
        return [node for node in walk(map(self.resolve, nodes), self.args_of) if isinstance(node, Source)]

    # What is still needed

    def reachable(self, done: Collection[Any] = (), surely: bool = False) -> Iterator[Any]:
        """The jobs, nodes and tensors that may yet be computed or read, once `done` are."""

        def needed_by(thing: Any) -> Iterable[Any]:
            if surely and isinstance(thing, Later) and thing.reads_seldom and thing not in self.outcomes:
                return waited_for(thing.operands)
            return () if thing in done else _within(self._needed_by(thing))

        return walk(_within(self.in_hand), needed_by)

    def _needed_by(self, thing: Any) -> Any:
        match thing:
            case Node() if thing in self._replacements:
                return self._replacements[thing]
            case Source():
                return thing.tensor
            case Awaited():
                return thing.later
            case Node():
                return thing.args if thing.size else ()
            case Tensor():
                return [*thing.parts()]
            case Goal():
                return thing.node, thing.sinks
            case _ if thing in self.outcomes:
                return self.outcomes[thing]
            case Write():
                return [goal for goal in self.focus.get(thing, thing.goals) if goal not in self.written]
        return thing.operands

    def read_again(self, now: Iterable[Source], done: Collection[Any], surely: bool) -> list[Source]:
        """Those whose tensor, or whose pipe, is read once more after `done`."""
        if not (now := list(now)):
            return []
        tensors = [thing for thing in self.reachable(set(done), surely) if isinstance(thing, Tensor)]
        later = {*tensors, *filter(None, (tensor.stream for tensor in tensors))}
        return [source for source in now if source.tensor in later or source.tensor.stream in later]

    # Pipes

    def is_piped(self, tensor: Tensor) -> bool:
        return bool(tensor.stream) and tensor.stream not in self._buffered

    def buffer(self, tensors: Iterable[Tensor], reason: str) -> None:
        for tensor in tensors:
            if (stream := tensor.stream) and stream not in self._buffered:
                self._buffered.add(stream)
                self.add(BufferPipe(reason, stream, tensor))

    def evaluator(self, node: Node, block: Shape | None = None) -> Schedule:
        self.buffer(
            (source.tensor for source in self.sources([node])), "to read a pipe or a deflated member in any order"
        )
        return Schedule([self.resolve(node)], self.args_of, block=block)

    # Temporaries

    def let_go(self) -> None:
        """Give back the room of the temporaries that nothing needs any more, and forget what they stood for."""
        if self._held and self._looked_at != (state := (len(self.steps), len(self._replacements), self._named)):
            self._looked_at = state
            needed = set(self.reachable())
            if gone := self._held - needed:
                self._held -= gone
                self._replacements = {old: new for old, new in self._replacements.items() if old in needed}
                self.outcomes = {later: it for later, it in self.outcomes.items() if later in needed}
                self._surveyed = None

    def has_room(self, nbytes: int) -> bool:
        """Whether a result of this size may stay in memory."""
        return nbytes + self._bytes_held(is_large=False) <= self.budget.spare_bytes

    def has_large_room(self, nbytes: int) -> bool:
        return nbytes + self._bytes_held(is_large=True) <= self.budget.large_bytes

    def _bytes_held(self, is_large: bool) -> int:
        return sum(it.nbytes for it in self._held if it.in_memory and it.is_large == is_large)

    def temporary(self, shape: Shape, dtype: DType, is_large: bool = False) -> Temporary:
        self._named += 1
        in_memory = is_large or self.has_room(prod(shape) * dtype.itemsize)
        temporary = Temporary(f"temporary {self._named}", shape, dtype, in_memory, is_large)
        self._held.add(temporary)
        self._unwritten.append(temporary)
        return temporary

    def take_unwritten(self) -> list[Temporary]:
        """The temporaries made since this was last asked."""
        made, self._unwritten = self._unwritten, []
        return made

    def add(self, step: Step, first_writes: Sequence[Temporary] = ()) -> None:
        step.temporaries, step.held = first_writes, tuple(self._held)
        self.steps.append(step)


def _within(things: Any) -> Iterator[Any]:
    for thing in contents(things):
        if isinstance(thing, Value):
            yield from thing.nodes
        elif isinstance(thing, StoredEntries):
            yield thing.tensor
        elif isinstance(thing, Node | Later | Tensor | Goal):
            yield thing
