"""A number, or a vector of them, in a loop that is being traced. It acts as NumPy's do, so kernels trace unchanged."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from tensorcli.core.loops.text import Text, Untraceable, type_of

type Operand = Number | int | float | np.generic


def _operator(name: str, reflected: bool = False) -> Callable[..., Number]:
    def method(*operands: Operand) -> Number:
        return apply(name, *operands[:: -1 if reflected else 1])

    return method


class Number:
    size = 1  # so that a kernel takes no shortcut that looks at a whole block
    __array_ufunc__ = None  # NumPy's scalars then leave the operation to us

    def __init__(self, text: Text, name: str, dtype: DType, lanes: int = 1) -> None:
        self.text, self.name, self.dtype, self.lanes = text, name, dtype, lanes
        self.itemsize, self.type = dtype.itemsize, type_of(dtype, lanes)

    @property
    def real(self) -> Number:
        return self

    __iter__ = None
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __floordiv__, __mod__ = _operator("divide"), _operator("floor_divide"), _operator("remainder")
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("invert"), _operator("absolute")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> NoReturn:
        raise Untraceable("a value is not known until the loop runs")

    def made(self, instruction: str, dtype: DType | None = None, lanes: int = 0) -> Number:
        """The result of an instruction, by default of this one's type."""
        return Number(
            self.text, self.text.value(instruction), self.dtype if dtype is None else dtype, lanes or self.lanes
        )

    def called(self, intrinsic: str, *others: Number | str) -> Number:
        return self.made(f"call {self.type} @llvm.{intrinsic}({', '.join(map(str, [self, *others]))})")

    def like(self, operand: Operand) -> Number:
        """An operand in this one's dtype and lanes."""
        return as_number(self.text, operand, self.dtype).spread(self.lanes)

    def view(self, dtype: Any) -> Number:
        if BOOL in (dtype := np.dtype(dtype), self.dtype):
            return self.astype(dtype)
        return self._converted("bitcast", dtype)

    def astype(self, dtype: Any, copy: bool = False) -> Number:
        """A float that no integer of the type holds gives any number."""
        own, dtype = self.dtype, np.dtype(dtype)
        if own == dtype:
            return self
        if dtypes.is_narrow(own) or dtypes.is_narrow(dtype):
            return self._by_way_of_float32(dtype)
        if dtype == BOOL:
            return self != 0
        sign, is_wider = "s" if own.kind == "i" else "u", own == BOOL or dtype.itemsize > own.itemsize
        if own.kind == "f" and dtype.kind == "f":
            return self._converted("fpext" if is_wider else "fptrunc", dtype).called("arithmetic.fence")
        if own.kind == "f":
            converted = self._converted("fptosi" if dtype.kind == "i" else "fptoui", dtype)
            return converted.made(f"freeze {converted}")
        if (own, dtype) == (INT64, FLOAT64):  # few processors do it for a vector; these halves are exact
            return (self >> 32).astype(np.int32).astype(dtype) * 2.0**32 + self.astype(np.uint32).astype(dtype)
        if dtype.kind == "f":
            return self._converted(f"{sign}itofp", dtype)
        widening = "sext" if sign == "s" else "zext"
        return self._converted(widening if is_wider else "trunc" if dtype.itemsize < own.itemsize else "bitcast", dtype)

    def _by_way_of_float32(self, dtype: DType) -> Number:
        match self.dtype.name, dtype.name:
            case "bfloat16", _:
                return (self.view(np.uint16).astype(np.uint32) << 16).view(FLOAT32).astype(dtype)
            case "float16", _:  # the processor would mark every NaN as quiet, and NumPy does not
                wide, bits = self._converted("fpext", FLOAT32), self.view(np.int16).astype(np.int32)
                return where(wide == wide, wide, (bits << 13 | 0x7F800000).view(FLOAT32)).astype(dtype)
            case "float32", "float16":
                bits = self.view(np.int32) >> 13
                nan = (bits >> 3 & 0x8000 | 0x7C00 | apply("maximum", bits & 0x3FF, 1)).astype(np.int16)
                return where(self == self, self._converted("fptrunc", dtype), nan.view(dtype))
            case "float32", "bfloat16":  # to the nearest, and to the even one of two
                bits = self.view(np.uint32)
                rounded = where(self == self, bits + 0x7FFF + (bits >> 16 & 1), bits & 0x80000000 | 0x7FC00000)
                return (rounded >> 16).astype(np.uint16).view(dtype)
            case _, "float16" if dtypes.is_integer(self.dtype):
                return self.astype(FLOAT32).astype(dtype)
        raise Untraceable(f"{self.dtype} to {dtype}")

    def _converted(self, instruction: str, dtype: DType) -> Number:
        if (target := type_of(dtype, self.lanes)) == self.type:
            return Number(self.text, self.name, dtype, self.lanes)
        return self.made(f"{instruction} {self} to {target}", dtype)

    # Across the lanes of a vector

    def spread(self, lanes: int) -> Number:
        """A single number in every lane."""
        if lanes == self.lanes:
            return self
        if not self.name.startswith("%"):  # a constant
            return Number(self.text, f"splat ({self})", self.dtype, lanes)
        first = self.made(f"insertelement {type_of(self.dtype, lanes)} poison, {self}, i32 0", lanes=lanes)
        return first.shuffled([0] * lanes)

    def shuffled(self, order: Sequence[int], following: Number | None = None) -> Number:
        """Lanes by number, where those of `following` come after this one's."""
        numbers = f"<{len(order)} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
        return self.made(
            f"shufflevector {self}, {self if following is None else following}, {numbers}", lanes=len(order)
        )

    def __getitem__(self, lane: int) -> Number:
        return self.made(f"extractelement {self}, i32 {lane}", lanes=1) if self.lanes > 1 else self

    def folded(self, join: Callable[[Number, Number], Number]) -> Number:
        """The first half of the lanes is joined with the second, until one is left."""
        if self.lanes <= 2:
            return join(self[0], self[1]) if self.lanes == 2 else self
        half = self.lanes // 2
        return join(self.shuffled(range(half)), self.shuffled(range(half, self.lanes))).folded(join)

    def as_bits(self) -> Number:
        """Up to 64 truths as one integer, with the first in its lowest bit."""
        bits = self.text.value(f"bitcast {self} to i{self.lanes}")
        return self.made(f"{'zext' if self.lanes < 64 else 'bitcast'} i{self.lanes} {bits} to i64", dtypes.UINT64, 1)

    def any(self) -> Number:
        return self.as_bits() != 0

    def lowest_bit(self) -> Number:
        return self.called("cttz", "i1 false").view(f"i{self.itemsize}")

    def bit_count(self) -> Number:
        return self.called("ctpop").view(f"i{self.itemsize}")


def as_number(text: Text, operand: Operand, dtype: DType) -> Number:
    if isinstance(operand, Number):
        return operand.astype(dtype)
    value = np.array(operand, dtype)
    if dtype == BOOL:
        return Number(text, str(int(value)), dtype)
    bits = np.dtype(f"i{dtype.itemsize}")
    number = str(int(value.view(bits)))
    is_spelt = type_of(dtype) == type_of(bits)
    return Number(text, number if is_spelt else f"bitcast ({type_of(bits)} {number} to {type_of(dtype)})", dtype)


def _alike(operands: Sequence[Operand], types: Sequence[DType]) -> list[Number]:
    widest = max((it for it in operands if isinstance(it, Number)), key=lambda it: it.lanes)
    return [as_number(widest.text, it, dtype).spread(widest.lanes) for it, dtype in zip(operands, types, strict=True)]


def where(condition: Number, chosen: Operand, other: Operand) -> Number:
    known = {it.dtype for it in (chosen, other) if isinstance(it, Number)}
    dtype = np.result_type(*known) if known else np.result_type(np.array(chosen), np.array(other))
    test, first, second = _alike([condition, chosen, other], [BOOL, dtype, dtype])
    return first.made(f"select {test}, {first}, {second}")


def apply(name: str, *operands: Operand, out: object = None) -> Number:
    """The ufunc of that name, with NumPy's promotion."""
    given = (
        BOOL if type(it) is bool else int if isinstance(it, int) else getattr(it, "dtype", float) for it in operands
    )
    *types, _ = getattr(np, name).resolve_dtypes((*given, None))
    known = UFUNCS.get(name) or next(it.text for it in operands if isinstance(it, Number)).inexact(name)
    rules = (rule for kinds, rule in known.items() if types[0].kind in kinds)
    if len(set(types)) > 1 or dtypes.is_ml(types[0]) or not (rule := next(rules, None)):
        raise Untraceable(f"{name} of {types[0]}")
    if dtypes.is_narrow(types[0]):
        result = rule(*(it.astype(FLOAT32) for it in _alike(operands, types)))
        return result if result.dtype == BOOL else result.astype(types[0])
    return rule(*_alike(operands, types))


def _instruction(name: str) -> Callable[[Number, Number], Number]:
    return lambda a, b: a.made(f"{name} {a}, {b.name}", BOOL if "cmp" in name else a.dtype)


def _intrinsic(name: str) -> Callable[..., Number]:
    return lambda a, *others: a.called(name, *others)


def _comparison(name: str) -> dict[str, Callable[..., Number]]:
    return {
        kinds: _instruction(start + name) for kinds, start in {"f": "fcmp o", "i": "icmp s", "bu": "icmp u"}.items()
    }


def _extreme(name: str, beats: str, skips_nan: bool) -> dict[str, Callable[..., Number]]:
    def of_floats(a: Number, b: Number) -> Number:
        return where(apply(beats, a, b) | (b != b if skips_nan else a != a), a, b)

    return {"f": of_floats, "i": _intrinsic(f"s{name}"), "bu": _intrinsic(f"u{name}")}


def _known(number: Number) -> int:
    """The value of a positive constant, which needs no guard; or else 0."""
    return int(found[1]) if (found := re.fullmatch(r"(?:splat \(\w+ )?(\d+)\)?", number.name)) else 0


def _shift(name: str) -> Callable[[Number, Number], Number]:
    """Shifting by the whole width or more leaves only the sign."""

    def shifted(a: Number, by: Number) -> Number:
        if 0 < _known(by) < 8 * a.itemsize:
            return _instruction(name)(a, by)
        fits = by.view(f"u{by.itemsize}") < 8 * a.itemsize
        moved = _instruction(name)(a, where(fits, by, 8 * a.itemsize - 1))
        return moved if name == "ashr" else where(fits, moved, 0)

    return shifted


def _divided(a: Number, b: Number) -> tuple[Number, Number]:
    """Rounded down. The processor traps on a divisor of 0, for which NumPy gives zeros, and may on one of -1."""
    if a.dtype.kind == "u":
        quotient = _instruction("udiv")(a, b if _known(b) else apply("maximum", b, 1))
    else:
        divisor = b if _known(b) else where((b == 0) | (b == -1), 1, b)
        quotient = where(b == -1, -a, _instruction("sdiv")(a, divisor))
        quotient -= (quotient * b != a) & (a ^ b < 0)
    return where(b == 0, 0, quotient), where(b == 0, 0, a - quotient * b)


# The ufuncs that are exact, and so have NumPy's bits, by the kinds of their operands. A fence keeps LLVM from moving a
# sign through later arithmetic, which would show in a NaN.
UFUNCS: dict[str, dict[str, Callable[..., Number]]] = {
    "add": {"f": _instruction("fadd"), "iu": _instruction("add"), "b": _instruction("or")},
    "subtract": {"f": _instruction("fsub"), "iu": _instruction("sub")},
    "multiply": {"f": _instruction("fmul"), "iu": _instruction("mul"), "b": _instruction("and")},
    "divide": {"f": _instruction("fdiv")},
    "floor_divide": {"iu": lambda a, b: _divided(a, b)[0]},
    "remainder": {"iu": lambda a, b: _divided(a, b)[1]},
    "square": {"fiu": lambda a: a * a},
    "negative": {"f": lambda a: a.made(f"fneg {a}").called("arithmetic.fence"), "iu": lambda a: 0 - a},
    "absolute": {"f": _intrinsic("fabs"), "i": lambda a: a.called("abs", "i1 false"), "bu": lambda a: a},
    **{name: {"f": _intrinsic(name)} for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{f"bitwise_{name}": {"biu": _instruction(name)} for name in ("and", "or", "xor")},
    **{f"logical_{name}": {"b": _instruction(name)} for name in ("and", "or", "xor")},
    "logical_not": {"biuf": lambda a: a == a.like(0)},
    "invert": {"biu": lambda a: a ^ ~a.dtype.type(0)},
    "left_shift": {"iu": _shift("shl")},
    "right_shift": {"i": _shift("ashr"), "u": _shift("lshr")},
    "equal": {"f": _instruction("fcmp oeq"), "biu": _instruction("icmp eq")},
    "not_equal": {"f": _instruction("fcmp une"), "biu": _instruction("icmp ne")},
    "less": _comparison("lt"),
    "less_equal": _comparison("le"),
    "greater": _comparison("gt"),
    "greater_equal": _comparison("ge"),
    "maximum": _extreme("max", "greater", skips_nan=False),
    "minimum": _extreme("min", "less", skips_nan=False),
    "fmax": _extreme("max", "greater", skips_nan=True),
    "fmin": _extreme("min", "less", skips_nan=True),
    "isnan": {"f": lambda a: a != a, "biu": lambda a: a != a},
    "isinf": {"f": lambda a: abs(a) == np.inf, "biu": lambda a: a != a},
    "isfinite": {"f": lambda a: abs(a) < np.inf, "biu": lambda a: a == a},
}


class Functions:
    """The `xp` of a kernel that is traced."""

    where, astype = staticmethod(where), staticmethod(Number.astype)

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if isinstance(found, np.ufunc):
            return partial(apply, found.__name__)
        if isinstance(found, type):
            return found
        raise Untraceable(name)
