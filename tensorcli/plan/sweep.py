"""One pass over a grid: read each tile, run the schedule on its blocks, and hand them to a `Visit`."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from math import prod
from typing import Any, NamedTuple

from tensorcli.core.device import CPU, Device
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Grid, Region, Shape, whole
from tensorcli.core.tensor import Array, Namespace
from tensorcli.core.workspace import Workspace
from tensorcli.plan.needs import Blocking, Demands, Needs
from tensorcli.plan.schedule import Schedule

type Blocks = Iterator[tuple[Region, Any]]
type Task = list[tuple[Region, dict[int, Array]]]  # tiles, each with what was read for it from pipes

# Arrays that a kernel makes besides its result. Sorting with indices is the hungriest.
KERNEL_ARRAYS = 3


def _unchanged(xp: Namespace, region: Region, *blocks: Array) -> tuple[Array, ...]:
    return blocks


def without_regions(blocks: Blocks) -> list[Any]:
    return [computed for _, computed in blocks]


class Visit[Result](NamedTuple):
    """What a task does with its blocks. `on_host` gets each one's region, with what `on_device` made of it."""

    on_host: Callable[[Blocks], Result]
    on_device: Callable[..., Any] = _unchanged


def make_pass[Result](
    workspace: Workspace,
    schedule: Schedule,
    shape: Shape,
    needs: Needs,
    demands: Demands,
    blocking: Blocking,
    visit: Visit[Result],
) -> Pass[Result]:
    block, tile = blocking
    order = () if demands.ordered else tuple(sorted(range(len(shape)), key=lambda axis: axis in demands.reduced))
    grid = Grid(whole(shape), tile, order)
    piped = [slot for slot, (tensor, _) in schedule.reads.items() if tensor.stream]
    chunked = [slot for slot, (tensor, _) in schedule.reads.items() if tensor.chunks]
    tile_bytes = prod(tile) * needs.weight
    batch = max(1, min(len(grid) // 32, int(workspace.tile_bytes // tile_bytes)))
    if piped or demands.result_bytes:
        batch = 1

    def tasks() -> Iterator[Task]:
        tiles = iter(grid)
        while task := [(tile, {slot: schedule.read(slot, tile) for slot in piped}) for tile in islice(tiles, batch)]:
            yield task

    decoding = prod(tile) * needs.chunk_weight * len(chunked) + 2 * needs.largest_chunk
    computing = prod(block) * needs.weight * (min(schedule.most_live, 2 + len(schedule.reads)) + KERNEL_ARRAYS)
    waiting = 2 * (prod(tile) * demands.result_bytes + tile_bytes * len(piped))
    workspace.require(decoding, "decoding one chunk")
    workspace.require(computing, "one lane")
    only_copies = visit.on_device is _unchanged and not schedule.computes
    device = workspace.device if schedule.runs_on(workspace.device) and not only_copies else CPU
    kernel = partial(_run_task, device, schedule, block, chunked, visit)
    return Pass(kernel, tasks(), -(-len(grid) // batch), int(decoding + computing + waiting))


def _run_task[Result](
    device: Device, schedule: Schedule, block: Shape, chunked: list[int], visit: Visit[Result], task: Task
) -> Result:
    def compute(region: Region, tile: Region, held: dict[int, Array], device: Device) -> Any:
        return visit.on_device(device.xp, region, *schedule.run(device, region, tile, held))

    def blocks() -> Blocks:
        for tile, piped in task:
            held = piped | {slot: schedule.read(slot, tile) for slot in chunked}
            for region in Grid(tile, block):
                yield region, device.compute(partial(compute, region, tile, held))

    return visit.on_host(blocks())


def spool_unless_in_order(schedule: Schedule, shape: Shape, tile: Shape) -> None:
    """Copy to scratch each pipe that row-major tiles would not read once, from front to back."""
    cut_axes = [axis for axis in range(len(shape)) if tile[axis] < shape[axis]]
    readers = Counter(tensor.stream for tensor, _ in schedule.reads.values())
    for tensor, window in schedule.reads.values():
        if stream := tensor.stream:
            slowest_first = [window[axis] for axis in tensor.order or () if len(window[axis][1]) > 1]
            leading = [axis for axis, positions in slowest_first[: len(cut_axes)] if positions.step > 0]
            if readers[stream] > 1 or leading != cut_axes:
                stream.spool()
