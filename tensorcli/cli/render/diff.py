"""`diff`."""

from collections.abc import Iterator

from tensorcli.api.settings import Outcome, Report
from tensorcli.cli.messages import exact_text, figure_text, place_text
from tensorcli.cli.render.screen import Screen, text
from tensorcli.cli.render.tables import Column, print_table
from tensorcli.core.errors import counted, listing


def show(outcome: Outcome, quiet: bool) -> None:
    """A lone tensor's largest errors are shown even if it agrees, as they say how much room the tolerance has."""
    report, had_errors = outcome.report, bool(outcome.errors)
    if quiet or not (tensors := report["tensors"]):
        return
    both, skipped = f"{report['a']} and {report['b']}", report["skipped"]
    tolerance = " and ".join(f"{name} {report[name]:g}" for name in ("rtol", "atol") if report[name])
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
