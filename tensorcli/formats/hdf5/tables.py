"""AnnData's tables, such as `obs` and `var`, as columns of labels. Those of 10x files are read here too."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import h5py
import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.names import Column
from tensorcli.formats.coordinates import texts_of
from tensorcli.formats.hdf5.common import attribute, translated

TENX_FEATURES = {"id": "gene_ids", "feature_type": "feature_types", "genome": "genome"}


def values_of(item: Any, field: str = "") -> Array:
    with translated():
        if isinstance(item, h5py.Group):
            return np.ma.array(values_of(item["values"]), mask=item["mask"][()])
        if not field and item.ndim == 1 and h5py.check_string_dtype(item.dtype):
            return np.array(item.asstr("utf-8", "replace")[()], object)
        stored: Array = item[field or ()]
    return texts_of(stored) if stored.dtype.kind in "OS" else stored.astype(stored.dtype.newbyteorder("="))


def _column(item: Any, source: Hashable, categories: Any = None, field: str = "") -> Column:
    ordered = item
    if isinstance(item, h5py.Group) and "codes" in item:
        item, categories = item["codes"], item["categories"]
    elif isinstance(reference := item.attrs.get("categories"), h5py.Reference):
        ordered = categories = item.file[reference]
    if categories is None:
        column = Column(partial(values_of, item, field), {}, source)
        stored = item["values"] if isinstance(item, h5py.Group) else item
        column.is_surely_text = bool(h5py.check_string_dtype(stored.dtype))
        return column
    attributes = {"categories": Column(partial(values_of, categories)), "ordered": bool(attribute(ordered, "ordered"))}
    return Column(partial(values_of, item, field), attributes, source)


def read(table: Any, length: int, source: Hashable) -> tuple[Column, dict[str, Column]]:
    """The index, and the other columns."""
    if isinstance(table, h5py.Dataset):  # records, before anndata 0.7
        uns, fields = table.file.get("uns", {}), table.dtype.names or ()
        columns = {
            field: _column(table, (source, field), uns.get(f"{field}_categories"), field)
            for field in fields
            if table.shape == (length,) and not table.dtype[field].shape
        }
        return columns.pop([*fields, ""][0]), columns
    index = attribute(table, "_index")
    items = {name: table.get(name) for name in (index, *texts_of(np.array(table.attrs.get("column-order", []))))}
    columns = {name: _column(it, (source, name)) for name, it in items.items() if _shape(it) == (length,)}
    return columns.pop(index), columns


def _shape(item: Any) -> Any:
    return getattr(item.get("codes", item.get("values")) if isinstance(item, h5py.Group) else item, "shape", None)


def read_tenx(matrix: h5py.Group, key: str, length: int, source: Hashable) -> tuple[Column, dict[str, Column]]:
    """By the names that scanpy gives them."""
    places = {"barcodes": ""} if key == "obs" else {"gene_names": "", "features/name": "", "genes": "gene_ids"}
    places |= {f"features/{own}": name for own, name in TENX_FEATURES.items() if key == "var"}
    found = {
        name: _column(it, (source, own)) for own, name in places.items() if _shape(it := matrix.get(own)) == (length,)
    }
    return found.pop(""), found


def set_encoding(item: h5py.Dataset | h5py.Group, encoding: str, version: str) -> None:
    if "encoding-type" not in item.attrs:
        item.attrs.update({"encoding-type": encoding, "encoding-version": version})


def write(table: h5py.Group, length: int, index: Column | None, columns: Mapping[str, Column]) -> None:
    """Without an index, the rows are numbered."""
    names = [name.replace("/", "_") for name in columns]
    set_encoding(table, "dataframe", "0.2.0")
    table.attrs.update({"_index": "_index", "column-order": np.array(names, object) if names else np.empty(0)})
    labels = table.create_dataset("_index", (length,), h5py.string_dtype())
    set_encoding(labels, "string-array", "0.2.0")
    for start in range(0, length, 1 << 16):
        rows = slice(start, min(length, start + (1 << 16)))
        labels[rows] = np.array(index.texts(rows) if index else [*map(str, range(length)[rows])], "T")
    for name, column in zip(names, columns.values(), strict=True):
        if categories := column.attributes.get("categories"):
            set_encoding(group := table.create_group(name), "categorical", "0.2.0")
            group.attrs["ordered"] = bool(column.attributes.get("ordered"))
            _write_values(group, "codes", np.ma.filled(column.stored, -1))
            _write_values(group, "categories", np.asarray(categories.stored))
        else:
            _write_values(table, name, np.array(column.texts(), object) if column.is_time else column.stored)


def _write_values(group: h5py.Group, name: str, values: Array) -> None:
    kind = {"O": "string-array", "b": "boolean", "i": "integer", "u": "integer"}.get(values.dtype.kind)
    if np.ma.isMaskedArray(values) and kind:
        set_encoding(inner := group.create_group(name), f"nullable-{kind}", "0.1.0")
        _write_values(inner, "values", np.asarray(values))
        _write_values(inner, "mask", np.ma.getmaskarray(values))
    elif values.dtype == object:
        set_encoding(group.create_dataset(name, data=values, dtype=h5py.string_dtype()), "string-array", "0.2.0")
    else:
        set_encoding(group.create_dataset(name, data=np.ma.filled(values, np.nan)), "array", "0.2.0")
