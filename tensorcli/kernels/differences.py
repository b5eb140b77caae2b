"""How far apart two blocks are. The error is zero exactly where they are equal, whatever their dtypes.

Blocks with the same bits get one broadcast zero, which the later steps pass over.
"""

import numpy as np

from tensorcli.core.dtypes import DType
from tensorcli.core.layout import is_uniform
from tensorcli.core.tensor import Array, Namespace
from tensorcli.kernels.elementwise import cast
from tensorcli.kernels.keys import signed


def absolute(xp: Namespace, a: Array, b: Array, *, dtype: DType) -> Array:
    """NaN equals NaN and an infinity equals itself. Any other pair with one of those is infinitely far apart."""
    if a.dtype == b.dtype and a.itemsize <= 8 and (a.view(bits := signed(a.itemsize)[0]) == b.view(bits)).all():
        return xp.broadcast_to(xp.zeros((), np.finfo(dtype).dtype), a.shape)
    (a, a_low), (b, b_low) = _in_two_parts(xp, a, dtype), _in_two_parts(xp, b, dtype)
    error = a - b
    if a_low is not None or b_low is not None:
        error = error + ((0 if a_low is None else a_low) - (0 if b_low is None else b_low))
    error = xp.abs(error)
    if xp.isfinite(error.max()):
        return error
    equal = (a == b) | (xp.isnan(a) & xp.isnan(b))
    return xp.where(xp.isfinite(error), error, xp.where(equal, 0, xp.inf).astype(error.dtype))


def _in_two_parts(xp: Namespace, block: Array, dtype: DType) -> tuple[Array, Array | None]:
    """A 64-bit integer is the sum of two floats that are each exact."""
    if block.dtype.kind not in "iu" or block.itemsize < 8:
        return cast(xp, block, dtype=dtype), None
    low = block & 0xFFFF
    if block.dtype.kind == "i":  # with one sign for both parts, subtracting a nearby float from the high one is exact
        low |= block >> 63 << 16
    return (block - low).astype(dtype), low.astype(dtype)


def relative(xp: Namespace, error: Array, b: Array, *, dtype: DType) -> Array:
    if is_uniform(error) or not error.max():
        return error
    ratio = error / xp.abs(cast(xp, b, dtype=dtype))
    if xp.isnan(ratio.max()):
        return xp.fmax(ratio, xp.where(xp.isinf(error), error, 0) if xp.isinf(error.max()) else 0)
    return ratio


def exceeds(xp: Namespace, error: Array, b: Array, *, dtype: DType, rtol: float, atol: float) -> Array:
    if is_uniform(error) or ((largest := error.max()) <= atol and xp.isfinite(largest)):
        return xp.broadcast_to(xp.zeros((), bool), error.shape)
    beyond = error > (atol + rtol * xp.abs(cast(xp, b, dtype=dtype)) if rtol else atol)
    return beyond | xp.isinf(error) if xp.isinf(largest) else beyond  # a tolerance may overflow too
