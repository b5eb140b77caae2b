"""A value is a graph node with what the language knows about it."""

from collections.abc import Callable, Iterable
from copy import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.coding import Coded
from tensorcli.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.ir import graph
from tensorcli.ir.graph import Constant, Map, Node, Source
from tensorcli.kernels import elementwise
from tensorcli.kernels.elementwise import Bounds

if TYPE_CHECKING:
    from tensorcli.core.names import Column, Names

Number = bool | int | float | complex  # not a `type` statement, which `isinstance` would refuse


class Items(tuple[Any, ...]):
    """A list in square brackets. It differs from a tuple only as an index, where it is one tensor and not several."""


class Labels:
    """Text or times along some axes. They are no tensor, but can be compared, picked from and grouped by."""

    def __init__(self, name: str, column: Column, names: Names) -> None:
        self.name, self.column, self.names, self.dtype = name, column, names, np.dtype(object)

    @property
    def shape(self) -> tuple[int, ...]:
        """This reads them, which `x.obs.leiden` need not do for `x.obs`."""
        return tuple(self.column.stored.shape)


def names_of(thing: Any) -> Names | None:
    return thing.names if isinstance(thing, Value | Labels) else None


class Fault(NamedTuple):
    """Elements that are wrong, such as a division by zero. It is an error only if they are used."""

    mask: Node
    cause: str  # with slots for the culprit's `value` and where it is `at`
    culprit: Node | None = None
    context: str = ""
    in_branch: bool = False  # whether a condition may yet discard it, even after a reduction


class Value:
    """It is never changed; `copy.replace` makes others from it. A dataclass would add 2 ms to every start."""

    faults: tuple[Fault, ...] = ()
    missing: Node | None = None  # a mask that broadcasts to the node, which may hold anything in those cells
    tests_missing = False  # it comes from `isnan` or its like, so it answers for missing cells too
    file_column = False  # its last axis has length one because a file's has
    names: Names | None = None  # no operation passes them on: `ops/names` says where they go

    def __init__(self, node: Node, nominal: DType, bounds: Bounds = (0, 0), literal: Number | None = None) -> None:
        self.node = node
        self.nominal = nominal  # the dtype that NumPy would give, without widening; it decides that of a float result
        self.bounds = bounds  # what an integer value can be
        self.literal = literal  # a bare number takes the type of what it meets, as in NumPy

    def __replace__(self, **changes: Any) -> Value:
        new = object.__new__(Value)
        vars(new).update(vars(self), **{"names": None, **changes})
        return new

    def named(self, names: Names | None) -> Value:
        return self if names is self.names else replace(self, names=names)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def is_integer(self) -> bool:
        return dtypes.is_integer(self.nominal)

    @property
    def nodes(self) -> list[Node]:
        """All that computing it may take."""
        faults = (node for fault in self.faults for node in (fault.mask, fault.culprit))
        return [node for node in (self.node, self.missing, *faults) if node]

    def checked(self, subject: str = "") -> Node:
        """The node, failing at the first faulty element that is computed. `subject` ends a message without a caret."""
        assert not self.missing, "missing cells need a value first"
        node = self.node
        for mask, cause, culprit, context, _ in self.faults:
            options = ("cause", cause), ("context", context or subject)
            node = Map(elementwise.check, (node, mask, culprit or mask), node.shape, node.dtype, options, True)
        return node

    def settled(self) -> Value:
        return replace(self, node=replace(self, missing=None).checked(), faults=())

    def failing(self, mask: Node, cause: str, culprit: Node | None = None) -> Value:
        if isinstance(mask, Constant) and not mask.value:
            return self
        if self.missing:
            mask = graph.ufunc("logical_and", [mask, negated(self.missing)], BOOL)
        return replace(self, faults=(*self.faults, Fault(mask, cause, culprit)))

    def only_where(self, used: Node) -> Value:
        """The value with its faults confined to the elements that are used."""
        faults = (fault._replace(mask=graph.ufunc("logical_and", [fault.mask, used], BOOL)) for fault in self.faults)
        return replace(self, faults=tuple(faults))

    def moved(self, move: Callable[[Node], Node]) -> Value:
        """The value with its elements, their faults and their mask sliced or rearranged."""

        def moved(node: Node) -> Node:
            return move(graph.broadcast(node, self.shape))

        faults = (f._replace(mask=moved(f.mask), culprit=f.culprit and moved(f.culprit)) for f in self.faults)
        missing = self.missing and moved(self.missing)
        return replace(
            self, node=move(self.node), faults=tuple(faults), missing=missing, literal=None, file_column=False
        )


def typed(node: Node, bounds: Bounds | None = None) -> Value:
    return Value(node, node.dtype, bounds or (dtypes.limits(node.dtype) if dtypes.is_integer(node.dtype) else (0, 0)))


def from_tensor(tensor: Tensor) -> Value:
    value = _decoded(tensor) if isinstance(tensor, Coded) else typed(Source(tensor))
    return replace(value, file_column=tensor.shape[-1:] == (1,))


def _decoded(coded: Coded) -> Value:
    coded.stored.label = coded.marked.label = coded.label
    node = graph.cast(Source(coded.stored), coded.dtype)
    for name, factor in (("multiply", coded.scale), ("add", coded.offset)):
        if factor is not None:
            node = graph.ufunc(name, [node, graph.constant(factor, coded.dtype)], coded.dtype)
    missing = graph.mapped(coded.find_missing, [Source(coded.marked)], BOOL) if coded.find_missing else None
    return replace(typed(node), missing=missing)


def negated(mask: Node) -> Node:
    return graph.ufunc("logical_not", [mask], BOOL)


def union(masks: Iterable[Node | None]) -> Node | None:
    distinct = list(dict.fromkeys(filter(None, masks)))
    return reduce(lambda a, b: graph.ufunc("logical_or", [a, b], BOOL), distinct) if distinct else None


def derived(node: Node, operands: Iterable[Value], bounds: Bounds | None = None, nominal: DType | None = None) -> Value:
    """A value computed from `operands`, whose faults and missing cells it inherits."""
    operands = list(operands)
    return replace(
        typed(node, bounds),
        nominal=node.dtype if nominal is None else nominal,
        faults=tuple({fault.mask: fault for value in operands for fault in value.faults}.values()),
        missing=union(value.missing for value in operands),
        file_column=node.shape[-1:] == (1,) and any(value.file_column for value in operands),
    )


def as_value(thing: Any) -> Value:
    match thing:
        case Value():
            return thing
        case bool():
            return typed(graph.constant(thing, BOOL), (int(thing), int(thing)))
        case int() if thing.bit_length() < 1024:
            # One that needs more than 64 bits can still be compared, or meet a float.
            dtype = next((dtype for dtype in (INT64, UINT64) if holds(dtype, (thing, thing))), FLOAT64)
            return Value(graph.constant(thing, dtype), INT64, (thing, thing), thing)
        case int():
            raise Error("this number is too large even for a float")
        case float() | complex():
            dtype = np.dtype(type(thing))
            return Value(graph.constant(thing, dtype), dtype, literal=thing)
        case tuple():
            return _from_list(thing)
    raise Error(f"expected a tensor or a number, not {describe(thing)}")


def as_result(thing: Any) -> Value:
    """Something that is to be written, or to stand alone as a tensor."""
    value = as_value(thing)
    if value.is_integer and not dtypes.is_integer(value.dtype):
        raise Error(f"{value.literal} does not fit in 64 bits; write it as a float")
    return replace(value, nominal=value.dtype, literal=None) if value.literal is not None else value


def _from_list(items: tuple[Any, ...]) -> Value:
    def plain(item: Any) -> Any:
        if isinstance(item, tuple):
            return [plain(inner) for inner in item]
        node = (value := as_result(item)).node
        if not isinstance(node, Constant) or value.missing:
            raise Error("a list may hold only numbers here; join tensors with array([a, b])")
        return node.value.item()

    try:
        array = np.array(plain(items))
    except ValueError:
        raise Error("the rows of a list must have one length") from None
    bounds = (int(array.min()), int(array.max())) if array.size and dtypes.is_integer(array.dtype) else None
    return typed(Source(InMemory(array)), bounds)


def holds(dtype: DType, bounds: Bounds) -> bool:
    least, greatest = dtypes.limits(dtype)
    return least <= bounds[0] and bounds[1] <= greatest


def describe(thing: Any) -> str:
    if isinstance(thing, Value):
        return f"{'an' if thing.dtype.kind == 'i' else 'a'} {thing.dtype} tensor of shape {thing.shape}"
    if isinstance(thing, Labels):
        if thing.column.is_time:
            return f"the times of {thing.name}; compare them with a date, or take .year, .month or .day"
        return f"the text of {thing.name}; compare it, or group by it"
    if isinstance(thing, np.dtype):
        return f"the dtype {thing}"
    return {tuple: "a list", slice: "a slice"}.get(type(thing)) or repr(thing)[:40]


def broadcast_operands(things: Iterable[Any]) -> list[Value]:
    """The operands of an element-wise operation, if their shapes go together."""
    values = [as_value(thing) for thing in things]
    shapes = [value.shape for value in values if value.shape]
    for column in values:
        if column.file_column and column.node.size > 1 and column.shape[:-1] in shapes:
            raise Error(
                f"shape {column.shape} against {column.shape[:-1]} would pair every element with every other; "
                "drop the file's last axis with [:, 0], or ask for all pairs with [None, :] on the other side"
            )
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise Misfit(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    return values
