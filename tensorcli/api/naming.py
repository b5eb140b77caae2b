"""Names for the commands that call operations themselves, and for outputs."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from tensorcli.core import notices
from tensorcli.core.errors import Error, listing
from tensorcli.core.names import ROWS, Column, Names
from tensorcli.formats.base import Reader
from tensorcli.ir.value import Value, from_tensor
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes
from tensorcli.ops.names import selecting


def with_cells_as_rows(value: Value) -> Value:
    """A 10x matrix is genes by cells. One from an `.h5ad` is so only if the program turned it."""
    names = value.names
    assert names
    if names.axes != ("var", "obs") or any(it.name == ROWS for it in names.coordinates):
        return value
    return shaping.transpose(value).named(names.mapped([1, 0]))


def variable_name(names: Names) -> str:
    """For a netCDF output that was given none."""
    is_taken = names.title in (*names.axes, *(it.name for it in names.coordinates))
    return f"/{names.title}" if names.title and not is_taken and not names.legend else "/data"


def annotations(names: Names, readers: Iterable[Reader]) -> Iterator[tuple[str, Value]]:
    """For a new `.h5ad`: the other tensors of the source, for the cells and genes that remain."""
    from tensorcli.formats.hdf5.anndata_rules import tables_of  # it loads h5py

    rows = {
        key: it.column
        for it in names.coordinates
        for axis, key in enumerate(("obs", "var"))
        if it[:2] == (ROWS, (axis,)) and it.column.attributes["table"] == key
    }
    left_out = dict[str, None]()
    for reader in dict.fromkeys([*(column.attributes["reader"] for column in rows.values()), *readers]):
        for name in reader.names() if reader.format == "AnnData" else ():
            keys = [key for key in tables_of(name) if key != "raw/var"]  # raw keeps all its genes
            if not keys or name.count("/") != 2 or name.startswith(("/X/", "/obs/", "/var/")):
                continue
            if not all(key in rows and rows[key].attributes["reader"] is reader for key in keys):
                left_out[name] = None
                continue
            try:
                (tensor := reader.open(name).ready()).label = reader.label(name)
            except Error as error:
                notices.warn(f"left out {name}, which {error}")
                continue
            value = from_tensor(tensor)
            for axis, key in enumerate(keys):
                value = selecting.taken(value, axis, rows[key].stored)
            yield name, value
    if left_out and "obs" not in rows:
        notices.warn(f"the rows are not those of one input, so these are left out: {listing(left_out)}")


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
