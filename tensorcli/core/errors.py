"""The one error that users see."""

import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_filtering = threading.RLock()


class Error(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class Located(Error):
    """An error that already says which file it is about."""


class Locked(Error):
    def __str__(self) -> str:
        return "is locked by another program, which may be writing it"


class UsageError(Error):
    """Arguments that do not go together, whatever the files hold."""


class Misfit(Error):
    """A shape or an index that is wrong for these lengths, and could be right for others."""


class UnknownName(Error):
    """A typed word that is no input, variable, constant or dtype."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put `subject` before the message of any failure inside that does not name its own."""
    try:
        yield
    except Located, BrokenPipeError:
        raise
    except (Error, OSError) as error:
        raise Located(f"{subject}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ImportError as error:
        raise Error(f"{purpose} needs {error.name}; install tensorcli[{extra}]") from None


@contextmanager
def without_warnings() -> Iterator[None]:
    """The filters belong to the process, so two threads that changed them at once could leave them changed."""
    with _filtering, warnings.catch_warnings(action="ignore"):
        yield


def stems_from(error: BaseException | None, kind: type[Error]) -> bool:
    """Whether a failure is of a kind, or was made from one by adding where it happened."""
    return error is not None and (isinstance(error, kind) or stems_from(error.__cause__, kind))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence ending that offers the nearest choice, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def size_text(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"):
        if nbytes < 1024 or unit == "EiB":
            break
        nbytes /= 1024
    return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"


def describe_failure(error: Exception) -> str:
    if os.environ.get("TENSORCLI_TRACEBACK"):
        import traceback

        traceback.print_exception(error)
    match error:
        case Error():
            return str(error)
        case OSError():
            return ": ".join(filter(None, [error.filename and str(error.filename), error.strerror or str(error)]))
        case RecursionError():
            return "the steps depend on each other too deeply; save a result on the way, and go on from that file"
        case MemoryError():
            return "out of memory; give a smaller --memory, so that the work is cut finer"
    return f"a fault in tensorcli: {error!r}; TENSORCLI_TRACEBACK=1 shows where, for a bug report"


def shape_text(shape: tuple[int, ...]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, shape)) or "scalar"
