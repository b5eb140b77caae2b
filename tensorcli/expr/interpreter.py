"""Walk a parsed program, and build the graph of each variable from the function tables. Nothing else can be reached."""

import ast
import inspect
import operator
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any

from tensorcli.core import dtypes
from tensorcli.core.errors import Error, Named, UnknownName, about, listing, suggestion
from tensorcli.expr import shaping
from tensorcli.expr.arguments import as_integer
from tensorcli.expr.functions import ATTRIBUTES, CONSTANTS, FUNCTIONS, SYNONYMS
from tensorcli.expr.syntax import MOST_CHARACTERS, Program, ProgramError, UnknownFunction
from tensorcli.expr.value import Number, Value, as_result, as_value
from tensorcli.plan.graph import Node
from tensorcli.plan.planner import Planner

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


def read_program(text: str) -> Program:
    """A program as it was typed, or from `@FILE`."""
    if not text.startswith("@"):
        return Program(text)
    with about(text[1:]), open(text[1:], encoding="utf-8-sig", errors="replace") as file:
        return Program(file.read(MOST_CHARACTERS + 1))


class Interpreter:
    """An input that cannot be used, because two share its name, is given as the error to raise."""

    def __init__(self, planner: Planner, program: Program, inputs: Mapping[str, Value | Error]) -> None:
        self._planner, self._program = planner, program
        self.variables: dict[str, Any] = {unicodedata.normalize("NFKC", name): value for name, value in inputs.items()}
        self._branches = 0
        self._evaluated: dict[ast.expr, Any] = {}
        self._contexts: dict[Node, str] = {}
        for statement in self._program.statements:
            with self._at(statement):
                last = self._execute(statement)
        with self._at(self._program.statements[-1]):
            self.result = as_result(last)

    def variable(self, name: str) -> Value:
        return as_result(self._lookup(name, constants=False))

    @contextmanager
    def _at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        try:
            yield
        except Named:
            raise
        except Error as error:
            raise ProgramError(str(error) + self._program.pointing_at(node)) from error

    @contextmanager
    def _branch(self) -> Iterator[None]:
        self._branches += 1
        yield
        self._branches -= 1

    def _execute(self, statement: ast.stmt) -> Any:
        match statement:
            case ast.Expr(expression):
                return self._evaluate(expression)
            case ast.Assign(targets, expression):
                value = self._evaluate(expression)
                for target in targets:
                    self._assign(target, value)
                return value
            case ast.AugAssign(ast.Name() as target, op, expression):
                return self._assign(target, self._operate(op, self._evaluate(target), self._evaluate(expression)))
        raise Error("a program is expressions and assignments such as y = x + 1")

    def _assign(self, target: ast.expr, value: Any) -> Any:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Tuple(targets) if isinstance(value, tuple) and len(value) == len(targets):
                for inner, item in zip(targets, value, strict=True):
                    self._assign(inner, item)
            case ast.Tuple():
                raise Error("the two sides have different lengths")
            case _:
                raise Error("only a name can be assigned to; to change some elements write x = where(mask, new, x)")
        return value

    def _evaluate(self, node: ast.expr) -> Any:
        if node not in self._evaluated:
            with self._at(node):
                self._evaluated[node] = self._compute(node)
        value = self._evaluated[node]
        if not isinstance(value, Value) or not value.faults:
            return value
        here = self._program.pointing_at(node)
        faults = (
            fault._replace(
                context=fault.context or self._contexts.setdefault(fault.mask, here), in_branch=bool(self._branches)
            )
            for fault in value.faults
        )
        value = replace(value, faults=tuple(faults))
        return value.settled() if len(value.faults) > MOST_FAULTS and not self._branches else value

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant) if not isinstance(constant, bytes):
                return constant
            case ast.Name(name):
                return self._lookup(name)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self._evaluate, items))
            case ast.Slice(start, stop, step):
                return slice(*(part and self._evaluate(part) for part in (start, stop, step)))
            case ast.UnaryOp(op, operand):
                return self._operate(op, self._evaluate(operand))
            case ast.BinOp(left, op, right):
                return self._operate(op, self._evaluate(left), self._evaluate(right))
            case ast.BoolOp(op, (first, *rest)):
                return reduce(lambda a, b: self._operate(op, a, b), self._conditional(first, rest))
            case ast.IfExp(test, chosen, other):
                return FUNCTIONS["where"](*self._conditional(test, [chosen, other]))
            case ast.Compare():
                return self._compare(node)
            case ast.Subscript(subject, index):
                return self._index(self._evaluate(subject), self._evaluate(index), isinstance(index, ast.Tuple))
            case ast.Attribute(subject, name) if self._is_module(subject):
                return self._constant(name, [])
            case ast.Attribute(subject, name):
                value = as_result(self._evaluate(subject))
                if name not in ATTRIBUTES:
                    hint = f"; call it, as {name}()" if name in FUNCTIONS else suggestion(name, ATTRIBUTES)
                    raise Error(f"a tensor has no attribute {name}{hint}")
                return ATTRIBUTES[name](value)
            case ast.Call():
                return self._call(node)
        raise Error("this is Python, but not part of the expression language")

    def _conditional(self, test: ast.expr, branches: list[ast.expr]) -> list[Any]:
        condition = self._evaluate(test)
        with self._branch():
            return [condition, *map(self._evaluate, branches)]

    def _lookup(self, name: str, constants: bool = True) -> Any:
        if name in self.variables:
            if isinstance(value := self.variables[name], Error):
                raise value
            return value
        if not constants:
            raise Error(f"the program has no variable {name}{suggestion(name, self.variables)}")
        return self._constant(name, list(self.variables))

    def _constant(self, name: str, variables: list[str]) -> Any:
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name in dtypes.NAMES:
            return dtypes.named(name)
        if name in FUNCTIONS:
            raise Error(f"{name} is a function; call it, as {name}(x)")
        known = f"; the names so far are {listing(variables)}" if variables else ""
        hint = suggestion(name, [*variables, *CONSTANTS, *dtypes.NAMES, "True", "False", "None"])
        raise UnknownName(f"unknown name {name}{hint or f'{known}; name an input with {name}=FILE'}")

    def _is_module(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name) | ast.Attribute(ast.Name(name), "linalg"):
                return name in ("np", "numpy") and name not in self.variables
        return False

    def _operate(self, op: ast.AST, *operands: Any) -> Any:
        if type(op) not in OPERATORS:
            raise Error("this operator is not part of the expression language")
        name, on_numbers = OPERATORS[type(op)]
        if on_numbers and all(isinstance(item, Number) and not isinstance(item, bool) for item in operands):
            as_value(operands[0])  # refuses one that has grown too large
            explosive = name in ("power", "left_shift") and isinstance(operands[1], int) and operands[1] > 1024
            if not explosive:
                # What Python refuses, such as 1 / 0, gets the same answer or error as on a tensor.
                with suppress(ArithmeticError, TypeError, ValueError):
                    return on_numbers(*operands)
        return FUNCTIONS[name](*operands)

    def _compare(self, node: ast.Compare) -> Any:
        sides = [node.left, *node.comparators]
        for place, side in enumerate(sides):
            self._refuse_missing_brackets(side, follows=place > 0, precedes=place < len(node.ops))
        values = [self._evaluate(side) for side in sides]
        links = [self._operate(op, *pair) for op, pair in zip(node.ops, pairwise(values), strict=True)]
        return reduce(FUNCTIONS["logical_and"], links)

    def _refuse_missing_brackets(self, side: ast.expr, follows: bool, precedes: bool) -> None:
        """`a > 0 & b < 1` compares with `0 & b`. `flags & 4 == 4` means what it says, and passes."""
        if not isinstance(side, ast.BinOp) or not isinstance(side.op, ast.BitAnd | ast.BitOr | ast.BitXor):
            return
        if self._program.is_bracketed(side):
            return
        left, right = as_value(self._evaluate(side.left)), as_value(self._evaluate(side.right))
        on_bits = all(value.is_integer and value.dtype != bool for value in (left, right))
        if not on_bits or (follows and (precedes or left.literal is not None)):
            with self._at(side):
                raise Error("& | and ^ bind tighter than a comparison; write (a > 0) & (b < 1), or a > 0 and b < 1")

    def _index(self, subject: Any, index: Any, several: bool) -> Any:
        if isinstance(subject, tuple):
            with suppress(IndexError, TypeError, ValueError):
                return subject[index if isinstance(index, slice) else as_integer(index, "an index")]
            raise Error(f"this index does not fit a list of {len(subject)}")
        items = index if several else (index,)
        if any(map(shaping.is_mask, items)):
            return shaping.masked(self._planner, as_result(subject), items)
        return shaping.sliced(as_result(subject), items)

    def _call(self, node: ast.Call) -> Any:
        match node.func:
            case ast.Name(name):
                operands = node.args
            case ast.Attribute(subject, name):
                operands = node.args if self._is_module(subject) else [subject, *node.args]
            case _:
                raise Error("only a function's name can be called")
        if not (function := FUNCTIONS.get(SYNONYMS.get(name, name))):
            with self._at(node.func):
                raise UnknownFunction(f"unknown function {name}{suggestion(name, [*FUNCTIONS, *SYNONYMS])}")
        chooses = name == "where" and operands
        args = self._conditional(operands[0], operands[1:]) if chooses else [self._evaluate(arg) for arg in operands]
        keywords = {keyword.arg or "**": self._evaluate(keyword.value) for keyword in node.keywords}
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            parameters = ", ".join(own + "=" * (it.default is not it.empty) for own, it in signature.parameters.items())
            raise Error(f"{name}({parameters}): {error}") from None
        return function(*args, **keywords)
