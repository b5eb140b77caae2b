"""Find the way to the stored entries of sparse nodes, so that a job can work on those alone."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import INT64
from tensorcli.core.entries import Entries
from tensorcli.core.regions import Region, shape_of, whole
from tensorcli.core.sparse import Scattered, Sparse
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.entries import Functions, StoredEntries
from tensorcli.ir.graph import Constant, Map, Node, Source, View, walk
from tensorcli.ir.jobs import Chore, Directly
from tensorcli.ir.later import awaited
from tensorcli.kernels import elementwise
from tensorcli.kernels.elementwise import ElementError
from tensorcli.plan.draft import Draft
from tensorcli.plan.passes import Passes


def unsettled(draft: Draft, nodes: Sequence[Node]) -> list[tuple[Node, Node]]:
    """What stands between some ready nodes and their entries, each with what to put in its place."""
    if not (base := _base(draft, nodes)):
        return []
    if scalars := [node for node in _reached(draft, nodes, base) if not _is_settled(draft, node, base)]:
        copies = [*map(graph.tensor_of, Passes(draft).keep(scalars, "to find the numbers that a sparse tensor meets"))]
        fetching = Chore[list[Node]]("", "whether its zeros stay zeros", Directly(partial(_constants, copies), copies))
        return list(zip(scalars, awaited(fetching, scalars), strict=True))
    if isinstance(base, Map):
        from tensorcli.plan import combinations

        args = [arg for arg in draft.args_of(base) if arg.shape == base.shape and _base(draft, [arg])]
        inner = next(filter(None, (unsettled(draft, [arg]) for arg in args)), None)
        return inner or combinations.settled(draft, base, {arg: entries(draft, [arg]) for arg in args})
    if not isinstance(base, View):
        return []
    if inner := unsettled(draft, base.args):
        return inner
    stored = None if _keeps_order(base) else entries(draft, base.args)
    return [(base, Source(_Moved(stored.cropped(base), base)))] if stored else []


def entries(draft: Draft, nodes: Sequence[Node]) -> StoredEntries | None:
    """Of nodes with nothing `unsettled`."""
    if not (base := _base(draft, nodes)) or isinstance(base, Map):
        return None
    functions = Functions(base, [draft.resolve(node) for node in nodes], draft.args_of)
    if isinstance(base, View):
        if not (inner := entries(draft, base.args)):
            return None
        stored = inner.cropped(base)
    else:
        tensor = graph.tensor_of(base)
        assert isinstance(tensor, Sparse)
        fill = np.full(1, tensor.fill, tensor.dtype)
        stored = StoredEntries(tensor, range(prod(tensor.shape[:-1])), (), functions, [fill])
    try:
        return stored._replace(functions=functions, fills=functions.of(stored.fills[0]))
    except ElementError:
        return None


def _base(draft: Draft, nodes: Sequence[Node]) -> Node | None:
    bases = draft.survey(nodes).sparse
    own = {bases.get(draft.resolve(node)) for node in nodes}
    return base if len(own) == 1 and (base := own.pop()) and base.size else None


def _reached(draft: Draft, nodes: Sequence[Node], base: Node) -> list[Node]:
    """The functions of the base, and what else they take."""
    bases = draft.survey(nodes).sparse
    return list(
        walk(map(draft.resolve, nodes), lambda it: draft.args_of(it) if it is not base is bases.get(it) else ())
    )


def _is_settled(draft: Draft, node: Node, base: Node) -> bool:
    if isinstance(node, Map) and node.kernel is elementwise.broadcast and node.shape != base.shape:
        (node,) = draft.args_of(node)
    return isinstance(node, Constant) or node.shape == base.shape


def _constants(tensors: Sequence[Tensor], workspace: Workspace) -> list[Node]:
    arrays = (tensor.read(whole(tensor.shape)) for tensor in tensors)
    return [graph.broadcast(graph.constant(array.reshape(()), array.dtype), array.shape) for array in arrays]


def _keeps_order(view: View) -> bool:
    region = view.region
    kept = [axis for axis in view.axes if axis is not None and len(region[axis]) > 1]
    same_rows = view.shape[-1] == len(region[-1]) and (view.shape[-1] == 1 or view.axes[-1] == len(region) - 1)
    return all(axis.step > 0 for axis in region) and kept == sorted(kept) and same_rows


class _Moved(Scattered):
    """The entries of a view that changes their order."""

    def __init__(self, cropped: StoredEntries, view: View) -> None:
        super().__init__(cropped.tensor.name, view.shape, view.dtype, cropped.tensor.stored)
        self._cropped, self._region, self._axes, self.fill = cropped, view.region, view.axes, cropped.fills[0][0]

    def parts(self) -> Iterable[Tensor]:
        return (self._cropped.tensor,)

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        return workspace.run(self._cropped.visited(workspace.budget, partial(_moved, self._region, self._axes)))


def _moved(region: Region, axes: Sequence[int | None], entries: Entries, blocks: list[Array]) -> tuple[Array, Array]:
    shape = shape_of(region)
    coordinates = np.unravel_index(entries.positions(shape[-1]), shape)
    positions = np.zeros(len(entries.cols), INT64)
    for axis in axes:
        if axis is not None:
            along = coordinates[axis] if region[axis].step > 0 else shape[axis] - 1 - coordinates[axis]
            positions = positions * shape[axis] + along
    return positions, blocks[0]
