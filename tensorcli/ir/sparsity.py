"""Which nodes are sparse: those that come from one sparse tensor by slices and element-wise functions."""

from collections.abc import Sequence

from tensorcli.ir.graph import Constant, Map, Node, View, args_as_written, walk


class Dense(Map):
    """Its argument, no longer to be taken for sparse."""


def note_sparse(bases: dict[Node, Node], node: Node, args: Sequence[Node]) -> None:
    """If `node` is sparse, record its base: the tensor or view whose entries it is an element-wise function of."""
    if node.holds_entries or (isinstance(node, View) and node.shape and args and args[0] in bases):
        bases[node] = node
    elif isinstance(node, Map) and not isinstance(node, Dense):
        own = {
            bases.get(arg) if arg.shape == node.shape else None
            for arg in args
            if arg.size != 1 or arg.shape == node.shape
        }
        if len(own) == 1 and (base := own.pop()):
            bases[node] = base


def is_sparse(node: Node) -> bool:
    """Of a node as it was written."""
    bases: dict[Node, Node] = {}
    for each in walk([node], args_as_written):
        note_sparse(bases, each, each.args)
    return node in bases


def full_size_args(node: Node) -> list[Node]:
    """What a node takes element by element, without broadcasting."""
    if isinstance(node, View):
        return list(node.args)
    return [arg for arg in node.args if arg.size == node.size] if isinstance(node, Map) else []


def may_keep_zeros(node: Node) -> bool:
    """Whether a node comes from sparse tensors, and otherwise only from what is broadcast against them."""
    reached = list(walk([node], full_size_args))
    leaves = [each for each in reached if not isinstance(each, Map | View | Constant)]
    is_scaled = bool(leaves) and all(map(is_sparse, leaves)) and not any(isinstance(each, Dense) for each in reached)
    return is_scaled or is_sparse(node)
