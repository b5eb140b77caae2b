"""`show` and `plot`: a heading, and then the corners or the chart."""

from tensorcli.api.settings import Outcome
from tensorcli.cli.render.preview import show_corners
from tensorcli.cli.render.screen import Screen, text
from tensorcli.core.errors import shape_text


def show(outcome: Outcome, quiet: bool) -> None:
    (title, exhibit), report = outcome.exhibits, outcome.report
    if not quiet:
        Screen().print(text(title, "bold cyan") + text(f"  {shape_text(report['shape'])}  {report['dtype']}"))
    if callable(exhibit):
        exhibit()
    else:
        show_corners(exhibit)
