"""What is shown while a command runs, and when it is over."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorcli.api.settings import Onlooker, Outcome, Report, Request, Settings
from tensorcli.cli.messages import complain, exact_text, print_json, printable
from tensorcli.cli.render.progress import Progress
from tensorcli.core.passes import Run

if TYPE_CHECKING:
    from tensorcli.cli.render.rows import RowPrinter

# The function that shows each kind of report to people. Only the one that is needed is imported.
RENDERERS = {
    "summary": "summary.show",
    "batch": "summary.show_batch",
    "plan": "plan.show",
    "info": "info.show",
    "show": "show.show",
    "diff": "diff.show",
    "check": "check.show",
}


def render(outcome: Outcome, settings: Settings) -> None:
    if outcome.kind in ("summary", ""):
        for corners in outcome.exhibits:
            from tensorcli.cli.render.preview import show_corners

            show_corners(corners)
    if outcome.kind and settings.as_json:
        print_json(outcome.report)
    elif outcome.kind:
        module, _, name = f"{__package__}.{RENDERERS[outcome.kind]}".rpartition(".")
        getattr(import_module(module), name)(outcome, settings.quiet)
    sys.stdout.flush()
    for level, messages in (("error", outcome.errors), ("warning", outcome.warnings)):
        for message in messages:
            complain(level, message)


class Terminal(Onlooker):
    def __init__(self, request: Request, settings: Settings) -> None:
        self._progress = Progress(request.command, shown=not settings.quiet)
        self._as_json, self._prints_values = settings.as_json, not request.outputs
        self._form, self._rows = settings.to, list["RowPrinter"]()

    def print_rows(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        from tensorcli.cli.render.rows import RowPrinter

        if sys.stdout.isatty() and self._form:
            self.pause()
        self._rows = self._rows or [RowPrinter(header, self._form)]
        self._rows[0].print(rows)

    def finish(self) -> None:
        """The command has come to its end, and not failed as a whole."""
        self.close()
        for rows in self._rows:
            rows.finish()

    def watching(self, run: Run) -> Run:
        return partial(self._progress.run, run)

    def pause(self) -> None:
        self._progress.close()

    close = pause

    def width(self) -> int:
        from tensorcli.cli.render.preview import room_for_corners
        from tensorcli.cli.render.screen import terminal

        return room_for_corners(terminal())

    def canvas(self, title: str, for_file: bool) -> Any:
        if for_file:
            from tensorcli.cli.render.pictures import Picture

            return Picture(printable(title))
        from tensorcli.cli.render.charts import Canvas
        from tensorcli.cli.render.screen import terminal

        return Canvas(terminal())

    def file_ran(self, report: Report) -> None:
        failures = [("error", report["error"])] if "error" in report else []
        for level, message in [*failures, *(("warning", warning) for warning in report.get("warnings", ()))]:
            self.pause()
            name = report["input"].partition(":")[0]
            complain(level, message if message.startswith(name) else f"{report['input']}: {message}")

    def file_done(self, report: Report) -> None:
        if self._as_json or (self._prints_values and "value" in report):
            if sys.stdout.isatty():
                self.pause()
            if self._as_json:
                print_json(report)
            else:
                print(printable(report["input"]), exact_text(report["value"]), sep="\t")
