"""Running sums and products."""

from collections.abc import Iterator
from copy import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.regions import Region, replaced
from tensorcli.core.workspace import Workspace
from tensorcli.ir.graph import Kernel, Node, Source
from tensorcli.ir.jobs import Blocks, Job, OnBlocks, Traversal, Work
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.later import Eventually
from tensorcli.ir.needs import run_shape
from tensorcli.ir.operation import Planning
from tensorcli.ir.schedule import along_lanes
from tensorcli.ir.temporary import Temporary
from tensorcli.ir.value import Value, as_result
from tensorcli.ops.arguments import as_axis, as_flag
from tensorcli.ops.concat import concatenate
from tensorcli.ops.creation import full
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.reduce.reducing import accumulated, along_one_axis, widened_for


def running(name: str, skip_nan: bool, a: Any, axis: Any = None, dtype: Any = None) -> Value:
    over, axis = along_one_axis(widened_for(a, dtype), axis, skip_nan)
    totals = accumulated(
        over,
        name,
        lambda node, wide: Scan.of(_accumulate, [node], axis, over.count, [wide], name=name, dtype=wide)[0],
    )
    totals = totals if totals.is_integer else over.rounded(totals)
    return as_asked(replace(totals, missing=None if skip_nan else over.missing), dtype)


def cumulative(name: str, x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False) -> Value:
    value = as_result(x)
    if axis is None and len(value.shape) > 1:
        raise Error(f"shape {value.shape} has several axes, so axis= is needed")
    totals = running(name, False, value, axis, dtype)
    if not as_flag(include_initial, "include_initial"):
        return totals
    axis = as_axis(axis or 0, totals.shape)
    return concatenate((full(replaced(totals.shape, [axis], 1), int(name == "multiply"), totals.dtype), totals), axis)


def _accumulate(xp: Namespace, lanes: Array, *, name: str, dtype: DType, length: int) -> tuple[Array]:
    return (getattr(xp, name).accumulate(lanes, axis=1, dtype=dtype),)


class Scan(LaneOperation):
    def lower(self, plan: Planning) -> Eventually[list[Node]]:
        return RunningTotals(self)


class RunningTotals(Job[list[Node]]):
    """Workers total their own blocks; what came before each block is then added in order."""

    reason = "to carry running totals from block to block"

    def __init__(self, scan: Scan) -> None:
        super().__init__(*scan.args)
        self._scan, self._options = scan, dict[str, Any](scan.options)

    def on_blocks(self, plan: Planning) -> Work:
        scan = self._scan
        store = plan.temporary(scan.shape, scan.dtype)
        return OnBlocks(
            on_device=partial(_within_block, scan.axis, partial(_accumulate, length=scan.length, **self._options)),
            visit=list,
            collect=partial(self._carry, store),
            traversal=Traversal(result_bytes=scan.dtype.itemsize, reduced=(scan.axis,)),
            run=run_shape(plan.budget, scan.shape, scan.dtype.itemsize),
            outcome=[Source(store)],
        )

    def _carry(self, store: Temporary, tasks: Iterator[Blocks], workspace: Workspace) -> None:
        axis, carried = self._scan.axis, dict[Region, Array]()
        for region, totals in chain.from_iterable(tasks):
            lanes = region[:axis] + region[axis + 1 :]
            if region[axis].start:
                totals = getattr(np, self._options["name"])(carried.pop(lanes), totals)
            if region[axis].stop < self._scan.length:
                carried[lanes] = totals.take([-1], axis)
            store.write(region, totals)


def _within_block(axis: int, kernel: Kernel, xp: Namespace, region: Region, block: Array) -> Array:
    return along_lanes(kernel, axis, xp, block)[0]
