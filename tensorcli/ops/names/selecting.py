"""Labels follow their cells through an index, and `sel` makes an index of labels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorcli.core import times
from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error
from tensorcli.core.names import Column, Names
from tensorcli.ir.later import call
from tensorcli.ir.value import Labels, Value, as_result
from tensorcli.ops import indexing, shaping
from tensorcli.ops.arguments import as_integer, as_list, plain
from tensorcli.ops.names import pairing
from tensorcli.ops.names.labels import (
    as_tensor,
    coordinate_named,
    distances,
    is_at_hand,
    limits_of,
    nearest_to,
    with_array,
)


def _sliced_names(value: Value, items: tuple[Any, ...]) -> Names:
    names = value.names
    assert names
    region, olds = shaping.basic_index(value.shape, items)
    for axis, own in enumerate(region):
        if own != range(value.shape[axis]):
            stop = own.stop if own.stop >= 0 else None
            names = names.picked(axis, slice(own.start, stop, own.step) if own else slice(0))
    return names.mapped(olds)


def _with_masks_paired(value: Value, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """A mask with names is about the axes that have them."""
    paired, axis = [], 0
    for item in shaping.expanded(items, value.shape) if any(map(shaping.is_mask, items)) else ():
        rank = len(item.shape) if shaping.is_mask(item) else item is not None
        if shaping.is_mask(item) and item.names and value.names and not value.names.by_position:
            axes, own = value.names.axes[axis : axis + rank], item.names.axes
            if {*own} == {*axes} and pairing.goes_by_name([value, item]):
                item = pairing.turned_to(item, axes)
            elif item.names.is_of_labels and own != axes and {*own} <= {*value.names.axes}:
                raise Error(
                    f"this mask is along {pairing.outline(item)}, but stands at axis {axis} of {pairing.outline(value)}"
                )
            for at in range(rank):
                item = pairing.in_order_of(value, axis + at, item, at)
        if shaping.is_mask(item):
            paired.append(item)
        axis += rank
    masks = iter(paired)
    return tuple(next(masks) if shaping.is_mask(item) else item for item in items)


def indexed(subject: Any, items: tuple[Any, ...]) -> Any:
    if isinstance(subject, Labels):
        shape = subject.column.values.shape
        places = as_tensor(np.arange(subject.column.values.size).reshape(shape), subject.names)
        return call(_labels_at, subject, indexed(places, items))
    value = as_result(subject)
    if not any(map(shaping.is_tensor_index, items)):
        return shaping.sliced(value, items).named(value.names and _sliced_names(value, items))
    items = _with_masks_paired(value, items)
    index = indexing.Index.of(value.shape, items)
    names = _sliced_names(value, index.basic).mapped(index.order) if value.names else None
    (place, item), *others = ((at, as_result(it)) for at, it in enumerate(items) if shaping.is_tensor_index(it))
    rank, axis = len(index.order), index.axis
    before, after = range(axis), range(axis + index.rank, rank)

    def named(result: Value) -> Value:
        new = [None] * (len(result.shape) - len(before) - len(after))
        own = result.named(names and names.mapped([*before, *new, *after]))
        if others or shaping.is_mask(item) or not item.names:
            return own
        places = [range(len(own.shape)), range(axis, axis + len(new))]
        return own.named(pairing.merged([own, item], own.shape, places))

    if others or len(item.shape) != 1 or not names or _brings_axis(item, names, axis):
        return call(named, indexing.indexed(value, items))

    def with_labels(found: Array, value: Value) -> Any:
        is_mask = found.dtype == bool
        known = np.ma.filled(found, False) if is_mask else found
        places = known if is_mask else np.ma.filled(known, 0).astype(int)
        result = indexing.indexed(value, (*items[:place], as_tensor(known), *items[place + 1 :]))
        return call(Value.named, result, names.picked(axis, places))

    if not any(axis in it.axes for it in names.coordinates):
        return call(Value.named, indexing.indexed(value, items), names)
    if not shaping.is_mask(item):
        item = item if is_at_hand(item) else index.tensors[0]  # as it is checked
    return with_array(item, with_labels, value)


def _brings_axis(index: Value, names: Names, axis: int) -> bool:
    """One along another axis does, and one that spreads groups again, as in `monthly[x.time.month - 1]`."""
    if shaping.is_mask(index) or not (own := index.names) or not own.axes[0] or own.is_table or own.by_position:
        return False
    if own.axes[0] != names.axes[axis]:
        return True
    are_groups = (column := names.labels(axis)) and column.are_groups
    return bool(own.is_of_labels and own.coordinates and (are_groups or not own.inputs & names.inputs))


def _labels_at(labels: Labels, places: Value) -> Any:
    def picked(found: Array) -> Any:
        column = labels.column.changed(lambda stored: stored.reshape(-1)[found.reshape(-1)].reshape(found.shape))
        return Labels(labels.name, column, places.names or Names((None,) * found.ndim))

    return with_array(places, picked)


def assigned(assign: Callable[..., Any], subject: Any, items: tuple[Any, ...], new: Any) -> Any:
    value = as_result(subject)
    items = _with_masks_paired(value, items)

    def paired(old: Value | None, value: Value, items: tuple[Any, ...], new: Any) -> Any:
        if old and old.shape:
            target, turned = pairing.broadcast([old, new])
            new = turned if target.shape == old.shape else new
        return call(
            Value.named,
            assign(value.named(None), items, new.named(None) if old else new),
            value.names and value.names.keeping("units"),
        )

    is_named = isinstance(new, Value) and new.names and new.shape
    return call(paired, indexed(value, items) if is_named else None, value, items, new)


def taken(subject: Any, axis: int, places: Array | int) -> Any:
    """Evenly spaced places make a slice, which is cheaper."""
    item: Any = places
    if isinstance(places, np.ndarray):
        steps = np.unique(np.diff(places))
        is_even = len(places) and len(steps) <= 1 and (steps > 0).all()
        item = slice(int(places[0]), int(places[-1]) + 1, int(steps.sum()) or 1) if is_even else as_tensor(places)
    return indexed(subject, (*[slice(None)] * axis, item))


def sel(x: Any, /, method: Any = None, **labels: Any) -> Any:
    if method not in (None, "nearest"):
        raise Error(f"method is 'nearest' or None, not {method!r}")
    for name, wanted in labels.items():
        x = call(_selected, x, name, wanted, bool(method))
    return x


def _selected(subject: Any, name: str, wanted: Any, nearest: bool) -> Any:
    if not (names := subject.names if isinstance(subject, Labels) else as_result(subject).names):
        raise Error(f"this tensor has no labels, so {name} cannot be selected from; index it by position")
    if shaping.is_mask(wanted) and name in names.axes:
        return indexed(subject, (*[slice(None)] * pairing.axis_of(names, name), wanted))
    _, (axis, *others), column = coordinate_named(names, name)
    if others:
        raise Error(
            f"{name} runs along several axes, so it cannot be selected from; write where(x.{name} > ..., x, nan)"
        )

    def at(subject: Any, places: Array | int) -> Any:
        return taken(subject, axis, places)

    def of_each(labels: Any, subject: Any) -> Any:
        if not isinstance(labels, tuple | list):
            labels = [*map(float, labels)] if labels.dtype.kind == "f" else labels.tolist()
        return at(subject, finder.each(labels))

    finder = _Finder(column, name, nearest, is_index=name == names.axes[axis])
    match wanted := plain(wanted):
        case slice():
            return at(subject, finder.between(wanted))
        case Labels() if wanted.shape:
            return of_each(wanted.column.texts(), subject)
        case Labels():
            (wanted,) = wanted.column.texts()
        case Value() if len(wanted.shape) == 1:
            finder.narrow_to(wanted.dtype)
            return with_array(wanted, of_each, subject)
        case tuple():
            return of_each(as_list(wanted), subject)
    found = finder.each([wanted])
    is_period = column.is_time and wanted.count("-") < 2 and not nearest
    return at(subject, int(found[0]) if len(found) == 1 and finder.is_index and not is_period else found)


class _Finder:
    """The positions of labels along one axis."""

    def __init__(self, column: Column, name: str, nearest: bool, is_index: bool) -> None:
        self._column, self._name, self._nearest, self.is_index = column, name, nearest, is_index

    def narrow_to(self, dtype: Any) -> None:
        own = self._column
        if dtype.kind == own.keys.dtype.kind == "f" and dtype.itemsize < own.keys.dtype.itemsize:
            self._column = Column.of(own.keys.astype(dtype))

    def _limits(self, label: Any) -> tuple[Any, Any]:
        return limits_of(self._column, self._name, plain(label))

    def each(self, labels: Any) -> Array:
        column, found = self._column, [np.zeros(0, np.int64)]
        order = np.flatnonzero(~np.ma.getmaskarray(column.values))
        keys = column.keys[order].astype(object) if column.is_text else column.keys[order]
        rising = np.argsort(keys, kind="stable")
        order, keys = order[rising], keys[rising]
        for label in labels:
            low, high = self._limits(label)
            places = np.sort(order[np.searchsorted(keys, low) : np.searchsorted(keys, high, "right")])
            if self._nearest and len(order) and not column.is_text and low == low:
                places = np.array([np.nanargmin(self._distances(label))])
            elif not len(places):
                hint = "" if column.is_text else "; method='nearest' takes the nearest"
                raise Error(f"{self._name} has no label {plain(label)!r}{nearest_to(column, low)}{hint}")
            elif len(places) > 1 and self.is_index and not column.is_time:
                raise Error(
                    f"{self._name} has the label {plain(label)!r} at {places[0]} and at {places[1]}; "
                    "index it by position, or take all with a mask"
                )
            found.append(places)
        return np.concatenate(found)

    def _distances(self, label: Any) -> Array:
        if not (column := self._column).is_time:
            return distances(column, self._limits(label)[0])
        found: Array = np.abs(column.values - times.number_of(label, column.attributes))
        return found

    def between(self, limits: slice) -> Array:
        """Both ends count. Numbers and times may run in any order, and text goes from one label to the other."""
        column, ends = self._column, (limits.start, limits.stop)
        if (step := 1 if limits.step is None else as_integer(limits.step, "a step, which counts positions,")) < 1:
            raise Error("a step in sel must be 1 or more")
        if column.is_text:
            first, last = (None if end is None else self.each([end]) for end in ends)
            places = np.arange(0 if first is None else first[0], len(column.keys) if last is None else last[-1] + 1)
            return places[::step]
        low, high = (None if end is None else self._limits(end) for end in ends)
        falls = len(column.keys) > 1 and (np.diff(column.keys.astype(float)) < 0).all()
        if low and high and low[0] > high[1] and not falls:
            raise Error(
                f"{self._name} does not fall, so slice({ends[0]!r}, {ends[1]!r}) is empty; give the lesser end first"
            )
        low, high = sorted((low, high)) if low and high and low[0] > high[1] else (low, high)
        inside = (column.keys >= low[0] if low else True) & (column.keys <= high[1] if high else True)
        return np.flatnonzero(inside & ~np.ma.getmaskarray(column.values))[::step]
