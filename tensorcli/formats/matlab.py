"""MATLAB files from before version 7.3, which SciPy reads one whole variable at a time."""

import warnings
import zlib
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType, NotNumeric
from tensorcli.core.errors import Error
from tensorcli.core.files import File
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import sparse_layouts
from tensorcli.formats.base import Reader, ReadOptions

CLASSES = {"double": "float64", "single": "float32", "logical": "bool", "sparse": "float64"}


def class_dtype(name: str) -> DType:
    if name in CLASSES or name in dtypes.NUMPY_NAMES:
        return np.dtype(CLASSES.get(name, name))
    raise NotNumeric(f"holds {'text' if name in ('char', 'string') else f'a MATLAB {name}'}, not numbers")


class OldMatlabReader(Reader):
    format = "MATLAB"

    def __init__(self, file: File, workspace: Workspace, options: ReadOptions) -> None:
        from scipy import io

        super().__init__(file, workspace, options)
        listed = self._with_scipy(io.whosmat)
        self._variables = {name: (shape, kind) for name, shape, kind in listed if not name.startswith("__")}

    def names(self) -> list[str]:
        return list(self._variables)

    def open(self, name: str) -> Tensor:
        from scipy import io

        shape, kind = self._variables[name]
        dtype = class_dtype(kind)
        dense_bytes = prod(shape) * dtype.itemsize
        # A sparse variable's size is not in its header, but deflate seldom shrinks one tenfold.
        nbytes = min(dense_bytes, 10 * self.file.size) if kind in ("sparse", "logical") else dense_bytes
        self.workspace.require(2 * nbytes, "a variable of an old .mat file, which is read whole,")
        # SciPy's own way to restore the class, mat_dtype=True, drops imaginary parts.
        array = self._with_scipy(io.loadmat, variable_names=[name], spmatrix=False)[name]
        if isinstance(array, str):
            raise Error(f"is damaged: {array}")
        array = array.astype(np.result_type(dtype, np.complex64) if array.dtype.kind == "c" else dtype, copy=False)
        if isinstance(array, np.ndarray):
            return InMemory(array)
        return sparse_layouts.from_scipy_array(self.label(name), array)

    def _with_scipy(self, function: Callable[..., Any], **options: Any) -> Any:
        from scipy.io.matlab import MatReadError

        self.file.handle.seek(0)
        try:
            with warnings.catch_warnings(action="ignore"):
                return function(self.file.handle, **options)
        except (MatReadError, ValueError, TypeError, LookupError, OSError, OverflowError, zlib.error) as error:
            raise Error(f"is a MATLAB file that is cut short or damaged: {error}") from None
