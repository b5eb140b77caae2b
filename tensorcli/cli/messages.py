"""Plain text for people and strict JSON for scripts."""

import sys
from contextlib import suppress
from math import isfinite
from typing import Any


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a name stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def complain(level: str, message: str) -> None:
    lines = "\n".join(map(printable, message.split("\n")))
    with suppress(OSError, AttributeError):  # standard error may be closed
        sys.stderr.write(f"tensorcli: {level}: {lines}\n")
        sys.stderr.flush()


def place_text(coordinates: tuple[int, ...] | list[int]) -> str:
    return f"[{', '.join(map(str, coordinates))}]"


def exact_text(number: Any) -> str:
    """The shortest digits that read back as the same value of its type, or of float32 if that is wider."""
    number = number.astype("float32") if getattr(number, "dtype", None) == "float16" else number
    return str(number).strip("()")


def figure_text(number: Any) -> str:
    """A statistic: integers in full, and floats rounded to six digits."""
    if number is None:
        return ""
    number = number.item() if hasattr(number, "item") else number
    return f"{number:.6g}" if isinstance(number, float | complex) else str(number)


def jsonable(thing: Any) -> Any:
    """NaN, infinities and complex numbers become strings, as strict JSON has none of them."""
    if isinstance(thing, dict):
        return {key: jsonable(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [jsonable(item) for item in thing]
    number = thing.item() if hasattr(thing, "item") else thing
    if isinstance(number, complex) or (isinstance(number, float) and not isfinite(number)):
        return exact_text(thing)
    return float(exact_text(thing)) if isinstance(number, float) else number


def print_json(report: dict[str, Any]) -> None:
    import json

    print(json.dumps(jsonable(report), allow_nan=False), flush=True)
