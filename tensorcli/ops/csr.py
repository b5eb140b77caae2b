"""Pack, resize and unpack CSR, and convert between its one tall matrix and Paddle's members."""

from collections.abc import Iterator
from math import prod

import numpy as np

from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import Error
from tensorcli.core.regions import Region, Shape, checked_shape, whole
from tensorcli.core.sparse import INDEX_STEP, Csr, Entries, Member
from tensorcli.core.tensor import Array, Tensor
from tensorcli.expr.missing import as_written
from tensorcli.expr.value import Value, typed
from tensorcli.plan import graph, sparse
from tensorcli.plan.graph import Constant, Map, Node, Source
from tensorcli.plan.join import join
from tensorcli.plan.pack import entries_of, most_entries, pack
from tensorcli.plan.planner import Planner


def require_rank(shape: Shape, what: str) -> Shape:
    if len(shape) not in (2, 3):
        raise Error(f"{what} has rank {len(shape)}, shape {shape}; CSR holds a matrix (rank 2) or a batch (rank 3)")
    return checked_shape(shape)


def packed(planner: Planner, value: Value, keep_zeros: bool = False) -> Csr:
    require_rank(value.shape, "the input")
    node = as_written(value).checked()
    if isinstance(node, Source) and isinstance(node.tensor, Csr) and node.tensor.canonical:
        return node.tensor
    pieces = entries_of(planner, node, keep_zeros, then=lambda entries: entries)
    return pack(planner.workspace, value.shape, node.dtype, pieces, most_entries(planner, node))


def stays_sparse(planner: Planner, value: Value) -> bool:
    """Whether a result keeps the zeros of a sparse input, and has a rank that CSR can hold."""
    node = value.settled().node
    if len(value.shape) not in (2, 3):
        return False
    if not graph.is_sparse(node):
        return not _sample(node)
    return not node.size or bool((form := sparse.form_of(planner, [node])) and not form.fills[0])


def _sample(root: Node) -> Array:
    """A node's value where its sparse inputs are zero and the others one. It only chooses the format."""
    samples: dict[Node, Array] = {}
    for node in graph.walk([root], graph.full_size_args):
        args = [
            arg.value if isinstance(arg, Constant) else samples.get(arg, np.ones(1, arg.dtype)) for arg in node.args
        ]
        if isinstance(node, Map) and not node.located:
            samples[node] = node.kernel(np, *args, **dict(node.options))
        else:
            samples[node] = args[0] if args else np.full(1, not isinstance(node, Source), node.dtype)
    return samples[root]


def resized(planner: Planner, value: Value, shape: Shape) -> tuple[Csr, int]:
    """The tensor cropped or padded to `shape`, and how many entries that dropped."""
    old = (1, *require_rank(value.shape, "the input"))[-3:]
    new = (1, *require_rank(shape, "--shape"))[-3:]
    seen, node = 0, as_written(value).checked()

    def crop(entries: Entries) -> tuple[Entries, int]:
        return entries.cropped(old, whole(new), new), len(entries.cols)

    def cropped() -> Iterator[Entries]:
        nonlocal seen
        for entries, count in entries_of(planner, node, keep_zeros=True, then=crop):
            seen += count
            yield entries

    result = pack(planner.workspace, shape, node.dtype, cropped(), most_entries(planner, node))
    return result, seen - result.stored


def padded(planner: Planner, csr: Csr, length: int) -> Csr:
    """The same tensor, with its columns and values `length` long."""
    if length < csr.stored:
        raise Error(f"--nnz {length} is less than the {csr.stored:,} entries that are kept")
    pointers, *others = csr.members
    zeros = (graph.broadcast(graph.constant(0, tensor.dtype), (length - csr.stored,)) for _, tensor in others)
    cols, values = (
        Member(name, graph.tensor_of(join(planner, [Source(tensor), padding], 0)))
        for (name, tensor), padding in zip(others, zeros, strict=True)
    )
    return Csr(csr.name, csr.shape, pointers, cols, values, canonical=True)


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


def from_members(planner: Planner, shape: Shape, crows: Value, cols: Value, values: Value) -> Value:
    """Paddle's flat members, or PyTorch's with a row for each matrix."""
    batch, rows, _ = (1, *require_rank(shape, "--shape"))[-3:]
    given = {"crows": crows, "cols": cols, "values": values}
    for name, value in given.items():
        if len(value.shape) != 1 and (len(value.shape), *value.shape[:1]) != (2, batch):
            raise Error(
                f"{name} has shape {value.shape}; it must be flat, or have one row for each of {batch} matrices"
            )
    flat = {name: graph.reshape(as_written(value).checked(), (value.node.size,)) for name, value in given.items()}
    planner.spool_streams(flat.values())
    own = (node if isinstance(node, Source) else planner.keep([node])[0] for node in flat.values())
    restarting, indices, data = (Member(name, graph.tensor_of(node)) for name, node in zip(flat, own, strict=True))
    restarting.require_vector(integers=True, length=batch * (rows + 1))
    pointers, total = planner.workspace.store((batch * rows + 1,), INT64), 0
    for matrix in range(batch):
        start, last = matrix * (rows + 1), 0
        if first := restarting.read(start, start + 1)[0]:
            raise Error(f"crows[{start}] is {first}, and must be 0 as each matrix starts again")
        for row in range(0, rows, INDEX_STEP):
            piece = restarting.pointers(start + row, start + min(rows, row + INDEX_STEP) + 1, cols.node.size - total)
            pointers.write(
                (range(matrix * rows + row, matrix * rows + row + len(piece) - 1),),
                np.add(piece[:-1], total, dtype=INT64),
            )
            last = int(piece[-1])
        if len(cols.shape) == 2 and batch > 1 and last != cols.shape[1]:
            raise Error(f"crows[{start + rows}] is {last}, but each row of cols has {cols.shape[1]} entries")
        total += last
    pointers.write((range(batch * rows, batch * rows + 1),), np.array([total]))
    return typed(Source(Csr("the members", shape, Member("crows", pointers), indices, data)))
