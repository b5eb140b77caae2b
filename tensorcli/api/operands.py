"""Python's and NumPy's objects, as what the functions of the language take."""

from copy import replace
from types import EllipsisType
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error, about
from tensorcli.core.regions import Region, checked_shape
from tensorcli.core.sparse import Csr, Member
from tensorcli.core.tensor import InMemory
from tensorcli.ir import graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.later import Later
from tensorcli.ir.value import Labels, Value, describe, typed


def as_operand(thing: Any) -> Any:
    match thing:
        case Value() | Labels() | Later() | np.dtype() | str() | None | EllipsisType():
            return thing
        case np.generic() | np.ndarray():
            return from_array(thing)
        case bool() | int() | float() | complex():
            return thing
        case type() if issubclass(thing, (np.generic, int, float, complex)):
            return dtypes.native(np.dtype(thing))
        case _ if callable(thing) and getattr(thing, "__name__", "") in dtypes.NAMES:  # as in astype(tc.float32)
            return dtypes.named(thing.__name__)
        case _ if hasattr(thing, "tocsr"):
            return _from_scipy(thing)
        case _ if isinstance(thing, range) or hasattr(thing, "__array__"):
            return from_array(np.asarray(thing))
    raise Error(f"expected a tensor or a number, not {describe(thing)}")


def from_array(array: Any) -> Value:
    """It is not copied. The masked cells of a masked array are missing."""
    data = np.asarray(array)
    with about("the array"):
        dtype = dtypes.native(data.dtype)
        checked_shape(data.shape)
    value = typed(_node(data.astype(dtype, copy=False)))
    if isinstance(mask := getattr(array, "mask", None), np.ndarray | np.bool_) and (mask.ndim or mask):
        return replace(value, missing=_node(np.asarray(mask)))
    return value


class _Given(InMemory):
    def read(self, region: Region) -> Array:
        return dtypes.with_plain_truths(super().read(region))


def _node(array: Array) -> Node:
    return Source(_Given(array)) if array.ndim else graph.constant(dtypes.with_plain_truths(array), array.dtype)


def _from_scipy(matrix: Any) -> Value:
    if matrix.ndim > 2:
        raise Error(f"a sparse array of SciPy's must have one or two axes, and this has shape {matrix.shape}")
    csr = matrix.tocsr()
    members = (Member(name, _Given(getattr(csr, name))) for name in ("indptr", "indices", "data"))
    pointers, cols, values = members
    dtypes.native(values.tensor.dtype)
    return typed(Source(Csr("a sparse array", csr.shape, pointers, cols, values)))
