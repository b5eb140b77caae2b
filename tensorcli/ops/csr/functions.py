"""CSR as values, and which results are written as CSR."""

from copy import replace
from typing import Any

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.regions import Shape, checked_shape
from tensorcli.core.sparse import Csr, Member
from tensorcli.core.tensor import Padded
from tensorcli.ir import graph
from tensorcli.ir.graph import Constant, Map, Node, Source, walk
from tensorcli.ir.jobs import SparseOrNot
from tensorcli.ir.later import Awaited, Eventually, Later
from tensorcli.ir.sparsity import Dense, full_size_args, is_sparse
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.kernels import elementwise
from tensorcli.ops.arguments import as_integers, plain
from tensorcli.ops.csr.pack import Pack
from tensorcli.ops.elementwise import missing


def require_rank(shape: Shape, what: str) -> Shape:
    if len(shape) not in (2, 3):
        raise Error(f"{what} has rank {len(shape)}, shape {shape}; CSR holds a matrix (rank 2) or a batch (rank 3)")
    return checked_shape(shape)


def packed(value: Value, keep_zeros: bool = False) -> Later[Csr]:
    shape = require_rank(value.shape, "the input")
    return Later(lambda found: found[0], Pack(missing.as_written(value).checked(), shape, keep_zeros))


def resized(value: Value, shape: Shape) -> Later[tuple[Csr, int]]:
    """The tensor cropped or padded to `shape`, and how many entries that dropped."""
    require_rank(value.shape, "the input")
    return Pack(missing.as_written(value).checked(), require_rank(shape, "--shape"), keep_zeros=True)


def padded(csr: Csr, length: int) -> Csr:
    """The same tensor, with its columns and values `length` long."""
    if length < csr.stored:
        raise Error(f"--nnz {length} is less than the {csr.stored:,} entries that are kept")
    pointers, *others = csr.members
    cols, values = (Member(name, Padded(tensor, (length,), 0)) for name, tensor in others)
    return Csr(csr.name, csr.shape, pointers, cols, values, canonical=True)


def csr_pack(x: Any) -> Value:
    value = missing.as_written(as_result(x))
    return _awaited(packed(value), value.shape, value.dtype)


def csr_resize(x: Any, shape: Any) -> Value:
    value, lengths = missing.as_written(as_result(x)), as_integers(shape, "a length")
    return _awaited(Later(lambda found: found[0], resized(value, lengths)), lengths, value.dtype)


def csr_unpack(x: Any) -> Value:
    value = as_result(x)
    return replace(value, node=Dense(elementwise.broadcast, (value.node,), value.shape, value.dtype, (), True))


def _awaited(csr: Later[Csr], shape: Shape, dtype: DType) -> Value:
    return typed(Awaited(Later(lambda tensor: [Source(tensor)], csr), 0, shape, dtype, True))


def if_sparse(value: Value) -> Eventually[Csr | None]:
    """A result as CSR, if it keeps the zeros of a sparse input and has a rank that CSR can hold."""
    node = value.settled().node
    if len(value.shape) not in (2, 3):
        return None
    if not is_sparse(node):
        return None if _sample(node) else packed(value)
    if not node.size:
        return packed(value)
    return Later(lambda stored, value: packed(value) if stored else None, SparseOrNot(node), value)


def _sample(root: Node) -> bool:
    """Whether a node is other than zero where its sparse inputs are zero and the others one."""
    samples: dict[Node, Node] = {}
    for node in walk([root], full_size_args):
        args = [
            arg if isinstance(arg, Constant) else samples.get(arg) or graph.constant(1, arg.dtype) for arg in node.args
        ]
        if isinstance(node, Map) and not node.located:
            samples[node] = graph.mapped(node.kernel, args, node.dtype, **dict(node.options))
        elif node.holds_entries or not args:
            samples[node] = graph.constant(not node.holds_entries, node.dtype)
        else:
            samples[node] = args[0]
    return bool(plain(typed(samples[root])))
