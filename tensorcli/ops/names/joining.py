"""Names through `concatenate` and `stack`."""

from collections.abc import Callable, Sequence

import numpy as np

from tensorcli.core import notices, times
from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error, listing
from tensorcli.core.names import ROWS, Column, Coordinate, Names
from tensorcli.core.regions import checked_axis
from tensorcli.ir.value import Value
from tensorcli.ops.names import pairing


def joined(
    join: Callable[[Sequence[Value], int], Value], values: Sequence[Value], axis: int | str, stack: bool
) -> Value:
    """The name of a new axis is that of the stack."""
    first = values[0].names or Names((None,) * len(values[0].shape))
    is_new = stack and isinstance(axis, str) and axis not in first.axes
    new_name, place = (str(axis), 0) if is_new else (None, pairing.axis_of(first, axis))
    if len({len(value.shape) for value in values}) > 1 or not (values[0].shape or stack):
        return join(values, place)
    place = checked_axis(place, (*values[0].shape, 1) if stack else values[0].shape)
    values = [pairing.like(values[0], value) for value in values]
    roles = [None if at == place and not stack else at for at in range(len(first.axes))]
    result = join(values := pairing.aligned(values, [roles] * len(values)), place)
    places = [at + (stack and at >= place) for at in range(len(roles))]
    names = pairing.merged(
        values, result.shape, [[it if stack or it != place else None for it in places]] * len(values)
    )
    all_names = [value.names or Names(()) for value in values]
    shared = [key for key, it in names.attributes.items() if all(own.attributes.get(key) == it for own in all_names)]
    names = names.keeping(*shared)
    name = new_name if stack else first.axes[place]
    names = names._replace(axes=(*names.axes[:place], name, *names.axes[place + 1 :]))
    along = () if stack else _along(place, all_names)
    return result.named(names._replace(coordinates=(*names.coordinates, *along)))


def _along(axis: int, all_names: Sequence[Names]) -> list[Coordinate]:
    """The coordinates of the joined axis that all have."""
    columns = [{it.name: it.column for it in names.coordinates if it.axes == (axis,)} for names in all_names]
    shared = [name for name in columns[0] if all(name in own for own in columns)]
    if all(columns) and (lost := {name: None for own in columns for name in own if name and name not in shared}):
        notices.warn(f"left out the labels that only some of the joined inputs have: {listing(lost)}")
    parts = {name: [own[name] for own in columns] for name in shared}
    return [
        Coordinate(name, (axis,), _joined(name, own))
        for name, own in parts.items()
        if name != ROWS or len({it.source for it in own}) == 1
    ]


def _joined(name: str, parts: Sequence[Column]) -> Column:
    first, attributes = parts[0], dict(parts[0].attributes)

    def in_first_units(part: Column) -> Array:
        if (part.is_time, part.is_text) != (first.is_time, first.is_text):
            raise Error(f"the inputs' labels of {name} are of different kinds, and cannot be joined")
        if not part.is_time and len(units := {it.attributes.get("units") for it in (first, part)} - {None}) > 1:
            raise Error(f"the inputs' labels of {name} are in {listing(sorted(map(str, units)))}, and cannot be joined")
        is_alike = not part.is_time or times.encoding_of(part.attributes) == times.encoding_of(attributes)
        return part.values if is_alike else times.numbers_of(part.dates, attributes)

    def read() -> Array:
        values = [*map(in_first_units, parts)]
        together: Array = (np.ma if any(map(np.ma.isMaskedArray, values)) else np).concatenate(values)
        if not (categories := attributes.get("categories")):
            return together
        codes = {label: code for code, label in enumerate(categories.stored.tolist())}
        return np.array([codes.get(label, -1) for label in together.tolist()], np.int32)

    def all_categories() -> Array:
        known = (np.ma.compressed(part.attributes.get("categories", part).stored) for part in parts)
        return np.array([*dict.fromkeys(label for own in known for label in own.tolist())], first.values.dtype)

    if "categories" in attributes:
        attributes["categories"] = Column(all_categories)
    return Column(read, attributes, first.source if len({part.source for part in parts}) == 1 else None)
