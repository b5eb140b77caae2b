"""The element-wise kernels that graphs themselves are made with: ufuncs, casts, choices and checks."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.regions import Region, shape_of
from tensorcli.kernels.keys import signed

type Bounds = tuple[int, int]

ON_BITS = {f"{kind}_{name}": f"bitwise_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")}


def ufunc(xp: Namespace, *blocks: Array, name: str, out: Array = None) -> Array:
    if name in ON_BITS and all(it.dtype == bool for it in blocks) and xp is np:  # NumPy is slow if a bool is broadcast
        return getattr(xp, ON_BITS[name])(*(block.view(xp.uint8) for block in blocks)).view(bool)
    return getattr(xp, name)(*blocks, out=out)


def broadcast(xp: Namespace, block: Array, *, region: Region) -> Array:
    return xp.broadcast_to(block, shape_of(region))


@cache
def float32_table(dtype: DType) -> Array:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)


def _from_float16(block: Array) -> Array:
    """NumPy converts these one by one. Moving the bits into place and scaling is five times as fast."""
    bits = block.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000
    wide = bits.view(np.float32)
    wide *= 2.0**112
    if max(block.view(np.int16).max(), int(block.view(np.uint16).max()) - 0x8000) >= 0x7C00:  # infinity or NaN
        bits |= (np.abs(wide) >= 65536) * np.int32(0x7F800000)
    return wide


def cast(xp: Namespace, block: Array, *, dtype: DType) -> Array:
    if block.dtype == dtype:
        return block
    if block.dtype == bool and dtype.kind in "iu" and dtype.itemsize == 1:
        return block.view(dtype)
    if block.dtype == np.float16 and block.size > 1024 and xp is np:
        block = _from_float16(block)
    elif dtypes.is_ml(block.dtype) and block.itemsize == 1:
        block = float32_table(block.dtype).take(block.view(np.uint8), mode="wrap")
    elif dtypes.is_ml(block.dtype) and block.size > 1024:  # three times as fast as bfloat16's own cast
        block = np.left_shift(block.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    elif dtypes.is_ml(block.dtype):
        block = block.astype(xp.float32)
    if block.dtype.kind == "c" and dtype.kind not in "bc":
        block = block.real
    return xp.astype(block, dtype, copy=False)


def narrow_again(xp: Namespace, block: Array, *, dtype: DType) -> Array:
    """A cast of values that came from `dtype`, so that widening them again gives `block`."""
    return cast(xp, block, dtype=dtype)


def widen(xp: Namespace, block: Array) -> Array:
    return cast(xp, block, dtype=dtypes.widened(block.dtype))


def is_nonzero(xp: Namespace, block: Array) -> Array:
    if block.dtype == bool:
        return block
    if dtypes.is_narrow(block.dtype) and block.itemsize == 2:
        return (block.view(xp.int16) & 0x7FFF) != 0
    return widen(xp, block) != 0


def select(xp: Namespace, condition: Array, chosen: Array, other: Array) -> Array:
    """`where`, as a blend of bits: branching on a mixed mask is several times slower."""
    if chosen.itemsize > 8 or condition.size < 64:
        return xp.where(condition, chosen, other)
    if (count := int(xp.count_nonzero(condition))) in (0, condition.size):
        only = chosen if count else other
        if only.shape == np.broadcast_shapes(condition.shape, chosen.shape, other.shape):
            return only
    integer = signed(chosen.itemsize)[0]
    other_bits = other.view(integer)
    if other.ndim == 0 and not other_bits:
        return (chosen.view(integer) * condition).view(chosen.dtype)
    blend = chosen.view(integer) ^ other_bits
    blend = xp.multiply(blend, condition, out=blend if blend.shape == condition.shape else None)
    blend ^= other_bits
    return blend.view(chosen.dtype)


class ElementError(Error):
    """One element failed. `cause` has slots for its `value` and where it is `at`."""

    def __init__(self, cause: str, value: str, context: str, position: Sequence[int]) -> None:
        super().__init__(cause, value, context, position)
        self.context, self.position = context, position

    def __str__(self) -> str:
        cause, value, context, _ = self.args
        at = f" at [{', '.join(map(str, self.position))}]" if self.position else ""
        return f"{cause.format(value=value, at=at)}{context}"


def check(
    xp: Namespace, block: Array, failed: Array, culprit: Array, *, cause: str, context: str, region: Region
) -> Array:
    """Pass `block` on, unless an element failed."""
    if not failed.any():
        return block
    local = np.unravel_index(int(xp.broadcast_to(failed, block.shape).argmax()), block.shape)
    position = [axis[index] for axis, index in zip(region, local, strict=True)]
    value = culprit.dtype.type(xp.broadcast_to(culprit, block.shape)[local].item())
    raise ElementError(cause, str(value), context, position)
