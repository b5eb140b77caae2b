"""Tensors that present another tensor differently."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Tensor


class Converted(Tensor):
    """Each block passed through a function."""

    def __init__(self, stored: Tensor, dtype: DType, convert: Callable[[Array], Array] | None = None) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape, dtype
        self.order, self.chunks, self._convert = stored.order, stored.chunks, convert

    def read(self, region: Region) -> Array:
        block = self.stored.read(region)
        return self._convert(block) if self._convert else block.astype(self.dtype, copy=False)


class Transposed(Tensor):
    """The axes in reverse."""

    def __init__(self, stored: Tensor) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape[::-1], stored.dtype
        self.order = stored.order and tuple(len(self.shape) - 1 - axis for axis in stored.order)
        self.chunks = stored.chunks and stored.chunks[::-1]

    def read(self, region: Region) -> Array:
        return self.stored.read(region[::-1]).T


def without(attributes: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}
