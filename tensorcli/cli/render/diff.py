"""`diff`."""

from collections.abc import Iterator

from tensorcli.api.settings import Outcome, Report
from tensorcli.cli.messages import exact_text, figure_text, place_text
from tensorcli.cli.render.screen import Screen, text
from tensorcli.cli.render.tables import Column, print_table
from tensorcli.core.errors import counted, listing

# From this width on, a line has room for the elements with the largest error.
ROOMY_WIDTH = 130
FEW = 3  # tensors that differ are shown in detail


def show(outcome: Outcome, quiet: bool) -> None:
    """A lone tensor's largest errors are shown even if it agrees, as they say how much room the tolerance has."""
    report, had_errors = outcome.report, bool(outcome.errors)
    if quiet or not (count := report["compared"]):
        return
    both, skipped, tensors = f"{report['a']} and {report['b']}", report["skipped"], report["tensors"]
    tolerance = " and ".join(f"{name} {report[name]:g}" for name in ("rtol", "atol") if report[name])
    screen, differing, is_lone = Screen(), report["differing"], count == 1
    shown = tensors if is_lone else [tensor for tensor in tensors if not tensor["equal"]]
    first = Column("differing", "red" if differing else "", folds=True)
    if len(shown) <= FEW:
        columns = [Column("tensor", "cyan", key=True), first, *[Column("first at")] * bool(tolerance)]
        columns += [Column("largest", "dim", splits=True), Column("error", right=True), Column("at")]
        print_table(
            screen,
            [*columns, Column("A", right=True), Column("B", right=True)],
            [row for it in shown for row in _rows(it)],
        )
        for name, measures in ((it["name"], _measures(it)) for it in shown if it.get("absolute")):
            line = f"relative L2 error {measures['rel. L2']}, cosine {measures['cosine']}"
            screen.print(text(line if is_lone else f"{name}: {line}"))
    else:
        columns = [Column("tensor", "cyan", key=True, elides=True), first]
        figures = ["rel. L2", "cosine", "max error", *["at", "A", "B"] * (screen.width >= ROOMY_WIDTH)]
        print_table(screen, columns + [Column(it, right=True) for it in figures], [*map(_line, shown)])
    for cast in report["casts"]:
        where = f" in {counted(cast['tensors'], 'tensor')}" * (not is_lone)
        screen.print(text(f"{cast['a']} against {cast['b']}{where}", "yellow"))
    if skipped:
        screen.print(text(f"not compared: {listing(skipped)}", "yellow"))
    if differing:
        verdict = f"differ beyond {tolerance}" if tolerance else "differ"
    else:
        verdict = f"agree within {tolerance}" if tolerance else "agree exactly"
    if not is_lone or had_errors:
        share = f"{differing:,} of" if differing else "the" if had_errors else "all"
        verdict += f" in {share} {counted(count, 'tensor')}" + " that could be compared" * had_errors
    screen.print(text(f"{both} {verdict}", "bold red" if differing else "yellow" if had_errors else "green"))


def _measures(tensor: Report) -> dict[str, str]:
    figures = {"max error": tensor["absolute"]["error"], "rel. L2": tensor["relative_l2"]}
    return {key: f"{figure:.3g}" for key, figure in figures.items()} | {"cosine": f"{tensor['cosine']:.6f}"}


def _line(tensor: Report) -> dict[str, str]:
    if "problem" in tensor:
        return {"tensor": tensor["name"], "differing": tensor["problem"]}
    share = (
        f"{tensor['count']:,} of {tensor['size']:,}"
        if tensor["size"] < 10_000
        else f"{100 * tensor['count'] / tensor['size']:.3g}%"
    )
    return {"tensor": tensor["name"], "differing": share, **_measures(tensor), **_example(tensor["absolute"])}


def _example(extreme: Report) -> dict[str, str]:
    return {"at": place_text(extreme["at"]), "A": exact_text(extreme["a"]), "B": exact_text(extreme["b"])}


def _rows(tensor: Report) -> Iterator[dict[str, str]]:
    if "problem" in tensor:
        yield {"tensor": tensor["name"], "differing": tensor["problem"]}
        return
    cells = {"tensor": tensor["name"], "differing": f"{tensor['count']:,} of {tensor['size']:,}"}
    cells |= {"first at": place_text(tensor["first"])} if tensor["first"] else {}
    for kind in ("absolute", "relative"):
        if extreme := tensor[kind]:
            yield cells | {"largest": kind, "error": figure_text(extreme["error"]), **_example(extreme)}
            cells = {}
