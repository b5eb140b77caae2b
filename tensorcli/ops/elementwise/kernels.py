"""Element-wise kernels that are more than one ufunc call."""

from collections.abc import Callable

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.kernels.elementwise import Bounds, float32_table, widen
from tensorcli.kernels.keys import signed


def lost_in_cast(xp: Namespace, source: Array, result: Array) -> Array:
    """Where `result` fails to hold `source`. Rounding a float, and dropping its fraction, lose nothing."""
    source, target = widen(xp, source), result.dtype
    if source.dtype.kind == "c" and target.kind != "c":
        return (source.imag != 0) | lost_in_cast(xp, source.real, result)
    if dtypes.is_integer(target):
        least, greatest = dtypes.limits(target)
        if dtypes.is_integer(source.dtype):
            own_least, own_greatest = dtypes.limits(source.dtype)
            return (source < max(least, own_least)) | (source > min(greatest, own_greatest))
        truncated = xp.trunc(source)
        return ~((truncated >= float(least)) & (truncated < float(greatest + 1)))  # both are powers of two
    result = widen(xp, result)
    if dtypes.is_integer(source.dtype):
        return lost_in_cast(xp, result.real, source) | (result.real.astype(source.dtype) != source)
    if target.name in dtypes.PACKED_BITS:  # these give their largest value for any larger one, and zero for NaN
        *_, below, largest = np.unique(float32_table(target))
        return ~(xp.abs(source) < largest + (largest - below) / 2)
    finite = xp.isfinite(result)
    if finite.size > 1 and finite.all():
        return ~finite
    return (xp.isfinite(source) != finite) | (xp.isnan(source) != xp.isnan(result))


def wrapped(xp: Namespace, result: Array, estimate: Array) -> Array:
    """Where a 64-bit result wrapped: it is then 2**64 or more from a float estimate, and else very near it."""
    return xp.abs(estimate - result) > 2.0**62


def overflowed(xp: Namespace, result: Array, *operands: Array, name: str, bounds: Callable[..., Bounds]) -> Array:
    """Where the ufunc `name` wrapped. The block's own extremes nearly always rule that out."""
    least, greatest = dtypes.limits(result.dtype)
    if result.size > 1:
        low, high = bounds(*(tuple(map(int, xp.minmax(it))) for it in operands))
        if least <= low and high <= greatest:
            return xp.zeros(result.shape, bool)
    floats = [operand.astype(xp.float64) for operand in operands]
    estimate = floats[0] * xp.exp2(floats[1]) if name == "left_shift" else getattr(xp, name)(*floats)
    return wrapped(xp, result, estimate)


def power(xp: Namespace, base: Array, exponent: Array) -> Array:
    """Integer powers. A negative exponent is reported separately, and only if its element is used."""
    return xp.power(base, xp.maximum(exponent, 0))


def whole_power(xp: Namespace, base: Array, exponent: Array, *, odd: bool) -> Array:
    """A float to a whole power. NumPy leaves its vectorised loop for each negative base, at forty times the cost."""
    magnitude = xp.power(xp.abs(base), exponent)
    if not odd:
        return magnitude
    integer, sign, _ = signed(base.itemsize)
    return (magnitude.view(integer) | (base.view(integer) & sign)).view(base.dtype)


def function(xp: Namespace, *blocks: Array, name: str, **keywords: object) -> Array:
    """A NumPy function that is element-wise without being a ufunc."""
    return getattr(xp, name)(*blocks, **keywords)


def one_of_two(xp: Namespace, block: Array, *, name: str, which: int) -> Array:
    return getattr(xp, name)(block)[which]


def erf(xp: Namespace, block: Array) -> Array:
    from scipy import special

    return special.erf(block)
