"""Put a block's elements in row-major order. NumPy's own strided copy is several times slower at it."""

import sys

import numpy as np

from tensorcli.core.arrays import Array, Namespace

STRIP_ELEMENTS = 1 << 14  # a smaller copy is not worth a call of its own
STRIP_WIDTH = 64
CACHE_LINE_BYTES = 64
# Lines that lie a multiple of this apart share so few places in the cache that a strip does not fit.
ALIASING_BYTES = 512
# NumPy pays for each innermost loop, so up to this many columns are handled one by one.
FEW_COLUMNS = 4


def as_bytes(block: Array) -> memoryview:
    """A block's elements in row-major order; not a copy if they already lie that way."""
    return memoryview(row_major(np, block).reshape(-1).view(np.uint8))


def row_major(xp: Namespace, block: Array) -> Array:
    """`ascontiguousarray`."""
    if xp is not np or block.flags.c_contiguous or block.size < STRIP_ELEMENTS:
        return xp.ascontiguousarray(block)
    source = block.squeeze()
    if _fills_an_integer(source.shape[-1], source.itemsize) and source.strides[-2:-1] == (source.itemsize,):
        return _zipped(source).view(block.dtype).reshape(block.shape)
    if source.ndim > 1 and _fills_an_integer(len(source), source.itemsize) and source.strides[0] == source.itemsize:
        return _unzipped(source).view(block.dtype).reshape(block.shape)
    return _in_strips(source).reshape(block.shape)


def _fills_an_integer(count: int, itemsize: int) -> bool:
    return count * itemsize in (2, 4, 8) and sys.byteorder == "little"


def _zipped(source: Array) -> Array:
    """Each row as one wide integer. Shifting and joining is vectorised, and copying at a stride is not."""
    columns = np.moveaxis(source.view(f"u{source.itemsize}"), -1, 0)
    while len(columns) > 1:
        joined = columns[1::2].astype(f"u{2 * columns.itemsize}", order="C")
        joined <<= 8 * columns.itemsize
        joined |= columns[::2]
        columns = joined
    return columns


def _unzipped(source: Array) -> Array:
    """The inverse: neighbours along the first axis are read as one wide integer, and shifted out of it."""
    planes = row_major(np, np.moveaxis(source, 0, -1).view(f"u{len(source) * source.itemsize}")[..., 0])[None]
    while len(planes) < len(source):
        halves = np.empty((2 * len(planes), *planes.shape[1:]), f"u{planes.itemsize // 2}")
        np.copyto(halves[::2], planes, casting="unsafe")
        np.right_shift(planes, 8 * halves.itemsize, out=halves[1::2], casting="unsafe")
        planes = halves
    return planes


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
