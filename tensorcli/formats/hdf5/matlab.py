"""MATLAB 7.3 variables as MATLAB shows them. The file holds them with their axes reversed."""

from collections.abc import Callable

import h5py
import numpy as np

from tensorcli.core.dtypes import BOOL, INT64, DType
from tensorcli.core.files import Readable
from tensorcli.core.regions import checked_shape
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.formats import sparse_layouts
from tensorcli.formats.adapters import Converted, Transposed
from tensorcli.formats.hdf5.common import attribute
from tensorcli.formats.matlab.common import class_dtype

HIDDEN = ("#refs#", "#subsystem#")


def is_matlab_file(file: Readable) -> bool:
    return file.peek(0, 6) == b"MATLAB"


def is_cell(dataset: h5py.Dataset) -> bool:
    """Whether it refers to other variables: as a cell does, and a field of several structs."""
    is_references = dataset.id.get_type() == h5py.h5t.STD_REF_OBJ
    return is_references and HIDDEN[0] in dataset.file and attribute(dataset, "MATLAB_class") in ("cell", None)


def variable(dataset: h5py.Dataset, stored: Callable[[], Tensor]) -> Tensor:
    if dataset.id.get_type().get_class() == h5py.h5t.FLOAT and not attribute(dataset, "MATLAB_empty"):
        return Transposed(stored())  # numbers, whatever their class is called
    dtype = _dtype(dataset)
    if attribute(dataset, "MATLAB_empty"):  # the dataset then holds the shape
        shape = checked_shape(dataset[()].reshape(-1).tolist())
        return InMemory(np.empty(shape if 0 in shape else (0, 0), dtype))
    return Transposed(_as_class(stored(), dtype))


def sparse(group: h5py.Group, name: str, member: Callable[[str], Member]) -> Tensor:
    dtype, pointers = _dtype(group), member("jc")
    shape = checked_shape([int(attribute(group, "MATLAB_sparse")), pointers.tensor.size - 1])
    if "data" in group:
        rows, values = member("ir"), Member("data", _as_class(member("data").tensor, dtype))
    else:  # a matrix of zeros has only its pointers
        rows, values = Member("ir", InMemory(np.empty(0, INT64))), Member("data", InMemory(np.empty(0, dtype)))
    return sparse_layouts.compressed(name, False, shape, None, [pointers, rows, values])


def _dtype(item: h5py.Dataset | h5py.Group) -> DType:
    return class_dtype(str(attribute(item, "MATLAB_class")))


def _as_class(tensor: Tensor, dtype: DType) -> Tensor:
    return Converted(tensor, BOOL) if dtype == BOOL else tensor
