"""Convert between CSR's one tall matrix and Paddle's members."""

from functools import partial
from math import prod

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import Region, Shape
from tensorcli.core.sparse import INDEX_STEP, Csr, Member, make_random_access
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.ir import graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Directly, Job, Keep, Work
from tensorcli.ir.later import Later
from tensorcli.ir.operation import Planning
from tensorcli.ir.temporary import Temporary
from tensorcli.ir.value import Value, typed
from tensorcli.ops.csr.functions import require_rank
from tensorcli.ops.elementwise import missing


def members_of(csr: Csr) -> dict[str, Value]:
    """Paddle's members: the row pointers start again at 0 in each matrix of a batch."""
    pointers, cols, values = (member.tensor for member in csr.members)
    nodes: list[Node] = [Source(_Restarting(pointers, csr.shape)), graph.cast(Source(cols), INT64), Source(values)]
    return dict(zip(("crows", "cols", "values"), map(typed, nodes), strict=True))


class _Restarting(Tensor):
    def __init__(self, pointers: Tensor, shape: Shape) -> None:
        self._pointers, self._rows = pointers, shape[-2]
        self.shape, self.dtype = (prod(shape[:-2]) * (self._rows + 1),), INT64

    def read(self, region: Region) -> Array:
        batch, row = divmod(np.arange(region[0].start, region[0].stop, region[0].step), self._rows + 1)
        places = batch * self._rows + row
        pointers = self._pointers.read((range(places[0], places[-1] + 1),))[places - places[0]].astype(INT64)
        if not self._rows:
            return pointers
        bases = self._pointers.read((range(batch[0] * self._rows, batch[-1] * self._rows + 1, self._rows),))
        return pointers - bases[batch - batch[0]]


def from_members(shape: Shape, crows: Value, cols: Value, values: Value) -> Later[Value]:
    """Paddle's flat members, or PyTorch's with a row for each matrix."""
    batch, _, _ = (1, *require_rank(shape, "--shape"))[-3:]
    given = {"crows": crows, "cols": cols, "values": values}
    for name, value in given.items():
        if len(value.shape) != 1 and (len(value.shape), *value.shape[:1]) != (2, batch):
            raise Error(
                f"{name} has shape {value.shape}; it must be flat, or have one row for each of {batch} matrices"
            )
    flat = [graph.reshape(missing.as_written(value).checked(), (value.node.size,)) for value in given.values()]
    stored = [[node] if isinstance(node, Source) else Keep("to store a member", [node]) for node in flat]
    width = cols.shape[1] if len(cols.shape) == 2 and batch > 1 else None
    return Later(lambda *members: _JoinMembers(shape, [nodes[0] for nodes in members], width), *stored)


class _JoinMembers(Job[Value]):
    reason = "to make the row pointers run through the batch"

    def __init__(self, shape: Shape, members: list[Node], width: int | None) -> None:
        """`width` is the number of entries in each matrix, if the members' shapes say."""
        super().__init__()
        self._shape, self._width, self.operands = shape, width, tuple(members)
        self._members = [*map(Member, ("crows", "cols", "values"), map(graph.tensor_of, members), strict=True)]

    def on_blocks(self, plan: Planning) -> Work:
        crows, cols, values = self._members
        crows.require_vector(integers=True, length=prod(self._shape[:-2]) * (self._shape[-2] + 1))
        pointers = plan.temporary((prod(self._shape[:-1]) + 1,), INT64)
        result = typed(Source(Csr("the members", self._shape, Member("crows", pointers), cols, values)))
        return Directly(partial(self._write, pointers), [crows.tensor], outcome=result)

    def _write(self, pointers: Temporary, workspace: Workspace) -> None:
        make_random_access(self._members)
        (crows, cols, _), (batch, rows, _), total = self._members, (1, *self._shape)[-3:], 0
        for matrix in range(batch):
            start, last = matrix * (rows + 1), 0
            if first := crows.read(start, start + 1)[0]:
                raise Error(f"crows[{start}] is {first}, and must be 0 as each matrix starts again")
            for row in range(0, rows, INDEX_STEP):
                piece = crows.pointers(start + row, start + min(rows, row + INDEX_STEP) + 1, cols.tensor.size - total)
                places = range(matrix * rows + row, matrix * rows + row + len(piece) - 1)
                pointers.write((places,), np.add(piece[:-1], total, dtype=INT64))
                last = int(piece[-1])
            if self._width not in (None, last):
                raise Error(f"crows[{start + rows}] is {last}, but each row of cols has {self._width} entries")
            total += last
        pointers.write((range(batch * rows, batch * rows + 1),), np.array([total]))
