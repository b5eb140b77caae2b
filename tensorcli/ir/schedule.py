"""The one evaluator of graphs. It compiles one without barriers into the instructions that compute a block."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.device import CPU, Device
from tensorcli.core.dtypes import DType
from tensorcli.core.layout import FEW_COLUMNS, row_major
from tensorcli.core.loops import Stake
from tensorcli.core.regions import Region, Shape, as_slice, shape_of, whole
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
from tensorcli.ir.program import Instruction, Program
from tensorcli.ir.windows import Reach, Window, cut, growth, hulls, place, size_of, window_of

if TYPE_CHECKING:
    from tensorcli.ir.fusion import Fused

type Use = tuple[Node, Window]

# In nanoseconds, the most that fusing an instruction is taken to save for each element, before looking closely.
MOST_SAVED = 1.0


class Schedule:
    def __init__(
        self,
        roots: Sequence[Node],
        args_of: ArgsOf = args_as_written,
        spanned: Sequence[int] = (),
        folds: Sequence[Reduce | None] = (),
        block: Shape | None = None,
    ) -> None:
        """Every block covers all of the `spanned` axes, so a lane kernel and its neighbours share their reads.

        A root with one of `folds` gives the state of that reduction for its block. The shape of a usual `block`
        settles which shifted parts of a node are computed together. Without one, none are.
        """
        self._instructions: dict[int, Instruction] = {}
        self.reads: dict[int, tuple[Tensor, Window]] = {}
        shape = roots[0].shape
        self._window = window = _spanning(window_of((at, range(n), 0) for at, n in enumerate(shape)), spanned, shape)
        wider = _wider_windows(roots, window, args_of, block) if block else {}
        self.halos = [0] * len(shape)  # the longest along each axis of the pass
        for axis, _, halo in (reach for hull in wider.values() for reach in hull):
            if axis is not None:
                self.halos[axis] = max(self.halos[axis], halo)
        self.growth = max((growth(hull, block or ()) for hull in wider.values()), default=1)

        def uses(use: Use) -> list[Use]:
            return [(use[0], wider[use])] if use in wider else _uses(args_of, use)

        wanted = list(zip(roots, folds or [None] * len(roots), strict=True))
        slots: dict[Use, int] = {}
        folded: dict[Node | None, int] = {}
        # The deepest argument goes first, so that few finished ones are held meanwhile.
        for use in walk([(root, window) for root in roots], lambda use: sorted(uses(use), key=_deepest_first)):
            args = uses(use)
            inputs = tuple(slots[arg] for arg in args)
            slots[use] = self._add(
                _cut(use, wider[use], inputs) if use in wider else self._instruction(*use, args, inputs)
            )
            for fold in (fold for root, fold in wanted if fold and (root, window) == use):
                folded[fold] = self._add(_reduction(fold, use, slots[use]))
        self._plain = Program(self._instructions, [folded.get(fold, slots[root, window]) for root, fold in wanted])
        self._computing = len(folded) + sum(isinstance(node, Map | Call) for node, _ in slots)
        self.computes = bool(self._computing)
        self.dtypes, self._for_gpu = [root.dtype for root in roots], list[Program]()
        self._widest = max((window for _, window in slots), key=size_of)
        self._fusing, self._fused = Stake(), list["Fused"]()
        live = self.most_live = 0
        for slot, released in self._plain.released.items():
            live += slot not in folded.values()
            self.most_live, live = max(self.most_live, live), live - len(released)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fused": [], "_for_gpu": []}

    def runs_on(self, device: Device) -> bool:
        from tensorcli.ir.fused_kernel import is_fusible

        return all(
            device.offers("traced" if is_fusible(it) else _function_name(it.node), _types(it.node))
            for it in self._plain.instructions.values()
            if it.node
        )

    def run(self, device: Device, region: Region, tile: Region, held: Mapping[int, Array]) -> list[Array]:
        """The roots' blocks at `region`. `held` has the reads that were made for the whole `tile` around it."""
        given = {slot: block[_within(self.reads[slot][1], region, tile)] for slot, block in held.items()}
        program = self._plain if not self.computes else self._fastest(region) if device is CPU else self._on_gpu()
        return program.run(device, region, given)

    def read(self, slot: int, region: Region) -> Array:
        tensor, window = self.reads[slot]
        return _read(tensor, np, region=place(window, region))

    def _on_gpu(self) -> Program:
        from tensorcli.ir.fused_kernel import fused

        if not self._for_gpu:
            self._for_gpu.append(fused(self._plain, self.most_live))
        return self._for_gpu[0]

    def _fastest(self, region: Region) -> Program:
        if not self._fused:
            elements = prod(map(len, place(self._widest, region)))
            if not self._fusing.is_won(MOST_SAVED * self._computing * elements):
                return self._plain
            from tensorcli.ir.fusion import Fused

            self._fused.append(Fused(self._plain, self._window, self.most_live))
        return self._fused[0].program if self._fused[0].pays_at(region) else self._plain

    def _add(self, instruction: Instruction) -> int:
        self._instructions[slot := len(self._instructions)] = instruction
        return slot

    def _instruction(self, node: Node, window: Window, uses: list[Use], inputs: tuple[int, ...]) -> Instruction:
        made = partial(Instruction, inputs=inputs, window=window, node=node)
        match node:
            case _ if node.size == 0:
                return made(partial(_empty, node.dtype), is_located=True)
            case Source():
                self.reads[len(self._instructions)] = node.tensor, window
                return made(partial(_read, node.tensor), is_located=True)
            case Constant():
                return made(partial(_constant, node.value))
            case Map():
                return made(partial(node.kernel, **dict(node.options)), is_located=node.located)
            case View():
                kept = [axis for axis in node.axes if axis is not None]
                dropped = [axis for axis in range(len(node.region)) if axis not in kept]
                index = (*(None if axis is None else slice(None) for axis in node.axes), *[0] * len(dropped), ...)
                return made(partial(_rearrange, kept + dropped, index))
            case Part():
                return made(partial(_pick, node.index, node.call.axes), is_located=True)
            case Reduce():
                return _reduction(node, uses[0], inputs[0])
        assert isinstance(node, Lanes)
        return made(partial(along_lanes, partial(node.kernel, length=node.length, **dict(node.options)), node.axis))


def _reduction(node: Reduce, use: Use, slot: int) -> Instruction:
    return Instruction(partial(node.reducer.reduce, axes=node.axes, shape=use[0].shape), (slot,), True, use[1], node)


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
            inner: list[Reach] = [(None, positions, 0) for positions in node.region]
            for axis, (followed, positions, halo) in zip(node.axes, window, strict=True):
                if axis is not None:
                    inner[axis] = followed, node.region[axis][as_slice(positions)], halo
            return [(args[0], window_of(inner))]
        case Part():
            return [(call, _spanning(window, node.call.axes, call.shape)) for call in args]
        case Call():
            return [(arg, _spanning(window, node.axes, arg.shape)) for arg in args]
    return [(arg, _broadcast(window, arg.shape)) for arg in args]


def _wider_windows(roots: Sequence[Node], window: Window, args_of: ArgsOf, block: Shape) -> dict[Use, Window]:
    """The uses that are cut from a hull. Each node is looked at after all those that use it."""
    wanted: dict[Node, dict[Window, None]] = {root: {window: None} for root in roots}
    wider: dict[Use, Window] = {}
    for node in reversed([*walk(roots, args_of)]):
        windows = [*wanted.pop(node, ())]
        around = hulls(windows, block) if len(windows) > 1 and not isinstance(node, Call) else windows
        wider |= {(node, own): hull for own, hull in zip(windows, around, strict=True) if own not in around}
        for arg, part in (use for hull in dict.fromkeys(around) for use in _uses(args_of, (node, hull))):
            wanted.setdefault(arg, {})[part] = None
    return wider


def _cut(use: Use, hull: Window, inputs: tuple[int, ...]) -> Instruction:
    (node, window), axes = use, tuple(range(len(hull)))
    function = partial(_rearrange, [*axes], cut(hull, window))
    return Instruction(function, inputs, window=window, node=View(node, whole(node.shape), axes))


def _function_name(node: Node) -> str:
    """Nothing for a node that only moves values."""
    if isinstance(node, Lanes | Map):
        return str(dict(node.options).get("name", node.kernel.__name__))
    return "reduce" if isinstance(node, Reduce) else ""


def _types(node: Node) -> list[DType]:
    return [it.dtype for it in (node, *node.args)]


def _deepest_first(use: Use) -> int:
    return -use[0].depth


def _broadcast(window: Window, shape: Shape) -> Window:
    own = window[len(window) - len(shape) :]
    return tuple((None, range(1), 0) if length == 1 else axis for axis, length in zip(own, shape, strict=True))


def _spanning(window: Window, axes: Sequence[int], shape: Shape) -> Window:
    return tuple((None, range(shape[axis]), 0) if axis in axes else old for axis, old in enumerate(window))


def _within(window: Window, region: Region, tile: Region) -> tuple[Any, ...]:
    inside = [(own.start - around.start, own.stop - around.start) for own, around in zip(region, tile, strict=True)]
    return (*(slice(None) if at is None else slice(inside[at][0], inside[at][1] + halo) for at, _, halo in window), ...)


def _read(tensor: Tensor, xp: Namespace, *, region: Region) -> Array:
    if all(positions.step > 0 for positions in region):
        return tensor.read(region) if xp is np else tensor.read_with(xp, region)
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
