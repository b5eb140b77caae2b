"""What a loop is written with: ranges, conditions, variables and memory. The body of each runs once, to be traced."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.dtypes import BOOL, INT32, INT64, DType
from tensorcli.core.loops.numbers import Functions, Number, Operand, apply, as_number
from tensorcli.core.loops.text import Text, type_of

BYTE = np.dtype(np.uint8)


class Span(NamedTuple):
    """Neighbouring elements, as an index that stands for a vector. It may begin with some that were `seen` before."""

    start: Number
    lanes: int
    seen: Operand = 0

    def positions(self, dtype: DType = INT32) -> Number:
        return self.start.astype(dtype) + _counting(self.start.text, self.lanes, dtype)

    def new_bits(self, truths: Number) -> Number:
        """A bit for each true element that was not seen before."""
        bits = truths.as_bits()
        return bits & ~bits.like(0) << bits.like(self.seen)

    def is_new(self, dtype: DType = INT32) -> Number:
        """It is cheapest in the width of what it will choose between."""
        numbers = _counting(self.start.text, self.lanes, np.dtype(f"i{dtype.itemsize}"))
        return numbers >= numbers.like(self.seen)


def _counting(text: Text, lanes: int, dtype: DType) -> Number:
    numbers = ", ".join(f"{type_of(dtype)} {lane}" for lane in range(lanes))
    return Number(text, f"<{numbers}>" if lanes > 1 else "0", dtype, lanes)


class Pointer:
    """Elements in memory. An index is a position or a span."""

    def __init__(self, text: Text, name: str, dtype: DType) -> None:
        self.text, self.name, self.dtype = text, name, dtype
        self._stored = BYTE if dtype == BOOL else dtype

    def __add__(self, offset: Operand) -> Pointer:
        return Pointer(self.text, self._address(as_number(self.text, offset, INT64)), self.dtype)

    def view(self, dtype: Any) -> Pointer:
        return Pointer(self.text, self.name, np.dtype(dtype))

    def __getitem__(self, index: Operand | Span) -> Number:
        start, lanes = index[:2] if isinstance(index, Span) else (index, 1)
        name = self.text.value(f"load {type_of(self._stored, lanes)}, ptr {(self + start).name}, align 1")
        return Number(self.text, name, self._stored, lanes).astype(self.dtype)

    def __setitem__(self, index: Operand | Span, value: Operand) -> None:
        start, lanes = index[:2] if isinstance(index, Span) else (index, 1)
        stored = as_number(self.text, value, self.dtype).spread(lanes).astype(self._stored)
        self.text.lines.append(f"store {stored}, ptr {(self + start).name}, align 1")

    def prefetch(self) -> None:
        """For writing. The address need not be in any array."""
        self.text.lines.append(f"call void @llvm.prefetch(ptr {self.name}, i32 1, i32 3, i32 1)")

    def copy_from(self, source: Pointer, count: Number) -> None:
        nbytes = count * self.dtype.itemsize
        self.text.lines.append(f"call void @llvm.memcpy(ptr {self.name}, ptr {source.name}, {nbytes}, i1 false)")

    def each(self, span: Span) -> list[Number]:
        """The elements one by one, all loaded here."""
        return [self[span.start + lane] for lane in range(span.lanes)]

    def _address(self, offset: Number) -> str:
        return self.text.value(f"getelementptr {type_of(self._stored)}, ptr {self.name}, {offset}")


class Variable:
    """A number that changes as the loop runs. LLVM keeps it in a register."""

    def __init__(self, first: Number) -> None:
        self._like, self._name = first, f"%{first.text.name()}"
        first.text.opening.append(f"{self._name} = alloca {first.type}")
        self.value = first

    @property
    def value(self) -> Number:
        return self._like.made(f"load {self._like.type}, ptr {self._name}")

    @value.setter
    def value(self, new: Operand) -> None:
        self._like.text.lines.append(f"store {self._like.like(new)}, ptr {self._name}")


class Code:
    xp = Functions()

    def __init__(self) -> None:
        self.text = Text()

    def number(self, value: Operand, dtype: Any = INT64, lanes: int = 1) -> Number:
        return as_number(self.text, value, np.dtype(dtype)).spread(lanes)

    def variable(self, first: Operand) -> Variable:
        return Variable(first if isinstance(first, Number) else self.number(first, np.array(first).dtype))

    def array(self, length: int, dtype: DType) -> Pointer:
        """On the stack, so it must be small."""
        self.text.opening.append(f"%{(name := self.text.name())} = alloca [{length * dtype.itemsize} x i8], align 64")
        return Pointer(self.text, f"%{name}", dtype)

    def span(self, start: Operand, lanes: int) -> Span:
        return Span(self.number(start), lanes)

    @contextmanager
    def when(self, condition: Number) -> Iterator[None]:
        after = self._enter(condition)
        yield
        self.text.go_to(after, after)

    @contextmanager
    def as_long_as(self, condition: Callable[[], Number]) -> Iterator[None]:
        self.text.go_to(test := self.text.name(), test)
        after = self._enter(condition())
        yield
        self.text.go_to(test, after)

    @contextmanager
    def until_left(self) -> Iterator[Callable[[], None]]:
        """Gives a `break` out of any loops inside."""
        after = self.text.name()
        yield lambda: self.text.go_to(after, self.text.name())
        self.text.go_to(after, after)

    def range(self, *limits: Operand) -> Iterator[Number]:
        """As Python's, with a step above zero."""
        start, stop, step = (0, *limits, 1) if len(limits) == 1 else (*limits, 1)[:3]
        index = self.variable(self.number(start))
        with self.as_long_as(lambda: index.value < stop):
            yield index.value
            index.value += step

    def spans(self, count: Operand, lanes: int) -> Iterator[Span]:
        """They cover `count` elements, which are at least `lanes`. The last steps back so as not to pass the end."""
        last = self.number(count) - lanes
        for start in self.range(0, count, lanes):
            yield Span(moved := apply("minimum", start, last), lanes, start - moved)

    def batches(self, count: Operand, lanes: int) -> Iterator[Span]:
        """Spans that cover each element once: whole vectors, and then single elements. The body is traced twice.

        A loop that stores by index should load a batch first: its loads would else wait for the stores before them.
        """
        whole = self.number(count) // lanes * lanes
        for start in self.range(0, whole, lanes):
            yield Span(start, lanes)
        for start in self.range(whole, count):
            yield Span(start, 1)

    def set_bits(self, bits: Number) -> Iterator[Number]:
        """The number of each bit that is set, from the lowest."""
        left = self.variable(bits)
        with self.as_long_as(lambda: left.value != 0):
            yield left.value.lowest_bit()
            left.value &= left.value - 1

    def joined(self, vectors: list[Number]) -> Number:
        """One after another, and then repeats up to a power of two of them."""
        if len(vectors) == 1:
            return vectors[0]
        pairs = batched([*vectors, vectors[0]][: len(vectors) + len(vectors) % 2], 2, strict=True)
        return self.joined([a.shuffled(range(2 * a.lanes), b) for a, b in pairs])

    def transposed(self, vectors: list[Number]) -> list[Number]:
        """A square of vectors. Each round exchanges the blocks that lie off the diagonal."""
        size, vectors = len(vectors), list(vectors)
        for block in (size >> shift for shift in range(1, size.bit_length())):
            for first in (at for at in range(size) if not at & block):
                a, b = vectors[first], vectors[first + block]
                order = [size + lane - block if lane & block else lane for lane in range(size)]
                vectors[first], vectors[first + block] = (
                    a.shuffled(order, b),
                    a.shuffled([at + block for at in order], b),
                )
        return vectors

    def give(self, result: Operand) -> None:
        """End the whole loop here."""
        self.text.lines += f"ret {self.number(result)}", f"{self.text.name()}:"

    def _enter(self, condition: Number) -> str:
        inside, after = self.text.name(), self.text.name()
        self.text.lines += f"br {condition}, label %{inside}, label %{after}", f"{inside}:"
        return after
