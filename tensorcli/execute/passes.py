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

    device = budget.device if budget.device is not CPU and _suits(budget.device, schedule, work) else CPU
    kernel = partial(_run_task, device, schedule, step.blocking.block, chunked, work.on_device, work.visit)
    return Pass(kernel, tasks(), *step.tasks(budget))


def _suits(device: Device, schedule: Schedule, work: OnBlocks) -> bool:
    if work.on_device is not unchanged:
        return device.offers("visit", schedule.dtypes) and schedule.runs_on(device)
    is_work = schedule.computes or any(tensor.gains_from_a_gpu for tensor, _ in schedule.reads.values())
    return is_work and schedule.runs_on(device)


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
        computed = schedule.run(device, region, tile, held)
        if device is not CPU and on_device is not unchanged:
            device.xp.doubt_subnormals(*computed)
        return on_device(device.xp, region, *computed)

    def blocks() -> Blocks:
        for tile, piped in task:
            held = piped | {slot: schedule.read(slot, tile) for slot in chunked}
            for region in Grid(tile, block):
                yield region, device.compute(partial(compute, region, tile, held), schedule)

    return visit(blocks())
