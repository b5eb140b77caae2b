"""Operands that meet: which of their axes are one, and in which order its labels go."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from tensorcli.core import notices
from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error, Misfit, counted, listing
from tensorcli.core.names import Column, Coordinate, Names
from tensorcli.ir.later import changed, contents
from tensorcli.ir.value import Value
from tensorcli.ops import shaping
from tensorcli.ops.indexing import picked
from tensorcli.ops.names.labels import as_tensor


def comparable(a: Column, b: Column) -> tuple[Array, Array] | None:
    """Their keys in one type: of two kinds of floats, the narrower."""
    if (a.is_text, a.is_time) != (b.is_text, b.is_time):
        return None
    if a.keys.dtype.kind != "f" or b.keys.dtype.kind != "f":
        return a.keys, b.keys
    narrower = min(a.keys.dtype, b.keys.dtype, key=lambda dtype: dtype.itemsize)
    return a.keys.astype(narrower), b.keys.astype(narrower)


def _order(name: str, first: Column, other: Column, is_strict: bool) -> Array | None:
    """Where the other has each label of the first. None if they pair by position."""
    if (first.attributes, first.stored.dtype) == (other.attributes, other.stored.dtype) and np.array_equal(
        first.stored, other.stored
    ):
        return None
    ours, theirs = comparable(first, other) or (np.zeros(1), np.ones(1))
    if np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f"):
        return None
    places = {key: place for place, key in enumerate(theirs.tolist())}
    order = np.array([places.get(key, -1) for key in ours.tolist()])
    if len(ours) == len(theirs) and np.array_equal(np.sort(order), np.arange(len(order))):
        notices.warn(
            f"the labels of {name} run in different orders; the inputs are paired by label, in the first's order"
        )
        return order
    if not is_strict:
        return None
    if (order < 0).all():
        if len(first.stored) == len(other.stored):
            notices.warn(f"the labels of {name} have nothing in common, so the inputs are paired by position")
        return None
    if lacking := first.texts(np.flatnonzero(order < 0).tolist()):
        why = f"only the first has {listing(lacking, 3)}"
    elif extra := other.texts(np.flatnonzero(~np.isin(theirs, ours)).tolist()):
        why = f"the first lacks {listing(extra, 3)}"
    else:
        why = "some are there twice, so there is no one way to pair them"
    raise Error(
        f"the inputs' labels of {name} differ: {why}; choose the same ones with sel, "
        "or pair by position with --ignore-labels"
    )


def in_order_of(first: Value, axis: int, other: Value, own: int, is_strict: bool = True) -> Value:
    """The other, with the labels of its axis `own` as the first has them."""
    a, b = first.names, other.names
    if not a or not b or a.by_position or b.by_position:
        return other
    if a.axes[axis] != b.axes[own] and not ((a.is_table or b.is_table) and not a.inputs & b.inputs):
        return other
    if (first.shape[axis] == 1) != (other.shape[own] == 1) or not (ours := a.labels(axis)):
        return other
    if not (theirs := b.labels(own)) or ours is theirs:
        return other
    if ours.source is not None and ours.source == theirs.source:
        # Slices of one input pair by position, as in `x[1:] - x[:-1]`. Labels themselves stay with their cells.
        if not (ours.is_gathered or theirs.is_gathered or a.is_of_labels or b.is_of_labels):
            return other
        is_strict = False
    if (order := _order(str(a.axes[axis]), ours, theirs, is_strict)) is None:
        return other
    if np.array_equal(order[::-1], np.arange(len(order))):
        return shaping.flip(other, own).named(b.picked(own, order))
    return picked(other, as_tensor(order), own).named(b.picked(own, order))


def aligned(values: Sequence[Value], roles: Sequence[Sequence[Any]], is_strict: bool = True) -> list[Value]:
    """Axes with the same role are paired. That of None is paired with nothing."""
    leaders, results = dict[Any, tuple[Value, int]](), []
    for value, own in zip(values, roles, strict=True):
        for axis, role in enumerate(own):
            if role is not None and value.names and value.names.labels(axis) and role in leaders:
                value = in_order_of(*leaders[role], value, axis, is_strict)
        for axis, role in enumerate(own):
            is_longer = role not in leaders or leaders[role][0].shape[leaders[role][1]] == 1 < value.shape[axis]
            if value.names and value.names.labels(axis) and is_longer:
                leaders[role] = value, axis
        results.append(value)
    return results


def turned_to(value: Value, axes: Sequence[str | None]) -> Value:
    """With these axes in this order, and a length of one where it lacks them."""
    names = value.names
    assert names
    olds = [names.axes.index(name) if name in names.axes else None for name in axes]
    if olds == [*[None] * (len(axes) - len(value.shape)), *range(len(value.shape))]:
        return value
    turned = shaping.transpose(value, tuple(old for old in olds if old is not None))
    return shaping.sliced(turned, tuple(None if old is None else slice(None) for old in olds)).named(names.mapped(olds))


def _fit(values: Sequence[Value]) -> bool:
    try:
        np.broadcast_shapes(*(value.shape for value in values))
    except ValueError:
        return False
    return True


def goes_by_name(values: Sequence[Value]) -> bool:
    all_names = [value.names for value in values if value.names and not value.names.by_position]
    if len(all_names) < len(values) or any(None in it.axes or len({*it.axes}) < len(it.axes) for it in all_names):
        return False
    for a, b in combinations(all_names, 2):
        ours, theirs, is_kin = {*a.axes}, {*b.axes}, bool(a.inputs & b.inputs)
        if not is_kin and (a.is_table or b.is_table or not ours & theirs):
            return False
        if not is_kin and not (ours <= theirs or theirs <= ours) and _fit(values):
            # As with lat in one file and latitude in the other.
            notices.warn(
                f"the axes of {' and '.join(map(outline, values))} are paired by position, as their names differ"
            )
            return False
        is_own_transpose = is_kin and ours == theirs and a.axes != b.axes and a.is_turned != b.is_turned
        if is_own_transpose and not (a.is_of_labels or b.is_of_labels) and _fit(values):
            return False
    return True


def like(first: Value, other: Value) -> Value:
    """With its axes in the first's order, if it has the same ones."""
    if first.names and other.names and {*first.names.axes} == {*other.names.axes} and goes_by_name([first, other]):
        return turned_to(other, first.names.axes)
    return other


def by_position(values: Sequence[Value]) -> list[Value]:
    return aligned(values, [range(-len(value.shape), 0) for value in values])


def broadcast(values: Sequence[Value]) -> list[Value]:
    """So that broadcasting them by position does what their names ask for."""
    if len(values) > 1 and goes_by_name(values):
        widest_first = sorted(values, key=lambda value: -len(value.shape))
        axes = [*dict.fromkeys(name for value in widest_first if value.names for name in value.names.axes)]
        values = [turned_to(value, axes) for value in values]
    values = by_position(values)
    if not _fit(values) and all(value.names for value in values):
        raise Misfit(f"{' and '.join(map(outline, values))} do not broadcast")
    return list(values)


def outline(value: Value) -> str:
    axes = value.names.axes if value.names else [None] * len(value.shape)
    return f"({', '.join(f'{name}: {n}' if name else str(n) for name, n in zip(axes, value.shape, strict=True))})"


def merged(values: Sequence[Value], shape: Sequence[int], places: Sequence[Sequence[int | None]] = ()) -> Names:
    """The names of a result. `places` has its axis for each axis of each value; by default they end together."""
    places = places or [range(len(shape) - len(value.shape), len(shape)) for value in values]
    named = [(value, value.names, own) for value, own in zip(values, places, strict=True) if value.names]
    axes, owners, coordinates = dict[int, str | None](), dict[int, Names](), dict[Any, Coordinate]()
    for is_whole in (True, False):  # an axis that is only repeated gives its name last, and never its labels
        for value, names, own in named:
            for name, length, place in zip(names.axes, value.shape, own, strict=True):
                if name and place is not None and (length == shape[place]) == is_whole:
                    is_at_odds = axes.setdefault(place, name) != name
                    if is_whole and owners.setdefault(place, names).inputs & names.inputs and is_at_odds:
                        axes[place] = None
    for value, names, own in named:
        fitting = {
            axis: place
            for axis, place in enumerate(own)
            if place is not None and value.shape[axis] == shape[place] and axes.get(place) == names.axes[axis]
        }
        # What describes an axis comes from one operand, as slices of one input may differ along it.
        taken = {axis for it in coordinates.values() if len(it.axes) == 1 for axis in it.axes}
        for name, olds, column in names.coordinates:
            news = tuple(fitting[old] for old in olds if old in fitting)
            if len(news) == len(olds) and (len(news) > 1 or news[0] not in taken):
                coordinates.setdefault((name, news), Coordinate(name, news, column))
    all_names = [names for _, names, _ in named]
    leader = next((it for it in all_names if not it.is_of_labels), all_names[0])
    return leader._replace(
        axes=tuple(map(axes.get, range(len(shape)))),
        coordinates=tuple(coordinates.values()),
        inputs=frozenset().union(*(it.inputs for it in all_names)),
        is_of_labels=leader.is_of_labels and all(value.names or not value.shape for value in values),
        is_table=any(it.is_table for it in all_names),
        by_position=any(it.by_position for it in all_names),
    )


def with_tensors(operands: Any, change: Callable[[list[Value]], Sequence[Value]]) -> tuple[Any, Sequence[Value]]:
    """The operands with their tensors changed together, and the new tensors."""
    news = change([it for it in contents(operands) if isinstance(it, Value) and it.shape])
    remaining = iter(news)
    return changed(operands, lambda it: next(remaining) if isinstance(it, Value) and it.shape else it), news


def axis_of(names: Names | None, axis: Any) -> Any:
    """Names of axes, alone or in a list, as numbers. Anything else stays."""
    if isinstance(axis, tuple):
        return tuple(axis_of(names, each) for each in axis)
    if not isinstance(axis, str):
        return axis
    axes = names.axes if names else ()
    if (count := axes.count(axis)) > 1:
        raise Error(f"{counted(count, 'axis', 'axes')} are called {axis}; give a number")
    if not count:
        known = f"the axes are {listing(name or '(no name)' for name in axes)}" if any(axes) else "give a number"
        raise Error(f"there is no axis called {axis}; {known}")
    return axes.index(axis)
