"""`info`."""

from collections.abc import Iterator, Sequence
from typing import Any

from tensorcli.cli.messages import complain, figure_text, print_json, shape_text
from tensorcli.cli.session import Session
from tensorcli.cli.summary import Report, stored_figures
from tensorcli.core.errors import Error, counted, size_text
from tensorcli.core.tensor import Tensor
from tensorcli.expr.value import from_tensor

BINS = 12
BARS = " ▁▂▃▄▅▆▇█"
ASCII_BARS = " .:-=+*#@"


def report(session: Session, addresses: Sequence[str], stats: bool) -> int:
    """A file that cannot be opened is an error, but the others are still listed."""
    files, status = [], 0
    for address in addresses:
        try:
            files.append(_file(session, address, stats))
        except Error as error:
            complain("error", str(error))
            status = 2
    session.finish_reading()
    if session.settings.as_json:
        print_json({"command": "info", "files": files})
    else:
        for number, file in enumerate(files):
            _print(file, first=not number)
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
    if (
        len(tensors) == 1
        and not tensors[0]["name"]
        and "shape" not in tensors[0]
        and reader.format in ("text", "Matrix Market")
    ):
        raise Error(f"{reader.name}: {tensors[0]['error']}")
    session.inputs.release(path)
    return {"address": address, "format": reader.format, "tensors": tensors}


def _figures(tensor: Tensor, size: int) -> Report:
    figures = stored_figures(tensor)
    return figures if size == tensor.size else {"bytes": figures["bytes"] * size // tensor.size}


def _statistics(session: Session, value: Any) -> Report:
    from tensorcli.ops.statistics import statistics

    figures = statistics(session.fresh_planner(), value, BINS)._asdict()
    if histogram := figures["histogram"]:
        figures["histogram"] = {"low": histogram.low, "high": histogram.high, "counts": histogram.counts.tolist()}
    return figures


def _print(file: Report, first: bool) -> None:
    from tensorcli.cli.tables import Column, print_table, terminal, text

    console, readable = terminal(), [tensor for tensor in file["tensors"] if "shape" in tensor]
    facts = [file["format"], counted(len(readable), "tensor"), size_text(sum(tensor["bytes"] for tensor in readable))]
    if not first:
        console.print()
    console.print(text("").append_text(text(file["address"], "bold cyan")).append(f"  {', '.join(facts)}"))
    plain, rows = console.options.ascii_only, []
    for branches, label, tensor in _tree(file["tensors"], plain):
        row = {"name": text("").append(branches, "dim").append_text(text(label, "cyan" if tensor else "bold"))}
        row |= {key: text(cell) for key, cell in _cells(tensor or {}, ASCII_BARS if plain else BARS).items()}
        for key in ("NaN", "Inf", "note"):
            if key in row:
                row[key].style = "dim" if row[key].plain == "0" else "yellow" if key == "note" else "red"
        rows.append(row)
    figures = (Column(heading, right=True) for heading in ("min", "max", "mean", "std", "zeros", "NaN", "Inf"))
    layout = (
        Column("shape"),
        Column("dtype"),
        Column("size", right=True),
        Column("storage", "dim"),
        Column("note", folds=True),
    )
    if rows:
        print_table(console, [Column("name", folds=True), *layout, *figures, Column("histogram", "blue")], rows)


def _cells(tensor: Report, bars: str) -> dict[str, str]:
    cells = {"note": "; ".join([*tensor.get("notes", ()), *filter(None, [tensor.get("error")])])}
    if "shape" in tensor:
        entries = [counted(tensor["stored"], "entry", "entries")] if "stored" in tensor else []
        cells |= {"shape": shape_text(tensor["shape"]), "dtype": tensor["dtype"], "size": size_text(tensor["bytes"])}
        cells["storage"] = ", ".join(filter(None, [tensor["storage"], *entries]))
    if "zeros" in tensor:
        cells |= {key: figure_text(tensor[key]) for key in ("min", "max", "mean", "std")}
        cells |= {key: f"{tensor[key.lower()]:,}" for key in ("zeros", "NaN", "Inf")}
        counts = (tensor["histogram"] or {}).get("counts", [])
        cells["histogram"] = "".join(bars[-(-count * (len(bars) - 1) // max(counts))] for count in counts)
    return cells


def _tree(tensors: list[Report], plain: bool) -> Iterator[tuple[str, str, Report | None]]:
    """Each group and tensor, with the branches to draw before its name."""
    root: dict[str, Any] = {}
    for tensor in tensors:
        *groups, leaf = tensor["name"].lstrip("/").split("/")
        level = root
        for group in groups:
            level = level.setdefault(f"{group}/", {})
        level[leaf] = [tensor]
    fork, corner, trunk = ("|- ", "`- ", "|  ") if plain else ("├─ ", "└─ ", "│  ")
    stack = [("", "", name, item) for name, item in reversed(root.items())]
    while stack:
        indent, branch, name, item = stack.pop()
        yield indent + branch, name, item[0] if isinstance(item, list) else None
        if isinstance(item, dict):
            indent += {fork: trunk, corner: "   ", "": ""}[branch]
            stack += [(indent, fork if place else corner, *child) for place, child in enumerate(reversed(item.items()))]
