"""`diff`."""

from collections.abc import Collection

from tensorcli.api.members import Listed, attempts, members_at, value_of
from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome, Report
from tensorcli.core.errors import Error, Located, UsageError, shape_text
from tensorcli.ir.value import Value
from tensorcli.ops.compare import difference_of


def diff(session: Session, a: str, b: str, rtol: float, atol: float) -> Outcome:
    """Two containers or groups are paired by name. A member that cannot be read is an error, after the others."""
    if rtol != rtol or atol != atol:
        raise UsageError("A tolerance cannot be NaN.")

    def compared(name: str, x: Value | None, y: Value | None) -> Report:
        entry: Report = {"name": name, "equal": False}
        entry |= {side: it and {"shape": it.shape, "dtype": it.dtype.name} for side, it in (("a", x), ("b", y))}
        if not x or not y:
            return entry | {"problem": f"only in {a if x else b}"}
        if x.shape != y.shape:
            return entry | {"problem": f"shape {shape_text(x.shape)} against {shape_text(y.shape)}"}
        failures, *extremes = session.settle(difference_of(x, y, rtol, atol))
        entry |= {
            "equal": not failures.failed,
            "count": failures.failed,
            "size": failures.size,
            "first": failures.first,
        }
        return entry | {key: it and it._asdict() for key, it in zip(("absolute", "relative"), extremes, strict=True)}

    skipped: dict[str, None] = {}
    if session.inputs.is_container(a) and session.inputs.is_container(b):
        pairs = _pairs(session, a, b, skipped)
        tried = attempts(pairs, lambda name: compared(name, *(it and value_of(session, it) for it in pairs[name])))
        found = [each for _, each in tried]
    else:
        found = [compared("", session.open(a), session.open(b))]
    tensors = [each for each in found if not isinstance(each, Error)]
    errors = tuple(str(each) for each in found if isinstance(each, Error))
    equal = not errors and all(tensor["equal"] for tensor in tensors)
    report = {"command": "diff", "a": a, "b": b, "rtol": rtol, "atol": atol, "equal": equal, "tensors": tensors}
    return Outcome("diff", report | {"skipped": [*skipped], "errors": errors}, 2 if errors else int(not equal), errors)


def _pairs(session: Session, a: str, b: str, skipped: dict[str, None]) -> dict[str, list[Listed | None]]:
    listed, linked = zip(*(_numeric_members(session, address, skipped) for address in (a, b)), strict=True)
    if not any(listed):
        raise Located(f"{a} and {b} hold no numeric tensor")
    sides = [links | members for links, members in zip(linked, listed, strict=True)]
    names = [*(listed[0] | listed[1]), *(name for name in linked[0] if name in linked[1])]
    # The numbers behind a link that only one side has are compared under their other name.
    skipped |= {f"the link {name}": None for name in sorted((linked[0] | linked[1]).keys() - set(names))}
    return {name: [side.get(name) for side in sides] for name in names}


def _numeric_members(session: Session, address: str, skipped: dict[str, None]) -> list[dict[str, Listed]]:
    """By their names within the address: those that are listed, and the further names of those."""
    members, start = members_at(session, address), len(session.inputs.group(address))
    skipped |= {member.name: None for member in members if member.may_be_passed_over}
    numeric = {member.name: member for member in members if not member.may_be_passed_over}
    aliases = [
        numeric[own]._replace(name=alias) for alias, own in session.inputs.aliases(address).items() if own in numeric
    ]
    return [{_key(it.name[start:], numeric): it for it in own} for own in (numeric.values(), aliases)]


def _key(name: str, names: Collection[str]) -> str:
    """Only some formats start a name with a slash. A sparse matrix may have no name, and its copy the usual one."""
    bare = name.lstrip("/") or "data"
    return name if bare in names else bare
