"""Styled lines for a terminal. A file or a pipe gets plain ones, without the time that rich takes to import."""

import os
import sys
from collections.abc import Iterable, Sequence
from io import TextIOWrapper
from typing import TYPE_CHECKING, NamedTuple

from tensorcli.cli.messages import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text

UNLIMITED = 1 << 16
# With one of these set, rich may style what goes to a file.
OVERRIDES = {"FORCE_COLOR", "TTY_COMPATIBLE"}
FIRST_COMBINING = "\N{COMBINING GRAVE ACCENT}"  # every printable character before it fills one cell


class Span(NamedTuple):
    content: str
    style: str = ""


type Line = tuple[Span, ...]


def text(content: str, style: str = "") -> Line:
    return (Span(printable(content), style),) if content else ()


def plain(line: Line) -> str:
    return "".join(span.content for span in line)


def cells(line: Line) -> int:
    if max(content := plain(line), default="") < FIRST_COMBINING:
        return len(content)
    from rich.cells import cell_len

    return cell_len(content)


class Screen:
    def __init__(self, stderr: bool = False) -> None:
        self._file = sys.stderr if stderr else sys.stdout
        _escape_what_it_lacks(self._file)
        self._console = terminal(stderr) if self._file.isatty() or OVERRIDES & os.environ.keys() else None
        self.width = self._console.width if self._console else UNLIMITED
        self.ascii_only = not self._file.encoding.lower().startswith("utf")

    def print(self, line: Line = ()) -> None:
        """A sentence, which wraps between words."""
        if self._console:
            self._console.print(_styled(line))
        else:
            self.print_lines([line])

    def print_lines(self, lines: Iterable[Line]) -> None:
        if self._console:
            print_lines(self._console, [*map(_styled, lines)])
        else:
            self._file.write("".join(f"{plain(line)}\n" for line in lines))
            self._file.flush()

    def folded(self, line: Line, width: int) -> list[Line]:
        """A line of one style, cut to a width."""
        parts = _styled(line).wrap(self._console or terminal(), width, overflow="fold")
        return [text(part.plain.rstrip(), line[0].style) for part in parts]


def _styled(line: Line) -> Text:
    from rich.text import Text

    return Text.assemble(*line)


def _escape_what_it_lacks(file: object) -> None:
    if isinstance(file, TextIOWrapper):  # a name need not be in the terminal's character set
        file.reconfigure(errors="backslashreplace")


def terminal(stderr: bool = False) -> Console:
    """Markup and emoji codes are off, so names stay text. What goes to a file or a pipe is never wrapped."""
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    _escape_what_it_lacks(console.file)
    if not console.is_terminal:
        console.width = UNLIMITED
    return console


def print_lines(console: Console, lines: Sequence[Text]) -> None:
    """Lines that are laid out already. One that is too wide is left to the terminal to wrap."""
    if console.color_system is None:
        console.file.write("".join(f"{line.plain}\n" for line in lines))
    else:
        for line in lines:
            console.print(line, soft_wrap=True)


def progress_bar() -> Progress:
    from rich.progress import Progress

    bar = Progress(
        console=terminal(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    )
    bar.add_task("")
    bar.start()
    return bar
