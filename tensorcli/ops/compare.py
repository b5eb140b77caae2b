"""`diff` and `check`: count the elements that fail, and find the ones worth showing."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import hypot, prod
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensorcli.core.regions import Grid, Region, Shape, as_index, flat_start, grown, whole
from tensorcli.core.sparse import Scattered
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Spool, Workspace
from tensorcli.ir.entries import StoredEntries, flat_entries
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Blocks, Compute, Job, OnBlocks, OnEntries, SparseOrNot, Work
from tensorcli.ir.later import Eventually, Later
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value, typed
from tensorcli.kernels.elementwise import cast, widen
from tensorcli.ops import differences, shaping
from tensorcli.ops.argmax import Extremum, extremum
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import apply, logical_not, where
from tensorcli.ops.reduce.functions import count_nonzero, norm
from tensorcli.ops.reduce.reducing import widened_for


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
    relative_l2: float | None = 0.0  # the norm of the difference over that of `b`
    cosine: float | None = None


class Peak(NamedTuple):
    """The greater of two has the larger error or, in a tie, comes first."""

    error: float = 0
    earliness: int = 0  # the row-major position, negated
    elements: tuple[Any, ...] = ()


class Summary(NamedTuple):
    failed: int = 0
    first: Peak = Peak()
    absolute: Peak = Peak()
    relative: Peak = Peak()
    squares: Any = 0  # the sums of those of `a`, of `b` and of their difference, and of `a * b`
    has_skipped: bool = False  # whether that leaves out blocks which are the same


def failures_of(condition: Value) -> Eventually[Failures]:
    if not (size := condition.node.size):
        return Failures(0, 0, None)

    def failures(found: list[Array]) -> Failures:
        return Failures(int(found[0]), size, _coordinates(found[1], condition.shape) if found[0] else None)

    failed = logical_not(missing.condition(condition))
    nodes = count_nonzero(failed).checked(), extremum(True, False, failed)[0].checked()
    return Later(failures, Compute("to count the elements that fail", nodes))


def difference_of(a: Value, b: Value, rtol: float, atol: float) -> Later[Difference]:
    """`a` and `b` have one shape. The relative tolerance is relative to `b`, as in `np.allclose`."""
    shape = a.shape

    def compared(*nodes: Node) -> Eventually[Difference]:
        """The two sides and, if they are lists of entries, their positions."""
        if not nodes[0].size:
            return Difference(Failures(0, prod(shape), None))
        return Later(_with_examples, shape, nodes, Compare(nodes[0], nodes[1], rtol, atol)).seldom_reading()

    def chosen(x: Node, y: Node, *entries: StoredEntries | None) -> Eventually[Difference]:
        if not all(entries):
            return compared(x, y)
        sides = [ListEntries(Source(_OnBothPatterns([*filter(None, entries)], which))) for which in (0, 1)]
        return Later(lambda first, second: compared(first[1], second[1], first[0]), *sides)

    x, y = (missing.with_nan(value).checked() for value in (a, b))  # so that a file agrees with its copy in any format
    return Later(chosen, x, y, SparseOrNot(x), SparseOrNot(y))


class Compare(Job[Summary]):
    reason, decides = "to compare the elements", "where they differ most, if they do"

    def __init__(self, a: Node, b: Node, rtol: float, atol: float) -> None:
        super().__init__(a, b)
        self._tolerances = rtol, atol

    def on_blocks(self, plan: Planning) -> Work:
        dtype = np.result_type(*(dtypes.widened(node.dtype) for node in self.nodes), FLOAT32)
        elements = plan.budget.block_bytes // 4 // dtype.itemsize
        visit = partial(_compare_blocks, self.nodes[0].shape, elements, dtype, *self._tolerances)
        return OnBlocks(visit, lambda summaries, _: _combined(summaries))


def _with_examples(shape: Shape, nodes: Sequence[Node], summary: Summary) -> Eventually[Difference]:
    """Of lists of entries, the positions are fetched. Blocks that were skipped are read again for the norm."""
    if not summary.absolute.error:
        return Difference(Failures(0, prod(shape), None))
    peaks = summary.absolute, summary.relative, summary.first

    def difference(arrays: list[Array]) -> Difference:
        a, b, apart, both = summary.squares
        if summary.has_skipped:
            *arrays, whole_norm = arrays
            same = max(0, np.longdouble(whole_norm) ** 2 - b)
            a, b, both = a + same, b + same, both + same
        a, b, apart = np.sqrt([a, b, apart])
        worst, worst_relative, first = (_coordinates(it, shape) for it in arrays or (-it.earliness for it in peaks))
        absolute = Extreme(_error(*peaks[0].elements), worst, *peaks[0].elements)
        relative = Extreme(_relative(*peaks[1].elements), worst_relative, *peaks[1].elements)
        cosine = np.clip(both / a / b, -1, 1)
        failures = Failures(summary.failed, prod(shape), first if summary.failed else None)
        return Difference(failures, absolute, relative, float(apart / b), float(cosine))

    wanted = [shaping.sliced(typed(node), (-peak.earliness,)).node for peak in peaks for node in nodes[2:]]
    if summary.has_skipped:
        b = widened_for(typed(nodes[1]), FLOAT64)
        wanted.append(norm(where(apply("isfinite", None, b), b, 0)).node)
    return Later(difference, Compute("to complete the figures", wanted)) if wanted else difference([])


def _sum_of_squares(flat: Array) -> Any:
    """Short stretches of float32 lose nothing that is shown, unless their squares are near the ends of its range."""
    if flat.dtype == FLOAT32 and not len(flat) % 256:
        rows = flat.reshape(-1, 256)
        if 1e-20 < (total := np.vecdot(rows, rows).sum(dtype=FLOAT64)) < np.inf:
            return total
    return np.einsum("i,i", flat, flat, dtype=FLOAT64)


def _products(a: Array, b: Array, errors: Array) -> Array:
    """The sums of the squares of each, and of `a * b`. An infinity or a NaN that both sides have is left out."""
    errors = errors.reshape(a.shape)
    sums = [_sum_of_squares(np.ravel(np.abs(it) if it.dtype.kind == "c" else it, "K")) for it in (a, b, errors)]
    if all(1e-280 < own < 1e300 or not it.any() for own, it in zip(sums, (a, b, errors), strict=True)):
        is_near = sums[0] / 16 <= sums[1] <= sums[0] * 16  # or else the shortcut would cancel
        both = (sums[0] + sums[1] - sums[2]) / 2 if is_near else _dot(a, b, FLOAT64)
        return np.array([*sums, both], np.longdouble)
    if not (counts := np.isfinite(a) | (errors != 0)).all():
        return _products(a[counts], b[counts], errors[counts])
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.array([*sums, np.nan], np.longdouble)
    errors = np.where(np.isinf(errors), np.subtract(a, b, dtype=np.result_type(a, b, np.longdouble)), errors)
    return np.array([_dot(x, y, np.longdouble) for x, y in ((a, a), (b, b), (errors, errors), (a, b))])


def _dot(a: Array, b: Array, least: Any) -> Any:
    """Its real part, worked out in a type no narrower than `least`."""
    conjugate = a.conj() if a.dtype.kind == "c" else a
    return np.multiply(conjugate, b, dtype=np.result_type(a, b, least)).real.sum()


def _compare_blocks(shape: Shape, elements: int, dtype: DType, rtol: float, atol: float, blocks: Blocks) -> Summary:
    """Blocks with the same bits need no arithmetic. The others are widened in pieces that stay in the cache."""

    def compared(region: Region, a: Array, b: Array) -> Summary:
        def peak(errors: Array) -> Peak:
            if (errors := errors.reshape(a.shape)).flags.c_contiguous:
                local = np.unravel_index(errors.argmax(), a.shape)
            else:  # NumPy would copy them first
                first = Extremum(True, False).reduce(np, errors, axes=axes, shape=a.shape, region=whole(a.shape))[1]
                local = np.unravel_index(first.item(), a.shape)
            place = flat_start(tuple(at[index:] for at, index in zip(region, local, strict=True)), shape)
            return Peak(errors[local].item(), -place, (stored[0][local], stored[1][local]))

        stored, axes, a, b = (a, b), tuple(range(len(shape))), widen(np, a), widen(np, b)
        errors = differences.absolute(*np.atleast_1d(a, b), dtype)
        squares = _products(a, b, errors)
        if not (worst := peak(errors)).error:
            return Summary(squares=squares)
        magnitudes = np.abs(cast(np, b, dtype=dtype))
        worst_relative = peak(differences.relative(errors, magnitudes, worst.error))
        if worst_relative.error < 0.999 * rtol or worst.error < atol:  # by more than any rounding
            return Summary(0, Peak(), worst, worst_relative, squares)
        failed = differences.exceeds(errors, magnitudes, worst.error, rtol, atol)
        return Summary(int(np.count_nonzero(failed)), peak(failed), worst, worst_relative, squares)

    def pieces() -> Iterator[Summary]:
        for region, (a, b) in blocks:
            if differences.same_bits(a, b):
                yield Summary(has_skipped=True)
            else:
                fastest_first = sorted(range(a.ndim), key=lambda axis: abs(a.strides[axis]))
                step = grown((1,) * a.ndim, a.shape, elements, fastest_first)
                for piece, own in zip(Grid(region, step), Grid(whole(a.shape), step), strict=True):
                    yield compared(piece, a[(*as_index(own), ...)], b[(*as_index(own), ...)])

    return _combined(pieces())


def _combined(summaries: Iterable[Summary]) -> Summary:
    total = Summary()
    for more in summaries:
        peaks: list[Any] = [max(pair, key=lambda it: it[:2]) for pair in zip(total[1:4], more[1:4], strict=True)]
        total = Summary(total.failed + more.failed, *peaks)._replace(
            squares=total.squares + more.squares, has_skipped=total.has_skipped or more.has_skipped
        )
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


class _OnBothPatterns(Scattered):
    """One of two sparse tensors, with a zero stored wherever only the other has an entry."""

    def __init__(self, entries: Sequence[StoredEntries], which: int) -> None:
        own = entries[which]
        super().__init__(
            own.tensor.name, own.functions.shape, own.fills[0].dtype, sum(it.tensor.stored for it in entries)
        )
        self._entries, self._which = entries, which

    def parts(self) -> Iterable[Tensor]:
        return (stored.tensor for stored in self._entries)

    def pieces(self, workspace: Workspace) -> Iterator[tuple[Array, Array]]:
        for index, stored in enumerate(self._entries):
            for positions, values in stored.flat(workspace):
                yield positions, values if index == self._which else np.zeros(len(values), self.dtype)


class ListEntries(Job[list[Node]]):
    """The positions and the values of a sparse node's entries."""

    reason, decides, takes_entries = "to list the entries", "how many there are", True

    def on_entries(self, plan: Planning, stored: StoredEntries) -> Work:
        return OnEntries(partial(flat_entries, self.nodes[0].shape[-1]), self._gather)

    def _gather(self, pieces: Iterator[tuple[Array, Array]], workspace: Workspace) -> list[Node]:
        spools = Spool(workspace, INT64), Spool(workspace, self.nodes[0].dtype)
        for piece in pieces:
            for spool, part in zip(spools, piece, strict=True):
                spool.append(part)
        return [Source(spool.tensor()) for spool in spools]
