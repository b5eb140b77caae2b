"""`concat`."""

from collections.abc import Sequence

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN
from tensorcli.ir.value import Value
from tensorcli.ops.concat import join_named


def concat(session: Session, addresses: Sequence[str], axis: int | str, stack: bool) -> None:
    session.declare_outputs()
    named = [pair for address in addresses for pair in session.open_each(address)]
    typed, values = [address for address, _ in named], [value for _, value in named]

    def join(values: Sequence[Value], axis: int) -> Value:
        return join_named([*zip(typed, values, strict=True)], axis, stack)

    if isinstance(axis, str) or any(value.names for value in values):
        from tensorcli.ops.names.joining import joined

        session.write({MAIN: joined(join, values, axis, stack)}, sparse=[MAIN])
    else:
        session.write({MAIN: join(values, axis)}, sparse=[MAIN])
