"""Put a block's elements in row-major order. NumPy's own strided copy is several times slower at it."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorcli.core import transposes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType
from tensorcli.core.transposes import CACHE_LINE_BYTES

STRIP_ELEMENTS = 1 << 14  # a smaller copy is not worth a call of its own
STRIP_WIDTH = 64
# Lines that lie a multiple of this apart share so few places in the cache that a strip does not fit.
ALIASING_BYTES = 512
# NumPy pays for each innermost loop, so up to this many columns are handled one by one.
FEW_COLUMNS = 4


def as_bytes(block: Array) -> memoryview:
    """A block's elements in row-major order; not a copy if they already lie that way."""
    return memoryview(row_major(np, block).reshape(-1).view(np.uint8))


def aligned(shape: Sequence[int], dtype: DType) -> Array:
    """An empty array that starts at a cache line, so that no vector that is stored in it spans two."""
    room = np.empty(prod(shape) * dtype.itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE_BYTES)


def row_major(xp: Namespace, block: Array) -> Array:
    """`ascontiguousarray`."""
    if xp is not np or block.flags.c_contiguous or block.size < STRIP_ELEMENTS:
        return xp.ascontiguousarray(block)
    source = block.squeeze()
    turned = transposes.in_a_loop(source)
    return (_in_strips(source) if turned is None else turned).reshape(block.shape)


def _in_strips(source: Array) -> Array:
    result, width, stride = np.empty(source.shape, source.dtype), source.shape[-1], abs(source.strides[-1])
    step = 1 if width <= FEW_COLUMNS else width
    if width > FEW_COLUMNS and stride > CACHE_LINE_BYTES:  # each column has its own line, which must stay until used up
        step = STRIP_WIDTH
        if stride % ALIASING_BYTES == 0 and source.ndim == 2:
            source = _padded(source)
        elif stride % ALIASING_BYTES == 0:
            step //= 4
        step = max(step, width * STRIP_ELEMENTS // source.size)
    for start in range(0, width, step):
        result[..., start : start + step] = source[..., start : start + step]
    return result


def _padded(matrix: Array) -> Array:
    """A column-major copy whose columns lie an odd number of cache lines apart."""
    lines = -(-len(matrix) * matrix.itemsize // CACHE_LINE_BYTES) | 1
    padded = np.empty((matrix.shape[1], lines * CACHE_LINE_BYTES // matrix.itemsize), matrix.dtype).T[: len(matrix)]
    padded[...] = matrix
    return padded


def padded(part: Array, shape: tuple[int, ...]) -> Array:
    """Row-major, and lengthened with zeros, as a chunk at the edge is."""
    if part.shape == shape:
        return row_major(np, part)
    full = np.full(shape, "", object) if part.dtype.hasobject else np.zeros(shape, part.dtype)
    full[tuple(map(slice, part.shape))] = part
    return full
