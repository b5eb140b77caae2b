"""What the readers of 10x Genomics' files expect. They take the matrix for CSC, whatever its attributes say."""

from collections.abc import Mapping

import h5py

from tensorcli.core.errors import Error
from tensorcli.core.regions import Shape
from tensorcli.formats.hdf5.groups import sparse_members


def _is_matrix(item: object) -> bool:
    return (
        isinstance(item, h5py.Group)
        and all(key in item for key in ("barcodes", "shape"))
        and bool(sparse_members(item))
    )


def require_fit(root: h5py.File, shapes: Mapping[str, Shape], replaced_group: str) -> None:
    """Only the numbers beside the matrix may be replaced, by as many."""
    # An older file has a group for each genome, and its only group is taken for the one that is meant.
    has_one_genome = len(root) == 1 and "matrix" not in root and _is_matrix(root.get(next(iter(root))))
    for name, shape in shapes.items():
        old = root.get(name)
        is_inside = _is_matrix(root.get(name[1:].partition("/")[0]))
        is_alike = isinstance(old, h5py.Dataset) and old.shape == shape and old.dtype.kind in "biuf"
        if (is_inside or has_one_genome) and (replaced_group or not is_alike):
            raise Error(f"is a 10x file, which scanpy could not read after a write to {name}; write to a new file")
