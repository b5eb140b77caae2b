"""Fold the slices of a block into the states of their groups, one after another."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType
from tensorcli.core.layout import row_major
from tensorcli.core.loops import Loop
from tensorcli.core.regions import Region, changed_at
from tensorcli.kernels.order import stable_order

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

# NumPy's `at` is given so many elements at a time, which stay in the cache.
STEP = 1 << 15
WIDE = 8
LONGEST_PIECE = 256


def identity(name: str, dtype: DType) -> Any:
    if name in ("fmax", "fmin"):
        return np.nan
    least, greatest = dtypes.limits(dtype) if dtypes.is_integer(dtype) else (-np.inf, np.inf)
    if dtype.kind == "c":
        least, greatest = complex(least, least), complex(greatest, greatest)  # type: ignore[assignment]
    return {"maximum": least, "minimum": greatest, "multiply": 1, "logical_and": 1}.get(name, 0)


def canonical(state: Array) -> Array:
    """A loop and NumPy may differ in which of two zeros, or of two NaNs, they keep."""
    if state.dtype.kind == "f":
        state += 0
        np.copyto(state, np.nan, where=np.isnan(state))
    return state


def along(codes: Array, axis: int) -> Array:
    """A line of codes that are the same along the other axes."""
    return codes if codes.ndim == 1 else codes[changed_at((0,) * codes.ndim, axis, slice(None))]


def partly_folded(
    starts: Sequence[tuple[str, Array]], axis: int, groups: int, xp: Namespace, region: Region, *arrays: Array
) -> list[Array]:
    """A GPU's share: far fewer slices of each block, and then their codes. `starts` has each one's ufunc and state.

    Atomic updates would round differently from run to run. So the slices are sorted, each group is padded to whole
    pieces of one length, and each piece is reduced.
    """
    blocks, codes, length = arrays[:-1], along(arrays[-1], axis), len(region[axis])
    if xp is np or (piece := min(LONGEST_PIECE, length // groups // 2)) < 2:
        return [*blocks, codes]
    order = stable_order(xp, codes.astype(np.int64)[None])[0]
    rising = codes[order].astype(np.int64)
    edges = xp.searchsorted(rising, xp.arange(groups + 1))
    ends = xp.cumsum((edges[1:] - edges[:-1] + piece - 1) // piece)
    places = (xp.concatenate([xp.zeros(1, np.int64), ends]) * piece - edges)[rising] + xp.arange(length)
    count, results = int(ends[-1]), list[Array]()
    for (name, start), block in zip(starts, blocks, strict=True):
        slices = xp.moveaxis(block, axis, 0)
        padded = xp.full((count * piece, *slices.shape[1:]), identity(name, block.dtype), block.dtype)
        padded[places] = slices[order]
        folded = getattr(xp, name).reduce(padded.reshape(count, piece, -1), axis=1, dtype=start.dtype)
        results.append(xp.moveaxis(folded.reshape(count, *slices.shape[1:]), 0, axis))
    return [*results, xp.searchsorted(ends, xp.arange(count), "right")]


def fold_into(name: str, state: Array, block: Array, codes: Array, axis: int) -> None:
    """`state` is row-major, and has a group where `block` has a slice along `axis`."""
    if name == "add" and block.dtype == bool and not block.any():  # as a mask of missing cells often is
        return
    outer, groups, length = prod(block.shape[:axis]), state.shape[axis], len(codes)
    inner, codes = block.size // (outer * length), np.ascontiguousarray(codes)
    is_constant = not any(block.strides) or block.size == 1
    values = block[(0,) * block.ndim + (None,)] if is_constant else row_major(np, block).reshape(outer, length, inner)
    if state.dtype.kind != "c" and _fold.pays(block.size * 2):
        _fold(state, values, codes, outer, length, inner, groups, name=name, is_constant=is_constant, is_wide=inner > 1)
        return
    flat, join = state.reshape(-1), getattr(np, name)
    offsets = np.arange(outer)[:, None, None] * (groups * inner) + np.arange(inner)
    step = max(1, STEP // offsets.size)
    for start in range(0, length, step):
        places = codes[start : start + step].astype(np.intp, copy=False)
        places = places if offsets.size == 1 else (offsets + places[:, None] * inner).reshape(-1)
        own = values[0] if is_constant else values[:, start : start + step].reshape(-1)
        join.at(flat, places, own.astype(state.dtype, copy=False))


@Loop
def _fold(
    code: Code,
    states: Pointer,
    values: Pointer,
    codes: Pointer,
    outer: Number,
    length: Number,
    inner: Number,
    groups: Number,
    *,
    name: str,
    is_constant: bool,
    is_wide: bool,
) -> None:
    """A code is kept in range here too, since the file that it came from may have changed since it was checked."""
    join, last = getattr(code.xp, name), (groups - 1).view(np.uint64)

    def group_of(number: Number) -> Number:
        return code.xp.minimum(number.astype(np.int64).view(np.uint64), last).view(np.int64)  # type: ignore[no-any-return]

    for lane in code.range(outer):
        state, source = states + lane * groups * inner, values + lane * length * inner
        if is_wide:
            for row in code.range(length):
                target, slice_ = state + group_of(codes[row]) * inner, source + row * inner
                for span in code.batches(inner, WIDE):
                    target[span] = join(target[span], (values[0] if is_constant else slice_[span]).astype(state.dtype))
            continue
        for span in code.batches(length, 4):
            elements = [values[0]] * span.lanes if is_constant else source.each(span)
            for group, element in zip([*map(group_of, codes.each(span))], elements, strict=True):
                state[group] = join(state[group], element.astype(state.dtype))
