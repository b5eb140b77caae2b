"""A run of instructions as one compiled loop, traced from their own kernels. It gives NumPy's bits, in NumPy's layout.

A block goes to the plain instructions if its arrays lie in a way that the loop does not take, or if the loop meets a
doubt: an element that fails a check, or two NaNs or zeros of which the order of the operands would choose one.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.device import CPU
from tensorcli.core.dtypes import BOOL, INT64
from tensorcli.core.layout import aligned
from tensorcli.core.loops import Loop
from tensorcli.core.loops.code import Code, Pointer, Span, Variable
from tensorcli.core.loops.numbers import Number, apply, where
from tensorcli.core.loops.text import Text, Untraceable
from tensorcli.core.regions import Region, Shape, replaced, shape_of
from tensorcli.ir.graph import Constant, Map, Node, Reduce
from tensorcli.ir.nest import DEPTH, Layout, common_order, loop_table
from tensorcli.ir.program import Program
from tensorcli.ir.reducer import SHORT_AXIS
from tensorcli.ir.windows import place
from tensorcli.kernels import elementwise
from tensorcli.kernels.keys import is_nan

EXTREMES = ("maximum", "minimum", "fmax", "fmin")


def is_traceable(node: Node) -> bool:
    if isinstance(node, Reduce):
        is_known = node.reducer.folds_with in ("add", "logical_or", "logical_and", *EXTREMES) and node.dtype.kind != "c"
        # Along the last axis of a row-major block, NumPy folds floats in an order of its own.
        return is_known and (dtypes.is_integer(node.dtype) or len(node.shape) - 1 not in node.axes)
    return is_traceable_in(Text(), node)


def is_traceable_in(text: Text, node: Node) -> bool:
    if not isinstance(node, Map):
        return False
    try:
        result = traced(node, [Number(text, "%any", arg.dtype) for arg in node.args], [])
    except Untraceable, AttributeError, TypeError, OverflowError:  # it needs more of an array than a number has
        return False
    return result.dtype == node.dtype


def traced(node: Map, args: list[Number], doubts: list[Number]) -> Number:
    """A check only adds to the `doubts`."""
    if node.kernel is elementwise.check:
        doubts.append(args[1])
        return args[0]
    result: Number = node.kernel(Code.xp, *args, **dict(node.options))
    return result


class _Body:
    """What the innermost loop does with one vector of elements."""

    def __init__(self, code: Code) -> None:
        self._code, self._doubts, self._nan_pairs = code, list[Number](), list[Sequence[Number]]()

    def mapped(self, node: Map, args: list[Number]) -> Number:
        if node.kernel is elementwise.ufunc:
            self._watch(str(dict(node.options)["name"]), args)
        return traced(node, args, self._doubts)

    def joined(self, name: str, state: Number, value: Number) -> Number:
        self._watch(name, args := [state, value.astype(state.dtype)])
        return apply(name, *args)

    def stop_if_in_doubt(self, results: Sequence[Number]) -> None:
        code = self._code
        if self._doubts:
            with code.when(_any_of(self._doubts)):
                code.give(1)
        floats = [it for it in results if dtypes.kind(it.dtype) == "f" and it.itemsize > 1]
        if self._nan_pairs and (nan := [is_nan(code.xp, it) for it in floats]):
            with code.when(_any_of(nan)), code.when(_any_of([_differ(*it) & _both_nan(*it) for it in self._nan_pairs])):
                code.give(1)

    def _watch(self, name: str, args: Sequence[Number]) -> None:
        if args[0].dtype.kind == "f" and name in ("add", "multiply", *EXTREMES):
            self._nan_pairs.append(args)
            if name in EXTREMES:
                self._doubts.append((args[0] == args[1]) & _differ(*args))
            if name in ("fmax", "fmin"):  # only some of NumPy's loops skip a NaN that signals
                self._doubts += [(it != it) & _signals(it) for it in args]


def _differ(a: Number, b: Number) -> Number:
    return a.view(f"i{a.itemsize}") != b.view(f"i{b.itemsize}")


def _signals(nan: Number) -> Number:
    return nan.view(f"i{nan.itemsize}") >> np.finfo(nan.dtype).nmant - 1 & 1 == 0


def _both_nan(a: Number, b: Number) -> Number:
    return (a != a) & (b != b)


def _any_of(masks: Sequence[Number]) -> Number:
    return sum(masks[1:], masks[0]).any()


class _Nest(NamedTuple):
    order: list[int]  # of the axes, from the slowest
    table: Array
    moves: tuple[bool, ...]  # whether each array does in the innermost loop


class FusedRun:
    def __init__(self, members: Program, inputs: Mapping[int, Node]) -> None:
        self._members, self._inputs, self._is_doubted = members, inputs, False
        # Nothing refers back to this, so that its nodes' files and temporaries go as soon as the pass does.
        self._run = run = _Run(members, inputs)
        self._loop, self._nest = Loop(run.trace), lru_cache(16)(run.nest_for)

    def __call__(self, xp: Namespace, *blocks: Array, region: Region) -> list[Any]:
        shape, nodes = shape_of(place(self._run.window, region)), self._run.results
        if not self._is_doubted and (nest := self._nest(shape, *map(Layout.of, blocks))):
            results = [_blank(node, shape, nest.order) for node in nodes]
            if not self._loop(nest.table, *map(np.asarray, blocks), *results, moves=nest.moves):
                return [(it,) if isinstance(node, Reduce) else it for node, it in zip(nodes, results, strict=True)]
            self._is_doubted = True  # the next blocks are likely to be the same
        return self._members.run(CPU, region, dict(zip(self._inputs, blocks, strict=True)))


class _Run:
    def __init__(self, members: Program, inputs: Mapping[int, Node]) -> None:
        self._members, self._inputs = members, inputs
        self._nodes = {slot: it.node for slot, it in members.instructions.items() if it.node}
        self.results = [self._nodes[slot] for slot in members.results]
        self.window = next(iter(members.instructions.values())).window
        widest = max(node.dtype.itemsize for node in (*inputs.values(), *self._nodes.values()) if not _counts(node))
        self._lanes = min(32, 64 // widest)

    def nest_for(self, shape: Shape, *layouts: Layout) -> _Nest | None:
        """The results must lie as NumPy's would, since that settles the order of a later sum."""
        order = common_order(shape, layouts)
        if order is None or any(layout.is_broadcast for layout in layouts):
            return None
        long_axes = [axis for axis in order if shape[axis] > 1]
        whole = {slot for slot, layout in zip(self._inputs, layouts, strict=True) if layout.fills(shape)}
        if long_axes != sorted(long_axes) and not self._follows(whole):
            return None
        table = loop_table(shape, order, [*layouts, *(Layout.of(_blank(it, shape, order)) for it in self.results)])
        if table is None or table[-1, 0] < max(self._lanes, SHORT_AXIS):
            return None
        moves = tuple(map(bool, table[-1, 1:]))
        folded_along_rows = (node for node, does in zip(self.results, moves[len(layouts) :], strict=True) if not does)
        return _Nest(order, table, moves) if all(dtypes.is_integer(it.dtype) for it in folded_along_rows) else None

    def _follows(self, whole: set[int]) -> bool:
        """Whether each instruction has a whole block to take its layout from. Without, NumPy's is row-major."""
        members = self._members.instructions
        return all(any(index in whole or index in members for index in it.inputs) for it in members.values())

    def trace(self, code: Code, table: Pointer, *arrays: Pointer, moves: tuple[bool, ...]) -> None:
        outer, middle, inner = (
            [table[(1 + len(arrays)) * loop + at] for at in range(1 + len(arrays))] for loop in range(DEPTH)
        )
        for i in code.range(outer[0]):
            for j in code.range(middle[0]):
                rows = [it + (i * a + j * b) for it, a, b in zip(arrays, outer[1:], middle[1:], strict=True)]
                self._trace_row(code, inner[0], rows, moves)

    def _trace_row(self, code: Code, length: Number, rows: list[Pointer], moves: tuple[bool, ...]) -> None:
        lanes, count = self._lanes, len(self._inputs)
        sources = dict(zip(self._inputs, rows, strict=False))
        targets = dict(zip(self._members.results, rows[count:], strict=True))
        still = {
            slot: _single(code, node, sources[slot]).spread(lanes)
            for (slot, node), does in zip(self._inputs.items(), moves, strict=False)
            if not does
        }
        states = {
            slot: code.variable(code.number(_start(node), node.dtype, 1 if _counts(node) else lanes))
            for slot, does in zip(targets, moves[count:], strict=True)
            if not does and isinstance(node := self._nodes[slot], Reduce)
        }
        for span in code.spans(length, lanes):
            body = _Body(code)
            values = {slot: still[slot] if slot in still else it[span] for slot, it in sources.items()}
            for slot, node in self._nodes.items():
                args = [values[index] for index in self._members.instructions[slot].inputs]
                if isinstance(node, Map):
                    values[slot] = body.mapped(node, args)
                elif isinstance(node, Reduce):
                    values[slot] = _folded(body, node, span, states.get(slot) or targets[slot], args[0])
            for slot, target in targets.items():
                if slot in states:
                    states[slot].value = values[slot]
                else:
                    target[span] = values[slot]
            body.stop_if_in_doubt([values[slot] for slot in targets])
        for slot, state in states.items():
            join = partial(apply, _joining(self._nodes[slot]))
            targets[slot][0] = join(targets[slot][0], state.value.folded(join))


def _folded(body: _Body, node: Reduce, span: Span, state: Variable | Pointer, value: Number) -> Number:
    if isinstance(state, Variable) and _counts(node):
        return state.value + span.new_bits(value).bit_count()
    if _joining(node) == "add":
        value = where(span.is_new(value.dtype), value, -0.0 if value.dtype.kind == "f" else 0)
    return body.joined(_joining(node), state.value if isinstance(state, Variable) else state[span], value)


def _joining(node: Node) -> str:
    assert isinstance(node, Reduce) and node.reducer.folds_with
    return node.reducer.folds_with


def _counts(node: Node) -> bool:
    return isinstance(node, Reduce) and (node.args[0].dtype, node.dtype) == (BOOL, INT64)


def _single(code: Code, node: Node, source: Pointer) -> Number:
    """A known integer is written in, as dividing by it is then cheap. With a float, LLVM might change a NaN's bits."""
    if isinstance(node, Constant) and dtypes.is_integer(node.dtype):
        return code.number(node.value.item(), node.dtype)
    return source[0]


def _start(node: Reduce) -> Any:
    """The state before the first element."""
    least, greatest = dtypes.limits(node.dtype) if dtypes.is_integer(node.dtype) else (-np.inf, np.inf)
    if (name := _joining(node)) in ("fmax", "fmin"):
        return np.nan
    return {"maximum": least, "minimum": greatest, "logical_and": 1}.get(name, 0)


def _blank(node: Node, shape: Shape, order: list[int]) -> Array:
    lengths = replaced(shape, node.axes, 1) if isinstance(node, Reduce) else shape
    blank = aligned([lengths[axis] for axis in order], node.dtype)
    if isinstance(node, Reduce):
        blank[...] = _start(node)
    return blank.transpose([order.index(axis) for axis in range(len(order))])
