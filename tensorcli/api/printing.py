"""`--print`: variables as the columns of a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorcli.api.session import Session
from tensorcli.core.errors import Error, UsageError
from tensorcli.core.regions import Grid, whole
from tensorcli.core.tensor import Tensor
from tensorcli.ir import graph
from tensorcli.ir.jobs import Keep
from tensorcli.ir.value import Value
from tensorcli.ops import shaping
from tensorcli.ops.elementwise import missing

ROWS_AT_ONCE = 1 << 12


def printed_names(option: str | None) -> list[str]:
    names = [] if option is None else [name.strip() for name in option.split(",")]
    if not all(name.isidentifier() for name in names) or len(set(names)) < len(names):
        raise UsageError(
            "--print takes the names of variables, each once, as in 'lo = min(x); hi = max(x)' --print lo,hi."
        )
    return names


def computed_rows(session: Session, columns: Mapping[str, Value], read_afterwards: Any = ()) -> Iterator[Sequence[Any]]:
    """The columns are computed now, and read back as the rows are asked for. A number is repeated beside vectors."""
    shapes = {value.shape[: len(value.shape) - value.file_column] for value in columns.values()} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        found = ", ".join(f"{name} has {value.shape}" for name, value in columns.items())
        raise Error(f"--print needs numbers, or vectors of one length; {found}")
    parts = [missing.as_columns(shaping.ravel(value) if value.shape else value) for value in columns.values()]
    stored = iter(
        session.settle(Keep("to compute the table", [node for own in parts for node in own]), read_afterwards)
    )
    return _rows([[graph.tensor_of(next(stored)) for _ in own] for own in parts], next(iter(shapes), (1,))[0])


def _rows(columns: list[list[Tensor]], length: int) -> Iterator[Sequence[Any]]:
    def cells(tensors: list[Tensor], rows: range) -> list[Any]:
        values, *gaps = (
            [*it.read((rows,))] if it.size == length and it.shape else [it.read(whole(it.shape)).ravel()[0]] * len(rows)
            for it in tensors
        )
        return (
            [None if is_missing else value for value, is_missing in zip(values, gaps[0], strict=True)]
            if gaps
            else values
        )

    for (rows,) in Grid((range(length),), (ROWS_AT_ONCE,)):
        yield from zip(*(cells(tensors, rows) for tensors in columns), strict=True)
