"""The stored entries of nodes that are slices and element-wise functions of one sparse tensor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.budget import Budget
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import DType
from tensorcli.core.entries import Entries
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Region, Shape, shape_of, whole
from tensorcli.core.sparse import Portion, Scattered, Sparse, row_interval
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir.graph import ArgsOf, Map, Node, Source, View, args_as_written, walk
from tensorcli.ir.schedule import Schedule
from tensorcli.kernels.elementwise import ElementError

# What a task takes for each entry, or empty row: positions, columns and values, a few times over.
ENTRY_BYTES = 64


class _Given(Tensor):
    """Stands for values that are handed to a schedule, however many they are."""

    def __init__(self, dtype: DType) -> None:
        self.shape, self.dtype = (1 << 62,), dtype

    def read(self, region: Region) -> Array:
        raise AssertionError("these values are given, not read")


class Functions:
    """Element-wise nodes of one base, rebuilt to run on a list of its values. All else that they take is constant."""

    def __init__(self, base: Node, nodes: Sequence[Node], args_of: ArgsOf = args_as_written) -> None:
        self.shape, self.is_identity = base.shape, all(node is base for node in nodes)
        values = Source(_Given(base.dtype))
        flat: dict[Node, Node] = {base: values}
        for node in walk(nodes, lambda node: () if node is base else args_of(node)):
            if isinstance(node, Map) and node is not base:
                args = tuple(flat[arg] for arg in args_of(node))
                shape = values.shape if node.shape == base.shape else ()
                flat[node] = Map(node.kernel, args, shape, node.dtype, node.options, node.located)
            flat.setdefault(node, node)
        self._schedule = Schedule([flat[node] for node in nodes])

    def of(self, values: Array) -> list[Array]:
        region = whole(values.shape)
        return self._schedule.run(CPU, region, region, dict.fromkeys(self._schedule.reads, values))

    def of_entries(self, entries: Entries) -> list[Array]:
        try:
            return self.of(entries.values)
        except ElementError as error:
            position = entries.positions(self.shape[-1])[error.position[0]]
            error.position = [int(at) for at in np.unravel_index(position, self.shape)]
            raise


class StoredEntries(NamedTuple):
    """How to get them: read `rows` of `tensor`, take the entries through `crops`, and apply `functions`."""

    tensor: Sparse
    rows: range
    crops: tuple[Callable[[Entries], Entries], ...]
    functions: Functions
    fills: list[Array]  # each node's value where nothing is stored, as an array of one

    @property
    def keeps_zeros(self) -> bool:
        return not self.fills[0]

    def visited[Result](self, budget: Budget, visit: Callable[[Entries, list[Array]], Result]) -> Pass[Result]:
        """Cutting the rows into tasks reads their pointers, so this is for a step that is running."""
        tensor = self.tensor
        portions = list(tensor.portions(self.rows, budget.task_entries)) if tensor.size else []
        loads = (max(portion.entries, len(portion.rows) * tensor.lists_empty_rows) for portion in portions)
        task_bytes = ENTRY_BYTES * max(loads, default=0)
        budget.require(task_bytes, f"one row of {tensor.name}")
        return Pass(partial(_visit_portion, self, visit), portions, len(portions), task_bytes)

    def flat(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        """The row-major positions and the values."""
        return workspace.run(self.visited(workspace.budget, partial(flat_entries, self.functions.shape[-1])))

    def of_rows(self, rows: range, cols: range | None = None) -> Entries:
        """As `Sparse.entries`. It has no crops, which would number the rows anew."""
        entries = self.tensor.entries(rows, cols)
        return entries._replace(values=self.values_of(entries))

    def values_of(self, entries: Entries) -> Array:
        return entries.values if self.functions.is_identity else self.functions.of_entries(entries)[0]

    def cropped(self, view: View) -> StoredEntries:
        """Those in a view's region, in their old order."""
        shape, region = view.args[0].shape, tuple(axis if axis.step > 0 else axis[::-1] for axis in view.region)
        crop: Callable[[Entries], Entries] = partial(_cropped, self.functions, shape, region)
        rows = self.rows if self.crops else row_interval(shape, region)
        return self._replace(rows=rows, crops=(*self.crops, crop), functions=Functions(view, [view]))


class Listed(Scattered):
    """The entries of a node, to be stored so that any of its rows can be read. They may get another `shape`."""

    def __init__(self, stored: StoredEntries, shape: Shape) -> None:
        super().__init__(stored.tensor.name, shape, stored.fills[0].dtype, stored.tensor.stored)
        self._entries, self.fill = stored, stored.fills[0][0]

    def parts(self) -> Iterable[Tensor]:
        return (self._entries.tensor,)

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        return self._entries.flat(workspace)


def flat_entries(width: int, entries: Entries, blocks: list[Array]) -> tuple[Array, Array]:
    return entries.positions(width), blocks[0]


def _visit_portion[Result](
    stored: StoredEntries, visit: Callable[[Entries, list[Array]], Result], portion: Portion
) -> Result:
    entries = stored.tensor.entries_in(portion)
    for crop in stored.crops:
        entries = crop(entries)
    return visit(entries, stored.functions.of_entries(entries))


def _cropped(functions: Functions, shape: Shape, region: Region, entries: Entries) -> Entries:
    """Only the entries that are kept may fail, so the functions see the others as little as the user does."""
    if functions.is_identity:
        return entries.cropped(shape, region, shape_of(region))
    kept = entries._replace(values=np.arange(len(entries.cols))).cropped(shape, region, shape_of(region))
    keep = np.zeros(len(entries.cols), bool)
    keep[kept.values] = True
    return kept._replace(values=functions.of_entries(entries.filtered(keep))[0])
