"""What the versions of MATLAB's format share."""

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType, NotNumeric
from tensorcli.core.errors import Error
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Tensor
from tensorcli.formats.adapters import Converted

CLASSES = {"double": "float64", "single": "float32", "logical": "bool", "sparse": "float64"}
MOST_NESTING = 32


def damaged(why: str) -> Error:
    return Error(f"is a MATLAB file that is cut short or damaged: {why}")


def class_dtype(name: str) -> DType:
    if name in CLASSES or name in dtypes.NUMPY_NAMES:
        return np.dtype(CLASSES.get(name, name))
    raise NotNumeric(f"holds {'text' if name in ('char', 'string') else f'a MATLAB {name}'}, not numbers")


def with_imaginary(dtype: DType) -> DType:
    return np.result_type(dtype, np.complex64)


def as_class(parts: list[Tensor], dtype: DType) -> Tensor:
    """MATLAB stores numbers in the narrowest type that holds them, and the imaginary parts after the real ones."""
    if len(parts) == 2:
        return _Complex(parts, with_imaginary(dtype))
    return parts[0] if parts[0].dtype == dtype else Converted(parts[0], dtype)


class _Complex(Tensor):
    def __init__(self, parts: list[Tensor], dtype: DType) -> None:
        self._parts, self.shape, self.dtype, self.order = parts, parts[0].shape, dtype, parts[0].order

    def read(self, region: Region) -> Array:
        block = self._parts[0].read(region).astype(self.dtype)
        block.imag = self._parts[1].read(region)
        return block
