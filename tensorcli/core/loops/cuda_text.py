"""A trace of single numbers without branches, as the body of a CUDA kernel.

CuPy has the compiler flush float32 subnormals and fuse multiplications with additions. So each float instruction is
spelt in PTX, which the compiler leaves as it is, and exact operations give NumPy's bits.
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorcli.core.dtypes import BOOL, FLOAT64, DType
from tensorcli.core.loops.numbers import Number
from tensorcli.core.loops.text import Text

WIDTHS = {"i8": "char", "i16": "short", "i32": "int", "i64": "long long"}
TYPES = {"i1": "bool", "half": "unsigned short", "float": "float", "double": "double"}
TYPES |= {name: f"unsigned {own}" for name, own in WIDTHS.items()}
# Of each float: PTX's type, its kind of register, and the calls from bits and to bits.
FLOATS = {
    "half": ("f16", "h", "", ""),
    "float": ("f32", "f", "__uint_as_float", "__float_as_uint"),
    "double": ("f64", "d", "__longlong_as_double", "__double_as_longlong"),
}
OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
}
OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
PTX = {name: f"{name.removeprefix('f')}.rn" for name in ("fadd", "fsub", "fmul", "fdiv", "sqrt")}
PTX |= {"floor": "cvt.rmi.{}", "ceil": "cvt.rpi.{}", "trunc": "cvt.rzi.{}", "rint": "cvt.rni.{}"}
LIBRARY = {name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")}
LIBRARY |= {
    f"{arc}{name}{h}": f"{arc[:1]}{name}{h}" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")
}
LIBRARY |= {"arctan2": "atan2", "power": "pow"}


def _in_double(function: str, *operands: Number) -> Number:
    first, *others = (it.astype(FLOAT64) for it in operands)
    return first.called(function, *others).astype(operands[0].dtype)


class CudaText(Text):
    """It also has the functions that are not exact."""

    def inexact(self, name: str) -> dict[str, Callable[..., Number]]:
        return {"f": partial(_in_double, LIBRARY[name])} if name in LIBRARY else {}

    def taken(self, variable: str, dtype: DType) -> Number:
        """From a variable that holds its bits."""
        bits = Number(self, variable, dtype if dtype == BOOL else np.dtype(f"u{dtype.itemsize}"))
        return bits.made(f"freeze {bits}").view(dtype)

    def statements(self) -> str:
        return "\n".join(_statement(*line[1:].split(" = ")) for line in self.lines)


def bits_of(number: Number) -> str:
    """As an expression."""
    return f"{FLOATS[number.type][3] if number.type in FLOATS else ''}({_operand(number.type, _plain(number.name))})"


def _plain(text: str) -> str:
    """A float constant is just its bits."""
    return re.sub(r"bitcast \(\w+ (-?\d+) to \w+\)", r"\1", text)


def _operand(kind: str, word: str) -> str:
    if not re.fullmatch(r"-?\d+", word):
        return word.lstrip("%")
    number = f"{int(word) % 2**64}ULL"
    return f"{FLOATS[kind][2]}({number})" if kind in ("float", "double") else f"({TYPES[kind]}){number}"


def _signed(kind: str, operand: str) -> str:
    return f"(signed {WIDTHS[kind]}){operand}"


def _assembly(instruction: str, name: str, result: str, kind: str, operands: list[str]) -> str:
    places = ", ".join(f"%{at}" for at in range(1 + len(operands)))
    given = ", ".join(f'"{FLOATS[kind][1]}"({operand})' for operand in operands)
    declared, register = (TYPES[result], FLOATS[result][1]) if result in FLOATS else ("unsigned", "r")
    return f'{declared} {name}; asm("{instruction} {places};" : "={register}"({name}) : {given});'


def _statement(name: str, instruction: str) -> str:
    verb, *words = re.findall(r"[\w.%-]+", _plain(instruction))
    if verb == "select":
        test, first, second = (_operand(*words[at : at + 2]) for at in (0, 2, 4))
        return f"{TYPES[words[2]]} {name} = {test} ? {first} : {second};"
    if "to" in words:
        return _conversion(name, verb, words[0], _operand(*words[:2]), words[3])
    if verb == "call":
        verb, words = words[1].removeprefix("llvm."), [words[0], *(it for it in words[3::2] if it != "false")]
    result = "i1" if "cmp" in verb else words[0]
    verb, kind, *rest = words if "cmp" in verb else (verb, *words)
    operands = [_operand(kind, word) for word in rest]
    if verb in ("freeze", "arithmetic.fence"):
        return f"{TYPES[kind]} {name} = {operands[0]};"
    if kind not in FLOATS:
        return f"{TYPES[result]} {name} = {_of_integers(verb, kind, operands)};"
    own, _, from_bits, to_bits = FLOATS[kind]
    if result == "i1":
        test = "neu" if verb == "une" else verb[1:]
        return _assembly(f"set.{test}.u32.{own}", name, result, kind, operands)
    if verb in PTX:
        return _assembly(f"{PTX[verb].format(own)}.{own}", name, kind, kind, operands)
    sign = f"(1ULL << {int(own[1:]) - 1})"
    if change := {"fneg": f"^ {sign}", "fabs": f"& ~{sign}"}.get(verb):
        return f"{kind} {name} = {from_bits}({to_bits}({operands[0]}) {change});"
    return f"double {name} = {verb}({', '.join(operands)});"


def _of_integers(verb: str, kind: str, operands: list[str]) -> str:
    """They are held unsigned, and widened so that no product of narrow ones becomes a signed overflow."""
    is_signed = verb in ("ashr", "abs") or (verb[0] == "s" and verb not in ("sub", "shl"))
    wide = "unsigned long long" if kind == "i64" else "unsigned"
    first, *others = (
        _signed(kind, it) if is_signed else f"({wide})({it}{' != 0' * (kind == 'i1')})" for it in operands
    )
    if verb == "abs":
        return f"{first} < 0 ? -{operands[0]} : {operands[0]}"
    if verb[1:] in ("max", "min"):
        return f"{first} {'>' if verb[1:] == 'max' else '<'} {others[0]} ? {first} : {others[0]}"
    return f"{first} {OPERATORS.get(verb) or OPERATORS[verb[1:]]} {others[0]}"


def _conversion(name: str, verb: str, kind: str, operand: str, target: str) -> str:
    if verb in ("fpext", "fptrunc"):
        return _assembly(
            f"cvt{'.rn' * (verb == 'fptrunc')}.{FLOATS[target][0]}.{FLOATS[kind][0]}", name, target, kind, [operand]
        )
    if verb == "bitcast":
        operand = f"{FLOATS[target][2] if target in FLOATS else FLOATS[kind][3] if kind in FLOATS else ''}({operand})"
    operand = _signed(kind, operand) if verb in ("sext", "sitofp") else operand
    return f"{TYPES[target]} {name} = {f'(long long){operand}' if verb == 'fptosi' else operand};"
