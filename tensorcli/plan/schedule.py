"""Compile a graph without barriers into the steps that compute one block."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Region, Shape, as_slice, shape_of
from tensorcli.core.tensor import Array, Namespace, Tensor
from tensorcli.kernels import elementwise
from tensorcli.plan.graph import Call, Constant, Kernel, Lanes, Map, Node, Part, Reduce, Source, View, walk

# The part of a node that a block needs. Each axis has its positions, and the axis of the pass that picks among
# them; or None, if every block needs them all.
Window: TypeAlias = tuple[tuple[int | None, range], ...]
Use: TypeAlias = tuple[Node, Window]


class Step(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[int, ...] = ()  # the earlier steps whose results it takes
    window: Window | None = None  # if it is to be told its region


class Schedule:
    def __init__(
        self, xp: Namespace, roots: Sequence[Node], args_of: Callable[[Node], list[Node]], spanned: Sequence[int] = ()
    ) -> None:
        """Every block covers all of the `spanned` axes, so a lane kernel and its neighbours share their reads."""
        self.xp, self.args_of = xp, args_of
        self.steps: list[Step] = []
        self.reads: dict[int, tuple[Tensor, Window]] = {}
        shape = roots[0].shape
        window = _spanning(_window(enumerate(map(range, shape))), spanned, shape)
        slots: dict[Use, int] = {}
        # The deepest argument goes first, so that few finished ones are held meanwhile.
        for use in walk([(root, window) for root in roots], lambda use: sorted(self._uses(use), key=_deepest_first)):
            slots[use] = len(self.steps)
            self.steps.append(self._step(*use, inputs=tuple(slots[arg] for arg in self._uses(use))))
        self.results = [slots[root, window] for root in roots]
        self._plan_lifetimes([node for node, _ in slots])

    def run(self, region: Region, tile: Region, held: Mapping[int, Array]) -> list[Array]:
        """The roots' blocks at `region`. `held` has the reads that were made for the whole `tile` around it."""
        values: list[Any] = [None] * len(self.steps)
        for slot, (function, inputs, window) in enumerate(self.steps):
            args = [values[index] for index in inputs]
            if slot in held:
                values[slot] = held[slot][_within(self.reads[slot][1], region, tile)]
            elif window is not None:
                values[slot] = function(*args, region=place(window, region))
            elif slot in self._reused:
                values[slot] = function(*args, out=values[self._reused[slot]])
            else:
                values[slot] = function(*args)
            for index in self._released[slot]:
                values[index] = None
        return [values[index] for index in self.results]

    def read(self, slot: int, region: Region) -> Array:
        tensor, window = self.reads[slot]
        return _read(tensor, region=place(window, region))

    def _uses(self, use: Use) -> list[Use]:
        node, window = use
        args = self.args_of(node) if node.size else []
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

    def _step(self, node: Node, window: Window, inputs: tuple[int, ...]) -> Step:
        xp = self.xp
        match node:
            case _ if node.size == 0:
                return Step(partial(_empty, xp, node.dtype), window=window)
            case Source():
                self.reads[len(self.steps)] = node.tensor, window
                return Step(partial(_read, node.tensor), window=window)
            case Constant():
                return Step(partial(xp.asarray, node.value))
            case Map():
                return Step(partial(node.kernel, xp, **dict(node.options)), inputs, window if node.located else None)
            case View():
                kept = [axis for axis in node.axes if axis is not None]
                dropped = [axis for axis in range(len(node.region)) if axis not in kept]
                index = (*(None if axis is None else slice(None) for axis in node.axes), *[0] * len(dropped), ...)
                return Step(partial(_rearrange, kept + dropped, index), inputs)
            case Part():
                return Step(partial(_pick, node.index, node.call.axes), inputs, window)
            case Reduce():
                (arg, inner), *_ = self._uses((node, window))
                return Step(partial(node.reducer.reduce, xp, axes=node.axes, shape=arg.shape), inputs, inner)
        assert isinstance(node, Lanes)
        kernel = partial(node.kernel, length=node.length, **dict(node.options))
        return Step(partial(along_lanes, xp, kernel, node.axis), inputs)

    def _plan_lifetimes(self, nodes: list[Node]) -> None:
        """Drop each array after its last use, and let a ufunc overwrite one that nothing else refers to."""
        is_ufunc = [isinstance(node, Map) and node.kernel is elementwise.ufunc and node.size > 1 for node in nodes]
        last_use, shared = {}, set(self.results)
        for slot, step in enumerate(self.steps):
            last_use.update(dict.fromkeys(step.inputs, slot))
            if not is_ufunc[slot]:
                shared.update(step.inputs)
        self._released: list[list[int]] = [[] for _ in self.steps]
        self._reused: dict[int, int] = {}
        for index, slot in last_use.items():
            if index not in self.results:
                self._released[slot].append(index)
            alike = (nodes[index].shape, nodes[index].dtype) == (nodes[slot].shape, nodes[slot].dtype)
            if alike and is_ufunc[index] and index not in shared:
                self._reused[slot] = index
        live = self.most_live = 0
        for released in self._released:
            self.most_live = max(self.most_live, live + 1)
            live += 1 - len(released)


def place(window: Window, region: Region) -> Region:
    return tuple(positions if axis is None else positions[as_slice(region[axis])] for axis, positions in window)


def along_lanes(xp: Namespace, kernel: Kernel, axis: int, *blocks: Array) -> tuple[Array, ...]:
    """Run a lane kernel, which takes and gives one lane to a row, along any axis."""
    moved = [xp.ascontiguousarray(block.swapaxes(axis, -1)) for block in blocks]
    outer = moved[0].shape[:-1]
    results = kernel(xp, *(block.reshape(prod(outer), block.shape[-1]) for block in moved))
    return tuple(result.reshape(*outer, result.shape[-1]).swapaxes(axis, -1) for result in results)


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


def _read(tensor: Tensor, *, region: Region) -> Array:
    if all(positions.step > 0 for positions in region):
        return tensor.read(region)
    flips = tuple(slice(None, None, 1 if positions.step > 0 else -1) for positions in region)
    return tensor.read(tuple(positions[flip] for positions, flip in zip(region, flips, strict=True)))[flips]


def _empty(xp: Namespace, dtype: DType, *, region: Region) -> Array:
    return xp.empty(shape_of(region), dtype)


def _rearrange(order: list[int], index: tuple[Any, ...], block: Array) -> Array:
    return block.transpose(order)[index]


def _pick(index: int, axes: Sequence[int], results: tuple[Array, ...], *, region: Region) -> Array:
    cut = (as_slice(positions) if axis in axes else slice(None) for axis, positions in enumerate(region))
    return results[index][(*cut, ...)]
