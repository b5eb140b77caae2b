"""What `anndata.read_h5ad` expects around a matrix."""

import re
from collections.abc import Collection, Mapping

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
    "raw/varm": ("raw/var",),
}
# Where a tensor may be, besides in a table. A group in obs or var that is no column is passed over.
PLACES = re.compile(r"/(X|raw/X|(layers|obsm|varm|obsp|varp|raw/varm)/[^/]+|uns/.+|(obs|var|raw/var)/[^/]+/.+)")
# Every row and column of a new file gets a label, as a Python string in whoever opens it.
MOST_LABELS = 10**8


def _tables(name: str) -> tuple[str, ...]:
    return AXES.get(name[1:]) or AXES.get(name[1:].rpartition("/")[0], ())


def _length(table: h5py.Dataset | h5py.Group) -> int:
    index = table[attribute(table, "_index")] if isinstance(table, h5py.Group) else table
    return len(index if isinstance(index, h5py.Dataset) else index.get("values", index.get("codes")))


def _encoding(item: object) -> str:
    return str(attribute(item, ENCODING[0]) or "dict") if isinstance(item, h5py.Group) else "dict"


def require_fit(
    root: h5py.File, shapes: Mapping[str, Shape], sparse: Collection[str], replaced_group: str = ""
) -> None:
    if replaced_group.count("/") == 1 and replaced_group[1:] in ("obs", "var", "raw", "X"):
        raise Error(f"AnnData cannot do without the labels in {replaced_group}; use --merge")
    places = (replaced_group, replaced_group.rpartition("/")[0]) if replaced_group.count("/") > 1 else ()
    if any(_encoding(root.get(place)) == "dataframe" for place in places):
        raise Error(f"AnnData reads {replaced_group} as a table or a part of one, which --replace would break")
    for name, shape in shapes.items():
        if isinstance(root.get("obs"), h5py.Dataset) and re.fullmatch(r"/uns/[^/]+_categories", name):
            raise Error(f"{name} holds the categories of a column; write to another name")
        above, _, key = name.rpartition("/")
        parents = [root.get(name[:end]) for end, mark in enumerate(name) if mark == "/" and end]
        is_column = bool(parents) and _encoding(parents[-1]) == "dataframe"
        if not (is_column or PLACES.fullmatch(name)) or any(table not in root for table in _tables(name)):
            raise Error(f"AnnData has no place called {name}; use /X, or a name under /layers, /obsm, /varm or /uns")
        if {*map(_encoding, parents)} - {"dict", "dataframe", "raw"}:
            raise Error(f"{name} lies in {above}, which AnnData reads as one thing; write to another name")
        if is_column and (
            key in (attribute(parents[-1], "_index"), "_index") or "categories" in getattr(root.get(name), "attrs", ())
        ):
            raise Error(f"{name} holds the labels or the categories of {above}; write to another name")
        if is_column and (len(shape) != 1 or name in sparse):
            raise Error(f"{name} would be a column of {above}, and shape {shape} is not that of one")
        lengths = (_length(parents[-1]),) if is_column else tuple(_length(root[table]) for table in _tables(name))
        if shape[: len(lengths)] != lengths or (len(lengths) == 2 and len(shape) != 2):
            tables = " and ".join(_tables(name)) or above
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


def complete(root: h5py.File, shapes: Mapping[str, Shape], sparse: Collection[str]) -> None:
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
    require_fit(root, shapes, sparse)
    for name in shapes:
        mark(root, name)
