"""Order-preserving integer keys, which sort and compare at vector speed whatever the dtype."""

from functools import cache

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType


@cache
def signed(itemsize: int) -> tuple[DType, int, int]:
    """The signed integer type of a size, and its limits."""
    dtype = np.dtype(f"i{itemsize}")
    return dtype, *dtypes.limits(dtype)


@cache
def _infinity_bits(dtype: DType) -> int:
    return int(np.array(np.inf, dtype).view(signed(dtype.itemsize)[0]))


def order_keys(xp: Namespace, values: Array, descending: bool = False, nan_first: bool = False) -> Array:
    """Signed integers that rise in the wanted order. Both zeros share a key, and so does every NaN."""
    kind = dtypes.kind(values.dtype)
    if kind == "f" and values.itemsize == 1:
        values = values.astype(xp.float32)  # the float8 types disagree on how NaN is spelt
    integer, least, greatest = signed(values.itemsize)
    bits = values.view(integer)
    if kind != "f":
        flip = (least if kind == "u" else 0) ^ -descending
        return bits ^ flip if flip else bits
    keys, top = bits & greatest, 8 * values.itemsize - 1
    has_nan = keys.size <= 1 or keys.max() > _infinity_bits(values.dtype)
    nan = (_infinity_bits(values.dtype) - keys) >> top if has_nan else None  # every bit set, or none
    sign = bits >> top
    keys ^= sign
    keys = xp.subtract(*((sign, keys) if descending else (keys, sign)), out=keys)
    if nan is not None:
        nan &= keys ^ (least if nan_first else greatest)
        keys ^= nan
    return keys


def is_nan(xp: Namespace, floats: Array) -> Array:
    """`isnan`, which NumPy does not vectorise for 16 bits."""
    if floats.itemsize != 2:
        return xp.isnan(floats)
    return (floats.view(xp.int16) & 0x7FFF) > _infinity_bits(floats.dtype)


def from_keys(xp: Namespace, keys: Array, *, dtype: DType, descending: bool) -> Array:
    """Undo `order_keys`, but for the sign of zeros and the bits of NaN."""
    if dtypes.is_integer(dtype):
        return order_keys(xp, keys.view(dtype), descending).view(dtype)
    return (xp.abs(keys) | ((-keys if descending else keys) & signed(keys.itemsize)[1])).view(dtype)
