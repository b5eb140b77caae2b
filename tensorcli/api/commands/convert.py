"""`convert`: copy tensors, with the attributes that describe them."""

from collections.abc import Sequence

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN
from tensorcli.core.errors import UsageError, listing


def convert(session: Session, addresses: Sequence[str]) -> None:
    if len(addresses) > 1:
        raise UsageError(f"Got {len(addresses)} inputs, and convert takes one; name the output with -o.")
    if session.settings.everything:
        from tensorcli.api.containers import Container

        Container(session, addresses[0], lambda *_: True).write(None)
    else:
        _convert_one(session, addresses[0])
    session.run({})


def _convert_one(session: Session, address: str) -> None:
    session.declare_outputs()
    session.add(MAIN, session.subject([address]), may_stay_sparse=True)
    found, output = session.opened[0].input, session.outputs[MAIN]
    if found.name and (names := session.results.describe(output, output.name, found.reader.attributes(found.name))):
        session.warn(f"left out attributes that the output cannot carry: {listing(names)}")
