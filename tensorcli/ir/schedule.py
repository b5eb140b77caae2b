"""The one evaluator of graphs. It compiles one without barriers into the instructions that compute a block."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.device import Device
from tensorcli.core.dtypes import DType
from tensorcli.core.layout import FEW_COLUMNS, row_major
from tensorcli.core.regions import Region, Shape, as_slice, shape_of
from tensorcli.core.tensor import Tensor
from tensorcli.ir.graph import (
    ArgsOf,
    Call,
    Constant,
    Kernel,
    Lanes,
    Map,
    Node,
    Part,
    Reduce,
    Source,
    View,
    args_as_written,
    walk,
)
from tensorcli.kernels import elementwise

# The part of a node that a block needs. Each axis has its positions, and the axis of the pass that picks among
# them; or None, if every block needs them all.
type Window = tuple[tuple[int | None, range], ...]
type Use = tuple[Node, Window]


class Instruction(NamedTuple):
    function: Callable[..., Any]  # of the namespace, and the results of the inputs
    inputs: tuple[int, ...] = ()  # the earlier instructions whose results it takes
    window: Window | None = None  # if it is to be told its region


class Schedule:
    def __init__(self, roots: Sequence[Node], args_of: ArgsOf = args_as_written, spanned: Sequence[int] = ()) -> None:
        """Every block covers all of the `spanned` axes, so a lane kernel and its neighbours share their reads."""
        self.instructions: list[Instruction] = []
        self.reads: dict[int, tuple[Tensor, Window]] = {}
        shape, uses = roots[0].shape, partial(_uses, args_of)
        window = _spanning(_window(enumerate(map(range, shape))), spanned, shape)
        slots: dict[Use, int] = {}
        # The deepest argument goes first, so that few finished ones are held meanwhile.
        for use in walk([(root, window) for root in roots], lambda use: sorted(uses(use), key=_deepest_first)):
            slots[use] = len(self.instructions)
            args = uses(use)
            self.instructions.append(self._instruction(*use, args, tuple(slots[arg] for arg in args)))
        self.results = [slots[root, window] for root in roots]
        nodes = [node for node, _ in slots]
        self._kinds = {(node.dtype, _function_name(node)) for node in nodes}
        self.computes = any(isinstance(node, Map | Call) for node in nodes)
        self._plan_lifetimes(nodes)

    def runs_on(self, device: Device) -> bool:
        return all(device.offers(*kind) for kind in self._kinds)

    def run(self, device: Device, region: Region, tile: Region, held: Mapping[int, Array]) -> list[Array]:
        """The roots' blocks at `region`. `held` has the reads that were made for the whole `tile` around it."""
        values: list[Any] = [None] * len(self.instructions)
        for slot, (function, inputs, window) in enumerate(self.instructions):
            args = [values[index] for index in inputs]
            if slot in held:
                value = held[slot][_within(self.reads[slot][1], region, tile)]
            elif window is not None:
                value = function(device.xp, *args, region=place(window, region))
            elif slot in self._reused:
                value = function(device.xp, *args, out=values[self._reused[slot]])
            else:
                value = function(device.xp, *args)
            values[slot] = value if inputs else device.upload(value)
            for index in self._released[slot]:
                values[index] = None
        return [values[index] for index in self.results]

    def read(self, slot: int, region: Region) -> Array:
        tensor, window = self.reads[slot]
        return _read(tensor, np, region=place(window, region))

    def _instruction(self, node: Node, window: Window, uses: list[Use], inputs: tuple[int, ...]) -> Instruction:
        match node:
            case _ if node.size == 0:
                return Instruction(partial(_empty, node.dtype), window=window)
            case Source():
                self.reads[len(self.instructions)] = node.tensor, window
                return Instruction(partial(_read, node.tensor), window=window)
            case Constant():
                return Instruction(partial(_constant, node.value))
            case Map():
                return Instruction(partial(node.kernel, **dict(node.options)), inputs, window if node.located else None)
            case View():
                kept = [axis for axis in node.axes if axis is not None]
                dropped = [axis for axis in range(len(node.region)) if axis not in kept]
                index = (*(None if axis is None else slice(None) for axis in node.axes), *[0] * len(dropped), ...)
                return Instruction(partial(_rearrange, kept + dropped, index), inputs)
            case Part():
                return Instruction(partial(_pick, node.index, node.call.axes), inputs, window)
            case Reduce():
                ((arg, inner),) = uses
                return Instruction(partial(node.reducer.reduce, axes=node.axes, shape=arg.shape), inputs, inner)
        assert isinstance(node, Lanes)
        kernel = partial(node.kernel, length=node.length, **dict(node.options))
        return Instruction(partial(along_lanes, kernel, node.axis), inputs)

    def _plan_lifetimes(self, nodes: list[Node]) -> None:
        """Drop each array after its last use, and let a ufunc overwrite one that nothing else refers to."""
        is_ufunc = [isinstance(node, Map) and node.kernel is elementwise.ufunc and node.size > 1 for node in nodes]
        last_use, shared = {}, set(self.results)
        for slot, instruction in enumerate(self.instructions):
            last_use.update(dict.fromkeys(instruction.inputs, slot))
            if not is_ufunc[slot]:
                shared.update(instruction.inputs)
        self._released: list[list[int]] = [[] for _ in self.instructions]
        self._reused: dict[int, int] = {}
        for index, slot in last_use.items():
            if index not in self.results:
                self._released[slot].append(index)
            alike = (nodes[index].shape, nodes[index].dtype) == (nodes[slot].shape, nodes[slot].dtype)
            if alike and (is_ufunc[index] or _is_new_array(nodes[index])) and index not in shared:
                self._reused[slot] = index
        live = self.most_live = 0
        for released in self._released:
            self.most_live = max(self.most_live, live + 1)
            live += 1 - len(released)


def place(window: Window, region: Region) -> Region:
    return tuple(positions if axis is None else positions[as_slice(region[axis])] for axis, positions in window)


def along_lanes(kernel: Kernel, axis: int, xp: Namespace, *blocks: Array) -> tuple[Array, ...]:
    """Run a lane kernel, which takes and gives one lane to a row, along any axis."""
    moved = [xp.moveaxis(block, axis, -1) for block in blocks]
    outer = moved[0].shape[:-1]
    if all(block.shape[-1] <= FEW_COLUMNS for block in moved):
        matrices = [row_major(xp, xp.moveaxis(it, axis, 0)).reshape(it.shape[axis], prod(outer)).T for it in blocks]
    else:
        matrices = [row_major(xp, block).reshape(prod(outer), block.shape[-1]) for block in moved]
    return tuple(xp.moveaxis(result.reshape(*outer, result.shape[-1]), -1, axis) for result in kernel(xp, *matrices))


def _uses(args_of: ArgsOf, use: Use) -> list[Use]:
    """The part of each argument that a part of a node needs."""
    node, window = use
    args = args_of(node) if node.size else []
    match node:
        case View() if args:
            inner: list[tuple[int | None, range]] = [(None, positions) for positions in node.region]
            for axis, (followed, positions) in zip(node.axes, window, strict=True):
                if axis is not None:
                    inner[axis] = followed, node.region[axis][as_slice(positions)]
            return [(args[0], _window(inner))]
        case Part():
            return [(call, _spanning(window, node.call.axes, call.shape)) for call in args]
        case Call():
            return [(arg, _spanning(window, node.axes, arg.shape)) for arg in args]
    return [(arg, _broadcast(window, arg.shape)) for arg in args]


def _is_new_array(node: Node) -> bool:
    """Whether each block of a read or a cast is an array that nothing else has."""
    if isinstance(node, Source):
        return node.tensor.reads_afresh and not node.tensor.stream
    return isinstance(node, Map) and node.kernel is elementwise.cast and node.args[0].dtype.kind not in "bc"


def _function_name(node: Node) -> str:
    return str(dict(node.options).get("name", node.kernel.__name__)) if isinstance(node, Map | Lanes) else ""


def _deepest_first(use: Use) -> int:
    return -use[0].depth


def _window(axes: Iterable[tuple[int | None, range]]) -> Window:
    """A single position follows nothing, so that equal windows compare equal."""
    return tuple((None if len(positions) == 1 else followed, positions) for followed, positions in axes)


def _broadcast(window: Window, shape: Shape) -> Window:
    own = window[len(window) - len(shape) :]
    return tuple((None, range(1)) if length == 1 else axis for axis, length in zip(own, shape, strict=True))


def _spanning(window: Window, axes: Sequence[int], shape: Shape) -> Window:
    return tuple((None, range(shape[axis])) if axis in axes else old for axis, old in enumerate(window))


def _within(window: Window, region: Region, tile: Region) -> tuple[Any, ...]:
    inside = [
        slice(part.start - around.start, part.stop - around.start) for part, around in zip(region, tile, strict=True)
    ]
    return (*(slice(None) if axis is None else inside[axis] for axis, _ in window), ...)


def _read(tensor: Tensor, xp: Namespace, *, region: Region) -> Array:
    if all(positions.step > 0 for positions in region):
        return tensor.read(region)
    flips = tuple(slice(None, None, 1 if positions.step > 0 else -1) for positions in region)
    return tensor.read(tuple(positions[flip] for positions, flip in zip(region, flips, strict=True)))[flips]


def _empty(dtype: DType, xp: Namespace, *, region: Region) -> Array:
    return np.empty(shape_of(region), dtype)


def _constant(value: Array, xp: Namespace) -> Array:
    return value


def _rearrange(order: list[int], index: tuple[Any, ...], xp: Namespace, block: Array) -> Array:
    return block.transpose(order)[index]


def _pick(index: int, axes: Sequence[int], xp: Namespace, results: tuple[Array, ...], *, region: Region) -> Array:
    cut = (as_slice(positions) if axis in axes else slice(None) for axis, positions in enumerate(region))
    return results[index][(*cut, ...)]
