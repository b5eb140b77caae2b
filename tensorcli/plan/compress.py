"""Keep the elements where a mask is true: the one step whose result has no known length."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial

from tensorcli.core.dtypes import DType, index_for
from tensorcli.core.regions import Region, Shape, flat_start
from tensorcli.core.sparse import Entries
from tensorcli.core.tensor import Array, Namespace
from tensorcli.core.workspace import Spool
from tensorcli.kernels.nonzero import flat_positions, picked
from tensorcli.plan import sparse
from tensorcli.plan.graph import Node, Source
from tensorcli.plan.needs import Demands
from tensorcli.plan.planner import Planner
from tensorcli.plan.sweep import Visit, without_regions


def compress(planner: Planner, mask: Node, columns: Sequence[Node | None], limit: int | None = None) -> list[Node]:
    """The elements of each column where `mask` is true, in row-major order. None stands for their flat positions."""
    index = index_for(mask.size)
    spools = [Spool(planner.workspace, column.dtype if column else index) for column in columns]
    nodes, wants_positions = [mask, *filter(None, columns)], [column is None for column in columns]
    form = sparse.form_of(planner, nodes)
    if form and not form.fills[0]:
        picking = form.run(partial(_pick_entries, mask.shape[-1], wants_positions))
    else:
        demands = Demands(ordered=True, result_bytes=sum(spool.dtype.itemsize for spool in spools))
        picking = planner.sweep(
            nodes, Visit(without_regions, partial(_pick, mask.shape, index, wants_positions)), demands
        )
    with closing(picking) as results:
        for pieces in (pieces for task in results for pieces in task):
            room = None if limit is None else limit - spools[0].length
            for spool, piece in zip(spools, pieces, strict=True):
                spool.append(piece[:room])
            if spools[0].length == limit:
                break
    return [Source(spool.tensor()) for spool in spools]


def _pick(
    shape: Shape, index: DType, wants_positions: list[bool], xp: Namespace, region: Region, *blocks: Array
) -> list[Array]:
    mask, *values = blocks
    positions, origin = flat_positions(xp, mask), flat_start(region, shape)
    return [
        positions.astype(index) + origin if wanted else picked(xp, values.pop(0), positions)
        for wanted in wants_positions
    ]


def _pick_entries(width: int, wants_positions: list[bool], entries: Entries, blocks: list[Array]) -> list[list[Array]]:
    mask, *values = blocks
    return [[(entries.positions(width) if wanted else values.pop(0))[mask] for wanted in wants_positions]]
