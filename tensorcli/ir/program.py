"""Instructions in the order that they run in, and how long the array of each is kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorcli.core.arrays import Array
from tensorcli.core.device import Device
from tensorcli.core.regions import Region
from tensorcli.ir.graph import Map, Node, Source
from tensorcli.ir.windows import Window, place
from tensorcli.kernels import elementwise


class Instruction(NamedTuple):
    function: Callable[..., Any]  # of the namespace, and the results of the inputs
    inputs: tuple[int, ...] = ()  # the slots of the earlier instructions whose results it takes
    is_located: bool = False  # whether it is to be told the region of its window
    window: Window = ()  # of the elements that it goes through
    node: Node | None = None


class Program:
    def __init__(self, instructions: Mapping[int, Instruction], results: Sequence[int]) -> None:
        """Each array is dropped after its last use, and a ufunc overwrites one that nothing else refers to."""
        self.instructions, self.results = instructions, results
        last_use, shared = {}, set(results)
        for slot, instruction in instructions.items():
            last_use.update(dict.fromkeys(instruction.inputs, slot))
            if not _is_ufunc(instruction.node):
                shared.update(instruction.inputs)
        self.released: dict[int, list[int]] = {slot: [] for slot in instructions}
        self._reused: dict[int, int] = {}
        for index, slot in last_use.items():
            if index not in results:
                self.released[slot].append(index)
            if index in instructions and index not in shared:
                old, new = instructions[index].node, instructions[slot].node
                if old and new and (old.shape, old.dtype) == (new.shape, new.dtype) and _is_new_array(old):
                    self._reused[slot] = index

    def run(self, device: Device, region: Region, given: Mapping[int, Array]) -> list[Array]:
        """`given` has the slots that are not to be computed."""
        values = {slot: device.upload(value) for slot, value in given.items()}
        for slot, (function, inputs, is_located, window, _) in self.instructions.items():
            if slot in given:
                continue
            args = [values[index] for index in inputs]
            if is_located:
                value = function(device.xp, *args, region=place(window, region))
            elif slot in self._reused:
                value = function(device.xp, *args, out=values[self._reused[slot]])
            else:
                value = function(device.xp, *args)
            values[slot] = value if inputs else device.upload(value)
            for index in self.released[slot]:
                del values[index]
        return [values[index] for index in self.results]


def _is_ufunc(node: Node | None) -> bool:
    return isinstance(node, Map) and node.kernel is elementwise.ufunc and node.size > 1


def _is_new_array(node: Node) -> bool:
    """Whether each block of a read, a ufunc or a cast is an array that nothing else has."""
    if isinstance(node, Source):
        return node.tensor.reads_afresh and not node.tensor.stream
    is_cast = isinstance(node, Map) and node.kernel is elementwise.cast and node.args[0].dtype.kind not in "bc"
    return is_cast or _is_ufunc(node)
