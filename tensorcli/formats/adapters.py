"""Tensors that present another tensor differently."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Region, Shape, shape_of
from tensorcli.core.tensor import Array, Tensor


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


class Padded(Tensor):
    """Lengthened at the end of its axes with one value."""

    def __init__(self, stored: Tensor, shape: Shape, fill: Any) -> None:
        self.stored, self.shape, self.dtype = stored, shape, stored.dtype
        self.order, self.chunks, self._fill = stored.order, stored.chunks, fill

    def read(self, region: Region) -> Array:
        inside = [
            range(at.start, min(at.stop, end), at.step) for at, end in zip(region, self.stored.shape, strict=True)
        ]
        block = np.full(shape_of(region), self._fill, self.dtype)
        if all(inside):
            block[tuple(slice(len(axis)) for axis in inside)] = self.stored.read(tuple(inside))
        return block


def without(attributes: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}
