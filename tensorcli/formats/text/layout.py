"""How a table is laid out: which of its lines are rows, and which of its columns hold numbers."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Literal, NamedTuple

from tensorcli.formats.text import cells
from tensorcli.formats.text.cells import COMMENT_MARK, OVERFLOW, is_number, is_word, split

type BlankRows = Literal["skip", "missing"]


class Left(Enum):
    """Why a column is left out."""

    LABELS = "the file shows it to hold labels, whatever they look like"
    WORDS = "it holds words"
    EMPTY = "it is empty, unnamed and at an edge"


class Layout(NamedTuple):
    separator: str | None
    width: int  # cells to a row, with those left out
    left_out: Mapping[int, Left]
    decimal_mark: str = "."
    skipped: int = 0  # lines before the first row
    headings: int = 0  # how many of those are titles or header rows
    undecided: frozenset[int] = frozenset()  # columns that had only missing cells in the first rows
    blank_rows: BlankRows | None = None  # what a row of bare separators is; None if it could be either
    warnings: tuple[str, ...] = ()

    @property
    def columns(self) -> int:
        return self.width - len(self.left_out)

    def kept(self, row: list[str]) -> list[str]:
        return [cell for column, cell in enumerate(row) if column not in self.left_out] if self.left_out else row

    def is_row(self, line: str) -> bool:
        """Whether a line with a `#` in it is a row all the same."""
        row = split(line, self.separator)
        if self.separator and 0 in self.left_out and len(row) == self.width and re.match(r"#\w*\d", row[0]):
            return True  # labelled #2, whatever its cells hold
        kept = [cell for cell in self.kept(row) if not OVERFLOW.fullmatch(cell.strip())]
        has_number = len(kept) < self.columns or any(map(is_number, kept))
        return len(row) == self.width and has_number and not any(map(is_word, kept))

    def without_comments(self, text: str) -> str:
        if not re.search(COMMENT_MARK, text):
            return text
        lines = text.split("\n")
        return "\n".join(
            it if "#" not in it or self.is_row(it) else cells.without_comments(it, self.separator) for it in lines
        )
