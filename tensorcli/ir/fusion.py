"""Find the runs of element-wise instructions that one compiled loop can do, with the reductions that close them."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.loops import Stake
from tensorcli.core.regions import Region
from tensorcli.ir.fused_run import FusedRun, is_traceable
from tensorcli.ir.graph import Constant, Map, Node, Reduce
from tensorcli.ir.program import Instruction, Program
from tensorcli.ir.windows import Window, place, size_of
from tensorcli.kernels import elementwise

# What NumPy takes for each byte that it reads from the cache or writes to it, in nanoseconds.
BYTE = 0.02
# A longer run would take more time to compile than another trip through the cache does.
LONGEST_RUN = 100


class Fused(Stake):
    def __init__(self, plain: Program, whole: Window, most_live: int) -> None:
        """`whole` is the window of the pass. A run holds all its inputs at once, so it has about `most_live`."""
        super().__init__()
        self._savings: list[tuple[Window, float]] = []
        old, instructions = plain.instructions, dict[int, Instruction]()
        for run in runs(plain, most_live + 1, _is_fusible):
            members, inputs = cut_out(plain, run)
            if not _is_fusible(old[run[0]]) or (saving := _saving(members, inputs)) <= 0:
                instructions |= members.instructions
                continue
            self._savings.append((old[run[0]].window, saving))
            instructions |= in_place_of(members, Instruction(FusedRun(members, inputs), (*inputs,), True, whole))
        self.program = Program(instructions, plain.results)

    def pays_at(self, region: Region) -> bool:
        savings = [saving * prod(map(len, place(window, region))) for window, saving in self._savings]
        return bool(savings) and self.pays(sum(savings))


def cut_out(plain: Program, run: list[int]) -> tuple[Program, dict[int, Node]]:
    """A run as a program of its own, and what it takes."""
    old = plain.instructions
    used = {index for slot, it in old.items() if slot not in run for index in it.inputs}.union(plain.results)
    members = Program({slot: old[slot] for slot in run}, [slot for slot in run if slot in used])
    return members, {index: _node(old[index]) for slot in run for index in old[slot].inputs if index not in run}


def in_place_of(members: Program, whole: Instruction) -> dict[int, Instruction]:
    """One instruction that gives all their results, and one more to pick each."""
    together = -1 - next(iter(members.instructions))
    picks = {slot: Instruction(partial(_nth, number), (together,)) for number, slot in enumerate(members.results)}
    return {together: whole} | picks


def runs(plain: Program, most_arrays: int, is_fusible: Callable[[Instruction], bool]) -> Iterator[list[int]]:
    """The slots in a new order, in lists. What cannot join the open run, and does not need it, goes before it."""
    old, run = plain.instructions, list[int]()

    def size(slot: int) -> int:
        return size_of(old[slot].window)

    def arrays(slots: list[int]) -> int:
        """How many large ones it would take and give, if it ended here."""
        dead = {index for slot in slots for index in plain.released[slot]}.intersection(slots)
        touched = {index for slot in slots for index in (slot, *old[slot].inputs)}
        return sum(size(index) > 1 and not isinstance(old[index].node, Reduce) for index in touched - dead)

    for slot, instruction in old.items():
        can_join = is_fusible(instruction)
        is_alike = bool(run) and instruction.window == old[run[0]].window
        if can_join and is_alike and len(run) < LONGEST_RUN and arrays([*run, slot]) <= most_arrays + 1:
            run.append(slot)
        elif can_join and (not run or size(slot) >= size(run[0])):
            yield from filter(None, [run])
            run = [slot]
        else:
            if set(instruction.inputs) & set(run):
                yield run
                run = []
            yield [slot]
    yield from filter(None, [run])


def _is_fusible(instruction: Instruction) -> bool:
    return size_of(instruction.window) > 1 and bool(instruction.inputs) and is_traceable(_node(instruction))


def _saving(members: Program, inputs: dict[int, Node]) -> float:
    """For each element: NumPy's time, less that of reading the inputs and writing the results once."""
    nodes = [*map(_node, members.instructions.values())]
    ends = [*inputs.values(), *(_node(members.instructions[slot]) for slot in members.results)]
    size = nodes[0].args[0].size if isinstance(nodes[0], Reduce) else nodes[0].size
    return sum(map(_numpy_time, nodes)) - BYTE * sum(node.dtype.itemsize for node in ends if node.size >= size)


def _numpy_time(node: Node) -> float:
    """Measured on blocks of 1 MiB, to within a factor of two."""
    arrays = [it for it in (node, *node.args) if not isinstance(it, Constant | Reduce)]
    once = BYTE * sum(it.dtype.itemsize for it in arrays if it.size >= node.size)
    if isinstance(node, Reduce):
        return once + 0.4 * (node.dtype != node.args[0].dtype != dtypes.BOOL)
    assert isinstance(node, Map)
    if node.kernel is elementwise.check:
        return BYTE
    if node.kernel in (elementwise.cast, elementwise.narrow_again) and any(dtypes.is_narrow(it.dtype) for it in arrays):
        return 2.5 if dtypes.is_narrow(node.dtype) else 0.6
    return once if node.kernel in (elementwise.ufunc, elementwise.cast) else 3 * once


def _node(instruction: Instruction) -> Node:
    assert instruction.node
    return instruction.node


def _nth(number: int, xp: Namespace, results: list[Array]) -> Array:
    return results[number]
