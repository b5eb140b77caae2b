"""Loops for the first extreme of each lane, where NumPy has no vectorised call: across rows, and on 16-bit floats."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.loops import Loop
from tensorcli.kernels.keys import order_keys

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

VECTOR_BYTES = 32
ROWS = 8  # that are read side by side, with the best so far in registers


def in_a_loop(stack: Array, largest: bool, skip_nan: bool) -> tuple[Array, Array] | None:
    """The values and their indices along the middle axis of three, in row-major order. None if it would not pay."""
    (outer, length, inner), is_narrow = stack.shape, dtypes.is_narrow(stack.dtype)
    if stack.dtype.kind == "c" or (is_narrow and stack.itemsize == 1) or length >= 2**31:
        return None
    if inner >= VECTOR_BYTES // stack.itemsize:
        loop, saving = _across_rows, (0.05 + 0.4 * is_narrow + min(0.7, 250 / inner)) * stack.size
    elif inner == 1 and is_narrow and length >= VECTOR_BYTES // stack.itemsize:
        loop, saving = _along_rows, 0.3 * stack.size + 40 * outer
    else:
        return None
    if not loop.pays(saving):
        return None
    best, index = np.empty((outer, inner), stack.dtype), np.empty((outer, inner), np.int64)
    loop(stack, best, index, *stack.shape, largest=largest, skip_nan=skip_nan)
    return best, index


def _keys(code: Code, largest: bool, skip_nan: bool) -> Callable[[Number], Number]:
    return partial(order_keys, code.xp, descending=largest, nan_first=not skip_nan)


@Loop
def _across_rows(
    code: Code,
    stack: Pointer,
    best: Pointer,
    index: Pointer,
    outer: Number,
    length: Number,
    inner: Number,
    **order: bool,
) -> None:
    xp, keys, lanes = code.xp, _keys(code, **order), VECTOR_BYTES // stack.dtype.itemsize
    for plane in code.range(outer):
        rows, values, indices = stack + plane * length * inner, best + plane * inner, index + plane * inner
        for span in code.spans(inner, lanes):
            values[span], indices[span] = rows[span], 0
        for first in code.range(1, length, ROWS):
            for span in code.spans(inner, lanes):
                value, before = code.variable(values[span]), keys(values[span])
                key, step = code.variable(before), code.variable(before.like(0))
                for row in code.range(first, xp.minimum(first + ROWS, length)):
                    wins = (own := keys(element := (rows + row * inner)[span])) < key.value
                    value.value, key.value = xp.where(wins, element, value.value), xp.minimum(own, key.value)
                    step.value = xp.where(wins, before.like(row - first), step.value)
                with code.when((moved := key.value < before).any()):
                    values[span] = value.value
                    indices[span] = xp.maximum(indices[span], xp.where(moved, step.value + first, 0))


@Loop
def _along_rows(
    code: Code,
    stack: Pointer,
    best: Pointer,
    index: Pointer,
    outer: Number,
    length: Number,
    inner: Number,
    **order: bool,
) -> None:
    xp, keys, lanes = code.xp, _keys(code, **order), VECTOR_BYTES // stack.dtype.itemsize
    for row in code.range(outer):
        lane = stack + row * length
        running = code.variable(keys(lane[code.span(0, lanes)]))
        for span in code.spans(length, lanes):
            running.value = xp.minimum(running.value, keys(lane[span]))
        least = running.value.folded(xp.minimum)
        with code.until_left() as leave:
            for span in code.spans(length, lanes):
                for bit in code.set_bits((keys(lane[span]) == least).as_bits()):
                    best[row], index[row] = lane[span.start + bit], span.start + bit
                    leave()
