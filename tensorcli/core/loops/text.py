"""The text of one function in LLVM's language, as it is written. Only types and numbers ever enter it."""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType

FLOATS = {2: "half", 4: "float", 8: "double"}


class Untraceable(Exception):
    """A loop cannot do this, or not with NumPy's bits."""


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """The floats that NumPy lacks are carried as their bits."""
    if dtype.kind == "c":
        raise Untraceable(dtype.name)
    is_float = dtype.kind == "f" and not dtypes.is_ml(dtype)
    element = "i1" if dtype.kind == "b" else FLOATS[dtype.itemsize] if is_float else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Text:
    def __init__(self) -> None:
        self.opening: list[str] = []  # the variables
        self.lines: list[str] = []
        self._numbers = count()

    def inexact(self, name: str) -> dict[str, Callable[..., Any]]:
        """The rules for a ufunc that does not give NumPy's bits. A loop has none."""
        return {}

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def value(self, instruction: str) -> str:
        self.lines.append(f"%{(name := self.name())} = {instruction}")
        return f"%{name}"

    def go_to(self, label: str, then: str) -> None:
        """End a basic block with a jump, and start the next."""
        self.lines += f"br label %{label}", f"{then}:"
