"""`diff`."""

from collections.abc import Iterator

from tensorcli.cli.messages import exact_text, figure_text, place_text, print_json, shape_text
from tensorcli.cli.session import Session
from tensorcli.cli.summary import Report
from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.errors import Named, counted, listing
from tensorcli.expr.value import Value, from_tensor
from tensorcli.ops.compare import diff

Pair = tuple[str, Value | None, Value | None]


def report(session: Session, a: str, b: str, rtol: float, atol: float) -> int:
    skipped: list[str] = []
    tensors = [_compare(session, pair, (a, b), rtol, atol) for pair in _pairs(session, a, b, skipped)]
    session.finish_reading()
    equal = all(tensor["equal"] for tensor in tensors)
    if session.settings.as_json:
        given = {"command": "diff", "a": a, "b": b, "rtol": rtol, "atol": atol}
        print_json(given | {"equal": equal, "tensors": tensors, "skipped": skipped})
    elif not session.settings.quiet:
        _print(tensors, skipped, f"within rtol {rtol:g} and atol {atol:g}" if rtol or atol else "exactly")
    return int(not equal)


def _pairs(session: Session, a: str, b: str, skipped: list[str]) -> Iterator[Pair]:
    """Two containers or groups are paired by name. Otherwise each address stands for one tensor."""
    inputs = session.inputs
    if not (inputs.is_container(a) and inputs.is_container(b)):
        yield "", session.open(a), session.open(b)
        return
    sides = []
    for address in (a, b):
        (path, members), start = inputs.select(address), len(inputs.group(address))
        sides.append(
            {name[start:].lstrip("/"): (path, name) for name, it in members.items() if not isinstance(it, NotNumeric)}
        )
        skipped += [name for name, member in members.items() if isinstance(member, NotNumeric) and name not in skipped]
    if not any(sides):
        raise Named(f"{a} and {b} hold no numeric tensor")
    for name in sides[0] | sides[1]:
        first, second = (from_tensor(inputs.tensor(*side[name])) if name in side else None for side in sides)
        yield name, first, second


def _compare(session: Session, pair: Pair, addresses: tuple[str, str], rtol: float, atol: float) -> Report:
    name, a, b = pair
    entry: Report = {"name": name, "equal": False}
    entry |= {side: value and {"shape": value.shape, "dtype": value.dtype.name} for side, value in (("a", a), ("b", b))}
    if not a or not b:
        return entry | {"problem": f"only in {addresses[not a]}"}
    if a.shape != b.shape:
        return entry | {"problem": f"shape {shape_text(a.shape)} against {shape_text(b.shape)}"}
    failures, *extremes = diff(session.fresh_planner(), a, b, rtol, atol)
    entry |= {"equal": not failures.failed, "count": failures.failed, "size": failures.size, "first": failures.first}
    return entry | {key: it and it._asdict() for key, it in zip(("absolute", "relative"), extremes, strict=True)}


def _print(tensors: list[Report], skipped: list[str], tolerance: str) -> None:
    from tensorcli.cli.tables import Column, print_table, terminal, text

    console, differing = terminal(), [tensor for tensor in tensors if not tensor["equal"]]
    rows = []
    for tensor in differing or tensors * (len(tensors) == 1):
        own = {
            "tensor": tensor["name"],
            "differing": tensor.get("problem") or f"{tensor['count']:,} of {tensor['size']:,}",
        }
        for key in ("absolute", "relative"):
            if extreme := tensor.get(key):
                place = {"at": place_text(extreme["at"]), "A": exact_text(extreme["a"]), "B": exact_text(extreme["b"])}
                rows.append(own | {"largest error": f"{key} {figure_text(extreme['error'])}", **place})
                own = {}
        rows += [own] if own and not tensor["equal"] else []
    if rows:
        names = Column("tensor", "cyan", folds=True), Column("differing", "red" if differing else "", folds=True)
        print_table(
            console,
            [*names, Column("largest error"), Column("at"), Column("A", right=True), Column("B", right=True)],
            rows,
        )
    if skipped:
        console.print(text(f"not numeric, so not compared: {listing(skipped)}", "yellow"))
    if len(tensors) == 1:
        verdict = "the tensors differ" if differing else f"the tensors agree {tolerance}"
    else:
        verdict = (
            f"{len(differing):,} of {counted(len(tensors), 'tensor')} differ"
            if differing
            else f"all {len(tensors):,} tensors agree {tolerance}"
        )
    console.print(text(verdict, "bold red" if differing else "green"))
