"""What a command read and wrote, as data."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from tensorcli.api.settings import MAIN, Report
from tensorcli.core.dtypes import DType, index_for
from tensorcli.core.regions import Shape
from tensorcli.core.sparse import Csr, Scattered, Sparse
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.formats.inputs import Input
from tensorcli.ir.value import Value
from tensorcli.ops.tally import Count, Tally


class Opened(NamedTuple):
    address: str
    label: str | None
    input: Input
    value: Value
    files: int = 0  # if it stands for many, of which this is the first
    nbytes: int = 0  # of them all


class Written(NamedTuple):
    role: str
    address: str
    shape: Shape
    dtype: DType
    tally: Tally
    scalar: InMemory | None  # the value of a 0-d result
    stored: int | None = None  # how many entries a sparse one has
    nbytes: int = 0
    missing: Count | None = None  # if it can have missing cells


def stored_figures(tensor: Tensor) -> Report:
    """How many bytes a tensor takes uncompressed and, if it is sparse, how many entries."""
    if isinstance(tensor, Sparse | Scattered):
        index_bytes = index_for(max(tensor.stored, *tensor.shape)).itemsize
        indices = tensor.stored + (prod(tensor.shape[:-1]) + 1 if isinstance(tensor, Csr) else 0)
        return {"bytes": tensor.stored * tensor.dtype.itemsize + indices * index_bytes, "stored": tensor.stored}
    return {"bytes": tensor.size * tensor.dtype.itemsize}


def summary(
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
    return report | {"warnings": list(warnings), **with_speed(figures, inputs or outputs)}


def with_speed(figures: Mapping[str, Any], moved: Iterable[Report]) -> Report:
    speed = int(sum(tensor["bytes"] for tensor in moved) / figures["seconds"])
    return {**figures, "seconds": round(figures["seconds"], 4), "bytes_per_second": speed}


def bytes_read(opened: Opened) -> int:
    tensor = opened.input.tensor
    nbytes: int = stored_figures(tensor)["bytes"]
    return nbytes if opened.input.items is None else nbytes * opened.value.node.size // max(1, tensor.size)


def _input(opened: Opened) -> Report:
    address, label, found, value, files, nbytes = opened
    figures = stored_figures(found.tensor) if found.items is None else {"bytes": bytes_read(opened)}
    figures = {"bytes": nbytes, "files": files} if files else figures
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
