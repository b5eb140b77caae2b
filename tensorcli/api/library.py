"""The functions of `import tensorcli`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Unpack

import numpy as np

from tensorcli.api.array import Array, function_called, lazily, origins_of, unwrapped
from tensorcli.api.explanation import Explanation
from tensorcli.api.options import Reading, Writing, settings_from
from tensorcli.api.origin import Origin, as_library, perform
from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome, concealed
from tensorcli.core.errors import Error, UsageError, suggestion
from tensorcli.expr.functions import CONSTANTS, FUNCTIONS, MODULES, SYNONYMS
from tensorcli.expr.interpreter import Interpreter, read_program
from tensorcli.ir.value import describe
from tensorcli.ops.elementwise.casts import as_asked

type Address = str | os.PathLike[str]


def open(address: Address, **options: Unpack[Reading]) -> Array:
    """The tensor at any address that a command takes, such as "run.h5:/x[::2]". Of most formats it reads the header."""
    with as_library():
        origin = Origin(_text(address), settings_from(options, Reading))
    return Array(origin.opened.value, (origin,))


def asarray(array: Any, dtype: Any = None) -> Array:
    """A NumPy array, a masked or a SciPy one, a list or a number. An array is not copied, so leave it as it is."""
    if isinstance(array, list | tuple) and not origins_of(array):
        with suppress(ValueError):
            array = np.array(array)
    result: Array = lazily(as_asked, array, dtype)
    return result


def evaluate(program: str, /, **inputs: Any) -> Array:
    """The last value of a program in the expression language. An input is an array, a number or an address."""
    if not isinstance(program, str):
        raise UsageError(f"a program is text, not {describe(program)}")
    given = {name: open(it) if isinstance(it, str | os.PathLike) else it for name, it in inputs.items()}
    with as_library():
        operands = unwrapped(given)
        lone = {"x": next(iter(operands.values()))} if len(operands) == 1 else {}
        return Array(Interpreter(read_program(program), lone | operands).result, origins_of(given))


def save(array: Any, address: Address | Sequence[Address], **options: Unpack[Writing]) -> None:
    """Write an array to an address, or several to as many addresses, together: all appear whole, or none does."""
    _write(array, address, options, explain=False)


def explain(array: Any, address: Address | Sequence[Address] = "", **options: Unpack[Writing]) -> Explanation:
    """The plan by which `save` would go. It reads no value and writes nothing."""
    if not address:
        address = [f"result{place}.npy" for place in range(len(array))] if _is_several(array) else "result.npy"
    return Explanation(_write(array, address, options, explain=True).report)


def _write(array: Any, address: Address | Sequence[Address], options: Mapping[str, Any], explain: bool) -> Outcome:
    arrays, addresses = (array, address) if isinstance(address, list | tuple) else ([array], [address])
    if not isinstance(arrays, list | tuple) or len(arrays) != len(addresses) or not arrays or _is_several(arrays[0]):
        raise UsageError("give one array and one address, or a list of each with the same length")
    arrays = [*map(asarray, arrays)]

    def body(session: Session) -> None:
        roles = session.declare_outputs(casts_any=True)
        values = map(session.as_asked, session.settle(unwrapped(arrays)))
        session.write(dict(zip(roles, values, strict=True)), sparse=roles)

    with as_library():
        settings = settings_from(options, Writing)._replace(explain=explain)
        return perform(body, origins_of(arrays), settings, [*map(_text, addresses)])


def _is_several(thing: Any) -> bool:
    return isinstance(thing, list | tuple) and any(isinstance(item, Array) for item in thing)


def _text(address: object) -> str:
    if not isinstance(address, str | os.PathLike) or "\0" in (text := os.fsdecode(address)):
        raise UsageError(f"an address is text or a path, not {describe(address)}")
    return concealed(text)


OWN = {thing.__name__: thing for thing in (Array, Error, asarray, evaluate, explain, open, save)}


def public_names() -> list[str]:
    return sorted({*OWN, *FUNCTIONS, *SYNONYMS, *CONSTANTS, "linalg"})


def public(name: str) -> Any:
    if name in ("fft", "linalg"):
        return SimpleNamespace({own: function_called(own) for own in MODULES[name]})
    if name in FUNCTIONS or (name in SYNONYMS and name not in OWN):
        return function_called(name)
    try:
        return (CONSTANTS | OWN)[name]
    except KeyError:
        hint = (
            ": that function of NumPy is lacking"
            if callable(getattr(np, name, None))
            else suggestion(name, public_names())
        )
        raise AttributeError(f"tensorcli has no {name}{hint}") from None
