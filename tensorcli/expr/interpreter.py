"""Walk a parsed program, and build the graph of each variable from the function tables. Nothing else can be reached."""

import ast
import unicodedata
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from copy import replace
from functools import lru_cache, partial, reduce
from itertools import pairwise
from typing import Any

from tensorcli.core import dtypes
from tensorcli.core.errors import Error, Located, Misfit, UnknownName, about, listing, suggestion
from tensorcli.expr import calls
from tensorcli.expr.functions import CONSTANTS, FIELDS, FUNCTIONS, MODULES
from tensorcli.expr.syntax import MOST_CHARACTERS, Program, ProgramError
from tensorcli.ir.graph import Node
from tensorcli.ir.later import Eventually, Later, call
from tensorcli.ir.value import Items, Value, as_value


def read_program(text: str) -> Program:
    """A program as it was typed, or from `@FILE`. No input is needed to find a function that does not exist."""
    if text.startswith("@"):
        with about(text[1:]), open(text[1:], encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MOST_CHARACTERS + 1)
    return _checked(text)


@lru_cache(1)  # --each has the same one for every file
def _checked(text: str) -> Program:
    program = Program(text)
    for node in (node for statement in program.statements for node in ast.walk(statement)):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
                module = _module(node.func.value, ()) if isinstance(node.func, ast.Attribute) else None
                with _at(program, node.func):
                    calls.function_named(f"{module}.{name}" if module and name not in FUNCTIONS else name)
    return program


def _module(node: ast.expr, variables: Container[str]) -> str | None:
    """Which of NumPy's modules this is, with "" for NumPy itself."""
    match node:
        case ast.Name(name) if name not in variables:
            return "" if name in ("np", "numpy") else name if name in MODULES else None
        case ast.Attribute(subject, name) if (outer := _module(subject, variables)) is not None:
            path = f"{outer}.{name}".lstrip(".")
            return path if path in (*MODULES, "lib") else None
    return None


@contextmanager
def _at(program: Program, node: ast.expr | ast.stmt) -> Iterator[None]:
    try:
        yield
    except Located:
        raise
    except Error as error:
        raise ProgramError(str(error) + program.pointing_at(node)) from error


class Interpreter:
    """It reads nothing. What depends on values, as the length of `x[x > 0]` does, comes out as a `Later`."""

    def __init__(self, program: Program, inputs: Mapping[str, Any], subject: str = "") -> None:
        """An input that cannot be used, because two share its name, is given as the error to raise.

        The `subject` goes into the message for a faulty element, where one program runs on many tensors.
        """
        self._program, self._subject = program, subject and f" of {subject}"
        self.variables: dict[str, Any] = {unicodedata.normalize("NFKC", name): value for name, value in inputs.items()}
        self._branches = 0
        self.seeds: list[int] = []  # those that were drawn for it
        self._evaluated: dict[ast.expr, Any] = {}
        self._contexts: dict[Node, str] = {}
        for statement in program.statements:
            with _at(program, statement):
                self._last = self._execute(statement)

    @property
    def result(self) -> Eventually[Value]:
        statement = self._program.statements[-1]
        if type(self._last) is tuple and any(isinstance(item, Later) for item in self._last):  # nothing need be read
            self._apply(statement, calls.refuse_several, len(self._last))
        result: Eventually[Value] = self._apply(statement, calls.as_one_tensor, self._last)
        return result

    def variable(self, name: str | None) -> Eventually[Value]:
        """None stands for the last value."""
        return self.result if name is None else call(calls.as_one_tensor, self._lookup(name, constants=False))

    def _apply(self, node: ast.expr | ast.stmt, function: Callable[..., Any], *operands: Any) -> Any:
        """Now or later; either way, an error points at `node`."""
        program = self._program

        def located(*operands: Any) -> Any:
            with _at(program, node):
                return function(*operands)

        return call(partial(calls.with_known_numbers, located), *operands)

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
                    result = self._assign(statement, target, value)
                return result
            case ast.AugAssign(ast.Name() as target, op, expression):
                value = self._operate(statement, op, self._evaluate(target), self._evaluate(expression))
                return self._assign(statement, target, value)
            case ast.AugAssign(ast.Subscript() as target, op, expression):
                return self._change(statement, target, type(op), self._evaluate(expression))
        raise Error("a program is expressions and assignments such as y = x + 1")

    def _assign(self, statement: ast.stmt, target: ast.expr, value: Any) -> Any:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Tuple(targets):
                for place, inner in enumerate(targets):
                    item = partial(_item, place, len(targets))
                    # The other items of a list that is at hand are nothing to wait for.
                    self._assign(
                        statement,
                        inner,
                        item(value) if isinstance(value, tuple) else self._apply(statement, item, value),
                    )
            case ast.Subscript():
                return self._change(statement, target, None, value)
            case _:
                raise Error("only a name, or some elements of one, can be assigned to")
        return value

    def _change(self, statement: ast.stmt, target: ast.Subscript, op: type[ast.AST] | None, new: Any) -> Any:
        """Gives the whole of the changed variable, which is thus the result of a program that ends here."""
        if not isinstance(name := target.value, ast.Name) or name.id not in self.variables:
            self._evaluate(name)
            raise Error("only the elements of a variable can be assigned to, with one index: x[i, j] = y")
        operands = self._evaluate(name), self._evaluate(target.slice), new
        return self._assign(statement, name, self._apply(statement, partial(calls.assigned, op), *operands))

    def _evaluate(self, node: ast.expr) -> Any:
        if node not in self._evaluated:
            with _at(self._program, node):
                self._evaluated[node] = self._compute(node)
        value = self._evaluated[node]
        if isinstance(value, Later) or (isinstance(value, Value) and value.faults):
            here = self._subject + self._program.pointing_at(node)
            return call(partial(_with_context, here, self._contexts, bool(self._branches)), value)
        return value

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant) if not isinstance(constant, bytes):
                return constant
            case ast.Name(name):
                return self._lookup(name)
            case ast.Tuple(items):
                return tuple(map(self._evaluate, items))
            case ast.List(items):
                return Items(map(self._evaluate, items))
            case ast.Slice(start, stop, step):
                return slice(*(part and self._evaluate(part) for part in (start, stop, step)))
            case ast.UnaryOp(op, operand):
                return self._operate(node, op, self._evaluate(operand))
            case ast.BinOp(left, op, right):
                return self._operate(node, op, self._evaluate(left), self._evaluate(right))
            case ast.BoolOp(op, (first, *rest)):
                return reduce(partial(self._operate, node, op), self._conditional(first, rest))
            case ast.IfExp(test, chosen, other):
                return self._apply(node, calls.run, "where", *self._conditional(test, [chosen, other]))
            case ast.Compare():
                return self._compare(node)
            case ast.Subscript(subject, index):
                items, place = self._evaluate(subject), self._evaluate(index)
                if isinstance(items, tuple) and type(place) is int:  # the other items are nothing to wait for
                    return calls.indexed(items, place)
                return self._apply(node, calls.indexed, items, place)
            case ast.Attribute(subject, name) if _module(subject, self.variables) == "":
                return self._constant(name, [])
            case ast.Attribute(ast.Call(ast.Name(called) | ast.Attribute(_, called)) as subject, name) if (
                name in FIELDS.get(called, ())
            ):
                return self._apply(node, calls.indexed, self._evaluate(subject), FIELDS[called].index(name))
            case ast.Attribute(subject, name):
                value = self._evaluate(subject)
                return self._apply(node, calls.attribute, name, value)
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

    def _operate(self, node: ast.expr | ast.stmt, op: ast.AST, *operands: Any) -> Any:
        if type(op) not in calls.OPERATORS:  # `is` and `in`
            raise Error("this operator is not part of the expression language")
        return self._apply(node, calls.operate, type(op), *operands)

    def _compare(self, node: ast.Compare) -> Any:
        sides = [node.left, *node.comparators]
        for place, side in enumerate(sides):
            is_bitwise = isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr | ast.BitXor)
            if isinstance(side, ast.BinOp) and is_bitwise and not self._program.is_bracketed(side):
                operands = self._evaluate(side.left), self._evaluate(side.right)
                self._apply(side, _refuse_missing_brackets, *operands, place > 0, place < len(node.ops))
        values = [self._evaluate(side) for side in sides]
        links = [self._operate(node, op, *pair) for op, pair in zip(node.ops, pairwise(values), strict=True)]
        return reduce(partial(self._apply, node, calls.run, "logical_and"), links)

    def _call(self, node: ast.Call) -> Any:
        match node.func:
            case ast.Name(name):
                operands = node.args
            case ast.Attribute(subject, name):
                module = _module(subject, self.variables)
                name, operands = f"{module}.{name}" if module else name, [subject] * (module is None) + node.args
            case _:
                raise Error("only a function's name can be called")
        chooses = name == "where" and operands
        args = self._conditional(operands[0], operands[1:]) if chooses else [self._evaluate(arg) for arg in operands]
        keywords = {keyword.arg or "**": self._evaluate(keyword.value) for keyword in node.keywords}
        keywords |= (drawn := calls.fresh_seed(name, keywords))
        self.seeds += drawn.values()
        return self._apply(node, calls.bound(name, args, keywords), args, keywords)


def _item(place: int, count: int, items: Any) -> Any:
    if isinstance(items, Value) and items.shape:
        if items.shape[0] != count:
            raise Misfit(f"shape {items.shape} cannot be taken apart into {count} names")
        return calls.indexed(items, place)
    if not isinstance(items, tuple) or len(items) != count:
        raise Error("the two sides have different lengths")
    return items[place]


def _with_context(here: str, contexts: dict[Node, str], in_branch: bool, value: Any) -> Any:
    """Each fault points at the first part of the program that had it."""
    if not isinstance(value, Value) or not value.faults:
        return value
    faults = (
        fault._replace(context=fault.context or contexts.setdefault(fault.mask, here), in_branch=in_branch)
        for fault in value.faults
    )
    value = replace(value, faults=tuple(faults), names=value.names)
    return value if in_branch else calls.with_few_faults(value)


def _refuse_missing_brackets(a: Any, b: Any, follows: bool, precedes: bool) -> None:
    """`a > 0 & b < 1` compares with `0 & b`. `flags & 4 == 4` means what it says, and passes."""
    left, right = as_value(a), as_value(b)
    on_bits = all(value.is_integer and value.dtype != bool for value in (left, right))
    if not on_bits or (follows and (precedes or left.literal is not None)):
        raise Error("& | and ^ bind tighter than a comparison; write (a > 0) & (b < 1), or a > 0 and b < 1")
