"""`diff` and `check`: count the elements that fail, and find the ones worth showing."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import hypot
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import FLOAT32, INT64, DType
from tensorcli.core.regions import Grid, Region, Shape, as_index, grown, whole
from tensorcli.core.tensor import Array
from tensorcli.core.workspace import Spool
from tensorcli.expr import missing
from tensorcli.expr.arithmetic import logical_not
from tensorcli.expr.reductions import count_nonzero, extremum
from tensorcli.expr.shaping import sliced
from tensorcli.expr.value import Value, typed
from tensorcli.kernels import differences
from tensorcli.kernels.elementwise import cast
from tensorcli.kernels.reducers import Extremum
from tensorcli.plan import sparse
from tensorcli.plan.graph import Node, Source
from tensorcli.plan.needs import Demands
from tensorcli.plan.planner import Planner
from tensorcli.plan.sweep import Blocks, Visit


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


class Peak(NamedTuple):
    """The greater of two has the larger error or, in a tie, comes first."""

    error: float = 0
    earliness: int = 0  # the row-major position, negated


class Summary(NamedTuple):
    failed: int = 0
    first: Peak = Peak()
    absolute: Peak = Peak()
    relative: Peak = Peak()


def check(planner: Planner, condition: Value) -> Failures:
    if not (size := condition.node.size):
        return Failures(0, 0, None)
    failed = logical_not(missing.condition(condition))
    count, first = planner.compute([count_nonzero(failed).checked(), extremum(True, False, failed)[0].checked()])
    return Failures(int(count), size, _coordinates(first, condition.shape) if count else None)


def diff(planner: Planner, a: Value, b: Value, rtol: float, atol: float) -> Difference:
    """`a` and `b` have one shape. The relative tolerance is relative to `b`, as in `np.allclose`."""
    a, b = (missing.with_nan(value).settled() for value in (a, b))  # so a file agrees with its copy in any format
    shape, size, positions = a.shape, a.node.size, None
    planner.spool_streams([a.node, b.node])  # the worst elements are read again, to be shown
    forms = [form for value in (a, b) if (form := sparse.form_of(planner, [value.node]))]
    if len(forms) == 2 and not any(form.fills[0] for form in forms):
        (positions, a), (_, b) = _on_both_patterns(planner, forms, 0), _on_both_patterns(planner, forms, 1)
    if not a.node.size:
        return Difference(Failures(0, size, None))
    dtype = np.result_type(*(dtypes.widened(value.dtype) for value in (a, b)), FLOAT32)
    elements = planner.workspace.block_bytes // 4 // dtype.itemsize
    visit = Visit(partial(_compare_blocks, a.shape, elements, dtype, rtol, atol))
    summary = _combined(planner.sweep([a.node, b.node], visit, Demands()))

    def found(peak: Peak) -> tuple[Shape, Any, Any]:
        own = _coordinates(-peak.earliness, a.shape)
        x, y, *flat = planner.compute([sliced(value, own).node for value in (a, b, positions) if value])
        return _coordinates(flat[0], shape) if flat else own, x[()], y[()]

    if not summary.absolute.error:
        return Difference(Failures(0, size, None))
    worst, worst_relative = found(summary.absolute), found(summary.relative)
    failures = Failures(summary.failed, size, found(summary.first)[0] if summary.failed else None)
    return Difference(
        failures, Extreme(_error(*worst[1:]), *worst), Extreme(_relative(*worst_relative[1:]), *worst_relative)
    )


def _compare_blocks(shape: Shape, elements: int, dtype: DType, rtol: float, atol: float, blocks: Blocks) -> Summary:
    """Blocks with the same bits need no arithmetic. The others are widened in pieces that stay in the cache."""

    def compared(region: Region, a: Array, b: Array) -> Summary:
        def peak(errors: Array) -> Peak:
            axes = tuple(range(len(shape)))
            error, place = Extremum(True, False).reduce(
                np, errors.reshape(a.shape), axes=axes, shape=shape, region=region
            )
            return Peak(error.item(), -place.item())

        errors = differences.absolute(*np.atleast_1d(a, b), dtype)
        if not (worst := peak(errors)).error:
            return Summary()
        magnitudes = np.abs(cast(np, b, dtype=dtype))
        worst_relative = peak(differences.relative(errors, magnitudes, worst.error))
        if worst_relative.error < 0.999 * rtol or worst.error < atol:  # by more than any rounding
            return Summary(0, Peak(), worst, worst_relative)
        failed = differences.exceeds(errors, magnitudes, worst.error, rtol, atol)
        return Summary(int(np.count_nonzero(failed)), peak(failed), worst, worst_relative)

    def pieces() -> Iterator[Summary]:
        for region, (a, b) in blocks:
            if not differences.same_bits(a, b):
                fastest_first = sorted(range(a.ndim), key=lambda axis: abs(a.strides[axis]))
                step = grown((1,) * a.ndim, a.shape, elements, fastest_first)
                for piece, own in zip(Grid(region, step), Grid(whole(a.shape), step), strict=True):
                    yield compared(piece, a[(*as_index(own), ...)], b[(*as_index(own), ...)])

    return _combined(pieces())


def _combined(summaries: Iterable[Summary]) -> Summary:
    total = Summary()
    for failed, *peaks in summaries:
        total = Summary(total.failed + failed, *map(max, total[1:], peaks, strict=True))
    return total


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
