"""The lazy array of the Python library. Its operators, functions and methods are those of the language."""

import ast
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from math import prod
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from tensorcli.api.operands import as_operand
from tensorcli.api.options import Running, settings_from
from tensorcli.api.origin import Origin, as_library, perform
from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome
from tensorcli.core import machine
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Misfit, shape_text, size_text, suggestion
from tensorcli.core.regions import Shape
from tensorcli.expr import calls
from tensorcli.expr.functions import ATTRIBUTES, CALLED, FIELDS, FUNCTIONS, SYNONYMS
from tensorcli.ir.jobs import Compute
from tensorcli.ir.later import Eventually, Later, call, changed, contents
from tensorcli.ir.value import Items, Labels, Value, as_result, names_of
from tensorcli.ops import shaping
from tensorcli.ops.elementwise import missing


def lazily(function: Callable[..., Any], *operands: Any) -> Any:
    """Call a function of the language on arrays, numbers, and lists of those."""
    with as_library():
        origins = origins_of(operands)
        return _wrapped(call(partial(calls.with_known_numbers, function), *unwrapped(operands)), origins)


def _wrapped(result: Any, origins: tuple[Origin, ...]) -> Any:
    if isinstance(result, tuple):
        return tuple(_wrapped(item, origins) for item in result)
    return Array(call(calls.with_few_faults, result), origins) if isinstance(result, Value | Labels | Later) else result


def _as_known(thing: Any) -> Any:
    return thing if isinstance(thing, Labels) else as_result(thing)


def origins_of(things: Any) -> tuple[Origin, ...]:
    return tuple({origin: None for it in contents(things) if isinstance(it, Array) for origin in it._origins})


def unwrapped(thing: Any) -> Any:
    match thing:
        case Array():
            return thing._value
        case list():
            return Items(map(unwrapped, thing))
        case tuple():
            return tuple(map(unwrapped, thing))
        case dict() if type(thing) is dict:  # SciPy's DOK is one too
            return {name: unwrapped(item) for name, item in thing.items()}
        case slice():
            return slice(*unwrapped((thing.start, thing.stop, thing.step)))
    return as_operand(thing)


def _with_fields(name: str, result: Any) -> Any:
    fields = FIELDS.get(name.rpartition(".")[2])
    return _named_tuple(fields)(*result) if fields and isinstance(result, tuple) else result


@cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Results", fields)


def function_called(name: str) -> Callable[..., Any]:
    def function(*args: Any, **keywords: Any) -> Any:
        keywords |= calls.fresh_seed(name, keywords)
        return _with_fields(name, lazily(calls.bound(name, args, keywords), args, keywords))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of the expression language, computed lazily."
    return function


def _operator(op: type[ast.AST], reflected: bool = False) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Array:
        result: Array = lazily(partial(calls.operate, op), *((other, self) if reflected else (self, other)))
        return result

    return method


def _unary(name: str) -> Callable[[Array], Array]:
    return function_called(name)


class _Method(partial[Any]):
    """`x.var` is both a method and the labels of AnnData's columns, as in `x.var.gene_ids`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not names_of(self.args[0]._known()):
            raise AttributeError(name)
        return getattr(self.args[0].labels(self.func.__name__), name)


class Array:
    """A tensor that is computed only when it is saved, or asked for as a NumPy array or a number.

    Any thread may use it. Assigning to elements gives this array a new value, and changes none that was made of it.
    """

    def __init__(self, value: Eventually[Value], origins: tuple[Origin, ...] = ()) -> None:
        self._value, self._origins = value, origins

    # What is known without the values. A length that depends on them, as that of `x[x > 0]`, is computed when asked.

    @property
    def shape(self) -> Shape:
        return self._known().shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def ndim(self) -> int:
        return len((self._outline() or self._known()).shape)

    @property
    def dtype(self) -> DType:
        return (self._outline() or self._known()).dtype

    def __len__(self) -> int:
        return shaping.length(self._known())

    def __repr__(self) -> str:
        if not (outline := self._outline()):
            return "<tensorcli.Array, whose shape depends on values>"
        shape = f"{len(outline.shape)}-d" if isinstance(self._value, Later) else shape_text(outline.shape)
        return f"<tensorcli.Array, {shape} {outline.dtype}>"

    def _outline(self) -> Value | None:
        return self._value.guess if isinstance(self._value, Later) else self._value

    def _known(self) -> Value:
        if isinstance(value := self._value, Later):
            self._value = value = self._settled(lambda session: session.settle(call(_as_known, self._value)), {})
        return value

    # The values

    def compute(self, **options: Unpack[Running]) -> NDArray[Any]:
        """The whole of it in memory, dense, with NaN in its missing cells. Text and times come as objects."""

        def arrays(value: Any) -> Eventually[list[Any]]:
            if isinstance(value, Labels):
                column = value.column
                return [np.array(column.dates, object).reshape(value.shape) if column.is_time else column.values.copy()]
            node = missing.as_written(as_result(value)).checked()
            if (nbytes := node.size * node.dtype.itemsize) > machine.available_memory():
                raise Misfit(f"the result takes {size_text(nbytes)}, which is more memory than there is; use tc.save")
            return Compute("to compute the result", [node])

        result: NDArray[Any] = self._settled(lambda session: session.settle(call(arrays, self._value)), options)[0]
        return result

    def _settled(self, find: Callable[[Session], Any], options: Mapping[str, Any]) -> Any:
        with as_library():
            settings = settings_from(options, Running)
            return perform(
                lambda session: Outcome("", {}, exhibits=(find(session),)), self._origins, settings
            ).exhibits[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensorcli.Array is computed into a new array, so copy=False cannot be met")
        return np.asarray(self.compute(), dtype)

    def item(self, *place: Any) -> Any:
        if place:
            return function_called("item")(self, *place).item()
        if self.size != 1:
            raise Error(f"shape {self.shape} is not one number; reduce it first, as with any() or sum()")
        return self.compute().item()

    def tolist(self) -> Any:
        return self.compute().tolist()

    def __bool__(self) -> bool:
        return bool(lazily(missing.condition, self).item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only one integer can be an index")
        return int(self)

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __deepcopy__(self, memo: Any) -> Array:
        return Array(self._value, self._origins)

    # The language

    def __getitem__(self, index: Any) -> Array:
        result: Array = lazily(calls.indexed, self, index)
        return result

    def __setitem__(self, index: Any, new: Any) -> None:
        changed = lazily(partial(calls.assigned, None), self, index, new)
        self._value, self._origins = changed._value, changed._origins

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    if TYPE_CHECKING:
        T: Array
        mT: Array
        real: Array
        imag: Array

    def __getattr__(self, name: str) -> Any:
        """Any function is a method of its first argument. Other names are those of labels."""
        if (name in FUNCTIONS and name not in CALLED) or name in SYNONYMS:
            return _Method(function_called(name), self)
        if name in CALLED or (not name.startswith("_") and names_of(self._known())):
            try:
                return self.labels(name)
            except Error as error:
                raise (error if name in CALLED else AttributeError(str(error))) from None
        raise AttributeError(f"a tensor has no attribute {name}{suggestion(name, [*FUNCTIONS, *CALLED, *ATTRIBUTES])}")

    def labels(self, name: str) -> Array:
        """As `x.name`, for a name that a method has too."""
        result: Array = lazily(partial(calls.attribute, name), self)
        return result

    @property
    def axes(self) -> tuple[str | None, ...]:
        return names.axes if (names := names_of(self._known())) else (None,) * self.ndim

    __add__, __radd__ = _operator(ast.Add), _operator(ast.Add, reflected=True)
    __sub__, __rsub__ = _operator(ast.Sub), _operator(ast.Sub, reflected=True)
    __mul__, __rmul__ = _operator(ast.Mult), _operator(ast.Mult, reflected=True)
    __matmul__, __rmatmul__ = _operator(ast.MatMult), _operator(ast.MatMult, reflected=True)
    __truediv__, __rtruediv__ = _operator(ast.Div), _operator(ast.Div, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(ast.FloorDiv), _operator(ast.FloorDiv, reflected=True)
    __mod__, __rmod__ = _operator(ast.Mod), _operator(ast.Mod, reflected=True)
    __pow__, __rpow__ = _operator(ast.Pow), _operator(ast.Pow, reflected=True)
    __lshift__, __rlshift__ = _operator(ast.LShift), _operator(ast.LShift, reflected=True)
    __rshift__, __rrshift__ = _operator(ast.RShift), _operator(ast.RShift, reflected=True)
    __and__, __rand__ = _operator(ast.BitAnd), _operator(ast.BitAnd, reflected=True)
    __or__, __ror__ = _operator(ast.BitOr), _operator(ast.BitOr, reflected=True)
    __xor__, __rxor__ = _operator(ast.BitXor), _operator(ast.BitXor, reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator(ast.Lt), _operator(ast.LtE), _operator(ast.Gt), _operator(ast.GtE)
    __eq__, __ne__ = _operator(ast.Eq), _operator(ast.NotEq)  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__ = _unary("negative"), _unary("positive"), _unary("abs"), _unary("invert")

    def __round__(self, decimals: int = 0) -> Array:
        result: Array = self.round(decimals)
        return result

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    # NumPy's own functions stay lazy if the language has them in that form, and else get the computed array.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        if any(isinstance(it, Array) for it in (args[:1] if method == "at" else keywords.get("out", ()))):
            raise Error("a tensorcli.Array cannot be changed in place; assign to its elements, or compute a new one")
        return _for_numpy(getattr(ufunc, method), ufunc.__name__ * (method == "__call__"), args, keywords)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, keywords: Any) -> Any:
        if function.__name__ in ("shape", "ndim", "size") and len(args) == 1 and not keywords:
            return getattr(self, function.__name__)
        return _for_numpy(function, f"{function.__module__}.{function.__name__}".removeprefix("numpy."), args, keywords)


def _for_numpy(function: Callable[..., Any], name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    try:
        bound = calls.bound(name, args, keywords)
    except Error:
        return _eagerly(function, args, keywords)
    try:
        return _with_fields(name, lazily(bound, args, keywords))
    except Error as error:
        if isinstance(error, Misfit) or function.__name__ == "__call__":  # NumPy would refuse it too, or wrap
            raise
    return _eagerly(function, args, keywords)


def _eagerly(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    args, keywords = changed((args, keywords), _read_only)
    return function(*args, **keywords)


def _read_only(thing: Any) -> Any:
    """So that a function which works in place fails, and does not change a copy unseen."""
    if isinstance(thing, Array):
        thing = thing.compute()
        thing.flags.writeable = False
    return thing
