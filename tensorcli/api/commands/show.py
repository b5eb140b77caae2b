"""`show`."""

from collections.abc import Sequence

from tensorcli.api.corners import Corners
from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome
from tensorcli.ops.elementwise.missing import with_nan


def show(session: Session, addresses: Sequence[str], expression: str | None) -> Outcome:
    value = session.subject(addresses, expression)
    shown = with_nan(value)
    corners = Corners(shown.shape, shown.dtype, session.onlooker.width(), value.names)
    corners.read(session.settle, shown.checked())
    pages = [{"index": page, "values": [list(row) for row in values]} for page, values in corners.pages().items()]
    report = {"command": "show", "shape": value.shape, "dtype": value.dtype.name, "indices": corners.indices()}
    if value.names:
        report |= {"axes": corners.axes, "labels": [[*own.values()] for own in corners.labels[-2:]]}
    return Outcome("show", report | {"pages": pages}, exhibits=(expression or addresses[0], corners))
