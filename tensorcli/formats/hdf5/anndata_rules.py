"""What `anndata.read_h5ad` expects around a matrix."""

from collections.abc import Mapping

import h5py
import numpy as np

from tensorcli.core.errors import Error
from tensorcli.core.regions import Shape
from tensorcli.formats.hdf5.common import attribute

ENCODING = ("encoding-type", "encoding-version")
# For each place, the tables whose lengths its leading axes must have.
AXES = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "obsm": ("obs",),
    "varm": ("var",),
    "obsp": ("obs", "obs"),
    "varp": ("var", "var"),
    "obs": ("obs",),
    "var": ("var",),
    "raw/X": ("obs", "raw/var"),
}
# Every row and column of a new file gets a label, as a Python string in whoever opens it.
MOST_LABELS = 10**8


def _tables(name: str) -> tuple[str, ...]:
    return AXES.get(name[1:]) or AXES.get(name[1:].rpartition("/")[0], ())


def _length(table: h5py.Dataset | h5py.Group) -> int:
    index = table[attribute(table, "_index")] if isinstance(table, h5py.Group) else table
    return len(index if isinstance(index, h5py.Dataset) else index.get("values", index.get("codes")))


def require_fit(root: h5py.File, shapes: Mapping[str, Shape]) -> None:
    for name, shape in shapes.items():
        if name[1:].partition("/")[0] not in (*AXES, "raw", "uns"):
            raise Error(f"AnnData has no place called {name}; use /X, or a name under /layers, /obsm, /varm or /uns")
        lengths = tuple(_length(root[table]) for table in _tables(name) if table in root)
        if shape[: len(lengths)] != lengths or (len(lengths) == 2 and len(shape) != 2):
            tables = " and ".join(_tables(name))
            raise Error(f"{name} of shape {shape} would not fit {tables}, which need {lengths}; write it to a new file")


def _set_encoding(item: h5py.Dataset | h5py.Group, encoding: str, version: str) -> None:
    if ENCODING[0] not in item.attrs:
        item.attrs.update(zip(ENCODING, (encoding, version), strict=True))


def mark(root: h5py.File, name: str) -> None:
    """Give a new tensor, and the groups that were made for it, their encodings."""
    item = root[name]
    if isinstance(item, h5py.Dataset):
        _set_encoding(item, "array" if item.shape else "numeric-scalar", "0.2.0")
    columns = item.parent.attrs.get("column-order")
    if columns is not None and (column := name.rpartition("/")[2]) not in [*columns, attribute(item.parent, "_index")]:
        item.parent.attrs["column-order"] = [*columns, column]
    while (item := item.parent).name not in ("/", "/raw"):
        _set_encoding(item, "dict", "0.1.0")


def complete(root: h5py.File, shapes: Mapping[str, Shape]) -> None:
    """Make a new file of tensors a whole AnnData file."""
    matrix = next((shape for name, shape in shapes.items() if _tables(name) == AXES["X"]), ())
    if len(matrix) != 2:
        raise Error("a new .h5ad needs a 2-D tensor at /X or under /layers; use .h5 for anything else")
    if max(matrix) > MOST_LABELS:
        raise Error(f"AnnData labels every row and column, and shape {matrix} has too many; use .h5 or .npz")
    _set_encoding(root, "anndata", "0.1.0")
    for key, length in zip(AXES["X"], matrix, strict=True):
        table = root.require_group(key)
        _set_encoding(table, "dataframe", "0.2.0")
        table.attrs.update({"_index": "_index", "column-order": np.empty(0)})
        labels = table.create_dataset("_index", (length,), h5py.string_dtype())
        _set_encoding(labels, "string-array", "0.2.0")
        for start in range(0, length, 1 << 16):
            stop = min(length, start + (1 << 16))
            labels[start:stop] = np.array([str(number) for number in range(start, stop)], object)
    require_fit(root, shapes)
    for name in shapes:
        mark(root, name)
