"""`diff`."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from heapq import nlargest
from itertools import batched
from math import inf, isnan
from typing import Any

from tensorcli.api.choosing import require_match
from tensorcli.api.members import Listed, attempts, key_of, members_at, value_of
from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome, Report
from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.errors import Error, Located, UsageError, shape_text, stems_from
from tensorcli.formats import registry
from tensorcli.formats.patterns import in_natural_order
from tensorcli.ir.later import Eventually, Later
from tensorcli.ir.value import Value
from tensorcli.ops.compare import Difference, difference_of

# In a folder, these are as often settings or notes as tensors.
PROSE = (".json", ".txt")
MOST_OPEN = 32  # pairs of tensors


def diff(session: Session, a: str, b: str, rtol: float, atol: float, top: int | None) -> Outcome:
    """Two containers or groups are paired by name. A member that cannot be read is an error, after the others."""
    if rtol != rtol or atol != atol:
        raise UsageError("A tolerance cannot be NaN.")
    comparison = _Comparison(session, a, b, rtol, atol)
    are_folders = all(os.path.isdir(side) and not registry.is_store(side) for side in (a, b))
    found = [*(comparison.of_folders() if are_folders else comparison.of_addresses(a, b))]
    tensors = [each for each in found if not isinstance(each, Error)]
    errors = tuple(str(each) for each in found if isinstance(each, Error))
    equal = not errors and all(tensor["equal"] for tensor in tensors)
    report = {"command": "diff", "a": a, "b": b, "rtol": rtol, "atol": atol, "equal": equal, "tensors": tensors}
    report |= {"compared": len(tensors), "differing": sum(not tensor["equal"] for tensor in tensors)}
    dtypes = Counter((it["a"]["dtype"], it["b"]["dtype"]) for it in tensors if it["a"] and it["b"])
    report["casts"] = [{"a": old, "b": new, "tensors": count} for (old, new), count in dtypes.items() if old != new]
    if top is not None:
        report["tensors"] = nlargest(top, (tensor for tensor in tensors if not tensor["equal"]), key=_badness)
    report |= {"skipped": [*comparison.skipped], "errors": errors}
    return Outcome("diff", report, 2 if errors else int(not equal), errors)


def _badness(tensor: Report) -> float:
    return inf if isnan(error := tensor.get("relative_l2", inf)) else float(error)


def _with_figures(entry: Report, found: Difference) -> Report:
    failed, size, first = found.failures
    extremes = {key: it and it._asdict() for key, it in (("absolute", found.absolute), ("relative", found.relative))}
    figures = {"equal": not failed, "count": failed, "size": size, "first": first, **extremes}
    return entry | figures | {"relative_l2": found.relative_l2, "cosine": found.cosine}


class _Comparison:
    def __init__(self, session: Session, a: str, b: str, rtol: float, atol: float) -> None:
        self._session, self._sides, self._tolerances = session, (a, b), (rtol, atol)
        self.skipped: dict[str, None] = {}

    def _compared(self, name: str, x: Value | None, y: Value | None) -> Report:
        return self._session.settle(self._comparing(name, x, y))

    def _comparing(self, name: str, x: Value | None, y: Value | None) -> Eventually[Report]:
        entry: Report = {"name": name, "equal": False}
        entry |= {side: it and {"shape": it.shape, "dtype": it.dtype.name} for side, it in (("a", x), ("b", y))}
        if not x or not y:
            return entry | {"problem": f"only in {self._sides[not x]}"}
        if x.shape != y.shape:
            return entry | {"problem": f"shape {shape_text(x.shape)} against {shape_text(y.shape)}"}
        return Later(partial(_with_figures, entry), difference_of(x, y, *self._tolerances))

    def of_addresses(self, a: str, b: str, is_whole: bool = True) -> Iterator[Report | Error]:
        session = self._session
        if not (session.inputs.is_container(a) and session.inputs.is_container(b)):
            yield self._compared("", session.open(a), session.open(b))
            return
        pairs = self._pairs(a, b)
        if is_whole:
            require_match(
                "--only", session.settings.only, [*pairs, *(it.name for own in pairs.values() for it in own if it)]
            )
        if is_whole and not pairs:
            raise Located(f"{a} and {b} hold no numeric tensor")
        for names in batched(pairs, MOST_OPEN, strict=False):
            yield from self._of_pairs({name: pairs[name] for name in names})

    def _of_pairs(self, pairs: dict[str, list[Listed | None]]) -> Iterator[Report | Error]:
        session = self._session
        begun = dict(
            attempts(pairs, lambda name: self._comparing(name, *(it and value_of(session, it) for it in pairs[name])))
        )
        done = (
            {}
            if session.settings.explain
            else dict(session.side_by_side([it for it in begun.values() if isinstance(it, Later)]))
        )

        def finished(each: Any) -> Any:
            return done[each] if isinstance(each, Later) and each in done else session.settle(each)

        return (each for _, each in attempts(begun.values(), finished))

    def of_folders(self) -> Iterator[Report | Error]:
        """Files are paired by their paths within the folders. A model is one, however it is cut into files."""
        sides, inputs = [*map(self._files_in, self._sides)], self._session.inputs

        def of_files(name: str) -> list[Report | Error]:
            if not all(name in side for side in sides):
                return [self._compared(name, None, None) | {"problem": f"only in {self._sides[name in sides[1]]}"}]
            paths = [side[name] for side in sides]
            found = [*self.of_addresses(paths[0], paths[1], is_whole=not name)]
            self._session.opened.clear()
            for path in dict.fromkeys(paths):
                inputs.release(path)
            return [
                it if isinstance(it, Error) else it | {"name": ":".join(filter(None, [name, it["name"]]))}
                for it in found
            ]

        if not (names := sorted(sides[0] | sides[1], key=in_natural_order)):
            raise Located("{} and {} hold no file of tensors".format(*self._sides))
        for name, found in attempts(names, of_files):
            if isinstance(found, Error) and stems_from(found, NotNumeric):
                self.skipped[name] = None
                continue
            yield from [found] if isinstance(found, Error) else found

    def _files_in(self, folder: str) -> dict[str, str]:
        def fail(error: OSError) -> None:
            raise error

        files, suffixes = {}, (*(registry.SUFFIXES | registry.NEVER_WRITTEN).keys() - PROSE, ".mtx", ".bin")
        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
            stores = [name for name in folders if registry.is_store(os.path.join(parent, name))]
            folders[:] = [name for name in folders if not name.startswith(".") and name not in stores]
            for path in (os.path.join(parent, name) for name in (*names, *stores) if not name.startswith(".")):
                if os.path.isdir(path) or path.lower().removesuffix(".gz").endswith(suffixes):
                    files[os.path.relpath(path, folder)] = path
                else:
                    self.skipped[os.path.relpath(path, folder)] = None
        if all(len(registry.models_among(os.listdir(side))) == 1 for side in self._sides):
            inputs = self._session.inputs
            own = {
                os.path.join(folder, *registry.models_among(os.listdir(folder))),
                *inputs.reader(folder).other_files(),
            }
            files = {"": folder} | {name: path for name, path in files.items() if path not in own}
        return files

    def _pairs(self, a: str, b: str) -> dict[str, list[Listed | None]]:
        listed, linked = zip(*map(self._numeric_members, (a, b)), strict=True)
        sides = [links | members for links, members in zip(linked, listed, strict=True)]
        names = [*(listed[0] | listed[1]), *(name for name in linked[0] if name in linked[1])]
        # The numbers behind a link that only one side has are compared under their other name.
        self.skipped |= {f"the link {name}": None for name in sorted((linked[0] | linked[1]).keys() - set(names))}
        return {name: [side.get(name) for side in sides] for name in names}

    def _numeric_members(self, address: str) -> list[dict[str, Listed]]:
        """By their names within the address: those that are listed, and the further names of those."""
        members, group = members_at(self._session, address, must_match=False), self._session.inputs.group(address)
        self.skipped |= {member.name: None for member in members if member.may_be_passed_over}
        numeric = {member.name: member for member in members if not member.may_be_passed_over}
        aliases = [
            numeric[own]._replace(name=alias)
            for alias, own in self._session.inputs.aliases(address).items()
            if own in numeric
        ]
        return [{key_of(it.name, group, numeric): it for it in own} for own in (numeric.values(), aliases)]
