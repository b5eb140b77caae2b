"""Unpickle a checkpoint into plain containers and descriptions of tensors.

A pickle is a program that may name any function. No name is looked up here: each gets a stand-in, which is one of the
few builders below, or else does nothing.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorcli.core.errors import Error

STORAGES = {
    **{"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Untyped": "uint8"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128"},
}


class Storage(NamedTuple):
    key: str  # of its member in the archive
    dtype: str


class Strided(NamedTuple):
    """A tensor. Its numbers are as the pickle gave them, and are yet to be checked."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    marks: Any  # whether it is to be conjugated or negated


class Foreign:
    """Stands for a class or a function, and for whatever is made of it."""

    name = ""

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        return super().__new__(cls)

    def __call__(self, *args: Any) -> Foreign:
        return self

    def ignore(self, *args: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = ignore


class _Dict(dict[Any, Any]):
    """A state dict has attributes too."""

    def __setstate__(self, state: Any) -> None:
        pass


def _name(thing: Any) -> str:
    return str(thing.name).rpartition(".")[2]


def _typed(storage: Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> Strided:
    return Strided(storage, offset, shape, strides, storage.dtype, rest[2] if rest[2:] else None)


def _untyped(
    storage: Storage, offset: Any, shape: Any, strides: Any, _: Any, __: Any, dtype: Any, marks: Any = None
) -> Strided:
    return Strided(storage, offset, shape, strides, _name(dtype), marks)


BUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": lambda items=(): _Dict(items),
    "collections.defaultdict": lambda *_: _Dict(),
    "torch.Size": lambda lengths: tuple(lengths),
    "torch._utils._rebuild_tensor": _typed,
    "torch._utils._rebuild_tensor_v2": _typed,
    "torch._utils._rebuild_tensor_v3": _untyped,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, args, __: rebuild(*args),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A new class each time, since a pickle can set the attributes of what it is given."""
        members: dict[str, Any] = {"name": f"{module}.{name}"}
        if build := BUILDERS.get(members["name"]):
            members["__new__"] = lambda cls, *args: build(*args)
        return type("Foreign", (Foreign,), members)

    def persistent_load(self, saved: Any) -> Storage:
        _, kind, key, *_ = saved
        return Storage(str(key), STORAGES.get(_name(kind).removesuffix("Storage"), _name(kind)))


def unpickled(data: bytes) -> Any:
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except Exception:  # damage can make the pickle machine raise anything
        raise Error("has a damaged pickle") from None
