"""`concat`."""

from collections.abc import Sequence

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN
from tensorcli.ops.concat import join_named


def concat(session: Session, addresses: Sequence[str], axis: int, stack: bool) -> None:
    session.declare_outputs()
    named = [pair for address in addresses for pair in session.open_each(address)]
    session.write({MAIN: join_named(named, axis, stack)}, sparse=[MAIN])
