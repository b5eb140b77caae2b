"""Floats of 4 and 6 bits, which lie side by side across bytes, the first in the lowest bits."""

from collections.abc import Callable
from math import lcm

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import PACKED_BITS, DType
from tensorcli.core.files import Bytes, File
from tensorcli.core.raw import contiguous_runs, dense_strides
from tensorcli.core.regions import Region, Shape, flat_start, shape_of
from tensorcli.core.tensor import Sink, Tensor


def bits_of(dtype: DType) -> int:
    return PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)


def _regrouped(fields: Array, old_bits: int, new_bits: int) -> Array:
    """The same stream of bits, cut into fields of another width. Each field has a byte to itself."""
    group = lcm(old_bits, new_bits)
    wide = np.uint8 if group == 8 else np.uint32
    columns = fields.reshape(-1, group // old_bits).T
    joined = sum(column.astype(wide) << wide(old_bits * place) for place, column in enumerate(columns))
    shifts = range(0, group, new_bits)
    return np.stack(
        [(joined >> wide(shift) & wide((1 << new_bits) - 1)).astype(np.uint8) for shift in shifts], 1
    ).ravel()


class Packed(Tensor):
    def __init__(self, file: Bytes, offset: int, shape: Shape, dtype: DType) -> None:
        self._file, self._offset, self.shape, self.dtype = file, offset, shape, dtype
        self.order = tuple(range(len(shape)))

    def reshaped(self, shape: Shape) -> Tensor:
        return Packed(self._file, self._offset, shape, self.dtype)

    def read(self, region: Region) -> Array:
        """Whole runs along the last axis, from which a step then picks."""
        if not all(region):
            return np.empty(shape_of(region), self.dtype)
        last = region[-1]
        if last.step <= 16:
            region = (*region[:-1], range(last.start, last[-1] + 1))
        strides = tuple(stride * axis.step for stride, axis in zip(dense_strides(self.shape, 1), region, strict=True))
        starts, length = contiguous_runs(shape_of(region), strides, 1, flat_start(region, self.shape))
        block = np.concatenate([self._run(start, length) for start in starts]).reshape(shape_of(region))
        return block[..., :: last.step // region[-1].step].view(self.dtype)

    def _run(self, start: int, length: int) -> Array:
        bits = bits_of(self.dtype)
        together = lcm(bits, 8) // bits  # so many end on a byte
        first, stop = start // together * together, -(-(start + length) // together) * together
        data = self._file.read(self._offset + first * bits // 8, (stop - first) * bits // 8)
        return _regrouped(np.frombuffer(data, np.uint8), 8, bits)[start - first : start - first + length]


class PackedSink(Sink):
    """Neighbouring blocks may share a byte, so they come in order."""

    sequential = True

    def __init__(self, file: File, offset: Callable[[], int], dtype: DType) -> None:
        self._file, self._offset, self._bits = file, offset, bits_of(dtype)
        self._held, self._written = np.empty(0, np.uint8), 0

    def write(self, region: Region, block: Array) -> Array:
        return np.ravel(block).view(np.uint8)

    def append(self, piece: Array) -> None:
        fields = np.concatenate([self._held, piece])
        ready, self._held = np.split(fields, [len(fields) - len(fields) % (lcm(self._bits, 8) // self._bits)])
        data = _regrouped(ready, self._bits, 8)
        self._file.write(data.data, self._offset() + self._written)
        self._written += len(data)
