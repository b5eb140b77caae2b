"""Sort, search, pack and compute on tensors in files of any size.

Every function of the expression language is here too, as in `tensorcli.sort(x, axis=0)`. NumPy is imported with the
first name that is used, so the command line starts without it.
"""

TYPE_CHECKING = False  # `typing` would slow the start of every command
if TYPE_CHECKING:
    from collections.abc import Callable

    from tensorcli.api.array import Array
    from tensorcli.api.library import asarray, evaluate, explain, open, save
    from tensorcli.core.errors import Error

    pi: float
    e: float
    inf: float
    nan: float
    newaxis: None

__version__ = "0.1.0"
__all__ = ["Array", "Error", "asarray", "evaluate", "explain", "open", "save"]


def __getattr__(name: str) -> Callable[..., Array]:
    if name.startswith("_"):
        raise AttributeError(f"module 'tensorcli' has no attribute {name!r}")
    from tensorcli.api.library import public

    return public(name)  # type: ignore[no-any-return]


def __dir__() -> list[str]:
    from tensorcli.api.library import public_names

    return public_names()
