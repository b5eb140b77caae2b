"""The external sort: runs that are sorted one by one, and merged as they are read."""

from collections.abc import Sequence
from functools import partial

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.budget import Budget
from tensorcli.core.dtypes import INT64, index_for
from tensorcli.core.regions import Region, replaced
from tensorcli.core.sparse import Coo, Scattered
from tensorcli.core.workspace import Spool, Workspace
from tensorcli.ir import graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Blocks, Chore, Directly, Job, Keep, OnBlocks, Work
from tensorcli.ir.later import Later, awaited
from tensorcli.ir.operation import Planning
from tensorcli.ir.schedule import along_lanes
from tensorcli.ir.temporary import Temporary
from tensorcli.ops.sort import merge
from tensorcli.ops.sort.kernels import sort_block


class SortRuns(Job[list[Node]]):
    """Sort each `run` elements along `axis` and keep the first `kept`, with their `payload` or else their indices."""

    def __init__(
        self, keys: Node, payload: Node | None, axis: int, run: int, kept: int, descending: bool, indices: bool
    ) -> None:
        super().__init__(*filter(None, [keys, payload]))
        self.reason = f"to sort runs of {run:,}" + (f" and keep the first {kept:,} of each" if kept < run else "")
        full_runs, rest = divmod(keys.shape[axis], run)
        shape = replaced(keys.shape, [axis], full_runs * kept + min(rest, kept))
        types = [keys.dtype, payload.dtype if payload else index_for(keys.shape[axis])][: 1 + indices]
        self.like = [graph.zeros(shape, dtype) for dtype in types]
        self._cut, self._order = (axis, run, kept), (descending, indices)

    def on_blocks(self, plan: Planning) -> Work:
        (axis, run, _), shape = self._cut, self.nodes[0].shape
        stores = [plan.temporary(node.shape, node.dtype) for node in self.like]
        return OnBlocks(
            partial(_write_runs, stores, *self._cut),
            on_device=partial(_sort_runs, *self._cut, *self._order),
            span=replaced((1,) * len(shape), [axis], min(run, shape[axis])),
            outcome=[*map(Source, stores)],
        )


def _sort_runs(
    axis: int, run: int, kept: int, descending: bool, indices: bool, xp: Namespace, region: Region, *blocks: Array
) -> list[list[Array]]:
    runs = []
    for offset in range(0, len(region[axis]), run):
        keys, *payload = (block[(*[slice(None)] * axis, slice(offset, offset + run))] for block in blocks)
        kernel = partial(sort_block, descending=descending, length=min(kept, keys.shape[axis]), indices=indices)
        values, *order = along_lanes(kernel, axis, xp, keys)
        carried = [xp.take_along_axis(payload[0], at, axis) if payload else at + region[axis][offset] for at in order]
        runs.append([values, *carried])
    return runs


def _write_runs(stores: Sequence[Temporary], axis: int, run: int, kept: int, blocks: Blocks) -> None:
    for region, runs in blocks:
        for number, parts in enumerate(runs, region[axis].start // run):
            places = range(number * kept, number * kept + parts[0].shape[axis])
            for store, part in zip(stores, parts, strict=True):
                store.write((*region[:axis], places, *region[axis + 1 :]), part.astype(store.dtype, copy=False))


def sorted_in_runs(budget: Budget, keys: Node, payload: Node | None, descending: bool, indices: bool) -> list[Node]:
    """Along the last axis: the keys and, if asked, their payload or their indices."""
    length, weight = keys.shape[-1], max(keys.dtype.itemsize, payload.dtype.itemsize if payload else 4, 8 * indices)
    span = run = merge.run_length(budget, length, weight)
    job = SortRuns(keys, payload, len(keys.shape) - 1, run, run, descending, indices)
    runs: Later[list[Node]] = job
    while span < length:
        fan_in = merge.fan_in(budget, length, span, run, weight)
        runs, span = Later(_merged, runs, span, fan_in, run, descending), span * fan_in
        if span < length:
            runs = Later(Keep, f"to merge runs, {fan_in} at a time", runs)
    return awaited(runs, job.like)


def _merged(runs: list[Node], span: int, fan_in: int, step: int, descending: bool) -> list[Node]:
    return [Source(part) for part in merge.Merge([*map(graph.tensor_of, runs)], span, fan_in, step, descending).parts]


def ordered_entries(tensor: Scattered) -> Later[list[Node]]:
    """A tensor with the same entries in row-major order."""

    def listed(workspace: Workspace) -> Later[list[Node]]:
        spools, last, is_sorted = (Spool(workspace, INT64), Spool(workspace, tensor.dtype)), -1, True
        for positions, values in tensor.pieces(workspace):
            if len(positions):
                is_sorted = is_sorted and last <= positions[0] and (positions[1:] >= positions[:-1]).all()
                last = positions[-1]
                spools[0].append(positions)
                spools[1].append(values)
        positions, values = (Source(spool.tensor()) for spool in spools)
        if is_sorted:
            return Later(as_tensor, [positions, values])
        in_order = sorted_in_runs(workspace.budget, positions, values, descending=False, indices=True)
        return Later(as_tensor, Keep("to put the entries in row order", in_order))

    def as_tensor(nodes: list[Node]) -> list[Node]:
        return [Source(Coo(name, shape, graph.tensor_of(nodes[0]), graph.tensor_of(nodes[1]), fill))]

    name, shape, fill = tensor.name, tensor.shape, tensor.fill
    return Chore("to list the entries", "whether they are in row order", Directly(listed, [tensor]))
