"""`plot`: reduce the tensor to what can be seen, and hand that to the caller's canvas."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome
from tensorcli.core.errors import Error, Located
from tensorcli.formats.destinations import Output, WriteOptions
from tensorcli.formats.outputs import whole_file
from tensorcli.ir.value import Value
from tensorcli.ops import shaping
from tensorcli.ops.elementwise.missing import with_nan
from tensorcli.ops.overview import Ruler, Shrink
from tensorcli.ops.shaping import squeeze
from tensorcli.ops.statistics import statistics


def plot(
    session: Session, addresses: Sequence[str], expression: str | None, hist: bool, picture: str | None, force: bool
) -> Outcome:
    if session.settings.as_json and not session.settings.explain:
        raise Error("plot has no JSON form; info --stats --json gives a histogram")
    if picture is None or session.settings.explain:
        return _drawing(session, addresses, expression, hist, for_file=False)
    if not picture.lower().endswith(".png"):
        raise Located(f"{picture}: plot writes only .png files")
    if not find_spec("matplotlib"):
        raise Error("drawing to a file needs matplotlib; install it, or tensorcli's plot extra")
    with whole_file(Output(picture, "", None), session.workspace, WriteOptions(force)) as write:
        _, draw = _drawing(session, addresses, expression, hist, for_file=True).exhibits
        session.inputs.verify()
        write(draw())
    return Outcome("", {})


def _drawing(session: Session, addresses: Sequence[str], expression: str | None, hist: bool, for_file: bool) -> Outcome:
    value, title = session.subject(addresses, expression), expression or addresses[0]
    plane = squeeze(with_nan(value))
    with session.about_subject():
        if value.dtype.kind == "c" or not value.node.size:
            raise Error("is complex; plot a part of it, as in -e 'abs(x)'" if value.node.size else "is empty")
        if len(plane.shape) > 2 and not hist:
            advice = "slice it to two axes, reduce it as in -e 'max(x, axis=0)', or use --hist"
            raise Error(f"has shape {value.shape}; {advice}")
    canvas = session.onlooker.canvas(title, for_file)
    if hist:
        figures = session.settle(statistics(value, canvas.bins, session.budget))
        if not figures.histogram:
            raise Error(f"{title} has no finite value to count")
        draw = partial(canvas.histogram, figures.histogram, figures.nan + figures.inf + figures.missing)
    elif len(plane.shape) == 2:
        cells = session.settle(Shrink(plane.checked(), canvas.map_cells(plane.shape)))
        draw = partial(canvas.heat_map, cells, *_rulers(value, ["row", "column"]))
    else:
        cells = session.settle(Shrink(shaping.reshape(plane, 1, -1).checked(), (1, canvas.line_cells)))
        draw = partial(canvas.line, cells, *_rulers(value, ["index"]))
    return Outcome("show", {"shape": value.shape, "dtype": value.dtype.name}, exhibits=(title, draw))


def _rulers(value: Value, defaults: Sequence[str]) -> list[Ruler]:
    """For the axes that are drawn."""
    axes, names = [axis for axis, length in enumerate(value.shape) if length != 1], value.names
    rulers = [
        Ruler((names and names.axes[axis]) or default, value.shape[axis], names.labels(axis) if names else None)
        for axis, default in zip(axes, defaults, strict=False)
    ]
    for ruler in rulers:
        if ruler.labels:
            ruler.labels.load()
    return rulers or [Ruler(defaults[0], 1)]
