"""Addresses: FILE, then perhaps :NAME, then perhaps a slice in brackets."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorcli.core.errors import Error, Located, suggestion
from tensorcli.formats.registry import NEVER_WRITTEN, SUFFIXES, models_in

STANDARD_STREAM = "-"
SUFFIX = r"\.\w+(?=:|\[[^/]*$|$)"
SCHEME = r"@?([A-Za-z][A-Za-z0-9+-]+)(?:::[A-Za-z0-9+-]+)*://"  # one with a dot would be FILE.h5://name
LONGEST_NAME = 16_000  # at four bytes a character, it still fits a zip header


class Address(NamedTuple):
    path: str
    rest: str = ""  # the name and the slice, which only the file can tell apart: a name may end in brackets
    named: bool = False  # whether `rest` follows a colon


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path.rstrip("/")).removesuffix(".gz").removesuffix(".index.json"))[0]


def split_label(text: str) -> tuple[str | None, str]:
    """`name=ADDRESS`, unless the whole of it names a file."""
    label, equals, rest = text.partition("=")
    return (label, rest) if equals and label.isidentifier() and not _existing(text) else (None, text)


def refuse_url(text: str) -> None:
    """The rest of it is not shown, as it may hold a password."""
    if "://" in text and (found := re.match(SCHEME, text)):
        raise Located(f"{found[1]}:// addresses are not supported; name a file on this machine")


def input_address(text: str) -> Address:
    refuse_url(text)
    if address := _existing(text):
        return address
    path = text if (found := _suffix_end(text)) is None else text[:found]
    folder, name = os.path.split(path)
    try:
        os.stat(path)
    except FileNotFoundError:
        neighbours = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else []
        raise Located(f"{path or repr(path)}: no such file{suggestion(name, neighbours)}") from None
    except OSError as error:
        raise Located(f"{path}: {error.strerror}") from None
    raise Located(f"{path}: is a folder; name a file in it")


def possible_paths(text: str) -> Iterator[tuple[str, str]]:
    """Each beginning of an address that may be its path, the longest first, with what follows it."""
    for end in (len(text), *(mark.start() for mark in reversed(list(re.finditer(r"[:\[]", text))))):
        yield text[:end], text[end:]


def _existing(text: str) -> Address | None:
    """The longest beginning of `text` that is a file."""
    for path, rest in possible_paths(text):
        if path == STANDARD_STREAM or (
            os.path.exists(path) and not (rest and os.path.isdir(path) and not _is_model(path))
        ):
            return Address(path, re.sub("^::?", "", rest), rest.startswith(":"))
    return None


def _is_model(folder: str) -> bool:
    return os.access(folder, os.R_OK) and bool(models_in(folder))


def output_address(text: str) -> tuple[str, str]:
    """The path and the name. The file need not exist, so its suffix shows where it ends."""
    if not text:
        raise Error("an output address is empty")
    refuse_url(text)
    if os.path.lexists(text):
        return text, ""
    end = _suffix_end(text) or _unmarked_end(text)
    path, name = text[:end], re.sub("^::?", "", text[end:])
    if text[end:].startswith("[") or re.search(r"\[[-+\d\s:,.]*\]$", name):
        raise Located(f"{text}: an output address takes no slice")
    if name.encode(errors="replace").decode() != name or len(name) > LONGEST_NAME:
        raise Located(f"{path}: the name of a tensor must be UTF-8, and at most {LONGEST_NAME:,} characters long")
    return path, name


def _unmarked_end(text: str) -> int:
    """Where a path without a known suffix ends: with a file that exists, or at `::` or `:/`."""
    if (existing := _existing(text)) and not os.path.isdir(existing.path):
        return len(existing.path)
    marks = (mark.start() for mark in re.finditer(r"(?<=[^/]):[:/]", text))
    return next((end for end in marks if not os.path.isdir(text[: end + 1])), len(text))


def _suffix_end(text: str) -> int | None:
    return next((it.end() for it in re.finditer(SUFFIX, text) if it[0].lower() in SUFFIXES | NEVER_WRITTEN), None)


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
        except ValueError, TypeError:
            raise Error(f"[{text}] is not a slice; write whole numbers and ranges, as in [0, 10:20, ::2]") from None
    return tuple(items)
