"""The one loop over the tensors of a container, for `info`, `check`, `diff` and `convert --all`."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from tensorcli.api.choosing import is_chosen, require_match
from tensorcli.api.session import Session
from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.errors import Error, UnknownName, about, stems_from
from tensorcli.core.tensor import Tensor
from tensorcli.execute.computation import Unexplained
from tensorcli.formats.patterns import expanded, is_pattern
from tensorcli.ir.value import Value, from_tensor


class Listed(NamedTuple):
    """A member that an address covers. Only its header has been read."""

    path: str
    name: str
    address: str  # what to call it
    header: Tensor | Error
    is_sliced: bool = False

    @property
    def may_be_passed_over(self) -> bool:
        return isinstance(self.header, NotNumeric)


def members_at(session: Session, address: str, must_match: bool = True) -> list[Listed]:
    """Those that `--only` and `--skip` leave."""
    path, headers = session.inputs.select(address)
    if (settings := session.settings).only or settings.skip:
        group = session.inputs.group(address)
        with about(address):
            require_match("--only", settings.only * must_match, [*headers], group)
        headers = {name: header for name, header in headers.items() if is_chosen(settings, name, group)}
    label, is_sliced = session.inputs.reader(path).label, session.inputs.is_sliced(address)
    return [Listed(path, name, address if is_sliced else label(name), it, is_sliced) for name, it in headers.items()]


def spelt_out(addresses: Iterable[str]) -> list[str]:
    """With its matches in the place of each pattern. No shell can do that for a bucket."""
    return [path + rest for it in addresses for path, rest in (expanded(it) if is_pattern(it) else [(it, "")])]


def value_of(session: Session, member: Listed) -> Value:
    if member.is_sliced:
        return session.open(member.address)
    return from_tensor(session.inputs.tensor(member.path, member.name))


def attempts[Item, Result](
    items: Iterable[Item], work: Callable[[Item], Result]
) -> Iterator[tuple[Item, Result | Error]]:
    """One that fails does not keep the others from their turn, unless it would be the same for them all."""
    for item in items:
        try:
            yield item, work(item)
        except Unexplained:
            continue
        except Error as error:
            if stems_from(error, UnknownName):
                raise
            yield item, error


def key_of(name: str, group: str, names: Container[str]) -> str:
    """What a member is paired by: its name within the address.

    Only some formats start a name with a slash. A sparse matrix may have no name, and its copy the usual one.
    """
    bare = (own := name[len(group) :]).lstrip("/") or "data"
    return own if bare in names and bare != own and not group else bare
