"""`convert`: copy tensors, with the attributes that describe them."""

from collections.abc import Sequence
from typing import Literal

from tensorcli.api.members import members_at
from tensorcli.api.reports import Opened
from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN, exclusive
from tensorcli.core.dtypes import kind
from tensorcli.core.errors import Error, Located, UsageError, listing
from tensorcli.formats import registry
from tensorcli.formats.base import Reader
from tensorcli.formats.destinations import Collection, Output
from tensorcli.ir.value import from_tensor


def convert(session: Session, addresses: Sequence[str], everything: bool, merge: bool, replace: bool) -> None:
    if len(addresses) > 1:
        raise UsageError(f"Got {len(addresses)} inputs, and convert takes one; name the output with -o.")
    exclusive(merge=merge, replace=replace)
    if everything:
        convert_all(session, addresses, "merge" if merge else "replace" if replace else None)
    elif merge or replace:
        raise UsageError(f"--{'merge' if merge else 'replace'} needs --all.")
    else:
        _convert_one(session, addresses[0])


def _convert_one(session: Session, address: str) -> None:
    session.declare_outputs()
    value, output = session.subject([address]), session.outputs[MAIN]
    session.add(MAIN, value, may_stay_sparse=True)
    found = session.opened[0].input
    _report_left_out(session, _describe(session, found.reader, found.name, output, output.name) if found.name else [])
    session.run({})


def convert_all(
    session: Session, addresses: Sequence[str], others: Literal["merge", "replace"] | None, scopes: Sequence[str] = ()
) -> None:
    """The output's :NAME, if it has one, is the group that the tensors go under."""
    target = session.container_output()
    assert target.format
    if not registry.writer_for(target.format).default_name:
        raise Located(f"{target}: --all needs a container to write to: .h5, .npz or .safetensors")
    collection = Collection(target.name.strip("/"), others, tuple(scopes))
    left_out = [name for address in addresses for name in _add_all(session, address, target, target.format, collection)]
    _report_left_out(session, left_out)
    session.run({})


def _add_all(session: Session, address: str, target: Output, format: str, collection: Collection) -> list[str]:
    """Gives the attributes that had to be left out."""
    if session.inputs.is_sliced(address):
        raise Located(f"{address}: --all copies whole tensors and takes no slice; leave out one or the other")
    path, members = session.inputs.path_of(address), {it.name: it for it in members_at(session, address)}
    skipped = {name: None for name, member in members.items() if member.may_be_passed_over}
    if len(skipped) == len(members):
        raise Error(f"{address}: holds no numeric tensor")
    reader, left_out = session.inputs.reader(path), []
    may_stay_sparse = len(members) == 1 or format != "npz"  # a .npz has one sparse matrix at most, without a name
    copied = [session.inputs.member(path, name) for name in members if name not in skipped]
    # A model's step counts and token ids are not weights.
    floats_only = session.dtype and kind(session.dtype) == "f" and any(kind(it.tensor.dtype) == "f" for it in copied)
    for found in copied:
        name = found.name
        output = session.outputs[name] = target._replace(name=_under(target, name)).with_format(format)
        session.results.add_output(output, collection)
        session.opened.append(Opened(reader.label(name), None, found, value := from_tensor(found.tensor)))
        value = value if floats_only and kind(value.dtype) != "f" else session.as_asked(value)
        session.results.add(MAIN, output, value, may_stay_sparse or not (name.strip("/") or target.name))
        left_out += _describe(session, reader, name, output, output.name) if name else []
    # How the names that the address covers begin.
    start = session.inputs.group(address) if session.inputs.is_container(address) else f"{next(iter(members))}/"
    for group in reader.groups():
        if not group or start.startswith(f"{group}/") or group.startswith(start):
            left_out += _describe(session, reader, group, target, _under(target, group))
    if skipped:
        session.warn(f"left out what is not a numeric tensor: {listing(skipped)}")
    if aliases := [name for name in reader.aliases() if name.startswith(start) and name not in members]:
        session.warn(f"left out links to what has another name: {listing(aliases)}")
    return left_out


def _under(target: Output, name: str) -> str:
    """A member's name in the output. Bytes that are not UTF-8, which few formats allow, are spelt out."""
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"{target.name}/{name.lstrip('/')}".strip("/")


def _describe(session: Session, reader: Reader, name: str, output: Output, new_name: str) -> list[str]:
    return session.results.describe(output, new_name, reader.attributes(name))


def _report_left_out(session: Session, names: list[str]) -> None:
    if names:
        session.warn(f"left out attributes that the output cannot carry: {listing(dict.fromkeys(names))}")
