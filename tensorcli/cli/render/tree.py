"""A file's tensors as a tree. In a large one, dots make branches too, and layers that are alike stand once."""

import re
from collections.abc import Hashable, Iterator
from typing import Any

from tensorcli.api.settings import Report

# From so many tensors on, a file is taken for a model.
MANY = 16
DEEPEST = 32

type Branches = dict[str, Any]  # by name: more branches, or a list that holds one tensor's report


def tree_of(file: Report, plain: bool) -> Iterator[tuple[str, str, Report]]:
    """The file, then each group and tensor in it, with the branches to draw before its name. Groups have no report."""
    root: Branches = {}
    is_large = len(file["tensors"]) >= MANY
    for tensor in file["tensors"]:
        *groups, leaf = re.split(
            r"(?<=[/.])" if is_large else "(?<=/)", tensor["name"].lstrip("/"), maxsplit=DEEPEST * is_large
        )
        level = root
        for group in groups:
            level = level.setdefault(group, {})
        level[leaf] = [tensor]
    root = _folded(root) if is_large else root
    fork, corner, trunk = ("|- ", "`- ", "|  ") if plain else ("├─ ", "└─ ", "│  ")
    stack = [("", "", file["address"], root[""] if list(root) == [""] else root)]
    while stack:
        indent, branch, name, item = stack.pop()
        yield indent + branch, name, item[0] if isinstance(item, list) else {}
        if isinstance(item, dict):
            indent += {fork: trunk, corner: "   ", "": ""}[branch]
            stack += [(indent, fork if place else corner, *child) for place, child in enumerate(reversed(item.items()))]


def _folded(branches: Branches) -> Branches:
    """Numbered branches with the same looks become one, and a branch with one child shares its line."""
    kinds: dict[Hashable, list[str]] = {}
    for name, item in branches.items():
        kinds.setdefault(_looks(item) if re.fullmatch(r"(0|[1-9][0-9]{0,9})\.", name) else name, []).append(name)
    folded: Branches = {}
    for first, *others in kinds.values():
        name = f"{{{_ranges(sorted(int(it[:-1]) for it in (first, *others)))}}}." if others else first
        item = _folded(own) if isinstance(own := branches[first], dict) else own
        if isinstance(item, dict) and len(item) == 1 and name.endswith("."):
            ((child, item),) = item.items()
            name += child
        folded[name] = item
    return dict(
        sorted(
            folded.items(),
            key=lambda pair: int(found[1]) if (found := re.match(r"\{?([0-9]{1,10})\b", pair[0])) else -1,
        )
    )


def _looks(item: Any) -> Hashable:
    """Statistics and errors are each tensor's own."""
    if isinstance(item, dict):
        return frozenset((name, _looks(child)) for name, child in item.items())
    (tensor,) = item
    is_own = "zeros" in tensor or "error" in tensor
    return tensor["name"] if is_own else (tensor["shape"], tensor["dtype"], tensor["storage"], tensor["bytes"])


def _ranges(numbers: list[int]) -> str:
    among = set(numbers)
    firsts, lasts = ([it for it in numbers if it + step not in among] for step in (-1, 1))
    return ",".join(
        f"{first}..{last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True)
    )
