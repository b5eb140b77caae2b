"""Write an `.h5ad`: a matrix, the tables of its rows and columns, and what else its source said of those."""

import h5py

from tensorcli.core.errors import Error
from tensorcli.core.files import File
from tensorcli.core.names import ROWS, Column, Names
from tensorcli.formats.hdf5 import anndata_rules, tables
from tensorcli.formats.hdf5.common import attribute, translated
from tensorcli.formats.hdf5.likeness import Likeness, copy_values
from tensorcli.formats.hdf5.writer import Hdf5Writer

KEYS = ("obs", "var")
# Every row and column of a new file gets a label, as a Python string in whoever opens it.
MOST_LABELS = 10**8


class AnnDataWriter(Hdf5Writer):
    default_name = "/X"
    own_formats = ("AnnData",)
    _adds = False

    def label(self, name: str, names: Names) -> None:
        self.names[name] = names

    def stand_alone(self) -> None:
        """Its labels are in tables, and not in scales."""

    def check_addition(self, old: File) -> None:
        super().check_addition(old)
        self._adds = True

    def close(self) -> None:
        if not self._adds and not self._copied:
            with translated():
                self._complete()
        super().close()

    def _complete(self) -> None:
        root, name = self.root, next((it for it in self.shapes if anndata_rules.tables_of(it) == KEYS), "")
        if len(shape := self.shapes.get(name, ())) != 2:
            raise Error("a new .h5ad needs a 2-D tensor at /X or under /layers; use .h5 for anything else")
        if max(shape) > MOST_LABELS:
            raise Error(f"AnnData labels every row and column, and shape {shape} has too many; use .h5 or .npz")
        tables.set_encoding(root, "anndata", "0.1.0")
        names = self.names.get(name)
        for axis, key in enumerate(KEYS):
            own = {it.name: it.column for it in names.coordinates if it.axes == (axis,)} if names else {}
            rows, index = own.pop(ROWS, None), own.pop(names.axes[axis] or "", None) if names else None
            tables.write(root.require_group(key), shape[axis], index, own)
            if rows and rows.attributes["table"] == key:
                self._copy_annotations(rows.attributes["root"], key, rows)
        anndata_rules.require_fit(root, self.shapes, self._sparse)
        for name in self.shapes:
            anndata_rules.mark(root, name)

    def _copy_annotations(self, source: h5py.File, key: str, rows: Column) -> None:
        """Those that are no tensors: `uns`, and further tables."""
        for name, item in source["uns"].items() if "uns" in source else ():
            tables.set_encoding(uns := self.root.require_group("uns"), "dict", "0.1.0")
            if name not in uns and item is not None:
                copy_values(source, path := f"/uns/{name}", self.root, path)
                Likeness(source, self.root, {path: path}, [path]).complete()
        if key == "obs" and "/raw/X" in self.shapes and "raw/var" in source:
            tables.set_encoding(self.root["raw"], "raw", "0.1.0")
            length = self.shapes["/raw/X"][1]
            tables.write(self.root.create_group("raw/var"), length, *tables.read(source["raw/var"], length, None))
        for name, item in source[f"{key}m"].items() if isinstance(source.get(f"{key}m"), h5py.Group) else ():
            if attribute(item, "encoding-type") == "dataframe":
                index, columns = tables.read(item, anndata_rules.length_of(item), None)
                picked = {
                    own: it.changed(lambda all: all[rows.stored]) for own, it in ({ROWS: index} | columns).items()
                }
                tables.set_encoding(group := self.root.require_group(f"{key}m"), "dict", "0.1.0")
                tables.write(group.create_group(name), len(rows.stored), picked.pop(ROWS), picked)
