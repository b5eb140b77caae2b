"""A text file's lines, in pieces of a bounded size: from the front, and from the back."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorcli.core.errors import Error
from tensorcli.core.files import Cursor, Readable
from tensorcli.formats.text.cells import split

PIECE_CHARACTERS = 1 << 20
# A line that runs on for longer than this after the end of a piece is cut into parts.
LONG_LINE = 1 << 20
# How many lines a piece may take in addition, to end outside a quoted cell.
MOST_QUOTED_LINES = 100
SHOWN_BYTES = 4096


class Piece(NamedTuple):
    """Whole lines or, if there is a `column` for it to start at, some whole cells of one long line."""

    line: int  # the number of the first, from 1
    text: str
    column: int | None = None
    ends_line: bool = True


def as_text(file: Readable, size: int) -> io.TextIOWrapper:
    """The first `size` bytes. Only numbers count, so a stray byte in a title does no harm."""
    return io.TextIOWrapper(io.BufferedReader(Cursor(file, size), 1 << 16), "utf-8-sig", "replace")


def pieces(text: io.TextIOWrapper, skipped: int, separator: str | None) -> Iterator[Piece]:
    for _ in range(skipped):
        while (rest := text.readline(LONG_LINE)) and rest[-1] != "\n":
            pass
    line = skipped + 1
    while piece := text.read(PIECE_CHARACTERS):
        rest = "" if piece[-1] == "\n" else text.readline(LONG_LINE)
        piece += rest
        if len(rest) < LONG_LINE or rest[-1] == "\n":
            quotes = piece.count('"') if '"' in piece else 0
            for _ in range(MOST_QUOTED_LINES * (quotes % 2)):
                piece += (rest := text.readline())
                if rest.count('"') % 2:
                    break
            yield Piece(line, piece)
            line += piece.count("\n")
            continue
        before, newline, start = piece.rpartition("\n")
        if newline:
            yield Piece(line, before)
            line += before.count("\n") + 1
        yield from parts_of_line(text, line, start, separator)
        line += 1


def parts_of_line(text: io.TextIOWrapper, line: int, held: str, separator: str | None) -> Iterator[Piece]:
    """The line that begins with `held`."""
    column = 0
    while held[-1:] != "\n" and (more := text.readline(LONG_LINE)):
        cut = _last_separator(held, separator)
        if cut > 0:
            yield Piece(line, held[:cut], column, ends_line=False)
            column, held = column + count_cells(held[:cut], separator), held[cut + 1 :]
        elif len(held) > 4 * LONG_LINE:
            raise Error(f"line {line}, column {column + 1}: this cell has millions of characters")
        held += more
    yield Piece(line, held.removesuffix("\n"), column)


def _last_separator(text: str, separator: str | None) -> int:
    stop = len(text)
    while (cut := max(text.rfind(mark, 0, stop) for mark in separator or " \t")) > 0 and text.count('"', 0, cut) % 2:
        stop = text.rfind('"', 0, cut)
    return cut


def count_cells(text: str, separator: str | None) -> int:
    return text.count(separator) + 1 if separator and '"' not in text else len(split(text, separator))


def backward(file: Readable) -> Iterator[tuple[int, str]]:
    """Each line that is not empty, the last first: its offset and its beginning."""
    stop = file.size  # of the line in hand
    for block_stop in range(file.size, 0, -(1 << 16)):
        origin = max(0, block_stop - (1 << 16))
        ends = [origin + mark.start() for mark in re.finditer(rb"[\r\n]", file.read(origin, block_stop - origin))]
        for end in reversed([-1] * (not origin) + ends):
            if stop > end + 1:
                yield end + 1, file.peek(end + 1, min(SHOWN_BYTES, stop - end - 1)).decode(errors="replace")
            stop = end
