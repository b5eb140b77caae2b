"""What `--each` stands for: one call of the command for each match of its first input."""

import glob
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorcli.api.settings import Request
from tensorcli.core.errors import Error, Located, UsageError, about
from tensorcli.formats.address import STANDARD_STREAM, input_address, possible_paths, refuse_url, split_label, stem

FIELD = re.compile(r"\{([A-Za-z_]+)\}")


class Match(NamedTuple):
    address: str
    path: str
    request: Request


def matches(request: Request) -> list[Match]:
    if not (addresses := request.arguments.get("addresses")):
        raise UsageError("--each needs an input: a quoted pattern, or @FILE with one address to a line.")
    (label, pattern), others = split_label(addresses[0]), addresses[1:]
    refuse_url(pattern)
    if others and os.path.exists(pattern):
        raise Error(f"--each got the file {pattern} and other inputs; quote the pattern, and put it first")
    if any(split_label(text)[1].partition("[")[0] == STANDARD_STREAM for text in addresses):
        raise Error("--each cannot read standard input once for each file; save it to a file first")
    found = []
    for path, rest in _listed(pattern[1:]) if pattern.startswith("@") else _globbed(pattern):
        own = with_addresses(request._replace(arguments=request.arguments | {"addresses": others}), _filler(path))
        own.arguments["addresses"] = (f"{label}={path}{rest}" if label else path + rest, *own.arguments["addresses"])
        found.append(Match(path + rest, path, own))
    return found


def _globbed(pattern: str) -> list[tuple[str, str]]:
    for start, rest in possible_paths(os.path.expanduser(pattern)):  # the quotes kept the shell from expanding ~
        if paths := [path for path in glob.glob(start, recursive=True) if not os.path.isdir(path)]:
            return [(path, rest) for path in sorted(paths)]
    raise Located(f"{pattern}: no file matches")


def _listed(text: str) -> list[tuple[str, str]]:
    """A name or slice after the list's own name goes for every line."""
    if (list_path := input_address(text).path) == STANDARD_STREAM:
        list_path, text = "/dev/stdin", "/dev/stdin" + text[1:]
    with about(list_path), open(list_path, encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = [line for line in map(str.strip, file) if line]
    if not lines:
        raise Located(f"{list_path}: lists no file")
    found = []
    for line in lines:
        path = path_of(line)
        found.append((path, line[len(path) :] + text[len(list_path) :]))
    return found


def path_of(address: str) -> str:
    return next((start for start, _ in possible_paths(address) if os.path.isfile(start)), address)


def _filler(path: str) -> Callable[[str], str]:
    parent, name = os.path.split(path)
    values = {"stem": stem(path), "name": name, "parent": parent or "."}

    def value(field: re.Match[str]) -> str:
        if field[1] not in values:
            raise Error(f"--each has no field {field[0]}; use {{stem}}, {{name}} or {{parent}}")
        return values[field[1]]

    return lambda text: FIELD.sub(value, text)


def with_addresses(request: Request, change: Callable[[str], str]) -> Request:
    """The call with each of its inputs and outputs changed."""

    def changed(name: str, given: Any) -> Any:
        if name == "addresses":
            return tuple(f"{label}=" * bool(label) + change(address) for label, address in map(split_label, given))
        if name in ("program", "expression") and given and given.startswith("@"):
            return "@" + change(given[1:])
        return change(given) if name == "indices" else given

    arguments = {name: changed(name, given) for name, given in request.arguments.items()}
    return request._replace(arguments=arguments, outputs={role: change(text) for role, text in request.outputs.items()})
