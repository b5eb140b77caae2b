"""What `--each` stands for: one call of the command for each match of its first input."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorcli.api.settings import Request
from tensorcli.core.errors import Error, UsageError
from tensorcli.formats.address import STANDARD_STREAM, split_label, stem
from tensorcli.formats.patterns import expanded

FIELD = re.compile(r"\{([A-Za-z_]+)\}")


class Match(NamedTuple):
    address: str
    path: str
    request: Request


def matches(request: Request) -> list[Match]:
    if not (addresses := request.arguments.get("addresses")):
        raise UsageError("--each needs an input: a quoted pattern, or @FILE with one address to a line.")
    (label, pattern), others = split_label(addresses[0]), addresses[1:]
    if others and os.path.exists(pattern):
        raise Error(f"--each got the file {pattern} and other inputs; quote the pattern, and put it first")
    if any(split_label(text)[1].partition("[")[0] == STANDARD_STREAM for text in addresses):
        raise Error("--each cannot read standard input once for each file; save it to a file first")
    found = []
    for path, rest in expanded(pattern):
        own = with_addresses(request._replace(arguments=request.arguments | {"addresses": others}), _filler(path))
        own.arguments["addresses"] = (f"{label}={path}{rest}" if label else path + rest, *own.arguments["addresses"])
        found.append(Match(path + rest, path, own))
    return found


def _filler(path: str) -> Callable[[str], str]:
    parent, name = os.path.split(path)
    values = {"stem": stem(path), "name": name, "parent": parent or ".", "tensor": "{tensor}"}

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
