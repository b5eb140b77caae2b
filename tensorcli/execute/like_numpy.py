"""CuPy's namespace, with the calls of NumPy's that the kernels use and it lacks, does otherwise, or does slowly."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, FLOAT32, FLOAT64, DType

# Of CuPy's ufuncs only add and multiply can reduce. These functions stand in for the others.
REDUCTIONS = {
    **{"maximum": "max", "minimum": "min", "fmax": "nanmax", "fmin": "nanmin"},
    **{"logical_or": "any", "logical_and": "all"},
}
# A reduction fills a card once it has so many results. With fewer, a few thread blocks would do all the work.
MANY_RESULTS = 1 << 16
# A sort that finds no memory is halved down to so many elements.
LEAST_SORTED = 1 << 16
# Whether a float32, or a float64 that is to become one, is subnormal; by their bits.
IS_SUBNORMAL = {
    FLOAT32: "if ((in0 & 0x7FFFFFFF) - 1 < 0x7FFFFF) doubt[0] = 1;",
    FLOAT64: f"if ((in0 & {2**63 - 1}ULL) - {873 << 52}ULL < {24 << 52}ULL) doubt[0] = 1;",
}


def _as_bits(array: Array) -> Array:
    bits = array if array.dtype == BOOL else array.view(f"u{array.itemsize}")
    return bits[()] if isinstance(bits, np.ndarray) else bits


class LikeNumpy:
    """A block is in doubt if it fails a check, or if CuPy would flush a number to zero. The CPU then redoes it."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._own, self._kernel = cupy, threading.local(), cache(cupy.ElementwiseKernel)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cupy, name)
        return _Ufunc(self, self._cupy, name) if isinstance(found, self._cupy.ufunc) else found

    def new_doubt(self) -> Array:
        """The flag for this thread's next block."""
        self._own.doubt = self._cupy.zeros(1, np.int32)
        return self._own.doubt

    def for_each(self, body: str, inputs: Sequence[Array], results: Sequence[Array] = ()) -> None:
        """Run C on the bits of `in0`, `in1` and so on, to set those of `out0` and so on, and perhaps `doubt[0]`."""
        given, made = ([*map(_as_bits, arrays)] for arrays in (inputs, results))
        taken = ", ".join(f"{it.dtype} in{at}" for at, it in enumerate(given))
        outputs = ", ".join([*(f"{it.dtype} out{at}" for at, it in enumerate(made)), "raw int32 doubt"])
        self._kernel(taken, outputs, body, "fused")(*given, *made, self._own.doubt)

    def doubt_subnormals(self, *blocks: Any) -> None:
        for block in blocks:
            if isinstance(block, self._cupy.ndarray) and block.dtype == FLOAT32:
                self.for_each(IS_SUBNORMAL[FLOAT32], [block])

    def asarray(self, array: Any, dtype: DType | None = None) -> Array:
        """By way of a pinned buffer, and without waiting. CuPy would upload a 0-d -0.0 as 0.0."""
        is_lone = isinstance(array, np.ndarray) and array.size == 1 and array.dtype.kind == "f" and dtype is None
        if is_lone:
            return self._cupy.asarray(array.view(f"i{array.itemsize}")).view(array.dtype)
        return self._cupy.asarray(array, dtype)

    def astype(self, array: Array, dtype: DType, copy: bool) -> Array:
        if (array.dtype, dtype) == (FLOAT64, FLOAT32):
            self.for_each(IS_SUBNORMAL[FLOAT64], [array])
        return array.astype(dtype, copy=copy)

    def take(self, array: Array, indices: Array, mode: str) -> Array:
        assert mode == "wrap"  # which is all that CuPy does
        return array.take(indices)

    def minmax(self, array: Array) -> tuple[Array, Array]:
        return array.min(), array.max()

    def sort(self, rows: Array, descending: bool = False) -> Array:
        """Of integers. Only a flat array gets the radix sort, so a row's number goes above its keys where it fits."""
        if descending:
            return ~self.sort(~rows)
        if rows.ndim == 1 or len(rows) <= 1 or not rows.size:
            return self._sorted_in_pieces(rows.reshape(-1)).reshape(rows.shape)
        least, greatest = map(int, self.minmax(rows))
        if len(rows) << (bits := (greatest - least).bit_length()) > 2**63 or bits == 63:
            return self._sorted_in_pieces(rows)
        starts = (self._cupy.arange(len(rows)) << bits)[:, None] - np.array(least, rows.dtype).astype(np.int64)[()]
        flat = self._sorted_in_pieces((rows.astype(np.int64, copy=False) + starts).reshape(-1))
        return (flat.reshape(rows.shape) - starts).astype(rows.dtype, copy=False)

    def _sorted_in_pieces(self, keys: Array) -> Array:
        cupy = self._cupy
        try:
            return cupy.sort(keys)
        except MemoryError:
            if keys.size <= LEAST_SORTED:
                raise
        if keys.ndim > 1 and len(keys) == 1:
            return self._sorted_in_pieces(keys[0])[None]
        first, second = map(self._sorted_in_pieces, (keys[: len(keys) // 2], keys[len(keys) // 2 :]))
        if keys.ndim > 1:
            return cupy.concatenate([first, second])
        merged = cupy.empty_like(keys)
        for half, other, side in ((first, second, "left"), (second, first, "right")):
            merged[cupy.arange(len(half)) + cupy.searchsorted(other, half, side)] = half
        return merged


class _Ufunc:
    """Computes float32 in float64, where a result that CuPy would flush to zero still shows."""

    def __init__(self, xp: LikeNumpy, cupy: Any, name: str) -> None:
        self._xp, self._cupy, self._name, self._ufunc = xp, cupy, name, getattr(cupy, name)

    def __call__(self, *arrays: Array, out: Array = None) -> Array:
        if not all(getattr(array, "dtype", None) == FLOAT32 for array in arrays):
            return self._ufunc(*arrays, out=out)
        result = self._ufunc(*(array.astype(FLOAT64) for array in arrays))
        result = self._xp.astype(result, FLOAT32, copy=False) if result.dtype == FLOAT64 else result
        if out is not None:
            out[...] = result
        return result

    def reduce(self, stack: Array, axis: int, dtype: DType | None = None) -> Array:
        """Over the middle axis of three. If that leaves few results, it is first reduced to many partial ones."""
        assert axis == 1
        outer, length, inner = stack.shape
        if (parts := min(length // 16, MANY_RESULTS // max(1, outer * inner))) > 16:
            whole = length // parts * parts
            partial = self._reduced(stack[:, :whole].reshape(outer, -1, parts, inner), dtype)
            rest = [self._reduced(stack[:, whole:, None], dtype)] if whole < length else []
            stack = self._cupy.concatenate([partial, *rest], axis=1) if rest else partial
        return self._reduced(stack, dtype)

    def _reduced(self, array: Array, dtype: DType | None) -> Array:
        if self._name not in REDUCTIONS:
            return self._ufunc.reduce(array, axis=1, dtype=dtype)
        return getattr(self._cupy, REDUCTIONS[self._name])(array, axis=1).astype(dtype or array.dtype, copy=False)

    def accumulate(self, array: Array, axis: int, dtype: DType) -> Array:
        return self._ufunc.accumulate(array, axis=axis, dtype=dtype)
