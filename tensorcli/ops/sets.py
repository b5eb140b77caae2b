"""Distinct values, and the order of several keys.

Integers of a narrow range are counted. All else is sorted, and a value that differs from the one before it is new.
"""

from copy import replace
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import BOOL, INT32, INT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.jobs import Compute, kept
from tensorcli.ir.later import Eventually, Later, any_length
from tensorcli.ir.value import Value, as_result, typed
from tensorcli.ops import shaping
from tensorcli.ops.argmax import arg_extreme
from tensorcli.ops.arguments import as_axis, as_flag, as_list
from tensorcli.ops.bins import counts_of, searched
from tensorcli.ops.concat import concatenate, joined
from tensorcli.ops.creation import full
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import apply, logical_not, where
from tensorcli.ops.elementwise.casts import as_asked
from tensorcli.ops.elementwise.composite import add, both, either, equal, less, minimum, multiply, not_equal, subtract
from tensorcli.ops.fold import folded_by
from tensorcli.ops.indexing import flatnonzero, picked
from tensorcli.ops.reduce.functions import extreme, quantifier
from tensorcli.ops.scan import running
from tensorcli.ops.select import Select
from tensorcli.ops.sort.lanes import sort, sorted_lanes
from tensorcli.ops.take import take_along_axis
from tensorcli.ops.unsort import unsort

# Integers are counted if their range is within this, or within their number, up to the second limit.
NARROW, WIDEST = 1 << 16, 1 << 21

FEW = 16  # values are compared one by one

VALUES, INDEX, INVERSE, COUNTS = range(4)


class Wanted(NamedTuple):
    first: bool
    inverse: bool
    equal_nan: bool = True


def distinct(flat: Value, wanted: Wanted) -> Later[list[Any]]:
    """Of a vector without missing cells: its values, their first places, each element's rank, and their counts."""
    if not flat.is_integer or wanted.first or not flat.node.size:
        return Later(_by_sorting, flat, wanted)
    if flat.bounds[1] - flat.bounds[0] < NARROW:
        return Later(_by_counting, flat, wanted, flat.bounds)
    ends = [extreme(name, False, flat).checked() for name in ("min", "max")]
    return Later(_by_counting, flat, wanted, Compute("to find the range of the keys", ends, "how wide it is"))


def _by_counting(flat: Value, wanted: Wanted, ends: list[Array]) -> Eventually[list[Any]]:
    low, high = map(int, ends)
    if high - low >= min(WIDEST, max(NARROW, flat.node.size)):
        return _by_sorting(flat, wanted)
    low *= not 0 < low < 1024  # codes that need no subtraction are cheaper
    wide = flat.dtype if flat.dtype.itemsize >= 4 else INT32
    shift, offsets = graph.constant(low, wide), flat.checked()
    if low or flat.dtype == BOOL:
        offsets = graph.ufunc("subtract", [graph.cast(offsets, wide), shift], wide)
    counts = counts_of(offsets, high - low + 1)

    def results(used: Value, counts: Value, offsets: Node | None) -> list[Any]:
        values = graph.cast(graph.ufunc("add", [graph.cast(used.node, wide), shift], wide), dtype)
        ranks = offsets and typed(offsets, (0, used.node.size - 1))
        if ranks and used.node.size < counts.node.size:
            table = subtract(running("add", False, less(0, counts)), 1)
            ranks = picked(typed(graph.cast(table.node, INT32), ranks.bounds), ranks, 0)
        return [typed(values, (low, high)), None, ranks, picked(counts, used, 0, is_local=True)]

    dtype = flat.dtype
    return Later(results, flatnonzero(counts), counts, offsets if wanted.inverse else None)


def _differs(a: Value, b: Value, equal_nan: bool) -> Value:
    if a.is_integer or not equal_nan:
        return not_equal(a, b)
    return both(not_equal(a, b), logical_not(both(apply("isnan", None, a), apply("isnan", None, b))))


def _by_sorting(flat: Value, wanted: Wanted) -> Eventually[list[Any]]:
    if not (size := flat.node.size):
        return [flat, *[full(0, 0)] * 3]
    results = sorted_lanes(flat, 0, False, True, wanted.first or wanted.inverse)
    columns = [result.checked() for result in results]
    columns = kept("to keep the sorted values", columns) if wanted.inverse else columns
    rising = typed(columns[0])
    is_new = _differs(shaping.part(rising, 0, 1, None), shaping.part(rising, 0, -1), wanted.equal_nan)
    firsts = [graph.along(column, 0, range(1)) for column in columns]
    others = Select(is_new.node, [None, *(graph.along(it, 0, range(1, size)) for it in columns[: 1 + wanted.first])])

    def found(firsts: list[Node], others: list[Node], ranks: Value | None) -> list[Any]:
        values, *first = (typed(joined(pair, 0)) for pair in zip(firsts, others[1:], strict=False))
        index = others[0].dtype  # of the places before the new values
        edges = joined([full(1, -1, index).node, others[0], full(1, size - 1, index).node], 0)
        counts = graph.ufunc(
            "subtract", [graph.along(edges, 0, range(at, at + values.node.size)) for at in (1, 0)], index
        )
        return [
            values,
            first and replace(first[0], bounds=(0, size - 1)),
            ranks and replace(ranks, bounds=(0, values.node.size - 1)),
            typed(counts, (0, size)),
        ]

    ranks = None
    if wanted.inverse:
        ranks = unsort(concatenate((full(1, 0), running("add", False, is_new))), typed(columns[1]))
    return Later(found, kept("", firsts), others, ranks)


def _ranks_of_rows(rows: Value, ranks: Value, first: Value, counts: Value) -> Eventually[list[Any]]:
    """Each round splits every set of rows by the first column in which they differ, until none does."""
    width, differs = rows.shape[1], _differs(rows, picked(rows, picked(first, ranks, 0), 0), True)
    columns = where(quantifier("logical_or", differs, 1), arg_extreme(True, False, differs, 1), width)
    splits = folded_by("minimum", INT64, columns.checked(), ranks.node, first.node.size, 0)

    def refined(least: list[Array], rows: Value, ranks: Value, first: Value, counts: Value, splits: Node) -> Any:
        if least[0] == width:
            return [picked(rows, first, 0), first, ranks, counts]
        at = minimum(picked(typed(splits, (0, width)), ranks, 0), width - 1)
        keys = shaping.ravel(take_along_axis(rows, shaping.expand_dims(at, 1), 1))
        return Later(split, rows, ranks, distinct(keys, Wanted(False, True)))

    def split(rows: Value, ranks: Value, found: list[Any]) -> Any:
        pairs = add(multiply(ranks, found[VALUES].node.size), found[INVERSE])
        return Later(_next_round, rows, distinct(pairs, Wanted(True, True)))

    least = Compute(
        "to see whether any rows still differ", [extreme("min", False, typed(splits)).node], "whether they do"
    )
    return Later(refined, least, rows, ranks, first, counts, splits)


def _next_round(rows: Value, found: list[Any]) -> Eventually[list[Any]]:
    ranks, first = (found[at] for at in (INVERSE, INDEX))
    copies = kept("to keep the rank of each row", [ranks.checked()]) + kept("to keep the first rows", [first.checked()])
    return _ranks_of_rows(rows, typed(copies[0], ranks.bounds), typed(copies[1], first.bounds), found[COUNTS])


def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    """Always sorted. A missing cell counts as NaN, and is written as one."""
    value = missing.with_nan(as_result(ar))
    asked = [True, *(as_flag(it, "a return_ option") for it in (return_index, return_inverse, return_counts))]
    wanted = Wanted(asked[INDEX], asked[INVERSE], as_flag(equal_nan, "equal_nan"))
    shape, lead = value.shape, 0 if axis is None else as_axis(axis, value.shape)
    rest: tuple[int, ...]
    if axis is None or len(shape) == 1:
        rest, found = (), distinct(shaping.ravel(value).settled(), wanted)
    else:
        turned = shaping.moveaxis(value, lead, 0).settled()
        rest, shape = turned.shape[1:], turned.shape[:1]
        rows = shaping.reshape(turned, (*shape, prod(rest)))
        keys = shaping.sliced(rows, (slice(None), 0)) if prod(rest) else full(shape, 0)
        found = distinct(keys, Wanted(True, True))
        found = Later(_next_round, rows, found) if rows.node.size else found

    def result(which: int, found: list[Any]) -> Value:
        own: Value = found[which]
        if which == VALUES and rest:
            own = own if own.node.size and prod(rest) else full((own.shape[0], *rest), 0, dtype)
            return shaping.moveaxis(shaping.reshape(own, (own.shape[0], *rest)), 0, lead)
        if which != VALUES:
            own = typed(graph.cast(own.checked(), INT64), own.bounds)
        return shaping.reshape(own, shape) if which == INVERSE else own

    dtype = value.dtype
    guesses = [any_length(dtype, *rest), any_length(INT64), typed(graph.zeros(shape, INT64)), any_length(INT64)]
    guesses[VALUES] = shaping.moveaxis(guesses[VALUES], 0, lead)
    results = [Later(partial(result, which), found).guessing(guesses[which]) for which in range(4) if asked[which]]
    return tuple(results) if len(results) > 1 else results[0]


def unique_with(index: bool, inverse: bool, counts: bool, x: Any, /) -> Any:
    """The Array API's forms, in which no NaN equals another."""
    return unique(x, index, inverse, counts, equal_nan=False)


def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Value:
    value, table = as_result(element), sort(False, missing.with_nan(shaping.ravel(test_elements)))
    if not table.node.size:
        found = replace(full(value.shape, False), missing=value.missing)
    elif table.node.size <= FEW and isinstance(listed := as_list(shaping.ravel(test_elements)), tuple):
        found = reduce(either, (equal(value, as_asked(it, table.dtype)) for it in listed))
    else:
        table = replace(table, node=kept("to sort the values to look for", [table.checked()])[0], faults=())
        places = minimum(searched(table, replace(value, missing=None), "left", None), table.node.size - 1)
        found = equal(value, picked(table, places, 0))
    return logical_not(found) if as_flag(invert, "invert") else found


def lexsort(keys: Any, axis: Any = -1) -> Value:
    """The last key leads, as in NumPy."""
    first, *others = shaping.as_tensors(keys) or [None]
    if not first:
        raise Error("lexsort needs at least one key")
    order = sort(True, first, axis)
    for key in others:
        assert key
        if key.shape != first.shape:
            raise Misfit(f"the keys have shapes {first.shape} and {key.shape}; they must be the same")
        order = reordered(order, sort(True, reordered(key, order, axis), axis), axis)
    return order


def reordered(value: Value, order: Value, axis: Any) -> Value:
    """`take_along_axis`, for indices that are in range."""
    return picked(value, order, 0) if len(value.shape) == 1 else take_along_axis(value, order, axis)


def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Value:
    """A missing cell equals only another."""
    a, b = (replace(as_result(it), file_column=False) for it in (a1, a2))
    if a.shape != b.shape:
        return as_result(False)
    differs = missing.condition(_differs(a, b, as_flag(equal_nan, "equal_nan") and not dtypes.is_integer(b.dtype)))
    if a.missing or b.missing:
        differs = either(differs, not_equal(missing.is_missing(a), missing.is_missing(b)))
    return logical_not(quantifier("logical_or", differs))
