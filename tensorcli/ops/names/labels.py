"""Labels as operands: `x.lat`, `x.time.month`, `x.obs.leiden == "T"`."""

import operator
from collections.abc import Callable, Iterable
from copy import replace
from typing import Any

import numpy as np

from tensorcli.core import dtypes, times
from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error, listing, suggestion
from tensorcli.core.names import Column, Coordinate, Names
from tensorcli.core.regions import whole
from tensorcli.core.tensor import InMemory
from tensorcli.ir.graph import Source, tensor_of
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import Eventually, Later
from tensorcli.ir.value import Labels, Value, describe, typed
from tensorcli.ops.elementwise import missing

TIME_FIELDS = {name: name for name in [*times.FIELDS][:-1]} | {"dayofyear": "dayofyr"}
COMPARISONS = {
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt},
    **{"less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge},
}


def as_tensor(array: Array, names: Names | None = None) -> Value:
    value = typed(Source(InMemory(np.asarray(array, dtypes.native(array.dtype)))))
    mask = Source(InMemory(np.ma.getmaskarray(array))) if np.ma.is_masked(array) else None
    return replace(value, missing=mask, names=names)


def with_array[Result](value: Value, then: Callable[..., Eventually[Result]], *operands: Any) -> Eventually[Result]:
    """Call a function with the elements of a vector that says where labels go, and with the operands."""

    def found(columns: list[Array], *operands: Any) -> Eventually[Result]:
        return then(np.ma.array(columns[0], mask=columns[1]) if columns[1:] else columns[0], *operands)

    nodes = missing.as_columns(value)
    if is_at_hand(value):
        return found([tensor_of(node).read(whole(value.shape)) for node in nodes], *operands)
    return Later(found, Compute("to find the labels that go with it", nodes, "its values"), *operands)


def is_at_hand(value: Value) -> bool:
    return all(isinstance(it, Source) and isinstance(it.tensor, InMemory) for it in missing.as_columns(value))


def known_names(names: Names) -> list[str]:
    return [*dict.fromkeys(filter(None, [*names.axes, *(it.name for it in names.coordinates)]))]


def coordinate_named(names: Names, name: str) -> Coordinate:
    found = [it for it in names.coordinates if it.name == name]
    if len(found) > 1:
        ways = [f".{names.axes[it.axes[0]]}.{name}" for it in found]
        raise Error(f"{name} describes more than one axis" + f"; write {' or '.join(ways)}" * (ways[0] != ways[1]))
    if found:
        return found[0]
    if name in names.axes:
        raise Error(f"the axis {name} has no labels here; index it by position")
    known = known_names(names)
    raise Error(f"there are no labels called {name}{suggestion(name, known) or f'; there are {listing(known)}'}")


def attribute(subject: Value | Labels, name: str) -> Value | Labels:
    names = subject.names
    assert names
    if isinstance(subject, Labels) and subject.column.is_time and name in TIME_FIELDS:
        fields = [getattr(date, TIME_FIELDS[name], 0) for date in subject.column.dates]
        gaps = np.ma.getmaskarray(subject.column.values)
        return as_tensor(
            np.ma.array(fields, np.int64, mask=gaps.ravel()).reshape(gaps.shape), names._replace(title=name)
        )
    _, axes, column = coordinate_named(names, name)
    own = names.mapped(axes)._replace(attributes={}, title=name, is_of_labels=True, is_turned=False)
    if column.is_text or column.is_time:
        return Labels(name, column, own)
    return as_tensor(column.values, own._replace(attributes=column.attributes).keeping("units"))


def limits_of(column: Column, name: str, label: Any) -> tuple[Any, Any]:
    """The least and the greatest key that a typed label stands for."""
    kind = "times, so write one as '2001-07-15'" if column.is_time else "text" if column.is_text else "numbers"
    if not isinstance(label, str if kind != "numbers" else int | float):
        raise Error(f"the labels of {name} are {kind}, and {describe(label)} is not one")
    if column.is_time:
        return times.period(label)  # type: ignore[arg-type]
    key = column.keys.dtype.type(label) if column.keys.dtype.kind == "f" else label
    return key, key


def nearest_to(column: Column, key: Any) -> str:
    """For the end of a message about a label that is not there."""
    if column.is_text:
        known = [*dict.fromkeys(column.texts())]
        alike = next((f"; did you mean {it}?" for it in known if it.lower() == key.lower()), "")
        return alike or suggestion(key, known) or f"; it has {listing(known, 6) or 'none'}"
    places = sorted(np.argsort(distances(column, key), axis=None)[:2].tolist())
    return f"; the nearest are {' and '.join(column.texts(places))}" if places else ""


def distances(column: Column, key: Any) -> Array:
    return np.abs(column.keys.astype(float) - float(key))


def _matches(labels: Labels, label: Any) -> Array:
    """A text that the column could never have held is a typo."""
    low, high = limits_of(column := labels.column, labels.name, label)
    if (categories := column.attributes.get("categories")) and label not in categories.stored:
        raise Error(f"{labels.name} has no category {label!r}{nearest_to(categories, label)}")
    found: Array = (column.keys >= low) & (column.keys <= high) if column.is_time else column.keys == low
    return found


def _as_mask(truths: Array, *sides: Labels) -> Value:
    gaps = np.logical_or.reduce([np.ma.getmaskarray(side.column.values) for side in sides])
    return as_tensor(np.ma.array(truths, mask=gaps), sides[0].names)


def compared(name: str, a: Any, b: Any) -> Value:
    if not isinstance(a, Labels):
        mirrored = name.replace("less", "greater") if "less" in name else name.replace("greater", "less")
        return compared(mirrored, b, a)
    if isinstance(b, Labels) and (not a.shape or not b.shape) and a.shape != b.shape:
        return compared(name, *(it if it.shape else it.column.texts()[0] for it in (a, b)))
    if isinstance(b, Labels):
        if (a.column.is_time, a.column.keys.shape) != (b.column.is_time, b.column.keys.shape):
            raise Error(f"{a.name} and {b.name} cannot be compared: they are not as many labels of one kind")
        return _as_mask(COMPARISONS[name](a.column.keys, b.column.keys), a, b)
    if name in ("equal", "not_equal"):
        return _as_mask(_matches(a, b) ^ (name != "equal"), a)
    low, high = limits_of(a.column, a.name, b)
    return _as_mask(COMPARISONS[name](a.column.keys, low if name in ("less", "greater_equal") else high), a)


def is_among(labels: Labels, others: Any, invert: bool) -> Value:
    found = np.zeros(labels.column.values.shape, bool)
    if isinstance(others, Labels):
        if others.column.is_time != labels.column.is_time:
            raise Error(f"{labels.name} and {others.name} are not labels of one kind")
        known = set(others.column.keys[~np.ma.getmaskarray(others.column.values)].tolist())
        found.flat = [key in known for key in labels.column.keys.reshape(-1).tolist()]
    else:
        for label in _listed(others):
            found |= _matches(labels, label)
    return _as_mask(found ^ invert, labels)


def _listed(thing: Any) -> Iterable[Any]:
    return thing if isinstance(thing, tuple) else [thing]


def as_keys(labels: Labels) -> tuple[Value, Column]:
    """Integers to group by, and the label of each group. Categories keep their own order."""
    column = labels.column
    keys, gaps = column.stored if "categories" in column.attributes else column.keys, np.ma.getmaskarray(column.values)
    _, firsts, inverse = np.unique(np.asarray(keys)[~gaps], return_index=True, return_inverse=True)
    codes = np.ma.array(np.zeros(gaps.shape, np.int64), mask=gaps)
    codes[~gaps] = inverse
    groups = Column.of(np.asarray(column.values)[~gaps][firsts], column.attributes if column.is_time else {})
    return as_tensor(codes, labels.names), groups
