"""Tell netCDF-4 from plain HDF5, and its variables from its bookkeeping."""

from collections.abc import Mapping
from typing import Any

import h5py

from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import netcdf
from tensorcli.formats.adapters import without
from tensorcli.formats.hdf5.common import attribute

BOOKKEEPING = (
    *("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates"),
    *("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"),
)


def is_netcdf_file(root: h5py.File, name: str) -> bool:
    """Files from before 2016 carry no mark of their own, so the suffix counts too."""
    return "_NCProperties" in root.attrs or "_nc3_strict" in root.attrs or name.lower().endswith((".nc", ".nc4"))


def is_netcdf_variable(dataset: h5py.Dataset) -> bool:
    marked = "_Netcdf4Dimid" in dataset.attrs or "_Netcdf4Coordinates" in dataset.attrs
    return marked or ("DIMENSION_LIST" in dataset.attrs and any(name in dataset.attrs for name in netcdf.ENCODING))


def is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return str(attribute(dataset, "NAME")).startswith("This is a netCDF dimension but not a netCDF variable")


def disguised(path: str) -> str:
    """Where a variable is kept when it has the name of a dimension that it does not describe."""
    group, _, name = path.rpartition("/")
    return f"{group}/_nc4_non_coord_{name}"


def variable(dataset: h5py.Dataset, stored: Tensor, workspace: Workspace) -> Tensor:
    if is_bare_dimension(dataset):
        raise NotNumeric("is a dimension without values")
    encoding = {name: attribute(dataset, name) for name in netcdf.ENCODING if name in dataset.attrs}
    prefilled = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    return netcdf.decoded(stored, encoding, prefilled, workspace)


def descriptive(attributes: Mapping[str, Any], decoded: bool) -> dict[str, Any]:
    is_scale = attributes.get("CLASS") == b"DIMENSION_SCALE"
    hidden = tuple(name for name in BOOKKEEPING if is_scale or name.startswith("_"))
    return without(attributes, (*hidden, *(netcdf.ENCODING if decoded else ())))
