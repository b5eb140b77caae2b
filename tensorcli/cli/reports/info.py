"""`info`."""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import Any

import numpy as np

from tensorcli.cli.messages import complain, figure_text, print_json, shape_text
from tensorcli.cli.screen import Screen, text
from tensorcli.cli.session import Session
from tensorcli.cli.summary import Report, stored_figures
from tensorcli.cli.tables import Column, count_text, print_table
from tensorcli.core.errors import Error, counted, size_text
from tensorcli.core.tensor import Tensor
from tensorcli.expr.value import Value, from_tensor

BINS = 10
ROOMY_WIDTH = 100
BARS = " ▁▂▃▄▅▆▇█"
ASCII_BARS = " .:-=+*#@"
# Any file may be taken for one of these, so one that does not parse is no tensor file at all.
UNMARKED_FORMATS = ("text", "Matrix Market")


def report(session: Session, addresses: Sequence[str], stats: bool) -> int:
    """A file that cannot be opened, or read for --stats, is an error, but the others are still listed."""
    files, status = [], 0
    for address in addresses:
        try:
            files.append(_file(session, address, stats))
        except Error as error:
            complain("error", str(error))
            status = 2
    for tensor in (tensor for file in files for tensor in file["tensors"] if "error" in tensor and "shape" in tensor):
        complain("error", f"{tensor['address']}: {tensor['error']}")  # its values were asked for, and are damaged
        status = 2
    session.finish_reading()
    if session.settings.as_json:
        print_json({"command": "info", "files": files})
    elif files:
        _print(files)
    return status


def _file(session: Session, address: str, stats: bool) -> Report:
    path, members = session.inputs.select(address)
    reader, tensors = session.inputs.reader(path), []
    for name, member in members.items():
        entry: Report = {"name": name, "address": reader.label(name)}
        try:
            if isinstance(member, Error):
                raise member
            is_sliced = len(members) == 1 and session.inputs.is_sliced(address)
            value = session.open(address) if is_sliced else from_tensor(member.ready() if stats else member)
            entry |= {"shape": value.shape, "dtype": value.dtype.name, **_figures(member, value.node.size)}
            entry |= {"storage": reader.storage(name), "notes": member.notes}
            if stats:
                entry |= _statistics(session, value)
        except Error as error:
            entry["error"] = str(error).removeprefix(f"{reader.label(name)}: ")
        tensors.append(entry)
    if reader.format in UNMARKED_FORMATS and isinstance(members.get(""), Error):
        raise Error(f"{reader.name}: {tensors[0]['error']}")
    session.inputs.release(path)
    return {"address": address, "format": reader.format, "tensors": tensors}


def _figures(tensor: Tensor, size: int) -> Report:
    figures = stored_figures(tensor)
    return figures if size == tensor.size else {"bytes": figures["bytes"] * size // tensor.size}


def _statistics(session: Session, value: Value) -> Report:
    from tensorcli.ops.statistics import statistics

    figures = statistics(session.fresh_planner(), value, BINS)._asdict()
    if histogram := figures["histogram"]:
        figures["histogram"] = {"low": histogram.low, "high": histogram.high, "counts": histogram.counts.tolist()}
    return figures


def _print(files: list[Report]) -> None:
    """One table, in which each file is the root of a tree. What needs a sentence goes below it."""
    screen, rows = Screen(), []
    plain = screen.ascii_only
    for file in files:
        for branches, label, tensor in _tree(file, plain):
            name = text(label, "cyan" if tensor and branches else "bold" if branches else "bold cyan")
            row: Report = {"name": text(branches, "dim") + name, **_layout(tensor)}
            if "zeros" in tensor:
                row |= _statistic_cells(tensor, ASCII_BARS if plain else BARS, screen.width < ROOMY_WIDTH)
                row |= {key: count_text(tensor[key.lower()]) for key in ("NaN", "Inf")}
                row["missing"] = f"{tensor['missing']:,}" if tensor["missing"] else ""
            if "error" in tensor and "shape" not in tensor:
                row["shape"] = text("not read", "yellow")
            rows.append(row if branches else row | _totals(file, row))
    columns = [Column("name", key=True, tree=True), Column("shape"), Column("dtype"), Column("size", right=True)]
    columns += [Column("storage", "dim", folds=True), Column("min", right=True, splits=True)]
    columns += [Column(heading, right=True) for heading in ("max", "mean", "std", "zeros", "NaN", "Inf", "missing")]
    print_table(screen, [*columns, Column("histogram", "blue")], rows)
    for tensor in (tensor for file in files for tensor in file["tensors"]):
        if remarks := [*tensor.get("notes", ()), *filter(None, [tensor.get("error")])]:
            screen.print(text(f"{tensor['address']}: {'; '.join(remarks)}", "yellow"))


def _totals(file: Report, row: Report) -> dict[str, str]:
    """The cells of a file's own row."""
    if [tensor["name"] for tensor in file["tensors"]] == [""]:
        return {"storage": ", ".join(filter(None, [file["format"], row.get("storage")]))}
    sizes = [tensor["bytes"] for tensor in file["tensors"] if "shape" in tensor]
    return {"size": size_text(sum(sizes)), "storage": f"{file['format']}, {counted(len(sizes), 'tensor')}"}


def _layout(tensor: Report) -> dict[str, str]:
    if "shape" not in tensor:
        return {}
    entries = counted(tensor["stored"], "entry", "entries") if "stored" in tensor else ""
    return {
        "shape": shape_text(tensor["shape"]),
        "dtype": tensor["dtype"],
        "size": size_text(tensor["bytes"]),
        "storage": ", ".join(filter(None, [tensor.get("storage"), entries])),
    }


def _statistic_cells(tensor: Report, bars: str, is_narrow: bool) -> dict[str, str]:
    counts = (tensor["histogram"] or {}).get("counts", [])
    # Rounded up, so that a bin of one element shows beside a bin of a billion.
    histogram = "".join(bars[-(-count * (len(bars) - 1) // max(counts))] for count in counts)
    figures = {key: _figure(tensor[key], is_narrow) for key in ("min", "max", "mean", "std")}
    return figures | {"zeros": f"{tensor['zeros']:,}", "histogram": histogram}


def _figure(number: Any, is_narrow: bool) -> str:
    """On a narrow terminal floats get fewer digits, so that a tensor's figures share a line."""
    if number is None or isnan(number):
        return ""
    if not is_narrow or not isinstance(number, float | np.floating):
        return figure_text(number)
    return f"{number:.0f}" if 100 <= abs(float(number)) < 1e6 else f"{number:.3g}"


def _tree(file: Report, plain: bool) -> Iterator[tuple[str, str, Report]]:
    """The file, then each group and tensor in it, with the branches to draw before its name. Groups have no report."""
    root: dict[str, Any] = {}
    for tensor in file["tensors"]:
        *groups, leaf = tensor["name"].lstrip("/").split("/")
        level = root
        for group in groups:
            level = level.setdefault(f"{group}/", {})
        level[leaf] = [tensor]
    fork, corner, trunk = ("|- ", "`- ", "|  ") if plain else ("├─ ", "└─ ", "│  ")
    stack = [("", "", file["address"], root[""] if list(root) == [""] else root)]
    while stack:
        indent, branch, name, item = stack.pop()
        yield indent + branch, name, item[0] if isinstance(item, list) else {}
        if isinstance(item, dict):
            indent += {fork: trunk, corner: "   ", "": ""}[branch]
            stack += [(indent, fork if place else corner, *child) for place, child in enumerate(reversed(item.items()))]
