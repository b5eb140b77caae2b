"""Lane kernels on lanes that no block can hold: too long, or lying across the storage order."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcli.core.dtypes import INT64, index_for
from tensorcli.core.raw import RawFile
from tensorcli.core.regions import Grid, Region, as_index, replaced, single_lanes, slab, whole
from tensorcli.core.tensor import Array, InMemory, Namespace
from tensorcli.kernels import sorting
from tensorcli.kernels.elementwise import is_nonzero
from tensorcli.plan import graph, merge
from tensorcli.plan.graph import Lanes, Node, Source
from tensorcli.plan.needs import Demands, run_shape
from tensorcli.plan.schedule import along_lanes
from tensorcli.plan.survey import Survey
from tensorcli.plan.sweep import Blocks, Visit

if TYPE_CHECKING:
    from tensorcli.plan.planner import Planner

# The kernels that can run on a lane in pieces.
SPLITTABLE = (sorting.sort, sorting.unsort, sorting.accumulate)


def rework(planner: Planner, call: Lanes, survey: Survey) -> list[Node]:
    """Nodes that stand for the parts of `call`, after whatever passes that takes."""
    workspace, args, options = planner.workspace, planner.args_of(call), dict[str, Any](call.options)
    if call.kernel is sorting.accumulate:
        return [_accumulate(planner, call, options["name"])]
    if call.kernel is sorting.sort:
        needs = survey.needs[args[0]]
        across = np.prod(replaced(needs.run, [call.axis], 1)) * max(needs.weight, 8)
        segment = int(min(max(64 * call.length, 2 * workspace.block_bytes // across), workspace.tile_bytes // across))
        if 8 * call.length <= segment < args[0].shape[call.axis]:
            return _top(planner, call, segment, options["descending"], options["indices"])[-len(call.dtypes) :]
    # The rest is done on lanes that lie along the last axis, and the result is turned back.
    order = [*(axis for axis in range(len(call.shape)) if axis != call.axis), call.axis]
    args = [graph.transpose(arg, order) for arg in args]
    survey = planner.prepare(args)
    if any(survey.needs[planner.resolve(arg)].costly or _lies_across(planner, survey, arg) for arg in args):
        args = planner.keep(args)
    longest_lane = max(node.shape[-1] * node.dtype.itemsize for node in (*args, graph.transpose(call.parts[-1], order)))
    if call.kernel not in SPLITTABLE or longest_lane <= workspace.lane_bytes:
        if not all(isinstance(arg, Source) and not arg.tensor.chunks for arg in args):
            args = planner.keep(args)
        parts = graph.lanes(call.kernel, args, len(order) - 1, call.length, call.dtypes, **options)
        planner.fused.add(parts[0].args[0])
        parts = parts if call.axis == len(order) - 1 else planner.keep(parts)
    elif call.kernel is sorting.sort:
        parts = sort_in_runs(planner, args[0], None, options["descending"], options["indices"])
        parts = [*map(graph.cast, parts[-len(call.dtypes) :], call.dtypes, strict=True)]
        parts = [graph.along(part, len(order) - 1, range(call.length)) for part in parts]
    else:
        parts = [_scatter(planner, args, call.length) or _unsort(planner, args[0], args[1], call.length)]
    return [graph.untranspose(part, order) for part in parts]


def _lies_across(planner: Planner, survey: Survey, node: Node) -> bool:
    needs = survey.needs[planner.resolve(node)]
    return any(length > 1 for length in needs.run[:-1] + needs.chunk[:-1])


def _sorted_runs(
    planner: Planner,
    keys: Node,
    payload: Node | None,
    axis: int,
    run: int,
    kept: int,
    descending: bool,
    indices: bool,
) -> list[Node]:
    """Sort each `run` elements along `axis` and keep the first `kept`, with their `payload` or else their indices."""
    full_runs, rest = divmod(keys.shape[axis], run)
    shape = replaced(keys.shape, [axis], full_runs * kept + min(rest, kept))
    dtypes = [keys.dtype, payload.dtype if payload else index_for(keys.shape[axis])][: 1 + indices]
    stores = [planner.workspace.store(shape, dtype) for dtype in dtypes]
    visit = Visit(
        partial(_write_runs, stores, axis, run, kept), partial(_sort_runs, axis, run, kept, descending, indices)
    )
    least = replaced((1,) * len(shape), [axis], min(run, keys.shape[axis]))
    for _ in planner.sweep([keys, payload] if payload else [keys], visit, Demands(), least):
        pass
    return [Source(store) for store in stores]


def _sort_runs(
    axis: int, run: int, kept: int, descending: bool, indices: bool, xp: Namespace, region: Region, *blocks: Array
) -> list[list[Array]]:
    runs = []
    for offset in range(0, len(region[axis]), run):
        keys, *payload = (block[(*[slice(None)] * axis, slice(offset, offset + run))] for block in blocks)
        kernel = partial(sorting.sort, descending=descending, length=min(kept, keys.shape[axis]), indices=indices)
        values, *order = along_lanes(kernel, axis, xp, keys)
        carried = [xp.take_along_axis(payload[0], at, axis) if payload else at + region[axis][offset] for at in order]
        runs.append([values, *carried])
    return runs


def _write_runs(stores: Sequence[InMemory | RawFile], axis: int, run: int, kept: int, blocks: Blocks) -> None:
    for region, runs in blocks:
        for number, parts in enumerate(runs, region[axis].start // run):
            places = range(number * kept, number * kept + parts[0].shape[axis])
            for store, part in zip(stores, parts, strict=True):
                store.write((*region[:axis], places, *region[axis + 1 :]), part.astype(store.dtype, copy=False))


def _top(planner: Planner, call: Lanes, segment: int, descending: bool, indices: bool) -> list[Node]:
    """The first few of a long lane are among the first few of its segments."""
    axis, count, results = call.axis, call.length, [call.args[0].dtype, INT64][: 1 + indices]
    values, *origins = _sorted_runs(planner, call.args[0], None, axis, segment, count, descending, indices)
    origins = [graph.cast(node, INT64) for node in origins]
    best, *order = graph.lanes(sorting.sort, [values], axis, count, results, descending=descending, indices=indices)
    return [best, *graph.lanes(sorting.take, [*origins, *order], axis, count, [INT64])] if indices else [best]


def sort_in_runs(planner: Planner, keys: Node, payload: Node | None, descending: bool, indices: bool) -> list[Node]:
    """An external sort along the last axis: sorted runs, merged as they are read."""
    workspace, length = planner.workspace, keys.shape[-1]
    weight = max(keys.dtype.itemsize, payload.dtype.itemsize if payload else 4, 8 * indices)
    run = merge.run_length(workspace, length, weight)
    runs = _sorted_runs(planner, keys, payload, len(keys.shape) - 1, run, run, descending, indices)
    span = run
    while span < length:
        fan_in = merge.fan_in(workspace, length, span, run, weight)
        merged = merge.Merge([*map(graph.tensor_of, runs)], span, fan_in, run, descending)
        runs, span = [Source(part) for part in merged.parts], span * fan_in
        if span < length:
            runs = planner.keep(runs)
    return runs


def _scatter(planner: Planner, args: Sequence[Node], length: int) -> Node | None:
    """Put each value straight in its place. None if that takes too much memory, or if an index repeats."""
    workspace, values = planner.workspace, args[0]
    shape = replaced(values.shape, [len(values.shape) - 1], length)
    if not workspace.claim_large(prod(shape) * (values.dtype.itemsize + 1)):
        return None
    planner.spool_streams(args)
    # Only the places of zeros need marking. The others show by themselves, which saves a cache miss for each.
    lanes, zeros = np.zeros(shape, values.dtype), np.zeros(shape, bool)

    def place(blocks: Blocks) -> None:
        for region, (elements, indices) in blocks:
            sorting.check_range(int(indices.min()), int(indices.max()), length)
            for lane, local in zip(single_lanes(region), np.ndindex(indices.shape[:-1]), strict=True):
                at = tuple(axis.start for axis in lane)
                lanes[at][indices[local]] = elements[local]
                zeros[at][indices[local][~is_nonzero(np, elements[local])]] = True

    for _ in planner.sweep(args, Visit(place), Demands()):
        pass
    cuts = map(as_index, Grid(whole(shape), slab(shape, workspace.block_bytes // 4)))
    taken = sum(np.count_nonzero(is_nonzero(np, lanes[cut]) | zeros[cut]) for cut in cuts)
    return Source(InMemory(lanes)) if taken == values.size else None


def _unsort(planner: Planner, values: Node, indices: Node, length: int) -> Node:
    """Sort the values by their indices, and then spread them out in order."""
    store = planner.workspace.store(replaced(values.shape, [len(values.shape) - 1], length), values.dtype)
    step = max(1, planner.workspace.block_bytes // values.dtype.itemsize)
    by_index = sort_in_runs(planner, indices, values, descending=False, indices=True)
    written = 0  # in the current lane
    for blocks in planner.sweep(by_index, Visit(list), Demands(ordered=True, result_bytes=8 + values.dtype.itemsize)):
        for region, (positions, elements) in blocks:
            for lane, local in zip(single_lanes(region), np.ndindex(positions.shape[:-1]), strict=True):
                at, written = positions[local], written if region[-1].start else 0
                sorting.check_range(int(at[0]), int(at[-1]), length)
                sorting.check_distinct(np.append(written - 1, at))
                stop = length if region[-1].stop == values.shape[-1] else int(at[-1]) + 1
                for start in range(written, stop, step):
                    block = np.zeros(min(step, stop - start), values.dtype)
                    inside = slice(*np.searchsorted(at, [start, start + len(block)]))
                    block[at[inside] - start] = elements[local][inside]
                    store.write((*lane, range(start, start + len(block))), block.reshape(*[1] * len(lane), -1))
                written = stop
    return Source(store)


def _accumulate(planner: Planner, call: Lanes, name: str) -> Node:
    """Workers total their own blocks; what came before each block is then added in order."""
    axis = call.axis
    carried: dict[Region, Array] = {}
    store = planner.workspace.store(call.shape, call.dtype)
    kernel = partial(sorting.accumulate, length=0, **dict[str, Any](call.options))
    visit = Visit(list, partial(_running_totals, axis, kernel))
    demands = Demands(result_bytes=call.dtype.itemsize, reduced=(axis,))
    run = run_shape(planner.workspace, call.shape, call.dtype.itemsize)
    for blocks in planner.sweep(call.args, visit, demands, run=run):
        for region, totals in blocks:
            lanes = region[:axis] + region[axis + 1 :]
            if region[axis].start:
                totals = getattr(np, name)(carried.pop(lanes), totals)
            if region[axis].stop < call.length:
                carried[lanes] = totals.take([-1], axis)
            store.write(region, totals)
    return Source(store)


def _running_totals(axis: int, kernel: graph.Kernel, xp: Namespace, region: Region, block: Array) -> Array:
    return along_lanes(kernel, axis, xp, block)[0]
