"""What `anndata.read_h5ad` expects around a matrix."""

import re
from collections.abc import Collection, Mapping

import h5py

from tensorcli.core.errors import Error
from tensorcli.core.names import Names
from tensorcli.core.regions import Shape
from tensorcli.formats.hdf5.common import attribute
from tensorcli.formats.hdf5.tables import read, set_encoding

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


def tables_of(name: str) -> tuple[str, ...]:
    return AXES.get(name[1:]) or AXES.get(name[1:].rpartition("/")[0], ())


def length_of(table: h5py.Dataset | h5py.Group) -> int:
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
        if not (is_column or PLACES.fullmatch(name)) or any(table not in root for table in tables_of(name)):
            raise Error(f"AnnData has no place called {name}; use /X, or a name under /layers, /obsm, /varm or /uns")
        if {*map(_encoding, parents)} - {"dict", "dataframe", "raw"}:
            raise Error(f"{name} lies in {above}, which AnnData reads as one thing; write to another name")
        if is_column and (
            key in (attribute(parents[-1], "_index"), "_index") or "categories" in getattr(root.get(name), "attrs", ())
        ):
            raise Error(f"{name} holds the labels or the categories of {above}; write to another name")
        if is_column and (len(shape) != 1 or name in sparse):
            raise Error(f"{name} would be a column of {above}, and shape {shape} is not that of one")
        lengths = (length_of(parents[-1]),) if is_column else tuple(length_of(root[table]) for table in tables_of(name))
        if shape[: len(lengths)] != lengths or (len(lengths) == 2 and len(shape) != 2):
            tables = " and ".join(tables_of(name)) or above
            raise Error(f"{name} of shape {shape} would not fit {tables}, which need {lengths}; write it to a new file")


def mark(root: h5py.File, name: str) -> None:
    """Give a new tensor, and the groups that were made for it, their encodings."""
    item = root[name]
    if isinstance(item, h5py.Dataset):
        set_encoding(item, "array" if item.shape else "numeric-scalar", "0.2.0")
    columns = item.parent.attrs.get("column-order")
    if columns is not None and (column := name.rpartition("/")[2]) not in [*columns, attribute(item.parent, "_index")]:
        item.parent.attrs["column-order"] = [*columns, column]
    while (item := item.parent).name not in ("/", "/raw"):
        set_encoding(item, "dict", "0.1.0")


def require_same_labels(root: h5py.File, all_names: Mapping[str, Names]) -> None:
    """The file's tables stay, so a tensor with other labels would be given the wrong ones."""
    for name, names in all_names.items():
        for axis, key in enumerate(tables_of(name)[: len(names.axes)]):
            if not (ours := names.labels(axis)) or not ours.is_text:
                continue
            theirs = read(root[key], length_of(root[key]), None)[0].texts()
            if ours.texts() != theirs != [*map(str, range(len(theirs)))]:
                raise Error(
                    f"its {key} has other labels than the result for {name}, or in another order; write to a new file"
                )
