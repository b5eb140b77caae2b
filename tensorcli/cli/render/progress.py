"""A progress bar for work that lasts over a second."""

import os
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

from tensorcli.core.passes import Pass, Run

PATIENCE_SECONDS = 1.0
REDRAW_SECONDS = 0.1


class Progress:
    """Shows how far each pass has come."""

    def __init__(self, title: str, shown: bool) -> None:
        self._title, self._passes = title, 0
        self._due = time.monotonic() + PATIENCE_SECONDS if shown and os.isatty(2) else float("inf")
        self._bar: Any = None

    def run[Result](self, run: Run, work: Pass[Result]) -> Generator[Result]:
        self._passes += work.task_count > 1
        title, is_new = f"{self._title}, pass {self._passes}" if self._passes > 1 else self._title, True
        with closing(run(work)) as results:
            for done, result in enumerate(results, 1):
                if time.monotonic() > self._due and work.task_count > 1:
                    self._draw(title, done, work.task_count, is_new)
                    self._due, is_new = time.monotonic() + REDRAW_SECONDS, False
                yield result

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _draw(self, title: str, done: int, total: int, is_new: bool) -> None:
        if not self._bar:
            from tensorcli.cli.render.screen import progress_bar

            self._bar, is_new = progress_bar(), True
        task = self._bar.task_ids[0]
        if is_new:
            self._bar.reset(task, total=total, completed=done, description=title)
        self._bar.update(task, completed=done, refresh=True)
