"""The archive has a pickle, and a member for each storage. The keys of nested containers make a tensor's path."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import NoTensor, NotNumeric
from tensorcli.core.errors import Error, size_text
from tensorcli.core.files import Readable, Stream
from tensorcli.core.raw import Raw, dense_strides
from tensorcli.core.regions import Region, Shape, checked_shape, shape_of
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats.adapters import Converted
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.npz import DeflatedMember, data_offset, open_archive
from tensorcli.formats.torch.unpickling import Foreign, Storage, Strided, unpickled

MOST_PICKLE_BYTES = 256 << 20
# Containers may hold each other many times over, so a short pickle could spell any number of paths.
MOST_PATHS, MOST_DEPTH = 2_000_000, 64


class TorchReader(Reader):
    format = "PyTorch"

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        super().__init__(file, workspace, options)
        if file.read(0, 2) != b"PK":
            raise Error("is in PyTorch's format from before 1.6; load it there, and save it again")
        self._infos = {info.filename.partition("/")[2]: info for info in open_archive(file).infolist()}
        self._inflated: dict[str, Readable] = {}
        self._is_big_endian = "byteorder" in self._infos and self._bytes("byteorder") == b"big"
        self._members: dict[str, Any] = {}
        self._paths_left = MOST_PATHS
        for name, thing in self._leaves("", unpickled(self._bytes("data.pkl")), ()):
            if self._members.setdefault(name, thing) is not thing:
                raise Error(f"has two members whose keys both spell {name}")

    def _leaves(self, path: str, thing: Any, around: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        """A container without any tensor is one member."""
        self._paths_left -= 1
        if self._paths_left < 0 or len(around) > MOST_DEPTH:
            raise Error("has containers that are nested too deeply, or too many times")
        items = thing.items() if isinstance(thing, dict) else enumerate(thing) if type(thing) in (list, tuple) else ()
        leaves = [
            leaf
            for key, item in (() if id(thing) in around else items)
            for leaf in self._leaves(f"{path}/{_spelt(key)}" if path else _spelt(key), item, (*around, id(thing)))
        ]
        yield from leaves if any(_holds_numbers(leaf) for _, leaf in leaves) else [(path, thing)]

    def names(self) -> list[str]:
        return list(self._members)

    def attributes(self, name: str) -> Mapping[str, Any]:
        return {} if name or "" in self._members else {"format": "pt"}  # loaders of safetensors look for this

    def open(self, name: str) -> Tensor:
        if isinstance(thing := self._members[name], Strided):
            return self._tensor(thing)
        kind = thing.name if isinstance(thing, Foreign) else type(thing).__name__.strip("_").lower()
        if _holds_numbers(thing):
            raise NoTensor(f"is a tensor that tensorcli does not read: {kind}")
        raise NotNumeric(f"holds a Python object, {kind}, and no tensor")

    def _tensor(self, found: Strided) -> Tensor:
        storage, offset, shape, steps, name, marks = found
        if name not in dtypes.NAMES:
            raise NoTensor(f"has the type {name}, which tensorcli does not read")
        is_whole = type(shape) is type(steps) is tuple and len(shape) == len(steps) and isinstance(storage, Storage)
        if not is_whole or any(type(number) is not int or number < 0 for number in (offset, *shape, *steps)):
            raise Error("is damaged: it has no proper shape or storage")
        dtype, shape = dtypes.named(name), checked_shape(shape)
        if not prod(shape):
            return InMemory(np.empty(shape, dtype))
        file, start, nbytes = self._place(f"data/{storage.key}")
        if (
            offset + 1 + sum((length - 1) * step for length, step in zip(shape, steps, strict=True))
        ) * dtype.itemsize > nbytes:
            raise Error(f"is damaged: shape {shape} reaches beyond the {size_text(nbytes)} of its storage")
        own = tuple(length if step else 1 for length, step in zip(shape, steps, strict=True))
        dense = dense_strides(own, dtype.itemsize)
        strides = tuple(
            step * dtype.itemsize if length > 1 else usual
            for length, step, usual in zip(own, steps, dense, strict=True)
        )
        if self._is_big_endian and dtypes.is_ml(dtype) and dtype.itemsize > 1:
            raise NoTensor(f"is big-endian {dtype}, which tensorcli does not read")
        stored = dtype.newbyteorder(">") if self._is_big_endian and dtype.itemsize > 1 else dtype
        tensor: Tensor = Raw(file, start + offset * dtype.itemsize, own, stored, strides=strides)
        for mark, function in (("conj", np.conjugate), ("neg", np.negative)):
            tensor = Converted(tensor, dtype, function) if isinstance(marks, dict) and marks.get(mark) else tensor
        return tensor if own == shape else _Expanded(tensor, shape)

    def _place(self, member: str) -> tuple[Readable, int, int]:
        """The file that has a member's bytes, where they start, and how many they are."""
        if not (info := self._infos.get(member)):
            raise Error(f"is damaged: the archive lacks {member}")
        if info.compress_type == zipfile.ZIP_STORED:
            if (start := data_offset(self.file, info)) + info.file_size > self.file.size:
                raise self.file.cut_short()
            return self.file, start, info.file_size
        if member not in self._inflated:  # PyTorch itself does not compress
            inflating = io.BufferedReader(DeflatedMember(self.file, info, self.name))
            self._inflated[member] = Stream(inflating, self.name, self.workspace.scratch).buffer()
        return self._inflated[member], 0, self._inflated[member].size

    def _bytes(self, member: str) -> bytes:
        file, start, nbytes = self._place(member)
        if nbytes > MOST_PICKLE_BYTES:
            raise Error(f"has a pickle of {size_text(nbytes)}, and the limit is {size_text(MOST_PICKLE_BYTES)}")
        return bytes(file.read(start, nbytes))


def _spelt(key: Any) -> str:
    return (
        str(key)
        if isinstance(key, str | float) or (isinstance(key, int) and key.bit_length() < 128)
        else type(key).__name__
    )


def _holds_numbers(thing: Any) -> bool:
    """Sparse and quantised tensors do too."""
    return isinstance(thing, Strided | Storage) or (
        isinstance(thing, Foreign) and str(thing.name).startswith("torch._utils._rebuild")
    )


class _Expanded(Tensor):
    """With a stride of zero along some axes."""

    def __init__(self, stored: Tensor, shape: Shape) -> None:
        self._stored, self.shape, self.dtype, self.order = stored, shape, stored.dtype, stored.order

    def read(self, region: Region) -> Array:
        own = tuple(at if length > 1 else range(1) for at, length in zip(region, self._stored.shape, strict=True))
        return np.broadcast_to(self._stored.read(own), shape_of(region))
