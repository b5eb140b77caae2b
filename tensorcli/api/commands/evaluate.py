"""`eval`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN
from tensorcli.core.dtypes import kind
from tensorcli.ir.value import Value
from tensorcli.ops.elementwise.casts import astype

if TYPE_CHECKING:
    from tensorcli.api.containers import Member


def _variables(roles: Iterable[str]) -> list[str | None]:
    return [None if (name := role.partition("=")[0]) == MAIN else name for role in roles]


def evaluate(session: Session, program: str, addresses: Sequence[str]) -> None:
    if session.settings.everything:
        _evaluate_all(session, program, addresses)
        return
    roles, printed = session.declare_outputs(casts_any=True), list[str]()
    if session.settings.printed is not None:
        from tensorcli.api.printing import computed_rows, printed_names

        printed = printed_names(session.settings.printed)
    values = session.settle(session.interpret(program, addresses, [*_variables(roles), *printed]))
    results = dict(zip(roles, map(session.as_asked, values), strict=False))
    if printed:
        session.table = printed, computed_rows(session, dict(zip(printed, values[len(roles) :], strict=True)), results)
    session.write(results, sparse=roles)


def _evaluate_all(session: Session, program: str, addresses: Sequence[str]) -> None:
    from tensorcli.api.containers import naming
    from tensorcli.api.printing import computed_rows, printed_names
    from tensorcli.api.programs import EachTensor, is_float_if_any

    roles, printed = [*session.container_outputs()], printed_names(session.settings.printed)
    each, rows = EachTensor(session, addresses, program, is_float_if_any), list[Sequence[Any]]()

    def results(member: Member) -> dict[str, Value]:
        values = session.settle([*map(each.interpreted(member).variable, _variables(roles))])
        keeps_dtype = not session.dtype and kind(member.value.dtype) == "f"
        return {
            role: astype(value, member.value.dtype).named(value.names)
            if keeps_dtype and kind(value.dtype) == "f"
            else value
            for role, value in zip(roles, values, strict=True)
        }

    for member in each.container.members if printed else ():
        if member.stars is not None or not session.settings.apply:
            with naming(member):
                columns = dict(
                    zip(printed, session.settle([*map(each.interpreted(member).variable, printed)]), strict=True)
                )
                rows += (
                    (member.name.lstrip("/"), *row)
                    for row in computed_rows(session, columns, member.value if roles else ())
                )
    if printed:
        session.table = ["tensor", *printed], iter(rows)
    if roles:
        each.container.write(results)
    session.run({})
