"""`diff`."""

from collections.abc import Iterator

from tensorcli.cli.messages import complain, exact_text, figure_text, place_text, print_json, shape_text
from tensorcli.cli.screen import Screen, text
from tensorcli.cli.session import Session
from tensorcli.cli.summary import Report
from tensorcli.cli.tables import Column, print_table
from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.errors import Error, Named, counted, listing
from tensorcli.expr.value import Value, from_tensor
from tensorcli.ops.compare import diff

type Pair = tuple[str, Value | None, Value | None]
type Places = dict[str, tuple[str, str]]  # each one's path and full name


def report(session: Session, a: str, b: str, rtol: float, atol: float) -> int:
    """A member that cannot be read is an error, but the others are still compared."""
    skipped: list[str] = []
    errors: list[str] = []
    tensors = [_compare(session, pair, (a, b), rtol, atol) for pair in _pairs(session, a, b, skipped, errors)]
    session.finish_reading()
    equal = not errors and all(tensor["equal"] for tensor in tensors)
    if session.settings.as_json:
        given = {"command": "diff", "a": a, "b": b, "rtol": rtol, "atol": atol}
        print_json(given | {"equal": equal, "tensors": tensors, "skipped": skipped, "errors": errors})
    elif not session.settings.quiet and tensors:
        tolerance = " and ".join(f"{name} {limit:g}" for name, limit in (("rtol", rtol), ("atol", atol)) if limit)
        _print(f"{a} and {b}", tensors, skipped, tolerance, bool(errors))
    for error in errors:
        complain("error", error)
    return 2 if errors else int(not equal)


def _pairs(session: Session, a: str, b: str, skipped: list[str], errors: list[str]) -> Iterator[Pair]:
    """Two containers or groups are paired by name. Otherwise each address stands for one tensor."""
    inputs = session.inputs
    if not (inputs.is_container(a) and inputs.is_container(b)):
        yield "", session.open(a), session.open(b)
        return
    listed, linked = zip(*(_numeric_members(session, address, skipped) for address in (a, b)), strict=True)
    if not any(listed):
        raise Named(f"{a} and {b} hold no numeric tensor")
    sides = [links | members for links, members in zip(linked, listed, strict=True)]
    for name in [*(listed[0] | listed[1]), *(name for name in linked[0] if name in linked[1])]:
        try:
            first, second = (from_tensor(inputs.tensor(*side[name])) if name in side else None for side in sides)
        except Error as error:
            errors.append(str(error))
        else:
            yield name, first, second


def _numeric_members(session: Session, address: str, skipped: list[str]) -> tuple[Places, Places]:
    """By their names within the address: those that are listed, and the further names of those."""
    (path, members), start = session.inputs.select(address), len(session.inputs.group(address))
    known = set(skipped)
    skipped += [name for name, member in members.items() if isinstance(member, NotNumeric) and name not in known]
    names = {name for name, member in members.items() if not isinstance(member, NotNumeric)}
    aliases = [alias for alias, own in session.inputs.aliases(address).items() if own in names]
    # A sparse matrix that is the whole file or group has no name, and its copy gets the usual one.
    listed, linked = (
        {name[start:].lstrip("/") or "data": (path, name) for name in own}
        for own in ([name for name in members if name in names], aliases)
    )
    return listed, linked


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


def _print(both: str, tensors: list[Report], skipped: list[str], tolerance: str, had_errors: bool) -> None:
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
    if not is_lone or had_errors:
        share = f"{len(differing):,} of" if differing else "the" if had_errors else "all"
        verdict += f" in {share} {counted(len(tensors), 'tensor')}" + " that could be compared" * had_errors
    screen.print(text(f"{both} {verdict}", "bold red" if differing else "yellow" if had_errors else "green"))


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
