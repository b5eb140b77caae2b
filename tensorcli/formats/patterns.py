"""A quoted pattern or `@LIST` stands for many addresses."""

import glob
import os
import re

from tensorcli.core.errors import Located, about
from tensorcli.formats import urls
from tensorcli.formats.address import STANDARD_STREAM, input_address, possible_paths
from tensorcli.formats.registry import is_store


def is_pattern(text: str) -> bool:
    """A file that exists is never one."""
    if urls.is_url(text):
        scheme, *_, path, _ = urls.parts(urls.split(text)[0])
        return not scheme.startswith("http") and bool(re.search(r"[*?]|\[[^]]+\].", path))
    if any(os.path.exists(path) or path == STANDARD_STREAM for path, _ in possible_paths(text)):
        return False
    return text.startswith("@") or bool(re.match(r"[^:]*([*?]|\[[^]]+\][^:\[])", text))


def expanded(text: str) -> list[tuple[str, str]]:
    """The path of each, and the name or slice that follows it."""
    if urls.is_url(text):
        return _in_bucket(*urls.split(text)) if is_pattern(text) else [urls.split(text)]
    return _listed(text[1:]) if text.startswith("@") else _globbed(text)


def in_natural_order(path: str) -> list[tuple[int, str] | str]:
    """As a key, it puts f2 before f10."""
    return [(int(part), part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", path))]


def _globbed(pattern: str) -> list[tuple[str, str]]:
    for start, rest in possible_paths(os.path.expanduser(pattern)):  # the quotes kept the shell from expanding ~
        if paths := [path for path in glob.glob(start, recursive=True) if not os.path.isdir(path) or is_store(path)]:
            return [(path, rest) for path in sorted(paths, key=in_natural_order)]
    raise Located(f"{pattern}: no file matches")


def _in_bucket(pattern: str, rest: str) -> list[tuple[str, str]]:
    from tensorcli.formats.remote.objects import keys_under

    folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
    fits = re.compile(glob.translate(pattern[len(folder) + 1 :].rstrip("/"), recursive=True)).fullmatch
    keys = {re.sub(r"(?<=\.zarr)/.*", "", key) for key in keys_under(folder)}
    if not (paths := [f"{folder}/{key}" for key in keys if fits(key)]):
        raise Located(f"{pattern}: no object matches")
    return [(path, rest) for path in sorted(paths, key=in_natural_order)]


def _listed(text: str) -> list[tuple[str, str]]:
    """A name or slice after the list's own name goes for every line."""
    if urls.is_url(text):
        raise Located(f"{text}: a list of addresses must be a file on this machine")
    if (list_path := input_address(text).path) == STANDARD_STREAM:
        list_path, text = "/dev/stdin", "/dev/stdin" + text[1:]
    with about(list_path), open(list_path, encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = [urls.concealed(line) for line in map(str.strip, file) if line]
    if not lines:
        raise Located(f"{list_path}: lists no file")
    found = []
    for line in lines:
        path = path_of(line)
        found.append((path, line[len(path) :] + text[len(list_path) :]))
    return found


def path_of(address: str) -> str:
    if urls.is_url(address):
        return urls.split(address)[0]
    return next((start for start, _ in possible_paths(address) if os.path.isfile(start) or is_store(start)), address)
