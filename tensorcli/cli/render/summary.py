"""What a command read and wrote, as a table."""

from collections.abc import Sequence
from math import ceil
from typing import Any

from tensorcli.api.settings import Outcome, Report
from tensorcli.cli.messages import exact_text, figure_text, place_text
from tensorcli.cli.render.screen import Screen, text
from tensorcli.cli.render.tables import Column, count_text, print_table
from tensorcli.core.errors import counted, listing, shape_text, size_text

MOST_ROWS = 12


def show(outcome: Outcome, quiet: bool) -> None:
    report = outcome.report
    screen, command = Screen(stderr=True), report["command"]
    rows = [_row(command, side, tensor) for side in ("in", "out") for tensor in _in_brief(report[f"{side}puts"])]
    print_table(screen, _columns(command), rows)
    for tensor in [tensor for tensor in report["inputs"] if "notes" in tensor][:MOST_ROWS]:
        screen.print(text(f"{tensor['address']}: {'; '.join(tensor['notes'])}", "yellow"))
    if len(report["outputs"]) > MOST_ROWS:
        for key, word in (("nan", "NaN"), ("inf", "Inf")):
            if names := [it["address"].partition(":")[2] or it["address"] for it in report["outputs"] if it[key]]:
                screen.print(text(f"{word} in {listing(names, 5)}", "bold red"))
    facts = [
        f"{name.replace('_', ' ').replace('nan', 'NaN')} {_fact_text(name, fact)}" for name, fact in _facts(report)
    ]
    _print_footer(screen, facts, report)


def _in_brief(tensors: Sequence[Report]) -> Sequence[Report]:
    """Many tensors get a row of totals for each file, or one in all."""
    if len(tensors) <= MOST_ROWS:
        return tensors
    files: dict[str, list[Report]] = {}
    for tensor in tensors:
        files.setdefault(tensor["address"].partition(":")[0], []).append(tensor)
    if len(files) > MOST_ROWS:
        return [_together(tensors)]
    return [
        _together(own) | {"address": path, "shape": counted(len(own), "tensor")} if own[1:] else own[0]
        for path, own in files.items()
    ]


def show_batch(outcome: Outcome, quiet: bool) -> None:
    """One row for each kind of output, however many files there were."""
    command, reports = outcome.report["command"], outcome.report["files"]
    screen, done = Screen(stderr=True), [report for report in reports if "outputs" in report]
    kinds: dict[tuple[str, int], list[Report]] = {}
    for side in ("in", "out"):
        for report in done:
            for place, tensor in enumerate(report[f"{side}puts"]):
                kinds.setdefault((side, 0 if command == "convert" else place), []).append(tensor)
    print_table(screen, _columns(command), [_row(command, side, _together(own)) for (side, _), own in kinds.items()])
    counts = {"done": len(done)} | {key: sum(key in report for report in reports) for key in ("skipped", "error")}
    facts = [f"{count:,} {key.replace('error', 'failed')}" for key, count in counts.items() if count or key == "done"]
    _print_footer(screen, facts, outcome.report)


def _together(tensors: Sequence[Report]) -> Report:
    first, others = tensors[0], len(tensors) - 1
    joint = {key: sum(tensor.get(key, 0) for tensor in tensors) for key in ("bytes", "nan", "inf", "missing")}
    for key, extreme in (("min", min), ("max", max)):
        joint[key] = extreme((tensor[key] for tensor in tensors if tensor.get(key) is not None), default=None)
    alike = {key: first[key] if all(it[key] == first[key] for it in tensors) else "" for key in ("shape", "dtype")}
    address = first["address"] + f" and {others:,} more" * bool(others and first["address"] != "-")
    return {"address": address, "name": first.get("name", ""), **joint, **alike}


def _columns(command: str) -> list[Column]:
    words = [Column(command, "dim"), Column("address", "cyan", key=True), Column("shape"), Column("dtype")]
    figures = ("size", "value", "min", "max", "NaN", "Inf", "missing")
    return words + [Column(name, right=True, splits=name == "min") for name in figures]


def _print_footer(screen: Screen, facts: Sequence[str], report: Report) -> None:
    seconds = report["seconds"]
    speed = [
        f"{report['device']}, {counted(report['threads'], 'thread')}",
        f"{seconds:.2f} s" if seconds >= 1 else f"{ceil(1000 * seconds)} ms",
        f"{size_text(report['bytes_per_second'])}/s",
    ]
    separator = " | " if screen.ascii_only else " \N{MIDDLE DOT} "
    screen.print(text(separator.join([*facts, ""])) + text(separator.join(speed), "dim"))


def _row(command: str, side: str, tensor: Report) -> dict[str, Any]:
    row = {
        command: text(f"{side:3} {tensor.get('name', '')}".rstrip(), "green" if side == "out" else "blue"),
        "address": f"standard {side}put" if tensor["address"] == "-" else tensor["address"],
        "shape": shape
        if isinstance(shape := tensor["shape"], str)
        else counted(tensor["files"], "file")
        if "files" in tensor
        else shape_text(shape),
        "dtype": tensor["dtype"],
        "size": size_text(tensor["bytes"]),
        "missing": f"{tensor['missing']:,}" if tensor.get("missing") else "",
    }
    if "value" in tensor:
        return row | {"value": exact_text(tensor["value"])}
    row |= {key: figure_text(tensor.get(key)) for key in ("min", "max")}
    if side == "out" and "int" not in tensor["dtype"] and tensor["dtype"] != "bool":
        row |= {key: count_text(tensor[key.lower()]) for key in ("NaN", "Inf")}
    return row


def _facts(report: Report) -> list[tuple[str, Any]]:
    """The op's own facts, which the summary has between the outputs and the warnings."""
    items = list(report.items())
    return [(name, fact) for name, fact in items[3 : list(report).index("warnings")] if name != "value"]


def _fact_text(name: str, fact: Any) -> str:
    if name == "seeds":
        return " and ".join(map(str, fact))
    if name == "density":
        return f"{100 * fact:.3g}%"
    return place_text(fact) if isinstance(fact, list) else f"{fact:,}" if isinstance(fact, int) else str(fact)
