"""`check`."""

from tensorcli.api.settings import Outcome, Report
from tensorcli.cli.messages import place_text
from tensorcli.cli.render.screen import Screen, text
from tensorcli.cli.render.tables import Column, print_table
from tensorcli.core.errors import counted, listing


def show(outcome: Outcome, quiet: bool) -> None:
    if quiet:
        return
    expression, skipped, had_errors = outcome.report["expression"], outcome.report["skipped"], bool(outcome.errors)
    failing = [tensor for tensor in outcome.report["tensors"] if tensor.get("failed")]
    checked = len(outcome.report["tensors"]) - len(outcome.errors)
    screen, tensors = Screen(), counted(checked, "tensor")
    columns = [
        Column("tensor", "cyan", key=True, elides=True),
        Column("failing", "red", right=True),
        Column("of", right=True),
    ]
    print_table(screen, [*columns, Column("first at")], [*map(_row, failing)])
    if skipped:
        screen.print(text(f"not checked: {listing(skipped)}; info says why", "yellow"))
    if failing:
        screen.print(text(f"{expression} fails in {len(failing):,} of {tensors}", "bold red"))
    elif not had_errors:
        screen.print(text(f"{expression} holds in {tensors}", "green"))
    elif checked:
        screen.print(text(f"{expression} holds in the {tensors} that could be checked", "yellow"))


def _row(tensor: Report) -> dict[str, str]:
    counts = {"failing": f"{tensor['failed']:,}", "of": f"{tensor['size']:,}"}
    return {"tensor": tensor["address"], **counts, "first at": place_text(tensor["first"])}
