"""The one error that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class Named(Error):
    """An error that already says which file it is about."""


class Locked(Error):
    def __str__(self) -> str:
        return "is locked by another program, which may be writing it"


class UnknownName(Error):
    """A typed word that is no input, variable, constant or dtype."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put `subject` before the message of any failure inside that does not name its own."""
    try:
        yield
    except Named, BrokenPipeError:
        raise
    except (Error, OSError) as error:
        raise Named(f"{subject}: {getattr(error, 'strerror', None) or error}") from error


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
