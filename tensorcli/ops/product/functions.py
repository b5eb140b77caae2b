"""`@`, `einsum` and their kin. Each says which axes meet, as labels."""

import re
from collections import Counter
from collections.abc import Sequence
from copy import replace
from itertools import combinations
from math import prod
from typing import Any

from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.ir import graph
from tensorcli.ir.value import Value, as_result, as_value, derived, describe, union
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes, as_axis, as_flag, as_integer, as_real
from tensorcli.ops.concat import concatenate
from tensorcli.ops.elementwise import composite
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.elementwise.composite import conjugate, divide, maximum, multiply, sqrt, subtract
from tensorcli.ops.matrices import diagonal
from tensorcli.ops.product.dense import Labels, Terms
from tensorcli.ops.product.node import aligned, contracted, presence
from tensorcli.ops.reduce.functions import average, mean, total
from tensorcli.ops.reduce.reducing import widened_for

type Factor = tuple[Value, Labels]


def _summed(factors: Sequence[Factor], result: Labels, stretches: Sequence[int] = ()) -> Value:
    """The sum of products over every label that is not in `result`. In `stretches`, a length of one fits any."""
    lengths: dict[int, int] = {}
    for value, labels in factors:
        for label, length in zip(labels, value.shape, strict=True):
            known = lengths.setdefault(label, length)
            if known != length and (1 not in (known, length) or label not in stretches):
                shapes = " and ".join(str(it.shape) for it, _ in factors)
                raise Misfit(
                    f"shapes {shapes} do not fit a product: axes of {known:,} and {length:,} would have to meet"
                )
            lengths[label] = known if length == 1 else length

    def needed(*taken: int) -> set[int]:
        return {*result, *(label for at, (_, labels) in enumerate(factors) if at not in taken for label in labels)}

    def joint(pair: tuple[int, int]) -> Labels:
        return tuple(dict.fromkeys(it for at in pair for it in factors[at][1] if it in needed(*pair)))

    factors = [_with_distinct_axes(*factor, lengths) for factor in factors]
    factors = [_without(*factor, needed(at)) for at, factor in enumerate(factors)]
    while len(factors) > 1:
        pair = min(combinations(range(len(factors)), 2), key=lambda it: prod(lengths[label] for label in joint(it)))
        (a, of_a), (b, of_b), labels = factors[pair[0]], factors[pair[1]], joint(pair) if len(factors) > 2 else result
        rest = [factor for at, factor in enumerate(factors) if at not in pair]
        factors = [(contracted(a, b, Terms(of_a, of_b, labels)), labels), *rest]
    return aligned(*factors[0], result)


def _with_distinct_axes(value: Value, labels: Labels, lengths: dict[int, int]) -> Factor:
    """Without the axes that are stretched, and with a label that is there twice as a diagonal."""
    keeps = [length == lengths[label] for label, length in zip(labels, value.shape, strict=True)]
    value = shaping.sliced(value, tuple(slice(None) if keep else 0 for keep in keeps))
    own = [label for label, keep in zip(labels, keeps, strict=True) if keep]
    while twice := [label for label, count in Counter(own).items() if count > 1]:
        first = own.index(twice[0])
        value = diagonal(value, 0, first, second := own.index(twice[0], first + 1))
        own = [*(label for at, label in enumerate(own) if at not in (first, second)), twice[0]]
    return replace(value, file_column=False), tuple(own)


def _without(value: Value, labels: Labels, needed: set[int]) -> Factor:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return total("add", False, value, axes) if axes else value, tuple(label for label in labels if label in needed)


def einsum(subscripts: Any, /, *operands: Any, dtype: Any = None, optimize: Any = True) -> Value:
    """The pair with the smallest result is multiplied first, whatever `optimize` is."""
    term = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
    if not isinstance(subscripts, str) or not re.fullmatch(
        f"{term}(,{term})*(->{term})?", text := subscripts.replace(" ", "")
    ):
        raise Error(f"einsum starts with subscripts such as 'ij,jk->ik', not {describe(subscripts)}")
    inputs, arrow, output = text.partition("->")
    values = [as_asked(operand, dtype) for operand in operands]
    if len(words := inputs.split(",")) != len(values):
        raise Error(f"the subscripts are for {len(words)} tensors, and there are {len(values)}")

    def labels_of(word: str, rank: int) -> Labels:
        before, dots, after = word.partition("...")
        spare = rank - len(before + after)
        if spare < 0 or (spare and not dots):
            raise Error(f"{word!r} does not fit a tensor with {rank} axes")
        return (*map(ord, before), *range(-spare, 0), *map(ord, after))

    factors = [(value, labels_of(word, len(value.shape))) for value, word in zip(values, words, strict=True)]
    every = [label for _, labels in factors for label in labels]
    output = output if arrow else "..." + "".join(sorted(it for it in inputs if it.isalpha() and inputs.count(it) == 1))
    result = labels_of(output, len(output.replace("...", "")) - min([0, *every]))
    if len(set(result)) < len(result) or not set(result) <= set(every):
        raise Error(f"each letter of {output!r} must be in an input, and there only once")
    return as_asked(_summed(factors, result, every), dtype)


def _with_axes(name: str, *things: Any) -> list[Value]:
    values = [*map(as_result, things)]
    if not all(value.shape for value in values):
        raise Error(f"{name} needs tensors with an axis; multiply by a number with *")
    return values


def matmul(a: Any, b: Any, /) -> Value:
    left, right = _with_axes("a matrix product", a, b)
    stacks = [tuple(range(2 - len(it.shape), 0)) for it in (left, right)]
    rows, cols = (1,) * (len(left.shape) > 1), (2,) * (len(right.shape) > 1)
    stack = max(stacks, key=len)
    return _summed([(left, (*stacks[0], *rows, 0)), (right, (*stacks[1], 0, *cols))], (*stack, *rows, *cols), stack)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    left, right = as_result(a), as_result(b)
    if isinstance(axes, tuple) and len(axes) == 2:
        of_left, of_right = as_axes(axes[0], left.shape), as_axes(axes[1], right.shape)
    else:
        count = as_integer(axes, "axes")
        of_left, of_right = as_axes(tuple(range(-count, 0)), left.shape), as_axes(tuple(range(count)), right.shape)
    if len(of_left) != len(of_right):
        raise Error("tensordot needs as many axes of one tensor as of the other")
    first = tuple(range(len(left.shape)))
    second = tuple(of_left[of_right.index(at)] if at in of_right else len(first) + at for at in range(len(right.shape)))
    return _summed([(left, first), (right, second)], tuple(it for it in (*first, *second) if it not in of_left))


def dot(a: Any, b: Any) -> Value:
    if not as_value(a).shape or not (rank := len(as_value(b).shape)):
        return multiply(a, b)
    return tensordot(a, b, (-1, max(0, rank - 2)))


def inner(a: Any, b: Any, /) -> Value:
    return tensordot(a, b, (-1, -1)) if as_value(a).shape and as_value(b).shape else multiply(a, b)


def outer(a: Any, b: Any) -> Value:
    return tensordot(shaping.ravel(a), shaping.ravel(b), 0)


def vecdot(x1: Any, x2: Any, /, axis: Any = -1) -> Value:
    values = [shaping.moveaxis(it, as_axis(axis, it.shape), -1) for it in _with_axes("vecdot", x1, x2)]
    labels = [tuple(range(1 - len(it.shape), 1)) for it in values]
    stack = max(labels, key=len)[:-1]
    return _summed([(_conjugated(values[0]), labels[0]), (values[1], labels[1])], stack, stack)


def _conjugated(value: Value) -> Value:
    return conjugate(value) if value.dtype.kind == "c" else value


def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Value:
    """Missing cells are left out as by `numpy.ma.cov`."""
    axis, given = int(as_flag(rowvar, "rowvar")), [as_result(it) for it in (m, y) if it is not None]
    if any(len(it.shape) > 2 for it in given):
        raise Error(
            f"cov needs vectors or matrices, and one of these has shape {max((it.shape for it in given), key=len)}"
        )
    tables = [it if len(it.shape) == 2 else shaping.expand_dims(shaping.ravel(it), 1 - axis) for it in given]
    if len(tables) == 2 and tables[0].shape == tables[1].shape:
        tables = [replace(it, missing=union(each.missing for each in tables)) for it in tables]
    table = concatenate(tuple(tables), 1 - axis) if y is not None else tables[0]
    table = widened_for(table, FLOAT64) if dtype is None else as_asked(table, dtype)
    lost = int(not as_flag(bias, "bias")) if ddof is None else as_real(ddof, "ddof")
    counts, shares = (None if it is None else _weights(it, table.shape[axis]) for it in (fweights, aweights))
    weights = multiply(counts, shares) if counts and shares else counts or shares

    def pairs(a: Value, b: Value) -> Value:
        a = multiply(a, shaping.along(weights, axis, 2)) if weights else a
        return contracted(a, b, Terms((1, 0)[:: 2 * axis - 1], (2, 0)[:: 2 * axis - 1], (1, 2)))

    centred = subtract(
        table, average(table, axis, weights, keepdims=True) if weights else mean(False, table, axis, keepdims=True)
    )
    size: Any = total("add", False, weights) if weights else table.shape[axis]
    if table.missing:
        size = pairs(presence(table), presence(table))
    if weights and shares:
        lost = divide(multiply(lost, total("add", False, multiply(weights, shares))), size)  # type: ignore[assignment]
    products = pairs(centred, _conjugated(centred))
    result = divide(products, maximum(subtract(size, lost), 0))
    result = derived(graph.cast(result.node, products.dtype), [result])
    return shaping.squeeze(result) if result.node.size == 1 else result


def _weights(thing: Any, count: int) -> Value:
    weights = widened_for(thing, FLOAT64)
    if weights.shape != (count,):
        raise Misfit(f"there are {count:,} observations, and weights of shape {weights.shape}")
    return weights.failing(
        composite.less(weights, 0).node, "the weight {value}{at} is negative", weights.node
    ).settled()


def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Value:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.shape:
        return divide(covariance, covariance)
    spread = sqrt(composite.complex_part("real", diagonal(covariance)))
    result = divide(divide(covariance, shaping.expand_dims(spread, 1)), spread)
    return result if result.dtype.kind == "c" else composite.clip(result, -1, 1)
