"""`sort` and `unsort`."""

from collections.abc import Sequence

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN, exclusive
from tensorcli.core.errors import about
from tensorcli.ir.value import Value
from tensorcli.ops.sort.lanes import sorted_lanes


def sort(
    session: Session,
    addresses: Sequence[str],
    expression: str | None,
    axis: int | str | None,
    flat: bool,
    descending: bool,
    top: int | None,
    bottom: int | None,
) -> None:
    exclusive(axis=axis, flat=flat)
    exclusive(top=top, bottom=bottom)
    exclusive(descending=descending, bottom=bottom)
    axis, most, everything = (
        None if flat else -1 if axis is None else axis,
        bottom if top is None else top,
        session.settings.everything,
    )
    wanted = session.container_outputs() if everything else session.declare_outputs()
    roles = [role for role in (MAIN, "indices") if role in wanted]

    def results(x: Value) -> dict[str, Value]:
        place = session.axis(x, axis)
        found = sorted_lanes(x, place, descending or top is not None, MAIN in roles, "indices" in roles, most)
        names = x.names.without_labels(place % len(x.shape)) if x.names and place is not None else None
        return {
            role: it.named(names and names.keeping("units" * (role == MAIN)))
            for role, it in zip(roles, found, strict=True)
        }

    def can_take(x: Value, _: object) -> bool:
        if isinstance(axis, str):
            return bool(x.names and axis in x.names.axes)
        return axis is None or -len(x.shape) <= axis < len(x.shape)

    if everything:
        from tensorcli.api.programs import EachTensor

        each = EachTensor(session, addresses, expression, can_take)
        each.container.write(lambda member: results(each.subject(member)))
        session.run({})
        return
    x = session.subject(addresses, expression)
    with session.about_subject():
        sorted_x = results(x)
    session.write(sorted_x)


def unsort(session: Session, addresses: Sequence[str], indices: str, axis: int | str, size: int | None) -> None:
    from tensorcli.ops.unsort import unsort

    session.declare_outputs()
    values, order = session.subject(addresses), session.open(indices)
    with about(f"{addresses[0]} with {indices}"):
        session.write({MAIN: unsort(values, order, session.axis(values, axis), size)})
