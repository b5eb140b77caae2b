"""Work on the stored entries alone, where a node is slices and element-wise functions of one sparse tensor."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorcli.core.dtypes import INT64, DType
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Shape, shape_of, whole
from tensorcli.core.sparse import Coo, Entries, Portion, Sparse, row_interval
from tensorcli.core.tensor import Array
from tensorcli.core.workspace import Spool, Workspace
from tensorcli.kernels.elementwise import ElementError
from tensorcli.plan import graph
from tensorcli.plan.graph import Constant, Map, Node, Source, View, walk
from tensorcli.plan.long_lanes import sort_in_runs

if TYPE_CHECKING:
    from tensorcli.plan.planner import Planner

# What a task takes for each entry, or empty row: positions, columns and values, a few times over.
ENTRY_BYTES = 64


def task_entries(workspace: Workspace) -> int:
    return max(1, workspace.tile_bytes // 16)


class Functions(NamedTuple):
    """Element-wise nodes over one base, to be computed on its values alone."""

    base: Node
    steps: list[tuple[Map, list[Node]]]
    scalars: dict[Node, Array]
    results: Sequence[Node]

    def of(self, values: Array) -> list[Array]:
        blocks = {**self.scalars, self.base: values}
        for node, args in self.steps:
            located = {"region": whole(values.shape)} if node.located else {}
            blocks[node] = node.kernel(np, *(blocks[arg] for arg in args), **dict(node.options), **located)
        return [blocks[node] for node in self.results]

    def of_entries(self, entries: Entries) -> list[Array]:
        try:
            return self.of(entries.values)
        except ElementError as error:
            shape = self.base.shape
            error.position = [
                int(at) for at in np.unravel_index(entries.positions(shape[-1])[error.position[0]], shape)
            ]
            raise


class Form(NamedTuple):
    """How to get the entries of some nodes: read `rows` of `stored`, take them through `steps`, apply `functions`."""

    workspace: Workspace
    stored: Sparse
    rows: range
    steps: tuple[Callable[[Entries], Entries], ...]
    functions: Functions
    fills: list[Array]  # each node's value where nothing is stored, as an array of one

    def run[Result](self, visit: Callable[[Entries, list[Array]], Result]) -> Generator[Result]:
        entries, stored = task_entries(self.workspace), self.stored
        portions = list(stored.portions(self.rows, entries)) if stored.size else []
        loads = (max(portion.entries, len(portion.rows) * stored.lists_empty_rows) for portion in portions)
        task_bytes = ENTRY_BYTES * max(loads, default=0)
        self.workspace.require(task_bytes, f"one row of {stored.name}")
        kernel = partial(_visit_portion, stored, self.steps, self.functions, visit)
        return self.workspace.runner.run(Pass(kernel, portions, len(portions), task_bytes))


def _visit_portion[Result](
    stored: Sparse,
    steps: Sequence[Callable[[Entries], Entries]],
    functions: Functions,
    visit: Callable[[Entries, list[Array]], Result],
    portion: Portion,
) -> Result:
    entries = stored.entries_in(portion)
    for step in steps:
        entries = step(entries)
    return visit(entries, functions.of_entries(entries))


def with_values(entries: Entries, blocks: list[Array]) -> Entries:
    return entries._replace(values=blocks[0])


def form_of(planner: Planner, nodes: Sequence[Node]) -> Form | None:
    """None unless the nodes have one sparse base, and can be computed where it stores nothing."""
    if not planner.survey(nodes).sparse:
        return None
    bases = planner.prepare(nodes).sparse
    nodes = [planner.resolve(node) for node in nodes]
    if len({bases.get(node) for node in nodes}) > 1 or not (base := bases.get(nodes[0])) or not base.size:
        return None
    reached = list(
        walk(nodes, lambda node: planner.args_of(node) if node is not base and bases.get(node) is base else ())
    )
    steps = [(node, planner.args_of(node)) for node in reached if isinstance(node, Map) and bases.get(node) is base]
    scalars = {node: _scalar(planner, node) for node in reached if bases.get(node) is not base}
    functions = Functions(base, steps, scalars, nodes)
    if isinstance(base, View):
        if not (inner := form_of(planner, base.args)):
            return None
        form = _viewed(planner, inner, base)
    else:
        assert isinstance(base, Source) and isinstance(base.tensor, Sparse)
        form = _whole(planner.workspace, base.tensor, functions)
    try:
        return form._replace(functions=functions, fills=functions.of(form.fills[0]))
    except ElementError:
        return None


def _whole(workspace: Workspace, tensor: Sparse, functions: Functions) -> Form:
    return Form(
        workspace, tensor, range(prod(tensor.shape[:-1])), (), functions, [np.full(1, tensor.fill, tensor.dtype)]
    )


def _scalar(planner: Planner, node: Node) -> Array:
    if isinstance(node, Constant):
        return node.value
    planner.spool_streams([node])  # a form may be asked for again, and other scalars may read the same pipe
    return planner.compute([node])[0].reshape(())


def _viewed(planner: Planner, form: Form, view: View) -> Form:
    """Crop the entries. If the view also changes their order, sort them into a new tensor."""
    shape, region = view.args[0].shape, tuple(axis if axis.step > 0 else axis[::-1] for axis in view.region)
    crop = partial(_cropped, form.functions, shape, region)
    rows = form.rows if form.steps else row_interval(shape, region)
    form = form._replace(rows=rows, steps=(*form.steps, crop), functions=Functions(view, [], {}, [view]))
    kept = [axis for axis in view.axes if axis is not None and len(region[axis]) > 1]
    same_rows = view.shape[-1] == len(region[-1]) and (view.shape[-1] == 1 or view.axes[-1] == len(shape) - 1)
    if region == view.region and kept == sorted(kept) and same_rows:
        return form
    pieces = form.run(partial(_moved, view))
    tensor = ordered(planner, form.stored.name, view.shape, view.dtype, pieces, form.fills[0][0])
    planner.replace(view, Source(tensor))
    return _whole(planner.workspace, tensor, form.functions)


def _cropped(functions: Functions, shape: Shape, region: tuple[range, ...], entries: Entries) -> Entries:
    """Only the entries that are kept may fail, so the functions see the others as little as the user does."""
    if not functions.steps:
        return entries.cropped(shape, region, shape_of(region))
    kept = entries._replace(values=np.arange(len(entries.cols))).cropped(shape, region, shape_of(region))
    keep = np.zeros(len(entries.cols), bool)
    keep[kept.values] = True
    return with_values(kept, functions.of_entries(entries.filtered(keep)))


def _moved(view: View, entries: Entries, blocks: list[Array]) -> tuple[Array, Array]:
    shape = shape_of(view.region)
    coordinates = np.unravel_index(entries.positions(shape[-1]), shape)
    positions = np.zeros(len(entries.cols), INT64)
    for axis in view.axes:
        if axis is not None:
            along = coordinates[axis] if view.region[axis].step > 0 else shape[axis] - 1 - coordinates[axis]
            positions = positions * shape[axis] + along
    return positions, blocks[0]


def ordered(
    planner: Planner, name: str, shape: Shape, dtype: DType, pieces: Iterable[tuple[Array, Array]], fill: Array = 0
) -> Coo:
    """Sort positions and their values, in scratch if they are many."""
    spools = Spool(planner.workspace, INT64), Spool(planner.workspace, dtype)
    last, is_sorted = -1, True
    for positions, values in pieces:
        if len(positions):
            is_sorted, last = (
                is_sorted and last <= positions[0] and (positions[1:] >= positions[:-1]).all(),
                positions[-1],
            )
            spools[0].append(positions)
            spools[1].append(values)
    nodes: list[Node] = [Source(spool.tensor()) for spool in spools]
    if not is_sorted:
        nodes = planner.keep(sort_in_runs(planner, nodes[0], nodes[1], descending=False, indices=True))
    return Coo(name, shape, graph.tensor_of(nodes[0]), graph.tensor_of(nodes[1]), fill)


def flat_entries(form: Form) -> Iterator[tuple[Array, Array]]:
    """The row-major positions and the values of a form's entries."""
    return form.run(partial(_flat, form.functions.base.shape[-1]))


def _flat(width: int, entries: Entries, blocks: list[Array]) -> tuple[Array, Array]:
    return entries.positions(width), blocks[0]
