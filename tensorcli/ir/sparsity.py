"""Which nodes are sparse: those that come from one sparse tensor by slices and element-wise functions."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorcli.ir.graph import Constant, Map, Node, View, args_as_written, walk
from tensorcli.kernels import elementwise


class Dense(Map):
    """Its argument, no longer to be taken for sparse."""


def note_sparse(bases: dict[Node, Node], node: Node, args: Sequence[Node], combinations: bool = False) -> None:
    """If `node` is sparse, record its base: the tensor or view whose entries it is an element-wise function of.

    With `combinations`, so is a function of several sparse nodes, or of some and of vectors. It may prove dense.
    """
    if node.holds_entries or (isinstance(node, View) and node.shape and args and args[0] in bases):
        bases[node] = node
    elif bases and isinstance(node, Map) and not isinstance(node, Dense):
        own = {
            bases.get(arg) if arg.shape == node.shape else None
            for arg in args
            if arg.size != 1 or arg.shape == node.shape
        }
        if len(own) == 1 and (base := own.pop()):
            bases[node] = base
        elif combinations and any(own):
            others = [unbroadcast(arg).shape for arg in args if arg.shape != node.shape or arg not in bases]
            if prod(np.broadcast_shapes(*others)) < node.size:
                bases[node] = node


def unbroadcast(node: Node) -> Node:
    is_broadcast = type(node) is Map and node.kernel is elementwise.broadcast
    return unbroadcast(node.args[0]) if is_broadcast else node


def is_sparse(node: Node, combinations: bool = False) -> bool:
    """Of a node as it was written."""
    bases: dict[Node, Node] = {}
    for each in walk([node], args_as_written):
        note_sparse(bases, each, each.args, combinations)
    return node in bases


def may_be_sparse(node: Node) -> bool:
    return is_sparse(node, combinations=True)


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
