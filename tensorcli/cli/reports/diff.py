"""`diff`."""

from collections.abc import Iterator

from tensorcli.cli.messages import exact_text, figure_text, place_text, print_json, shape_text
from tensorcli.cli.screen import Screen, text
from tensorcli.cli.session import Session
from tensorcli.cli.summary import Report
from tensorcli.cli.tables import Column, print_table
from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.errors import Named, counted, listing
from tensorcli.expr.value import Value, from_tensor
from tensorcli.ops.compare import diff

type Pair = tuple[str, Value | None, Value | None]


def report(session: Session, a: str, b: str, rtol: float, atol: float) -> int:
    skipped: list[str] = []
    tensors = [_compare(session, pair, (a, b), rtol, atol) for pair in _pairs(session, a, b, skipped)]
    session.finish_reading()
    equal = all(tensor["equal"] for tensor in tensors)
    if session.settings.as_json:
        given = {"command": "diff", "a": a, "b": b, "rtol": rtol, "atol": atol}
        print_json(given | {"equal": equal, "tensors": tensors, "skipped": skipped})
    elif not session.settings.quiet:
        tolerance = " and ".join(f"{name} {limit:g}" for name, limit in (("rtol", rtol), ("atol", atol)) if limit)
        _print(f"{a} and {b}", tensors, skipped, tolerance)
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


def _print(both: str, tensors: list[Report], skipped: list[str], tolerance: str) -> None:
    """A lone tensor's largest errors are shown even if it agrees, as they say how much room the tolerance has."""
    screen, differing, is_lone = Screen(), [tensor for tensor in tensors if not tensor["equal"]], len(tensors) == 1
    columns = [Column("tensor", "cyan", key=True), Column("differing", "red" if differing else "", folds=True)]
    columns += [Column("first at")] if tolerance else []  # the largest errors may be ones that it allows
    columns += [Column("largest", "dim", splits=True), Column("error", right=True), Column("at")]
    rows = [row for tensor in (tensors if is_lone else differing) for row in _rows(tensor)]
    print_table(screen, [*columns, Column("A", right=True), Column("B", right=True)], rows)
    if skipped:
        screen.print(text(f"not compared: {listing(skipped)}; info says why", "yellow"))
    if differing:
        verdict = f"differ beyond {tolerance}" if tolerance else "differ"
    else:
        verdict = f"agree within {tolerance}" if tolerance else "agree exactly"
    if not is_lone:
        verdict += f" in {f'{len(differing):,} of' if differing else 'all'} {counted(len(tensors), 'tensor')}"
    screen.print(text(f"{both} {verdict}", "bold red" if differing else "green"))


def _rows(tensor: Report) -> Iterator[dict[str, str]]:
    if "problem" in tensor:
        yield {"tensor": tensor["name"], "differing": tensor["problem"]}
        return
    cells = {"tensor": tensor["name"], "differing": f"{tensor['count']:,} of {tensor['size']:,}"}
    cells |= {"first at": place_text(tensor["first"])} if tensor["first"] else {}
    for kind in ("absolute", "relative"):
        if extreme := tensor[kind]:
            values = {"at": place_text(extreme["at"]), "A": exact_text(extreme["a"]), "B": exact_text(extreme["b"])}
            yield cells | {"largest": kind, "error": figure_text(extreme["error"]), **values}
            cells = {}
