"""The element types that tensors may have."""

from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error, UnknownName, suggestion

type DType = np.dtype[Any]

BOOL: DType = np.dtype(bool)
INT32: DType = np.dtype("i4")
INT64: DType = np.dtype("i8")
UINT64: DType = np.dtype("u8")
FLOAT32: DType = np.dtype("f4")
FLOAT64: DType = np.dtype("f8")

NUMPY_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
# These take a whole byte in memory, and fewer bits in a file. They have neither NaN nor infinity.
PACKED_BITS = {"float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
ML_NAMES: tuple[str, ...] = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
)
ML_NAMES += tuple(PACKED_BITS)
ALIASES = {"int": "int64", "float": "float64", "complex": "complex128", "bool_": "bool", "float8": "float8_e4m3fn"}
NAMES = (*NUMPY_NAMES, *ML_NAMES, *ALIASES)


class NoTensor(Error):
    """A file's member is something other than a tensor that can be read. It may hold numbers all the same."""


class NotNumeric(NoTensor):
    """Text or objects, which are all that a command on a whole container may pass over."""


def named(name: str) -> DType:
    name = ALIASES.get(name) or next((full for full in NUMPY_NAMES if np.dtype(full).str[1:] == name), name)
    if name in ML_NAMES:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    if name not in NUMPY_NAMES:
        raise UnknownName(f"unknown dtype {name}{suggestion(name, NAMES) or '; use one of ' + ', '.join(NAMES)}")
    return np.dtype(name)


def is_ml(dtype: DType) -> bool:
    """Whether this is bfloat16 or a float of 8 bits or fewer, which NumPy and most formats lack."""
    return dtype.type.__module__ == "ml_dtypes"


def kind(dtype: DType) -> str:
    """NumPy's kind letter, with `f` for every float."""
    return "f" if is_ml(dtype) else dtype.kind


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "biu"


def is_narrow(dtype: DType) -> bool:
    """Whether this is a float too small to compute in."""
    return dtype.itemsize < 4 and kind(dtype) == "f"


def widened(dtype: DType) -> DType:
    return FLOAT32 if is_narrow(dtype) else dtype


def limits(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of an integer type."""
    if dtype == BOOL:
        return 0, 1
    info = np.iinfo(dtype)
    return info.min, info.max


def index_for(greatest: int) -> DType:
    """The narrower of int32 and int64 that holds a position or a count."""
    return INT32 if greatest < 2**31 else INT64


def native(stored: DType) -> DType:
    """The dtype in which elements stored as `stored` are handled. Refuses all but numbers."""
    if is_ml(stored):
        if stored.name not in ML_NAMES:
            raise NoTensor(f"holds {stored.name}, which tensorcli does not compute on")
        return stored
    if stored.name in NUMPY_NAMES:
        return np.dtype(stored.name)
    holds = {
        "S": "text",
        "U": "text",
        "T": "text",
        "O": "pickled Python objects",
        "M": "dates",
        "m": "time spans",
        "V": "records" if stored.names else "raw bytes",
    }.get(stored.kind, "long doubles, whose layout depends on the machine")
    raise (NotNumeric if stored.kind in "SUTO" else NoTensor)(f"holds {holds}, not numbers that tensorcli reads")


def with_plain_truths(block: Array) -> Array:
    """Some writers spell true as a byte other than 1, and kernels compute on the bytes."""
    is_odd = block.dtype == BOOL and block.view(np.uint8).max(initial=0) > 1
    return np.not_equal(block.view(np.uint8), 0, out=np.empty_like(block)) if is_odd else block
