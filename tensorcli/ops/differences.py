"""How far apart two blocks are. The error is zero exactly where they are equal, whatever their dtypes."""

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.kernels.elementwise import cast
from tensorcli.kernels.keys import signed


def same_bits(a: Array, b: Array) -> bool:
    if a.dtype != b.dtype or a.itemsize > 8:
        return False
    bits = signed(a.itemsize)[0]
    if not a.nbytes % 8 and any(a.flags[order] and b.flags[order] for order in "CF"):
        a, b, bits = a.ravel("K"), b.ravel("K"), signed(8)[0]  # wider words leave fewer truths to write and read
    return bool(a.flat[0].tobytes() == b.flat[0].tobytes() and (a.view(bits) == b.view(bits)).all())


def absolute(a: Array, b: Array, dtype: DType) -> Array:
    """NaN equals NaN and an infinity equals itself. Any other pair with one of those is infinitely far apart."""
    (a, a_low), (b, b_low) = _in_two_parts(a, dtype), _in_two_parts(b, dtype)
    error = a - b
    if a_low is not None or b_low is not None:
        error += (0 if a_low is None else a_low) - (0 if b_low is None else b_low)
    error = np.abs(error, out=None if dtype.kind == "c" else error)
    if np.isfinite(error.max()):
        return error
    equal = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(np.isfinite(error), error, np.where(equal, 0, np.inf).astype(error.dtype))


def _in_two_parts(block: Array, dtype: DType) -> tuple[Array, Array | None]:
    """A 64-bit integer is the sum of two floats that are each exact."""
    if block.dtype.kind not in "iu" or block.itemsize < 8:
        return cast(np, block, dtype=dtype), None
    low = block & 0xFFFF
    if block.dtype.kind == "i":  # with one sign for both parts, subtracting a nearby float from the high one is exact
        low |= block >> 63 << 16
    return (block - low).astype(dtype), low.astype(dtype)


def relative(error: Array, magnitude: Array, largest: float) -> Array:
    """`largest` is that of the errors."""
    ratio = error / magnitude
    if np.isnan(ratio.max()):
        return np.fmax(ratio, np.where(np.isinf(error), error, 0) if np.isinf(largest) else 0)
    return ratio


def exceeds(error: Array, magnitude: Array, largest: float, rtol: float, atol: float) -> Array:
    beyond = error > (atol + rtol * magnitude if rtol else atol)
    return beyond | np.isinf(error) if np.isinf(largest) else beyond  # a tolerance may overflow too
