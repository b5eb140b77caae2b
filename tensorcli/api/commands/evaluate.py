"""`eval`."""

from collections.abc import Sequence

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN


def evaluate(session: Session, program: str, addresses: Sequence[str]) -> None:
    roles = session.declare_outputs(casts_any=True)
    names = [role.partition("=")[0] for role in roles]
    values = session.interpret(program, addresses, [None if name == MAIN else name for name in names])
    results = dict(zip(roles, map(session.as_asked, session.settle(values)), strict=True))
    session.write(results, sparse=roles)
