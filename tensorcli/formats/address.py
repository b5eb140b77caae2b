"""Addresses: FILE, then perhaps :NAME, then perhaps a slice in brackets."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorcli.core.errors import Error, Located, suggestion
from tensorcli.core.folders import Folder, LocalFolder
from tensorcli.core.workspace import Workspace
from tensorcli.formats import urls
from tensorcli.formats.registry import NEVER_WRITTEN, SUFFIXES, is_store, models_among

STANDARD_STREAM = "-"
SUFFIX = r"\.\w+(?=:|\[[^/]*$|$)"
IN_STORE = r"(?s)(.*?\.zarr)/([^:\[].*)"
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


def _with_store_as_file(text: str, is_new: bool = False) -> str:
    """`a.zarr/b` is `a.zarr:/b`, as an array's labels lie beside it."""
    if ".zarr/" not in text or not (found := re.fullmatch(IN_STORE, text)) or _suffix_end(found[2]):
        return text
    is_meant = urls.is_url(text) or is_store(found[1]) or (is_new and not os.path.exists(found[1]))
    return f"{found[1]}:/{re.sub(':+/?(?![^[]*])', '/', found[2])}" if is_meant else text


def input_address(text: str) -> Address:
    text = _with_store_as_file(text)
    if urls.is_url(text):
        return _address(*urls.split(text))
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
            os.path.exists(path) and not (rest and os.path.isdir(path) and not holds_tensors(path))
        ):
            return _address(path, rest)
    return None


def _address(path: str, rest: str) -> Address:
    return Address(path, re.sub("^::?", "", rest), rest.startswith(":"))


def folder_at(path: str, workspace: Workspace) -> Folder:
    if not urls.is_url(path):
        return LocalFolder(path)
    from tensorcli.formats.remote.objects import RemoteFolder

    return RemoteFolder(path, workspace)


def holds_tensors(folder: str) -> bool:
    return is_store(folder) or (os.access(folder, os.R_OK) and bool(models_among(os.listdir(folder))))


def output_address(text: str) -> tuple[str, str]:
    """The path and the name. The file need not exist, so its suffix shows where it ends."""
    if not text:
        raise Error("an output address is empty")
    text = _with_store_as_file(re.sub(r"(?<=\.zarr)/+(?=:|$)", "", text), is_new=True)
    if os.path.lexists(text):
        return text, ""
    end = len(urls.split(text)[0]) if urls.is_url(text) else _suffix_end(text) or _unmarked_end(text)
    path, name = text[:end], re.sub("^::?", "", text[end:])
    if text[end:].startswith("[") or re.search(r"\[[-+\d\s:,.]*\]$", name):
        raise Located(f"{text}: an output address takes no slice")
    if name.encode(errors="replace").decode() != name or len(name) > LONGEST_NAME:
        raise Located(f"{path}: the name of a tensor must be UTF-8, and at most {LONGEST_NAME:,} characters long")
    return path, name


def _unmarked_end(text: str) -> int:
    """Where a path without a known suffix ends: with a file that exists, or at `::` or `:/`."""
    if (existing := _existing(text)) and (not os.path.isdir(existing.path) or is_store(existing.path)):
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
