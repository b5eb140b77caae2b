"""What a caller asks for, and how. The command line reads this before it imports NumPy."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tensorcli.core.errors import UsageError
from tensorcli.formats.registry import WRITERS
from tensorcli.formats.urls import concealed as concealed

if TYPE_CHECKING:
    from tensorcli.core.passes import Run
    from tensorcli.formats.base import ReadOptions

MAIN = "output"  # the role of a command's main result
OUTPUT_FORMATS = tuple(WRITERS)

type Report = dict[str, Any]


class Settings(NamedTuple):
    """The shared options."""

    quiet: bool = False
    as_json: bool = False
    explain: bool = False
    threads: int | None = None
    memory: int | None = None
    scratch: str | None = None
    device: str = "auto"
    scheduler: str | None = None
    raw: bool = False
    header: bool | None = None
    blank_rows: Literal["skip", "missing"] | None = None
    to: str | None = None
    dtype: str | None = None
    compress: bool = False
    chunks: str | None = None
    codec: str | None = None
    force: bool = False
    in_place: bool = False
    each: bool = False
    skip_existing: bool = False
    layout: str | None = None
    offset: int = 0
    ignore_labels: bool = False
    labels: bool = False
    shard_size: int | None = None
    # For the commands that go through a container.
    everything: bool = False
    merge: bool = False
    replace: bool = False
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    apply: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    printed: str | None = None

    @property
    def reading(self) -> ReadOptions:
        from tensorcli.formats.base import ReadOptions

        return ReadOptions(self.raw, self.header, self.blank_rows, self.layout, self.offset, self.ignore_labels)


class Request(NamedTuple):
    """A command as it was typed: its own arguments, and the address for each role of output."""

    command: str
    arguments: dict[str, Any]
    outputs: dict[str, str]


class Outcome(NamedTuple):
    """What a command leaves for its caller to show."""

    kind: str  # of the report: "summary", "batch", "plan", a command's name, or nothing if it is not to be shown
    report: Report
    status: int = 0
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    exhibits: tuple[Any, ...] = ()  # what has no JSON form: the corners of tensors, or a chart


class Onlooker:
    """Whoever waits for a command. This one shows nothing."""

    def watching(self, run: Run) -> Run:
        """A chance to follow each pass."""
        return run

    def pause(self) -> None:
        """The passes are over for now."""

    def width(self) -> int:
        """In characters, of the room for a tensor's corners."""
        return 120

    def canvas(self, title: str, for_file: bool) -> Any:
        """Something for `plot` to draw on."""
        raise NotImplementedError

    def print_rows(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Some more rows of the table of `--print`. A cell is a name, a number, or None if it is missing."""

    def file_ran(self, report: Report) -> None:
        """One file of a batch has had its turn."""

    def file_done(self, report: Report) -> None:
        """And its outputs, if it has any, are in place."""


def parse_size(size: object) -> int:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([KMGT])i?)?B?", str(size).strip(), re.IGNORECASE)
    if not found or not (nbytes := int(float(found[1]) * 1024 ** " KMGT".index((found[2] or " ").upper()))):
        raise UsageError(f"{size!r} is not a size such as 512M or 2G")
    return nbytes


def exclusive(**given: object) -> None:
    """Refuse options that contradict each other."""
    named = [f"--{name.replace('_', '-')}" for name, value in given.items() if value is not None and value is not False]
    if len(named) > 1:
        raise UsageError(f"{named[0]} and {named[1]} do not go together.")
