"""Sums of products through BLAS, which is exact for integers as long as the floats that it uses have the bits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorcli.core import blas, dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Region
from tensorcli.kernels.elementwise import ElementError


def multiplied(function: Callable[[Any, Any], Any], a: Array, b: Array, terms: int) -> Array:
    """Of NumPy's arrays or SciPy's. The result may be added to others, up to so many `terms` in each sum.

    That of integers is int64 or, if the sum might leave its range, Python's integers.
    """
    with blas.one_thread():
        if not dtypes.is_integer(a.dtype):
            return function(a, b)
        greatest = _magnitude(a) * _magnitude(b) * terms
        if greatest >= 2**63:
            return function(*((it if isinstance(it, np.ndarray) else it.toarray()).astype(object) for it in (a, b)))
        dtype = np.float32 if greatest <= 2**24 else np.float64 if greatest <= 2**53 else np.int64
        first = a.astype(dtype, copy=False)
        return function(first, b.astype(dtype, copy=False)).astype(np.int64, copy=False)


def _magnitude(array: Array) -> int:
    values = array if isinstance(array, np.ndarray) else array.data
    return max(abs(int(end)) for end in np.minmax(values)) if values.size else 0


def added(total: Array | None, more: Array, xp: Namespace = np) -> Array:
    return more if total is None else xp.add(total, more, out=total if total.dtype == more.dtype else None)


def finished(total: Array, dtype: DType, region: Region) -> Array:
    """In the result's type. `region` has the positions along its last axes, for an error to name."""
    if total.dtype == object:
        least, greatest = dtypes.limits(dtype)
        if (outside := np.argwhere((total < least) | (total > greatest))).size or (not total.ndim and len(outside)):
            position = [axis[index] for axis, index in zip(region[::-1], outside[0][::-1], strict=False)][::-1]
            raise ElementError(
                f"{dtype} overflow{{at}}; cast to float64 first if an estimate will do", "", "", position
            )
    return total.astype(dtype, copy=False)
