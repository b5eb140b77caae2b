"""Operators, indexing and calls by name, on operands that are known. The interpreter and the library share these."""

import ast
import inspect
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from tensorcli.core.errors import Error, suggestion
from tensorcli.expr.functions import (
    ATTRIBUTES,
    CALLED,
    ELEMENT_WISE,
    FUNCTIONS,
    MODULES,
    RANDOM,
    REDUCTIONS,
    SYNONYMS,
    Function,
)
from tensorcli.expr.syntax import UnknownFunction
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import Later, changed, contents
from tensorcli.ir.value import Items, Number, Value, as_result, as_value, names_of
from tensorcli.ops import shaping
from tensorcli.ops.arguments import MOST_LISTED, NotYetKnown, as_integer
from tensorcli.ops.elementwise import missing

# Each operator's function, and Python's own for bare numbers, which keeps them bare.
OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any] | None]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.MatMult: ("matmul", None),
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
# PyTorch's and the Array API's names for NumPy's arguments.
KEYWORDS = {
    "dim": ("axis", "axes"),
    "dims": ("axis", "axes"),
    "keepdim": ("keepdims",),
    "correction": ("ddof",),
    "size": ("shape",),
}
# Beyond this many, faults are checked at once: each holds on to its operands' blocks until then.
MOST_FAULTS = 16


def function_named(name: str) -> Function:
    """A name may start with one of NumPy's modules, as `linalg.svd` does."""
    module, _, own = name.rpartition(".")
    if (function := FUNCTIONS.get(SYNONYMS.get(own, own))) and (not module or own in MODULES.get(module, ())):
        return function
    if (module == "random" and hasattr(np.random, own)) or name in ("default_rng", "shuffle", "randn"):
        forms = "random(shape), normal(shape), integers(low, high, shape) or permutation(n)"
        raise UnknownFunction(f"NumPy's {name} is lacking here; write {forms}, with seed= if you like")
    for place in [module] if module else ["", "linalg", "fft"]:
        with suppress(AttributeError):
            if not own.startswith("_") and callable(operator.attrgetter(f"{place}.{own}".lstrip("."))(np)):
                raise UnknownFunction(f"NumPy's {name} is lacking here; the manual lists the functions that there are")
    raise UnknownFunction(f"unknown function {name}{suggestion(own, [*FUNCTIONS, *SYNONYMS])}")


def fresh_seed(name: str, keywords: Mapping[str, Any]) -> dict[str, int]:
    """What to add to the keywords of a call that draws random numbers, if they have no seed."""
    is_needed = name.rpartition(".")[2] in RANDOM and keywords.get("seed") is None
    return {"seed": int.from_bytes(os.urandom(6))} if is_needed else {}


_signature = cache(inspect.signature)


def bound(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[Any, Any], Any]:
    """A function of the positional and the named arguments, if it takes those."""
    function = function_named(name)
    signature, takes_keys = _signature(function), function in REDUCTIONS.values()

    def spelt(keywords: Mapping[str, Any]) -> dict[str, Any]:
        own = {}
        for key, value in keywords.items():
            spellings = (it for it in KEYWORDS.get(key, ()) if it in signature.parameters and it not in keywords)
            own[key if key in signature.parameters else next(spellings, key)] = value
        return {key: value for key, value in own.items() if key != "by" or not takes_keys}

    def plainly(args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if not takes_keys or keywords.get("by") is None:
            return function(*args, **spelt(keywords))
        from tensorcli.ops.groups import by_keys

        return by_keys(function, signature.bind(*args, **spelt(keywords)).arguments, keywords["by"])

    def called(args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if takes_keys and args:
            args = [_stacked(args[0]), *args[1:]]
        if function is FUNCTIONS["sel"] or not _has_names([args, keywords]):
            return plainly(args, keywords)
        from tensorcli.ops.names import rules

        own = SYNONYMS.get(last := name.rpartition(".")[2], last)
        kind = "reduction" if takes_keys else "element-wise" * (own in ELEMENT_WISE)
        return rules.apply(own, plainly, signature.bind(*args, **spelt(keywords)), keywords.get("by"), kind)

    try:
        signature.bind(*args, **spelt(keywords))
    except TypeError as error:
        parameters = [own + "=" * (it.default is not it.empty) for own, it in signature.parameters.items()]
        raise Error(f"{name}({', '.join(parameters + ['by='] * takes_keys)}): {error}") from None
    return called


def _has_names(operands: Any) -> bool:
    return any(map(names_of, contents(operands)))


def run(name: str, *operands: Any) -> Any:
    return bound(name, operands, {})(operands, {}) if _has_names(operands) else FUNCTIONS[name](*operands)


def operate(op: type[ast.AST], *operands: Any) -> Any:
    name, on_numbers = OPERATORS[op]
    lists = [item for item in operands if isinstance(item, tuple)]
    if name == "add" and len(lists) == 2:
        return type(lists[0])((*lists[0], *lists[1]))
    if name == "multiply" and lists and (times := [item for item in operands if type(item) is int]):
        if len(lists[0]) * times[0] > MOST_LISTED:
            raise Error(f"a list may be repeated to {MOST_LISTED:,} items; see tile, or multiply array([...])")
        return type(lists[0])(lists[0] * max(0, times[0]))
    if on_numbers and all(isinstance(item, Number) and not isinstance(item, bool) for item in operands):
        as_value(operands[0])  # refuses one that has grown too large
        explosive = name in ("power", "left_shift") and isinstance(operands[1], int) and operands[1] > 1024
        if not explosive:
            # What Python refuses, such as 1 / 0, gets the same answer or error as on a tensor.
            with suppress(ArithmeticError, TypeError, ValueError):
                return on_numbers(*operands)
    return run(name, *operands)


def with_known_numbers(function: Callable[..., Any], *operands: Any) -> Any:
    """If it needs the value of an operand, as `zeros(max(i))` does, that is computed and the call is made again."""
    try:
        return function(*operands)
    except Error as error:
        cause = next((it for it in (error, error.__cause__) if isinstance(it, NotYetKnown)), None)
        if not cause or not any(part is cause.value for part in contents(operands)):
            raise
        unknown = cause.value

    def again(found: list[Any], *operands: Any) -> Any:
        known = Items(numbers) if isinstance(numbers := found[0].tolist(), list) else numbers
        return with_known_numbers(function, *changed(operands, lambda part: known if part is unknown else part))

    node = missing.refused(unknown, "an argument").checked()
    return Later(again, Compute("to compute an argument", [node], "its value"), *operands)


def _stacked(thing: Any) -> Any:
    """A list of tensors, as in `mean([a, b], axis=0)`, as one."""
    return run("array", thing) if isinstance(thing, Items) else thing


def refuse_several(count: int) -> NoReturn:
    raise Error(f"these are {count} results; pick one with [0], or write a, b = ... and then -o a=FILE -o b=FILE")


def as_one_tensor(thing: Any) -> Value:
    if type(thing) is tuple and any(isinstance(item, Value) and item.shape for item in thing):
        refuse_several(len(thing))
    return as_result(run("array", thing) if isinstance(thing, tuple) else thing)


def _items(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def indexed(subject: Any, index: Any) -> Any:
    if isinstance(subject, tuple) and not any(map(shaping.is_tensor_index, _items(index))) and type(index) is not tuple:
        with suppress(IndexError, TypeError, ValueError):
            return subject[index if isinstance(index, slice) else as_integer(index, "an index")]
        raise Error(f"this index does not fit a list of {len(subject)}")
    if not isinstance(subject, tuple) and _has_names([subject, index]):
        from tensorcli.ops.names import selecting

        return selecting.indexed(subject, _items(index))
    if any(map(shaping.is_tensor_index, items := _items(index))):
        from tensorcli.ops import indexing

        return indexing.indexed(as_result(subject), items)
    return shaping.sliced(as_result(subject), items)


def assigned(op: type[ast.AST] | None, subject: Any, index: Any, new: Any) -> Any:
    """The subject after `subject[index] = new` or, with an operator, after `subject[index] += new` or its like."""
    from tensorcli.ops import assignment

    def assign(value: Value, items: tuple[Any, ...], new: Any) -> Any:
        if op:
            return assignment.updated(value, items, partial(operate, op), new)
        return assignment.assigned(value, items, new)

    if _has_names([subject, index, new]):
        from tensorcli.ops.names import selecting

        return selecting.assigned(assign, subject, _items(index), new)
    return assign(as_result(subject), _items(index), new)


def attribute(name: str, subject: Any) -> Any:
    if name in CALLED:
        return run(CALLED[name], subject)
    if name in ATTRIBUTES:
        return ATTRIBUTES[name](as_result(subject))
    if names_of(subject):
        from tensorcli.ops.names import labels

        return labels.attribute(subject, name)
    hint = f"; call it, as {name}()" if name in FUNCTIONS else suggestion(name, [*ATTRIBUTES, *CALLED])
    raise Error(f"a tensor has no attribute {name}{hint or ', and this one has no labels'}")


def with_few_faults(value: Any) -> Any:
    return value.settled().named(value.names) if isinstance(value, Value) and len(value.faults) > MOST_FAULTS else value
