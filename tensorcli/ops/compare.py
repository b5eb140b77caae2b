"""`diff` and `check`: count the elements that fail, and find the ones worth showing."""

from collections.abc import Iterator, Sequence
from math import hypot
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, FLOAT32, INT64
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Array
from tensorcli.core.workspace import Spool
from tensorcli.expr.arithmetic import logical_not
from tensorcli.expr.reductions import count_nonzero, extremum
from tensorcli.expr.shaping import sliced
from tensorcli.expr.value import Value, typed
from tensorcli.kernels import differences
from tensorcli.plan import graph, sparse
from tensorcli.plan.graph import Node, Source
from tensorcli.plan.planner import Planner


class Failures(NamedTuple):
    failed: int
    size: int
    first: Shape | None


class Extreme(NamedTuple):
    error: float
    at: Shape
    a: Any
    b: Any


class Difference(NamedTuple):
    failures: Failures
    absolute: Extreme | None = None  # over all elements, so also where they agree within the tolerance
    relative: Extreme | None = None


def check(planner: Planner, condition: Value) -> Failures:
    if not (size := condition.node.size):
        return Failures(0, 0, None)
    failed = logical_not(condition)
    count, first = planner.compute([count_nonzero(failed).checked(), extremum(True, False, failed)[0].checked()])
    return Failures(int(count), size, _coordinates(first, condition.shape) if count else None)


def diff(planner: Planner, a: Value, b: Value, rtol: float, atol: float) -> Difference:
    """`a` and `b` have one shape. The relative tolerance is relative to `b`, as in `np.allclose`."""
    shape, size, positions = a.shape, a.node.size, None
    planner.spool_streams([a.node, b.node])  # the worst elements are read again, to be shown
    forms = [form for value in (a, b) if (form := sparse.form_of(planner, [value.node]))]
    if len(forms) == 2 and not any(form.fills[0] for form in forms):
        (positions, a), (_, b) = _on_both_patterns(planner, forms, 0), _on_both_patterns(planner, forms, 1)
    if not a.node.size:
        return Difference(Failures(0, size, None))
    dtype = np.result_type(*(dtypes.widened(value.dtype) for value in (a, b)), FLOAT32)
    real = np.finfo(dtype).dtype
    absolute = graph.mapped(differences.absolute, [a.node, b.node], real, dtype=dtype)
    relative = graph.mapped(differences.relative, [absolute, b.node], real, dtype=dtype)
    differs = typed(graph.mapped(differences.exceeds, [absolute, b.node], BOOL, dtype=dtype, rtol=rtol, atol=atol))
    searched = [extremum(True, False, value) for value in (differs, typed(absolute), typed(relative))]
    count, largest, *places = planner.compute(
        [count_nonzero(differs).node, searched[1][1].node, *(at.node for at, _ in searched)]
    )

    def found(place: Array) -> tuple[Shape, Any, Any]:
        own = _coordinates(place, a.shape)
        x, y, *flat = planner.compute([sliced(value, own).node for value in (a, b, positions) if value])
        return _coordinates(flat[0], shape) if flat else own, x[()], y[()]

    if not largest:
        return Difference(Failures(0, size, None))
    first, worst, worst_relative = map(found, places)
    failures = Failures(int(count), size, first[0] if count else None)
    return Difference(
        failures, Extreme(_error(*worst[1:]), *worst), Extreme(_relative(*worst_relative[1:]), *worst_relative)
    )


def _coordinates(flat: Array, shape: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(int(flat), shape)))


def _error(a: Any, b: Any) -> float:
    """In Python's numbers, so that it is exact for integers."""
    a, b = a.item(), b.item()
    if not np.isfinite([complex(a), complex(b)]).all():
        return np.inf
    if isinstance(a, int) != isinstance(b, int) and not isinstance(a + b, complex):
        from fractions import Fraction

        return float(abs(Fraction(a) - Fraction(b)))
    return _magnitude(a - b)


def _magnitude(number: Any) -> float:
    """`abs` raises an error where a complex number's overflows."""
    return hypot(number.real, number.imag) if isinstance(number, complex) else abs(number)


def _relative(a: Any, b: Any) -> float:
    error = _error(a, b)
    return error / _magnitude(b.item()) if b and error < np.inf else np.inf


def _on_both_patterns(planner: Planner, forms: Sequence[sparse.Form], which: int) -> tuple[Value, Value]:
    """The positions that either sparse tensor stores, and one tensor's values there."""
    dtype, shape = forms[which].fills[0].dtype, forms[which].functions.base.shape

    def pieces() -> Iterator[tuple[Array, Array]]:
        for index, form in enumerate(forms):
            for positions, values in sparse.flat_entries(form):
                yield positions, values if index == which else np.zeros(len(values), dtype)

    union: Node = Source(sparse.ordered(planner, forms[which].stored.name, shape, dtype, pieces()))
    spools = Spool(planner.workspace, INT64), Spool(planner.workspace, dtype)
    form = sparse.form_of(planner, [union])
    for piece in sparse.flat_entries(form) if form else ():
        for spool, part in zip(spools, piece, strict=True):
            spool.append(part)
    return typed(Source(spools[0].tensor())), typed(Source(spools[1].tensor()))
