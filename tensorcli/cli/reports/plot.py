"""`plot`: reduce the tensor to what can be seen, and hand that to the terminal or to matplotlib."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tensorcli.cli.messages import printable
from tensorcli.cli.reports import charts
from tensorcli.cli.reports.show import heading
from tensorcli.cli.screen import Screen, terminal
from tensorcli.cli.session import Session
from tensorcli.core.errors import Error, Named
from tensorcli.expr.missing import with_nan
from tensorcli.expr.shaping import reshape, squeeze
from tensorcli.formats.address import refuse_url
from tensorcli.formats.destinations import Output, WriteOptions
from tensorcli.formats.outputs import whole_file
from tensorcli.ops.overview import overview
from tensorcli.ops.statistics import statistics

if TYPE_CHECKING:
    from tensorcli.cli.reports.pictures import Picture


def report(
    session: Session, addresses: Sequence[str], expression: str | None, hist: bool, picture: str | None, force: bool
) -> None:
    if session.settings.as_json:
        raise Error("plot has no JSON form; info --stats --json gives a histogram")
    if picture is None:
        _draw(session, addresses, expression, hist, to_terminal=True)
        return
    refuse_url(picture)
    if not picture.lower().endswith(".png"):
        raise Named(f"{picture}: plot writes only .png files")
    if not find_spec("matplotlib"):
        raise Error("drawing to a file needs matplotlib; install it, or tensorcli's plot extra")
    with whole_file(Output(picture, "", None), session.workspace, WriteOptions(force)) as write:
        write(_draw(session, addresses, expression, hist, to_terminal=False))


def _draw(session: Session, addresses: Sequence[str], expression: str | None, hist: bool, to_terminal: bool) -> bytes:
    value, title = session.subject(addresses, expression), expression or addresses[0]
    plane = squeeze(with_nan(value))
    with session.about_subject():
        if value.dtype.kind == "c" or not value.node.size:
            raise Error("is complex; plot a part of it, as in -e 'abs(x)'" if value.node.size else "is empty")
        if len(plane.shape) > 2 and not hist:
            advice = "slice it to two axes, reduce it as in -e 'max(x, axis=0)', or use --hist"
            raise Error(f"has shape {value.shape}; {advice}")
    canvas: charts.Canvas | Picture
    if to_terminal:
        canvas = charts.Canvas(terminal())
    else:
        from tensorcli.cli.reports import pictures

        canvas = pictures.Picture(printable(title))
    if hist:
        figures = statistics(session.planner, value, canvas.bins)
        if not figures.histogram:
            raise Error(f"{title} has no finite value to count")
        draw = partial(canvas.histogram, figures.histogram, figures.nan + figures.inf + figures.missing)
    elif len(plane.shape) == 2:
        cells = overview(session.planner, plane.checked(), canvas.map_cells(plane.shape))
        draw = partial(canvas.heat_map, cells, plane.shape)
    else:
        cells = overview(session.planner, reshape(plane, 1, -1).checked(), (1, canvas.line_cells))
        draw = partial(canvas.line, cells, plane.node.size)
    session.finish_reading()
    if to_terminal and not session.settings.quiet:
        Screen().print(heading(title, value))
    return draw() or b""
