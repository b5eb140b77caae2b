"""The nodes of a computation. Equal nodes are one object, so a common subexpression is computed once."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Axes, Region, Shape, replaced, whole
from tensorcli.core.sparse import Scattered, Sparse
from tensorcli.core.tensor import Tensor
from tensorcli.ir.reducer import Reducer
from tensorcli.kernels import elementwise

type ArgsOf = Callable[[Node], Sequence[Node]]
type Kernel = Callable[..., Any]
type Options = tuple[tuple[str, Hashable], ...]

_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
_making = threading.Lock()


class Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        node = _nodes.get((cls, fields))
        if node is None:
            made = super().__call__(*fields)
            with _making:
                node = _nodes.setdefault((cls, fields), made)
        return node


class Node(metaclass=Interned):
    # Whether it stands for a tensor that stores only some entries. What is computed from one is not marked.
    holds_entries = False

    def __init__(self, args: tuple[Node, ...], shape: Shape, dtype: DType) -> None:
        self.args, self.shape, self.dtype = args, shape, dtype
        self.size = prod(shape)
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)


class Source(Node):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__((), tensor.shape, tensor.dtype)
        self.tensor, self.holds_entries = tensor, isinstance(tensor, Sparse | Scattered)
        self._reshaped: dict[Shape, Node | None] = {}

    def reshaped(self, shape: Shape) -> Node | None:
        """Always the same node, so that a value and its mask still share their reads."""
        if shape not in self._reshaped:
            tensor = self.tensor.reshaped(shape)
            self._reshaped[shape] = Source(tensor) if tensor else None
            if tensor:
                tensor.label = self.tensor.label
        return self._reshaped[shape]


class Constant(Node):
    """A number, known by its bytes: as keys, 1, 1.0 and True would be equal, and so would 0.0 and -0.0."""

    def __init__(self, data: bytes, dtype: DType) -> None:
        super().__init__((), (), dtype)
        self.value = np.frombuffer(data, dtype).reshape(())


class Map(Node):
    """An element-wise kernel on broadcast arguments. A `located` kernel is told its block's region."""

    def __init__(
        self, kernel: Kernel, args: tuple[Node, ...], shape: Shape, dtype: DType, options: Options, located: bool
    ) -> None:
        super().__init__(args, shape, dtype)
        self.kernel, self.options, self.located = kernel, options, located


class View(Node):
    """The `region` of a node, rearranged. `axes` gives the old axis of each new one, or None for an added one."""

    def __init__(self, arg: Node, region: Region, axes: tuple[int | None, ...]) -> None:
        super().__init__((arg,), tuple(1 if axis is None else len(region[axis]) for axis in axes), arg.dtype)
        self.region, self.axes = region, axes


class Reshape(Node):
    def __init__(self, arg: Node, shape: Shape) -> None:
        super().__init__((arg,), shape, arg.dtype)


class Call(Node):
    """Work that needs all of `axes` at once. It has one result for each of `dtypes`, used through its parts."""

    def __init__(self, args: tuple[Node, ...], shape: Shape, dtypes: tuple[DType, ...], axes: Axes) -> None:
        super().__init__(args, shape, max(dtypes, key=lambda dtype: dtype.itemsize))
        self.dtypes, self.axes = dtypes, axes

    @property
    def parts(self) -> list[Node]:
        return [Part(self, index) for index in range(len(self.dtypes))]


class Reduce(Call):
    def __init__(self, reducer: Reducer, arg: Node, axes: Axes) -> None:
        super().__init__((arg,), replaced(arg.shape, axes, 1), reducer.dtypes(arg.dtype), axes)
        self.reducer = reducer


class Lanes(Call):
    """A kernel that turns each lane along `axis` into a lane of `length`. `hints` are what lowering has found out."""

    def __init__(
        self,
        kernel: Kernel,
        args: tuple[Node, ...],
        axis: int,
        length: int,
        dtypes: tuple[DType, ...],
        options: Options,
        hints: frozenset[str],
    ) -> None:
        super().__init__(args, replaced(args[0].shape, [axis], length), dtypes, (axis,))
        self.kernel, self.axis, self.length, self.options, self.hints = kernel, axis, length, options, hints


class Part(Node):
    def __init__(self, call: Call, index: int) -> None:
        super().__init__((call,), call.shape, call.dtypes[index])
        self.call, self.index, self.holds_entries = call, index, call.holds_entries


def args_as_written(node: Node) -> Sequence[Node]:
    return node.args


def constant(value: Array, dtype: DType) -> Constant:
    return Constant(np.asarray(value, dtype).tobytes(), dtype)


def zeros(shape: Shape, dtype: DType) -> Node:
    return broadcast(constant(0, dtype), shape)


def tensor_of(node: Node) -> Tensor:
    """The tensor behind a node that is known to be stored."""
    assert isinstance(node, Source)
    return node.tensor


def mapped(kernel: Kernel, args: Sequence[Node], result: DType, /, **options: Hashable) -> Node:
    values = [arg.value for arg in args if isinstance(arg, Constant)]
    if len(values) == len(args):
        return constant(kernel(np, *values, **options), result)
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    return Map(kernel, tuple(args), shape, result, tuple(options.items()), False)


def ufunc(name: str, args: Sequence[Node], result: DType) -> Node:
    return mapped(elementwise.ufunc, args, result, name=name)


def cast(node: Node, dtype: DType) -> Node:
    if isinstance(node, Map) and node.kernel is elementwise.narrow_again and node.args[0].dtype == dtype:
        return node.args[0]
    return node if node.dtype == dtype else mapped(elementwise.cast, [node], dtype, dtype=dtype)


def broadcast(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else Map(elementwise.broadcast, (node,), shape, node.dtype, (), True)


def view(node: Node, region: Region, axes: Iterable[int | None]) -> Node:
    axes = tuple(axes)
    if region == whole(node.shape) and axes == tuple(range(len(region))):
        return node
    return View(node, region, axes)


def transpose(node: Node, axes: Iterable[int | None]) -> Node:
    return view(node, whole(node.shape), axes)


def untranspose(node: Node, axes: Sequence[int]) -> Node:
    return transpose(node, map(axes.index, range(len(axes))))


def along(node: Node, axis: int, positions: range) -> Node:
    region = whole(node.shape)
    return view(node, (*region[:axis], positions, *region[axis + 1 :]), range(len(region)))


def reshape(node: Node, shape: Shape) -> Node:
    long_axes = [axis for axis, length in enumerate(node.shape) if length != 1]
    if [node.shape[axis] for axis in long_axes] == [length for length in shape if length != 1]:
        return transpose(node, [None if length == 1 else long_axes.pop(0) for length in shape])
    if not node.size:
        return zeros(shape, node.dtype)
    # Element-wise work on row-major files needs no copy: the files are simply read in the new shape.
    moved: dict[Node, Node] = {}
    for old in walk([node], lambda parent: parent.args if parent.size > 1 and isinstance(parent, Map) else ()):
        if old.size == 1:
            moved[old] = transpose(old, ())
        elif old.shape != node.shape:
            return Reshape(node, shape)
        elif isinstance(old, Map) and (not old.located or old.kernel is elementwise.broadcast):
            moved[old] = Map(
                old.kernel, tuple(moved[arg] for arg in old.args), shape, old.dtype, old.options, old.located
            )
        elif isinstance(old, Source) and (source := old.reshaped(shape)):
            moved[old] = source
        else:
            return Reshape(node, shape)
    return moved[node]


def walk[Item: Hashable](roots: Iterable[Item], children: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Each reachable item once, after its children. Not recursive: a long program makes a deep graph."""
    seen: set[Item] = set()
    stack: list[tuple[Item | None, Iterator[Item]]] = [(None, iter(roots))]
    while stack:
        parent, rest = stack[-1]
        child = next((item for item in rest if item not in seen), None)
        if child is not None:
            seen.add(child)
            stack.append((child, iter(children(child))))
        else:
            stack.pop()
            if parent is not None:
                yield parent
