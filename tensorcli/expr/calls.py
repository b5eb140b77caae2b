"""Operators, indexing and calls by name, on operands that are known. The interpreter and the library share these."""

import ast
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tensorcli.core.errors import Error, suggestion
from tensorcli.expr.functions import ATTRIBUTES, FUNCTIONS, SYNONYMS, Function
from tensorcli.expr.syntax import UnknownFunction
from tensorcli.ir.value import Number, Value, as_result, as_value
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_integer

# Each operator's function, and Python's own for bare numbers, which keeps them bare.
OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any] | None]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Not: ("logical_not", None),
    ast.And: ("logical_and", None),
    ast.Or: ("logical_or", None),
    ast.Eq: ("equal", None),
    ast.NotEq: ("not_equal", None),
    ast.Lt: ("less", None),
    ast.LtE: ("less_equal", None),
    ast.Gt: ("greater", None),
    ast.GtE: ("greater_equal", None),
}
# Beyond this many, faults are checked at once: each holds on to its operands' blocks until then.
MOST_FAULTS = 16


def function_named(name: str) -> Function:
    if not (function := FUNCTIONS.get(SYNONYMS.get(name, name))):
        raise UnknownFunction(f"unknown function {name}{suggestion(name, [*FUNCTIONS, *SYNONYMS])}")
    return function


def bound(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[Any, Any], Any]:
    """A function of the positional and the named arguments, if it takes those."""
    function = function_named(name)
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        parameters = ", ".join(own + "=" * (it.default is not it.empty) for own, it in signature.parameters.items())
        raise Error(f"{name}({parameters}): {error}") from None
    return lambda args, keywords: function(*args, **keywords)


def operate(op: type[ast.AST], *operands: Any) -> Any:
    name, on_numbers = OPERATORS[op]
    if on_numbers and all(isinstance(item, Number) and not isinstance(item, bool) for item in operands):
        as_value(operands[0])  # refuses one that has grown too large
        explosive = name in ("power", "left_shift") and isinstance(operands[1], int) and operands[1] > 1024
        if not explosive:
            # What Python refuses, such as 1 / 0, gets the same answer or error as on a tensor.
            with suppress(ArithmeticError, TypeError, ValueError):
                return on_numbers(*operands)
    return FUNCTIONS[name](*operands)


def indexed(subject: Any, index: Any, several: bool) -> Any:
    if isinstance(subject, tuple):
        with suppress(IndexError, TypeError, ValueError):
            return subject[index if isinstance(index, slice) else as_integer(index, "an index")]
        raise Error(f"this index does not fit a list of {len(subject)}")
    items = index if several else (index,)
    if any(map(shaping.is_mask, items)):
        from tensorcli.ops.select import masked

        return masked(as_result(subject), items)
    return shaping.sliced(as_result(subject), items)


def attribute_named(name: str) -> Callable[[Any], Any]:
    if name not in ATTRIBUTES:
        hint = f"; call it, as {name}()" if name in FUNCTIONS else suggestion(name, ATTRIBUTES)
        raise Error(f"a tensor has no attribute {name}{hint}")
    return lambda subject: ATTRIBUTES[name](as_result(subject))


def with_few_faults(value: Any) -> Any:
    return value.settled() if isinstance(value, Value) and len(value.faults) > MOST_FAULTS else value
