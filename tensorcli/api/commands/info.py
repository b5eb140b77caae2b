"""`info`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorcli.api.members import Listed, attempts, members_at, spelt_out, value_of
from tensorcli.api.reports import stored_figures
from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome, Report
from tensorcli.core.errors import Error
from tensorcli.core.tensor import Tensor
from tensorcli.formats.base import Reader
from tensorcli.ir.value import Value, from_tensor

BINS = 10
# Any file may be taken for one of these, so one that does not parse is no tensor file at all.
UNMARKED_FORMATS = ("text", "Matrix Market")


def info(session: Session, addresses: Sequence[str], stats: bool, attrs: bool) -> Outcome:
    """A file that cannot be opened, or read for --stats, is an error, but the others are still listed."""
    found = [each for _, each in attempts(spelt_out(addresses), partial(_file, session, stats, attrs))]
    files = [each for each in found if not isinstance(each, Error)]
    errors = [str(each) for each in found if isinstance(each, Error)]
    for tensor in (tensor for file in files for tensor in file["tensors"] if "error" in tensor and "shape" in tensor):
        errors.append(f"{tensor['address']}: {tensor['error']}")  # its values were asked for, and are damaged
    return Outcome("info", {"command": "info", "files": files}, 2 * bool(errors), tuple(errors))


def _file(session: Session, stats: bool, attrs: bool, address: str) -> Report:
    path = session.inputs.path_of(address)
    members, reader = members_at(session, address), session.inputs.reader(path)
    entries: dict[str, Report] = {it.name: {"name": it.name, "address": reader.label(it.name)} for it in members}

    def describe(member: Listed) -> None:
        if isinstance(header := member.header, Error):
            raise header
        value = value_of(session, member) if stats or member.is_sliced else from_tensor(header)
        entry = entries[member.name]
        entry |= {"shape": value.shape, "dtype": value.dtype.name, **_figures(header, value.node.size)}
        entry |= {"storage": reader.storage(member.name), "notes": header.notes}
        if not member.is_sliced and (names := reader.axes(member.name, header.shape)):
            entry["axes"] = names.axes
        if attrs and member.name:
            entry["attributes"] = _attributes(reader, member.name)
        if stats:
            entry |= _statistics(session, value)

    for member, failure in attempts(members, describe):
        if failure:
            entries[member.name]["error"] = str(failure).removeprefix(f"{reader.label(member.name)}: ")
    if reader.format in UNMARKED_FORMATS and members and isinstance(members[0].header, Error):
        raise Error(f"{reader.name}: {entries['']['error']}")
    report: Report = {"address": address, "format": reader.format, "tensors": [*entries.values()]}
    if attrs:
        report["attributes"] = {group: found for group in reader.groups() if (found := _attributes(reader, group))}
    session.inputs.release(path)
    return report


def _attributes(reader: Reader, name: str) -> Report:
    def plain(thing: Any) -> Any:
        thing = thing.tolist() if isinstance(thing, np.ndarray) else thing
        if isinstance(thing, list | tuple):
            return [*map(plain, thing)]
        if isinstance(thing, bytes):
            return thing.decode(errors="backslashreplace")
        return thing if isinstance(thing, str | int | float | complex | np.number | np.bool_ | None) else str(thing)

    return {key: plain(value) for key, value in reader.attributes(name).items()}


def _figures(tensor: Tensor, size: int) -> Report:
    figures = stored_figures(tensor)
    return figures if size == tensor.size else {"bytes": figures["bytes"] * size // tensor.size}


def _statistics(session: Session, value: Value) -> Report:
    from tensorcli.ops.statistics import statistics

    figures = session.settle(statistics(value, BINS, session.budget))._asdict()
    if histogram := figures["histogram"]:
        figures["histogram"] = {"low": histogram.low, "high": histogram.high, "counts": histogram.counts.tolist()}
    return figures
