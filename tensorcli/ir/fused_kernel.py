"""A program for a GPU: each run of element-wise instructions is one kernel, from the same trace as a compiled loop."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.loops.cuda_text import CudaText, bits_of
from tensorcli.core.loops.numbers import Number
from tensorcli.core.regions import Region, shape_of
from tensorcli.ir.fused_run import is_traceable_in, traced
from tensorcli.ir.fusion import cut_out, in_place_of, runs
from tensorcli.ir.graph import Call, Constant, Map, Node
from tensorcli.ir.program import Instruction, Program


def is_fusible(instruction: Instruction) -> bool:
    return bool(instruction.inputs and instruction.node and is_traceable_in(CudaText(), instruction.node))


def fused(plain: Program, most_live: int) -> Program:
    instructions: dict[int, Instruction] = {}
    for run in runs(plain, most_live + 1, is_fusible):
        if is_fusible(first := plain.instructions[run[0]]):
            members, inputs = cut_out(plain, run)
            kernel = _Kernel(members, inputs)
            instructions |= in_place_of(members, Instruction(kernel, kernel.arrays, True, first.window))
        elif isinstance(first.node, Map | Call):
            instructions[run[0]] = first._replace(function=partial(_by_the_library, first.function))
        else:
            instructions[run[0]] = first
    used = {index for it in instructions.values() for index in it.inputs}.union(plain.results)
    needed = {slot: it for slot, it in instructions.items() if slot in used or not isinstance(it.node, Constant)}
    return Program(needed, plain.results)


def _by_the_library(function: Callable[..., Any], xp: Namespace, *blocks: Array, **keywords: Any) -> Any:
    xp.doubt_subnormals(*blocks)
    return function(xp, *blocks, **keywords)


class _Kernel:
    """Constants are its arguments too, so that other numbers need no other kernel."""

    def __init__(self, members: Program, inputs: Mapping[int, Node]) -> None:
        constants = {slot: node.value for slot, node in inputs.items() if isinstance(node, Constant)}
        self.arrays, self._constants = tuple(it for it in inputs if it not in constants), [*constants.values()]
        text, doubts = CudaText(), list[Number]()
        values = {slot: text.taken(f"in{at}", inputs[slot].dtype) for at, slot in enumerate([*self.arrays, *constants])}
        for slot, (_, given, _, _, node) in members.instructions.items():
            assert isinstance(node, Map)
            values[slot] = traced(node, [values[index] for index in given], doubts)
        results = [values[slot] for slot in members.results]
        lines = [text.statements(), *(f"out{at} = {bits_of(it)};" for at, it in enumerate(results))]
        self._body = "\n".join([*lines, *(f"if ({bits_of(it)}) doubt[0] = 1;" for it in doubts)])
        self._dtypes = [it.dtype for it in results]

    def __call__(self, xp: Namespace, *blocks: Array, region: Region) -> list[Array]:
        results = [xp.empty(shape_of(region), dtype) for dtype in self._dtypes]
        xp.for_each(self._body, [*blocks, *map(np.asarray, self._constants)], results)
        return results
