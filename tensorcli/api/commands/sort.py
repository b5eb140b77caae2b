"""`sort` and `unsort`."""

from collections.abc import Sequence

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN, exclusive
from tensorcli.core.errors import about
from tensorcli.ops.sort.lanes import sorted_lanes


def sort(
    session: Session,
    addresses: Sequence[str],
    expression: str | None,
    axis: int | None,
    flat: bool,
    descending: bool,
    top: int | None,
    bottom: int | None,
) -> None:
    exclusive(axis=axis, flat=flat)
    exclusive(top=top, bottom=bottom)
    exclusive(descending=descending, bottom=bottom)
    session.declare_outputs()
    roles = [*filter(session.wants, (MAIN, "indices"))]
    x, axis = session.subject(addresses, expression), None if flat else -1 if axis is None else axis
    with session.about_subject():
        most = bottom if top is None else top
        results = sorted_lanes(x, axis, descending or top is not None, MAIN in roles, "indices" in roles, most)
    session.write(dict(zip(roles, results, strict=True)))


def unsort(session: Session, addresses: Sequence[str], indices: str, axis: int, size: int | None) -> None:
    from tensorcli.ops.unsort import unsort

    session.declare_outputs()
    values, order = session.subject(addresses), session.open(indices)
    with about(f"{addresses[0]} with {indices}"):
        session.write({MAIN: unsort(values, order, axis, size)})
