"""What a command read and wrote, as a table or as JSON."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil, prod
from typing import TYPE_CHECKING, Any

from tensorcli.cli.messages import exact_text, figure_text, place_text, print_json, shape_text
from tensorcli.cli.options import MAIN
from tensorcli.cli.results import Written
from tensorcli.cli.screen import Screen, text
from tensorcli.cli.tables import Column, count_text, print_table
from tensorcli.core.dtypes import index_for
from tensorcli.core.errors import counted, size_text
from tensorcli.core.sparse import Csr, Scattered, Sparse
from tensorcli.core.tensor import Tensor

if TYPE_CHECKING:
    from tensorcli.cli.session import Opened

type Report = dict[str, Any]


def stored_figures(tensor: Tensor) -> Report:
    """How many bytes a tensor takes uncompressed and, if it is sparse, how many entries."""
    if isinstance(tensor, Sparse | Scattered):
        index_bytes = index_for(max(tensor.stored, *tensor.shape)).itemsize
        indices = tensor.stored + (prod(tensor.shape[:-1]) + 1 if isinstance(tensor, Csr) else 0)
        return {"bytes": tensor.stored * tensor.dtype.itemsize + indices * index_bytes, "stored": tensor.stored}
    return {"bytes": tensor.size * tensor.dtype.itemsize}


def collect(
    command: str,
    opened: Sequence[Opened],
    written: Sequence[Written],
    facts: Mapping[str, Any],
    warnings: Sequence[str],
    figures: Mapping[str, Any],
) -> Report:
    inputs, outputs = [*map(_input, opened)], [*map(_output, written)]
    report: Report = {"command": command, "inputs": inputs, "outputs": outputs}
    main = next((output for output in outputs if "name" not in output), outputs[-1] if outputs else {})
    report |= {key: main[key] for key in ("value", "stored", "density") if key in main}
    report |= {name.replace(" ", "_").lower(): fact for name, fact in facts.items()}
    return report | {"warnings": list(warnings), **_with_speed(figures, inputs or outputs)}


def _with_speed(figures: Mapping[str, Any], moved: Iterable[Report]) -> Report:
    speed = int(sum(tensor["bytes"] for tensor in moved) / figures["seconds"])
    return {**figures, "seconds": round(figures["seconds"], 4), "bytes_per_second": speed}


def _input(opened: Opened) -> Report:
    address, label, found, value = opened
    figures = stored_figures(found.tensor)
    if found.items is not None:
        figures = {"bytes": figures["bytes"] * value.node.size // max(1, found.tensor.size)}
    report: Report = {"address": address, "shape": value.shape, "dtype": value.dtype.name, **figures}
    return report | ({"name": label} if label else {}) | ({"notes": found.tensor.notes} if found.tensor.notes else {})


def _output(written: Written) -> Report:
    role, address, shape, dtype, tally, scalar, stored, nbytes, missing = written
    report: Report = {"address": address, "shape": shape, "dtype": dtype.name, "bytes": nbytes}
    if (name := role.partition("=")[0]) != MAIN:
        report["name"] = name
    if stored is not None:
        report |= {"stored": stored, "density": stored / max(1, prod(shape))}
        if stored < prod(shape) and dtype.kind != "c":
            tally.append((dtype.type(0), dtype.type(0), 0, 0))
    report |= {"min": tally.minimum, "max": tally.maximum, "nan": tally.nan, "inf": tally.inf}
    if missing:
        report |= {"nan": tally.nan - missing.total * (dtype.kind != "b"), "missing": missing.total}
    return report | ({"value": scalar.array[()]} if scalar else {})


def show(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    screen, command = Screen(stderr=True), report["command"]
    rows = [_row(command, side, tensor) for side in ("in", "out") for tensor in report[f"{side}puts"]]
    print_table(screen, _columns(command), rows)
    for tensor in report["inputs"]:
        if "notes" in tensor:
            screen.print(text(f"{tensor['address']}: {'; '.join(tensor['notes'])}", "yellow"))
    facts = [
        f"{name.replace('_', ' ').replace('nan', 'NaN')} {_fact_text(name, fact)}" for name, fact in _facts(report)
    ]
    _print_footer(screen, facts, report)


def show_batch(command: str, reports: Sequence[Report], figures: Mapping[str, Any]) -> None:
    """One row for each kind of output, however many files there were."""
    screen, done = Screen(stderr=True), [report for report in reports if "outputs" in report]
    kinds: dict[tuple[str, int], list[Report]] = {}
    for side in ("in", "out"):
        for report in done:
            for place, tensor in enumerate(report[f"{side}puts"]):
                kinds.setdefault((side, 0 if command == "convert" else place), []).append(tensor)
    print_table(screen, _columns(command), [_row(command, side, _together(own)) for (side, _), own in kinds.items()])
    counts = {"done": len(done)} | {key: sum(key in report for report in reports) for key in ("skipped", "error")}
    facts = [f"{count:,} {key.replace('error', 'failed')}" for key, count in counts.items() if count or key == "done"]
    _print_footer(screen, facts, _with_speed(figures, (tensor for report in done for tensor in report["inputs"])))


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
        "shape": "" if tensor["shape"] == "" else shape_text(tensor["shape"]),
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
    """The op's own facts, which `collect` puts between the outputs and the warnings."""
    items = list(report.items())
    return [(name, fact) for name, fact in items[3 : list(report).index("warnings")] if name != "value"]


def _fact_text(name: str, fact: Any) -> str:
    if name == "density":
        return f"{100 * fact:.3g}%"
    return place_text(fact) if isinstance(fact, list) else f"{fact:,}" if isinstance(fact, int) else str(fact)
