"""The names of a tensor's axes, and the labels along them. Labels are read only when they are needed."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import times
from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error

NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})


class Column:
    """Labels: numbers, times, or text as objects. The masked ones are missing."""

    is_gathered = False  # picked in an order of the program's own, and not by a slice or a mask
    is_surely_text = False  # as is known without reading it
    are_groups = False  # the keys of a `by=`

    def __init__(
        self, read: Callable[[], Array], attributes: Mapping[str, Any] = NO_ATTRIBUTES, source: Hashable = None
    ) -> None:
        """`source` is the same for all slices of one stored column. Categories are codes, with `categories` among the
        attributes: a column of what they stand for."""
        self._read, self.attributes, self.source = read, attributes, source

    @classmethod
    def of(cls, stored: Array, attributes: Mapping[str, Any] = NO_ATTRIBUTES) -> Column:
        return cls(lambda: stored, attributes)

    @cached_property
    def stored(self) -> Array:
        return self._read()

    @cached_property
    def values(self) -> Array:
        if not (categories := self.attributes.get("categories")):
            return self.stored
        codes, known = np.ma.filled(self.stored, -1), categories.stored
        return np.ma.array(np.append(known, np.zeros(1, known.dtype))[codes], mask=codes < 0)

    def load(self) -> Array:
        """Read it now, while its file is open."""
        return self.values

    def changed(self, change: Callable[[Array], Array], gathers: bool = False) -> Column:
        new = Column(lambda: change(self.stored), self.attributes, self.source)
        new.is_surely_text = self.is_surely_text
        new.is_gathered, new.are_groups = self.is_gathered or gathers, self.are_groups
        return new

    @cached_property
    def is_time(self) -> bool:
        return times.is_time(self.attributes) and not self.is_text

    @property
    def is_text(self) -> bool:
        return self.is_surely_text or bool(self.values.dtype.hasobject)

    @cached_property
    def dates(self) -> list[Any]:
        return times.dates_of(self.values, self.attributes)

    @cached_property
    def keys(self) -> Array:
        """What they are compared and sorted by."""
        if self.is_time:
            return times.keys_of(self.dates).reshape(self.values.shape)
        if self.is_text:
            return np.ma.filled(self.values, "").astype(np.dtypes.StringDType())
        return (
            np.ma.filled(self.values.astype(float), np.nan) if np.ma.is_masked(self.values) else np.array(self.values)
        )

    def texts(self, places: Sequence[int] | slice = slice(None)) -> list[str]:
        values = self.values.reshape(-1)[places if isinstance(places, slice) else np.array(places, int)]
        if self.is_time:
            with suppress(Error):  # their numbers say more than nothing
                return times.texts_of(times.dates_of(values, self.attributes))
        if values.dtype == object:
            return list(np.ma.filled(values, "").tolist())
        return ["" if value is np.ma.masked else str(value) for value in values]


class Coordinate(NamedTuple):
    """The labels of an axis have its name. Other coordinates describe its positions, or those of several axes."""

    name: str
    axes: tuple[int, ...]
    column: Column

    def along(self, axes: list[int]) -> Coordinate:
        """Its own axes go in the order of the tensor's."""
        order = np.argsort(axes)
        column = self.column if axes == sorted(axes) else self.column.changed(lambda stored: stored.transpose(order))
        return Coordinate(self.name, tuple(sorted(axes)), column)


class Names(NamedTuple):
    axes: tuple[str | None, ...]
    coordinates: tuple[Coordinate, ...] = ()
    attributes: Mapping[str, Any] = NO_ATTRIBUTES  # those that describe the values, such as `units`
    title: str = ""
    inputs: frozenset[Hashable] = frozenset()  # that it comes from
    is_of_labels: bool = False  # it is computed from their coordinates alone
    is_turned: bool = False  # the program transposed it
    is_table: bool = False  # its axes are only called row and column, so their place says which is which
    by_position: bool = False  # --ignore-labels
    legend: Callable[[int, int], str] | None = None  # the label that an index in a column stands for

    def labels(self, axis: int) -> Column | None:
        return next((it.column for it in self.coordinates if it[:2] == (self.axes[axis], (axis,))), None)

    def mapped(self, olds: Sequence[int | None]) -> Names:
        """For a tensor whose axes are these of ours. None is a new axis."""
        kept = (it for it in self.coordinates if {*it.axes} <= {*olds})
        return self._replace(
            axes=tuple(None if old is None else self.axes[old] for old in olds),
            coordinates=tuple(it.along([*map(olds.index, it.axes)]) for it in kept),
        )

    def picked(self, axis: int, places: Array | slice) -> Names:
        def picked(coordinate: Coordinate) -> Coordinate:
            index = (*[slice(None)] * coordinate.axes.index(axis), places)
            gathers = not isinstance(places, slice) and places.dtype != bool
            return coordinate._replace(column=coordinate.column.changed(lambda stored: stored[index], gathers))

        return self._replace(coordinates=tuple(picked(it) if axis in it.axes else it for it in self.coordinates))

    def without_labels(self, *axes: int) -> Names:
        return self._replace(coordinates=tuple(it for it in self.coordinates if not {*axes} & {*it.axes}))

    def with_labels(self, axis: int, column: Column) -> Names:
        own = Coordinate(self.axes[axis] or "", (axis,), column)
        return self._replace(
            coordinates=(*self.without_labels(axis).coordinates, own) if own.name else self.coordinates
        )

    def keeping(self, *attributes: str) -> Names:
        return self._replace(attributes={key: it for key, it in self.attributes.items() if key in attributes})


# The coordinate that says which row of an AnnData file's `obs` or `var` each position was. No program can name it.
ROWS = ""
