"""Addresses: FILE, then perhaps :NAME, then perhaps a slice in brackets."""

import os
import re
from typing import Any, NamedTuple

from tensorcli.core.errors import Error, Named, suggestion
from tensorcli.formats.registry import NEVER_WRITTEN, SUFFIXES

STANDARD_STREAM = "-"


class Address(NamedTuple):
    path: str
    rest: str = ""  # the name and the slice, which only the file can tell apart: a name may end in brackets
    named: bool = False  # whether `rest` follows a colon


def split_label(text: str) -> tuple[str | None, str]:
    """`name=ADDRESS`, unless the whole of it names a file."""
    label, equals, rest = text.partition("=")
    return (label, rest) if equals and label.isidentifier() and not _existing(text) else (None, text)


def input_address(text: str) -> Address:
    if address := _existing(text):
        return address
    path = text if (found := _suffix_end(text)) is None else text[:found]
    folder, name = os.path.split(path)
    try:
        os.stat(path)
        hint = ""
    except FileNotFoundError:
        hint = suggestion(name, os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else [])
    except OSError as error:
        raise Named(f"{path}: {error.strerror}") from None
    raise Named(f"{path or repr(path)}: no such file{hint}")


def _existing(text: str) -> Address | None:
    """The longest beginning of `text` that is a file."""
    for end in (len(text), *(mark.start() for mark in reversed(list(re.finditer(r"[:\[]", text))))):
        path, rest = text[:end], text[end:]
        if path == STANDARD_STREAM or (os.path.exists(path) and not (rest and os.path.isdir(path))):
            return Address(path, re.sub("^::?", "", rest), rest.startswith(":"))
    return None


def output_address(text: str) -> tuple[str, str]:
    """The path and the name. The file need not exist, so its suffix shows where it ends."""
    if not text:
        raise Error("an output address is empty")
    if os.path.lexists(text):
        return text, ""
    end = _suffix_end(text)
    if end is None or end == len(text):
        existing = _existing(text)
        end = len(existing.path) if existing and end is None else len(text)
    path, name = text[:end], re.sub("^::?", "", text[end:])
    if text[end:].startswith("[") or re.search(r"\[[-+\d\s:,.]*\]$", name):
        raise Named(f"{text}: an output address takes no slice")
    return path, name


def _suffix_end(text: str) -> int | None:
    suffixes = "|".join(map(re.escape, [*SUFFIXES, *NEVER_WRITTEN]))
    found = re.search(rf"({suffixes})(?=:|\[[^/]*$|$)", text, re.IGNORECASE)
    return found.end() if found else None


def split_slice(text: str) -> tuple[str, str | None]:
    """What comes before the last pair of brackets, and what is inside them."""
    found = re.fullmatch(r"(.*)\[([^\[\]]*)\]", text, re.DOTALL)
    return (found[1], found[2]) if found else (text, None)


def parse_slice(text: str) -> tuple[Any, ...]:
    """NumPy's basic index: integers, slices, None and `...`."""
    words = {"...": ..., "None": None, "newaxis": None, "np.newaxis": None}
    items: list[Any] = []
    for item in text.strip().removesuffix(",").split(","):
        parts = [part.strip() for part in item.split(":")]
        try:
            if len(parts) == 1:
                items.append(words[parts[0]] if parts[0] in words else int(parts[0]))
            else:
                items.append(slice(*(None if part in ("", "None") else int(part) for part in parts)))
        except (ValueError, TypeError):
            raise Error(f"[{text}] is not a slice; write whole numbers and ranges, as in [0, 10:20, ::2]") from None
    return tuple(items)
