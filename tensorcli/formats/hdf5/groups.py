"""Groups that stand for one tensor: sparse matrices, and AnnData's nullable columns."""

from typing import Any

import h5py

from tensorcli.core.errors import Error
from tensorcli.core.regions import Shape
from tensorcli.formats.hdf5.common import attribute
from tensorcli.formats.sparse_layouts import shape_from

# Attributes that describe how a tensor is stored in its file, and not the tensor.
STRUCTURAL = ("encoding-type", "encoding-version", "h5sparse_format", "h5sparse_shape", "dense_shape")
NULLABLE = ("nullable-integer", "nullable-boolean")


def is_nullable(item: Any) -> bool:
    """Whether this is an AnnData column of numbers with a mask beside them."""
    return isinstance(item, h5py.Group) and str(attribute(item, "encoding-type")) in NULLABLE


def neighbours(group: h5py.Group) -> list[str]:
    """The children of a group, but for those that make it one tensor."""
    layout = sparse_members(group)
    own = (
        (*layout[1], *["shape"] * (_stated_shape(group) is None)) if layout else ("values", "mask") * is_nullable(group)
    )
    return [name for name in (name.decode(errors="surrogateescape") for name in group.id) if name not in own]


def _stated_shape(group: h5py.Group) -> Any:
    return group.attrs.get("shape", group.attrs.get("h5sparse_shape"))


def sparse_shape(group: h5py.Group) -> Shape:
    """Of the matrix that is stored, which for a batch is a tall one."""
    if (stated := _stated_shape(group)) is None:
        if not isinstance(dataset := group.get("shape"), h5py.Dataset):
            raise Error("is a sparse matrix without its shape member")
        stated = dataset[()] if dataset.shape is not None and dataset.size <= 64 else ()
    return shape_from("shape", stated)


def sparse_members(item: Any) -> tuple[bool, tuple[str, str, str]] | None:
    """For a group that is one sparse matrix: whether it is by rows, and its pointers, indices and values."""
    if not isinstance(item, h5py.Group):
        return None
    encoding = attribute(item, "encoding-type") or attribute(item, "h5sparse_format")
    members = "indptr", "indices", "data"
    if isinstance(encoding, str) and encoding.removesuffix("_matrix") in ("csr", "csc"):
        return encoding.startswith("csr"), members
    if "MATLAB_sparse" in item.attrs:
        return False, ("jc", "ir", "data")
    return (False, members) if all(name in item for name in (*members, "shape")) else None  # 10x Genomics
