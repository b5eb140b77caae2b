"""A program, or a command's `-e`, on each tensor of a container."""

from collections.abc import Callable, Sequence

from tensorcli.api.containers import FIELD, Companion, Container, Member
from tensorcli.api.session import Session
from tensorcli.core.dtypes import kind
from tensorcli.core.errors import UsageError
from tensorcli.expr.interpreter import Interpreter, read_program
from tensorcli.formats.address import split_label
from tensorcli.ir.value import Value


class EachTensor:
    def __init__(
        self,
        session: Session,
        addresses: Sequence[str],
        text: str | None,
        can_take: Callable[[Value, Sequence[Value]], bool],
    ) -> None:
        if not addresses or (text is None and len(addresses) > 1):
            raise UsageError("--all needs a container as its first input, and without -e no other.")
        for address in addresses[1:]:
            if FIELD.search(address) and not split_label(address)[0]:
                raise UsageError(f"{address} changes from tensor to tensor, so it needs a name, as in y={address}.")
        self._session, self._program = session, text and read_program(text)
        self.container = Container(session, addresses[0], can_take)
        self._companions = [Companion(session, address) for address in addresses[1:]]
        self._names = session.names_of(addresses)

    def interpreted(self, member: Member) -> Interpreter:
        assert self._program
        values = [member.value, *(companion.of(member) for companion in self._companions)]
        return self._session.interpreter(self._program, self._names, values, member.address)

    def subject(self, member: Member) -> Value:
        return self._session.settle(self.interpreted(member).result) if self._program else member.value


def is_float_if_any(value: Value, floats: Sequence[Value]) -> bool:
    return not floats or kind(value.dtype) == "f"
