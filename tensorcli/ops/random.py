"""Random numbers as a hash of the seed and of each element's position, so that any block can be made by itself."""

from hashlib import blake2b
from math import ceil, log2, pi, prod
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType
from tensorcli.core.errors import Error
from tensorcli.core.regions import Shape
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.value import Value, as_result, holds, typed
from tensorcli.kernels.elementwise import select
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axis, as_dtype, as_flag, as_integer, plain
from tensorcli.ops.creation import positions
from tensorcli.ops.elementwise.arithmetic import apply
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.elementwise.composite import add, multiply, sqrt, subtract
from tensorcli.ops.indexing import picked
from tensorcli.ops.sort.lanes import sort

# SplitMix64's constants (Steele, Lea and Flood, 2014).
GAMMA, FIRST, SECOND = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], UINT64)
# An integer is drawn again until the chance that it still has a bias is under 2 ** -this.
FAIRNESS = 32


def _mixed(bits: Array) -> Array:
    bits = (bits ^ bits >> 30) * FIRST
    bits = (bits ^ bits >> 27) * SECOND
    return bits ^ bits >> 31


def hashed(xp: Namespace, position: Array, first_key: Array, second_key: Array) -> Array:
    """The second round keeps the streams of two seeds from being shifts of each other."""
    return _mixed(_mixed(position.astype(UINT64) * GAMMA + first_key) ^ second_key)


def _bits(shape: Shape, seed: Any, purpose: str) -> Node:
    keys = np.frombuffer(blake2b(f"{purpose} {as_integer(seed, 'seed'):x}".encode(), digest_size=16).digest(), "<u8")
    flat = as_result(0)
    for axis, length in enumerate(shape):
        flat = add(flat, shaping.along(multiply(positions(length), prod(shape[axis + 1 :])), axis, len(shape)))
    return graph.mapped(hashed, [flat.node, *(graph.constant(key, UINT64) for key in keys)], UINT64)


def fraction(xp: Namespace, bits: Array, *, dtype: DType) -> Array:
    digits = np.finfo(dtype).nmant + 1
    return (bits >> 64 - digits).astype(INT64).astype(dtype) * dtype.type(2.0**-digits)


def _uniform(shape: Shape, seed: Any, purpose: str, dtype: DType) -> Value:
    return typed(graph.mapped(fraction, [_bits(shape, seed, purpose)], dtype, dtype=dtype))


def _float_type(dtype: Any) -> DType:
    if (named := as_dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise Error(f"random floats are float32 or float64, not {named}; cast them afterwards")
    return named


def random(shape: Any = (), dtype: Any = FLOAT64, *, seed: Any) -> Value:
    return _uniform(shaping.as_shape(shape), seed, "uniform", _float_type(dtype))


def normal(shape: Any = (), dtype: Any = FLOAT64, *, loc: Any = None, scale: Any = None, seed: Any) -> Value:
    """By Box and Muller's method."""
    lengths, dtype = shaping.as_shape(shape), _float_type(dtype)
    radius = sqrt(multiply(apply("log", None, subtract(1, _uniform(lengths, seed, "radius", FLOAT64))), -2))
    value = multiply(
        as_asked(radius, dtype), apply("cos", None, multiply(_uniform(lengths, seed, "angle", dtype), 2 * pi))
    )
    value = value if scale is None else multiply(value, scale)
    return value if loc is None else add(value, loc)


def integers(
    low: Any, high: Any = None, shape: Any = (), dtype: Any = INT64, endpoint: Any = False, *, seed: Any
) -> Value:
    start, stop = (as_integer(it, "a limit") for it in ((0, low) if high is None else (low, high)))
    count, lengths, dtype = stop - start + as_flag(endpoint, "endpoint"), shaping.as_shape(shape), as_dtype(dtype)
    if count < 1:
        raise Error(f"there is no integer from {start} up to {stop}")
    if dtype.kind not in "biu" or not holds(dtype, (start, start + count - 1)):
        raise Error(f"{dtype} is not an integer type that holds {start} to {start + count - 1}")
    bits, spare = _bits(lengths, seed, "integers"), 2**64 % count
    for draw in range(1, ceil(FAIRNESS / (64 - log2(spare))) if spare else 0):
        is_fair = graph.ufunc("greater_equal", [bits, graph.constant(spare, UINT64)], np.dtype(bool))
        bits = graph.mapped(select, [is_fair, bits, _bits(lengths, seed, f"integers {draw}")], UINT64)
    if count < 2**64:
        bits = graph.ufunc("remainder", [bits, graph.constant(count, UINT64)], UINT64)
    node = graph.ufunc("add", [bits, graph.constant(start % 2**64, UINT64)], UINT64)
    return typed(graph.cast(node, dtype), (start, start + count - 1))


def permutation(x: Any, axis: Any = 0, *, seed: Any) -> Value:
    """Of `arange(x)`, or of the slices of a tensor. No two hashes are equal, so their order is a fair one."""
    if type(plain(x)) is int:
        return sort(True, typed(_bits(shaping.as_shape(x), seed, "permutation")))
    value = as_result(x)
    axis = as_axis(axis, value.shape)
    return picked(value, permutation(value.shape[axis], seed=seed), axis)
