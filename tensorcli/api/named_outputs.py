"""What a result's names change about its output."""

from collections.abc import Iterable, Iterator, Sequence

from tensorcli.api.reports import Opened
from tensorcli.core import notices
from tensorcli.core.errors import Error, listing
from tensorcli.core.names import ROWS, Names
from tensorcli.formats.base import Reader
from tensorcli.formats.destinations import Output
from tensorcli.formats.registry import STORES
from tensorcli.ir.value import Value, from_tensor
from tensorcli.ops import shaping
from tensorcli.ops.names import selecting


def arranged(
    output: Output, value: Value, typed: str, opened: Sequence[Opened]
) -> tuple[Output, Value, Iterable[tuple[Output, Value]]]:
    """Where it goes, in what form, and the other tensors that go with it. `typed` is the address as it was given."""
    if output.format == "h5ad" and output.name.startswith(("/X", "/layers/")):
        value = _with_cells_as_rows(value)
    names = value.names
    assert names
    # xarray opens only a store that is a group.
    needs_name = output.format == "netcdf" or (output.format in STORES and names.coordinates)
    if needs_name and typed.rstrip("/") == output.path:
        output = output._replace(name=_variable_name(names))
    for _, path, name, *_, old in (it.input for it in opened if output.format != "netcdf"):
        if old and output.replaces(path, name) and (old.axes, old.coordinates) == (names.axes, names.coordinates):
            value = value.named(None)  # what it replaces has them already
    if output.format != "h5ad" or output.name != "/X" or output.exists():
        return output, value, ()
    found = _annotations(names, [it.input.reader for it in opened if not it.files])
    return output, value, ((output._replace(name=name), annotation) for name, annotation in found)


def _with_cells_as_rows(value: Value) -> Value:
    """A 10x matrix is genes by cells. One from an `.h5ad` is so only if the program turned it."""
    names = value.names
    assert names
    if names.axes != ("var", "obs") or any(it.name == ROWS for it in names.coordinates):
        return value
    return shaping.transpose(value).named(names.mapped([1, 0]))


def _variable_name(names: Names) -> str:
    """For a netCDF output that was given none."""
    is_taken = names.title in (*names.axes, *(it.name for it in names.coordinates))
    return f"/{names.title}" if names.title and not is_taken and not names.legend else "/data"


def _annotations(names: Names, readers: Iterable[Reader]) -> Iterator[tuple[str, Value]]:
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
