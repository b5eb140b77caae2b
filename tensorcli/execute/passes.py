"""Turn a planned pass over a grid into tasks: each reads its tiles, computes their blocks, and visits them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from tensorcli.core.arrays import Array
from tensorcli.core.budget import Budget
from tensorcli.core.device import CPU, Device
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Grid, Region, Shape
from tensorcli.ir.jobs import Blocks, OnBlocks, unchanged
from tensorcli.ir.schedule import Schedule
from tensorcli.plan.steps import BlockPass

type Task = list[tuple[Region, dict[int, Array]]]  # tiles, each with what was read for it from pipes


def tasks_of(step: BlockPass, work: OnBlocks, budget: Budget) -> Pass[Any]:
    schedule, batch = step.schedule, step.batch(budget)
    piped = [slot for slot, (tensor, _) in schedule.reads.items() if tensor.stream]
    chunked = [slot for slot, (tensor, _) in schedule.reads.items() if tensor.chunks]

    def tasks() -> Iterator[Task]:
        tiles = iter(step.grid)
        while task := [(tile, {slot: schedule.read(slot, tile) for slot in piped}) for tile in islice(tiles, batch)]:
            yield task

    only_copies = work.on_device is unchanged and not schedule.computes
    device = budget.device if schedule.runs_on(budget.device) and not only_copies else CPU
    kernel = partial(_run_task, device, schedule, step.blocking.block, chunked, work.on_device, work.visit)
    return Pass(kernel, tasks(), *step.tasks(budget))


def _run_task(
    device: Device,
    schedule: Schedule,
    block: Shape,
    chunked: list[int],
    on_device: Callable[..., Any],
    visit: Callable[[Blocks], Any],
    task: Task,
) -> Any:
    def compute(region: Region, tile: Region, held: dict[int, Array], device: Device) -> Any:
        return on_device(device.xp, region, *schedule.run(device, region, tile, held))

    def blocks() -> Blocks:
        for tile, piped in task:
            held = piped | {slot: schedule.read(slot, tile) for slot in chunked}
            for region in Grid(tile, block):
                yield region, device.compute(partial(compute, region, tile, held))

    return visit(blocks())
