"""`info`."""

from collections import Counter
from collections.abc import Iterator
from math import isnan, prod
from typing import Any

import numpy as np

from tensorcli.api.settings import Outcome, Report
from tensorcli.cli.messages import figure_text
from tensorcli.cli.render.screen import Screen, text
from tensorcli.cli.render.tables import Column, count_text, print_table
from tensorcli.cli.render.tree import MANY, tree_of
from tensorcli.core.errors import counted, shape_text, size_text

ROOMY_WIDTH = 100
LONGEST_VALUE = 400  # of an attribute; --json has all of it
BARS = " ▁▂▃▄▅▆▇█"
ASCII_BARS = " .:-=+*#@"


def show(outcome: Outcome, quiet: bool) -> None:
    """One table, in which each file is the root of a tree. What needs a sentence goes below it."""
    if not (files := outcome.report["files"]):
        return
    screen, rows = Screen(), []
    plain = screen.ascii_only
    for file in files:
        for branches, label, tensor in tree_of(file, plain):
            name = text(label, "cyan" if tensor and branches else "bold" if branches else "bold cyan")
            row: Report = {"name": text(branches, "dim") + name, **_layout(tensor)}
            if "zeros" in tensor:
                row |= _statistic_cells(tensor, ASCII_BARS if plain else BARS, screen.width < ROOMY_WIDTH)
                row |= {key: count_text(tensor[key.lower()]) for key in ("NaN", "Inf")}
                row["missing"] = f"{tensor['missing']:,}" if tensor["missing"] else ""
            if "error" in tensor and "shape" not in tensor:
                row["shape"] = text("not read", "yellow")
            rows.append(row if branches else row | _totals(file, row))
    columns = [
        Column("name", key=True, tree=True),
        Column("shape"),
        Column("axes", folds=True),
        Column("dtype"),
        Column("size", right=True),
    ]
    columns += [Column("storage", "dim", folds=True), Column("min", right=True, splits=True)]
    columns += [Column(heading, right=True) for heading in ("max", "mean", "std", "zeros", "NaN", "Inf", "missing")]
    print_table(screen, [*columns, Column("histogram", "blue")], rows)
    for file in files:
        if len(read := [tensor for tensor in file["tensors"] if "shape" in tensor]) >= MANY:
            elements = Counter[str]()
            for tensor in read:
                elements[tensor["dtype"]] += prod(tensor["shape"])
            totals = ", ".join(f"{count:,} {dtype}" for dtype, count in elements.most_common())
            screen.print(text(f"{file['address']}: {totals} in {len(read):,} tensors", "bold"))
    if attributes := [row for file in files for row in _attribute_rows(file)]:
        screen.print()
        print_table(
            screen,
            [Column("of", "cyan", key=True), Column("attribute", folds=True), Column("value", folds=True)],
            attributes,
        )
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
        "axes": ", ".join(name or "-" for name in tensor.get("axes", ())),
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


def _attribute_rows(file: Report) -> Iterator[dict[str, str]]:
    groups = ((f"{file['address']}:{name}".removesuffix(":"), own) for name, own in file.get("attributes", {}).items())
    for owner, attributes in (*groups, *((it["address"], it.get("attributes", {})) for it in file["tensors"])):
        for place, (key, value) in enumerate(attributes.items()):
            spelt = "not read" if value is None else str(value)
            yield {
                "of": owner * (not place),
                "attribute": key,
                "value": spelt[:LONGEST_VALUE] + "..." * (len(spelt) > LONGEST_VALUE),
            }
