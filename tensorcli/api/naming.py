"""Names for the commands that call operations themselves."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tensorcli.core.names import Column, Names
from tensorcli.ir.value import Value
from tensorcli.ops.arguments import as_axes


def _speller(names: Names, axis: int) -> Callable[[int], str]:
    texts = cache(column.texts) if (column := names.labels(axis)) else None
    return lambda place: "" if place < 0 else texts()[place] if texts else str(place)


def of_extremes(x: Value, axis: Any, indices: Value, values: Value) -> tuple[Value, Value]:
    names = x.names
    assert names
    gone = as_axes(axis, x.shape)
    spellers, lengths = [_speller(names, own) for own in gone], [x.shape[own] for own in gone]

    def legend(index: int, column: int) -> str:
        places = np.unravel_index(index, lengths) if index >= 0 else ()
        return " ".join(spell(int(place)) for spell, place in zip(spellers, places, strict=False))

    kept = names.without_labels(*gone).mapped(
        [at for at in range(len(x.shape)) if at not in gone or (indices.shape and len(indices.shape) == len(x.shape))]
    )
    title = " ".join(names.axes[own] or "index" for own in gone)
    return indices.named(kept.keeping()._replace(legend=legend, title=title)), values.named(kept.keeping("units"))


def of_hits(names: Names) -> Names:
    """For the table of `where`, which has a column for each axis."""
    spellers = [_speller(names, axis) for axis in range(len(names.axes))]
    header = Column.of(np.array([name or f"axis {axis}" for axis, name in enumerate(names.axes)], object))
    return Names((None, "axis"), legend=lambda index, column: spellers[column](index)).with_labels(1, header)
