"""What cannot be known until some values are: the length of what a mask keeps, or whether a lane is in order.

A `Later` is a call that waits for its operands, some of which are other `Later`s or jobs. It is only a description. The
planner works through it, and stops at the first job whose outcome it needs. Whatever the call is to read must be among
its operands, and not in a closure: that is how the planner knows which pipes and temporaries are still needed.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from operator import getitem
from typing import Any, Final, Self

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Misfit, stems_from
from tensorcli.core.regions import Shape
from tensorcli.ir.graph import Node, zeros
from tensorcli.ir.value import Items, Value, typed

# The length that a mask is taken to keep, so that mistakes after it can be found before it is counted.
GUESSED_LENGTH = 1_000_003
_guessing = ContextVar("guessing", default=False)


class Later[Outcome]:
    # A value like the outcome but for its guessed lengths, if one can be had.
    guess: Value | None = None
    reads_seldom = False

    def __init__(self, function: Callable[..., Outcome | Later[Outcome]], *operands: Any) -> None:
        self.function: Final = function
        self.operands = operands

    def seldom_reading(self) -> Self:
        """It reads few elements of its nodes, or is unlikely to read any, so no copy is worth keeping for it."""
        self.reads_seldom = True
        return self

    def guessing(self, guess: Value | None) -> Self:
        self.guess = guess
        return self


type Eventually[Outcome] = Outcome | Later[Outcome]


class Awaited(Node):
    """The node at `index` in the outcome of a `Later`, whose shape and dtype are known already."""

    def __init__(self, later: Later[list[Node]], index: int, shape: Shape, dtype: DType, holds_entries: bool) -> None:
        super().__init__((), shape, dtype)
        self.later, self.index, self.holds_entries = later, index, holds_entries


def awaited(later: Later[list[Node]], like: Sequence[Node]) -> list[Node]:
    return [Awaited(later, index, node.shape, node.dtype, False) for index, node in enumerate(like)]


def contents(thing: Any) -> Iterator[Any]:
    """The things in lists, tuples, dicts and slices, however they are nested."""
    if type(thing) in (list, tuple, Items, dict, slice):
        parts = (thing.start, thing.stop, thing.step) if isinstance(thing, slice) else thing
        for part in thing.values() if isinstance(thing, dict) else parts:
            yield from contents(part)
    else:
        yield thing


def changed(thing: Any, change: Callable[[Any], Any]) -> Any:
    """The same nesting, with each of its `contents` changed."""
    if type(thing) in (list, tuple, Items):
        return type(thing)(changed(part, change) for part in thing)
    if type(thing) is dict:
        return {key: changed(part, change) for key, part in thing.items()}
    if type(thing) is slice:
        return slice(*changed((thing.start, thing.stop, thing.step), change))
    return change(thing)


def waited_for(thing: Any) -> list[Later[Any]]:
    return [part for part in contents(thing) if isinstance(part, Later)]


def call[Outcome](function: Callable[..., Eventually[Outcome]], *operands: Any) -> Eventually[Outcome]:
    """Now if the operands are known, and else later. A mistake that no length could mend is raised now in any case."""
    if not (pending := waited_for(operands)):
        return function(*operands)
    later = Later(function, *operands)
    if all(operand.guess for operand in pending):
        try:
            with _guessing.set(True):
                trial = function(*changed(operands, lambda part: part.guess if isinstance(part, Later) else part))
        except Error as error:
            if not stems_from(error, Misfit):
                error.args = (re.sub(f"{GUESSED_LENGTH}|{GUESSED_LENGTH:,}", "?", str(error)),)
                raise
        else:
            if type(trial) is tuple and trial and all(isinstance(item, Value | Later) for item in trial):
                return tuple(Later(getitem, later, at).guessing(_guess(it)) for at, it in enumerate(trial))  # type: ignore[return-value]
            later.guess = _guess(trial)
    return later


def _guess(trial: Any) -> Value | None:
    """A plain number may come from the guessed length, so nothing can be told from it."""
    return trial if isinstance(trial, Value) else trial.guess if isinstance(trial, Later) else None


def require_real_lengths(shape: Shape) -> None:
    """For a function whose result has another rank if a length is one."""
    if _guessing.get() and GUESSED_LENGTH in shape:
        raise Misfit("the lengths are not known yet")


def any_length(dtype: DType, *others: int) -> Value:
    """A guess whose first axis is not known."""
    return typed(zeros((GUESSED_LENGTH, *others), dtype))
