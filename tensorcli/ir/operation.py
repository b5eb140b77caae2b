"""What an operation fills in, and what it may ask of the planner while it does. Neither reads a value."""

from collections.abc import Collection, Sequence
from typing import Protocol

from tensorcli.core.budget import Budget
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Tensor
from tensorcli.ir.entries import StoredEntries
from tensorcli.ir.graph import Call, Node
from tensorcli.ir.later import Eventually
from tensorcli.ir.needs import Needs
from tensorcli.ir.schedule import Schedule
from tensorcli.ir.temporary import Temporary


class Planning(Protocol):
    @property
    def budget(self) -> Budget: ...

    def resolve(self, node: Node) -> Node:
        """What stands for a node, after the steps so far."""

    def replace(self, node: Node, by: Node) -> None: ...

    @property
    def ready(self) -> Collection[Node]:
        """The barriers whose arguments are ready too, and which might share a pass with the one at hand."""

    def needs(self, node: Node) -> Needs:
        """Of a node that one pass can compute."""

    def entries(self, nodes: Sequence[Node]) -> StoredEntries | None:
        """None unless the nodes have one sparse base, and can be computed where it stores nothing."""

    def is_piped(self, tensor: Tensor) -> bool:
        """Whether it can be read only once."""

    def evaluator(self, node: Node, block: Shape | None = None) -> Schedule:
        """A way to compute any region of a node that one pass can compute, in any order."""

    def has_large_room(self, nbytes: int) -> bool: ...

    def temporary(self, shape: Shape, dtype: DType, is_large: bool = False) -> Temporary:
        """For the job that is being planned to write."""


class Operation(Call):
    """A call that cannot always be computed inside a block."""

    # Whether lowering asks for the `entries` of its arguments, each alone.
    reads_entries = False
    # Whether what it becomes computes its arguments anew for each read.
    nests = False

    def lower(self, plan: Planning) -> Eventually[list[Node]] | None:
        """Simpler nodes that stand for its parts. Its arguments are ready. A reduction that gives None is folded."""
        raise NotImplementedError
