"""Tell from a table's first lines how it is laid out."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from tensorcli.core.errors import Error
from tensorcli.formats.text.cells import GROUPED, is_number, is_word, normalised, split, without_comments

SAMPLE_LINES = 500
SAMPLE_CELLS = 20_000
HEADER_HINT = "; use --header if this line is a header row"


class Layout(NamedTuple):
    separator: str | None
    decimal_mark: str
    skipped: int  # lines before the first row of numbers, blank ones and comments included
    headings: int  # how many of those are titles or header rows
    labelled: bool  # whether the first column holds labels
    width: int  # cells to a row, with any label
    trailing: int  # empty cells after those, on every row

    @property
    def columns(self) -> int:
        return self.width - self.labelled


def detect(text: str, header: bool | None) -> Layout:
    lines = text.split("\n", 20 * SAMPLE_LINES)[: 20 * SAMPLE_LINES]
    separator = _separator([line for line in without_comments("\n".join(lines), ",;\t").split("\n") if line.strip()])
    rows = _rows(lines, separator)
    width, labelled = _columns(rows)
    if separator == "," and width == 2 and header is not False and (line := _heading_over_decimals(rows, lines)):
        if not header:
            raise Error(
                f"line {line} has one cell and the rows have two, so the commas may be decimal marks; "
                "use --header if they are, and --no-header if that line is a title"
            )
        return Layout(";", ",", line, list(rows).index(line) + 1, False, 1, 0)
    headings, labelled = _headings(rows, width, labelled, header)
    body = {line: cells for line, cells in rows.items() if line not in headings}
    if header is None and not headings and _counts_columns(*rows.values()):
        raise Error(f"line {min(rows)} may number the columns, as pandas does; use --header or --no-header")
    skipped = headings[-1] if headings else 0
    names = rows.get(skipped, [])
    if body and len(names) == width - 1 > 0 and _quotes_only_first_cell(lines[min(body) - 1]):
        labelled = True  # R's write.table gives the labels no heading
    trailing = 0
    while width - labelled > 1 and _is_empty_column([names, *body.values()], width - 1):
        width, trailing = width - 1, trailing + 1
    decimal_mark = _decimal_mark([cell for cells in body.values() for cell in cells[labelled:]], separator)
    return Layout(separator, decimal_mark, skipped, len(headings), labelled, width, trailing)


def _separator(lines: list[str]) -> str | None:
    """Judged by the later lines, as a title may hold anything."""
    lines = lines[:SAMPLE_LINES]
    later = [re.sub(r'"[^"]*"', "", line[:10_000]) for line in lines[len(lines) // 2 :]]
    tabs_inside = any("\t" in line.strip() for line in later) or any(line.startswith("\t") for line in lines[:1])
    tabs_pad = not tabs_inside or all(re.search("[;,]\t", line) for line in later)
    for mark in ";,\t" if tabs_pad else "\t;,":
        if 2 * sum(mark in line for line in later) >= max(1, len(later)):
            return None if mark == "\t" and any(map(_has_spaced_numbers, later)) else mark
    return None


def _has_spaced_numbers(line: str) -> bool:
    """Whether spaces separate some of a line's numbers, and so its tabs are only more white space."""
    cells = [cell.split() for cell in line.split("\t") if " " in cell and not is_number(cell)]
    return any(len(parts) > 1 and all(map(is_number, parts)) for parts in cells)


def _rows(lines: list[str], separator: str | None) -> dict[int, list[str]]:
    """The first rows that are not blank, by line number."""
    rows, count = {}, 0
    for number, line in enumerate(lines, 1):
        cells = split(without_comments(line, separator), separator)
        if any(map(str.strip, cells)):
            rows[number], count = cells, count + len(cells)
        if len(rows) >= SAMPLE_LINES or (count > SAMPLE_CELLS and len(rows) >= 6):
            break
    return rows


def _columns(rows: dict[int, list[str]]) -> tuple[int, bool]:
    """How many cells most rows of numbers have, and whether the first is a label."""
    numeric = [cells for cells in rows.values() if not any(map(is_word, cells[1:])) and any(map(is_number, cells))]
    if not numeric:
        raise _no_table(rows)
    width = Counter(map(len, numeric)).most_common(1)[0][0]
    words = sum(is_word(cells[0]) for cells in numeric)
    has_labels = 2 * words >= len(numeric) + (len(numeric) == 2)  # one word in two rows is a stray one
    return width, width > 1 and has_labels


def _no_table(rows: dict[int, list[str]]) -> Error:
    if worded := [(line, cells) for line, cells in rows.items() if any(map(is_number, cells))]:
        return _stray_word(*worded[:2][-1], skip=1)  # the first may be a header row
    if rows and any(map(is_word, last := rows[max(rows)])):
        return Error(f"holds no numbers; {_stray_word(max(rows), last, skip=0)}")
    return Error("holds no numbers")


def _headings(rows: dict[int, list[str]], width: int, labelled: bool, header: bool | None) -> tuple[list[int], bool]:
    """The lines of titles and header rows, and whether there are labels. A line that may be damaged data is refused."""
    headings: list[int] = []
    has_header = False
    # A table that starts in the second column has an empty first cell on every row, and not only on a header row.
    indented = header is None and width > 1 and _is_empty_column(rows.values(), 0)
    labelled = labelled or indented
    for line, cells in rows.items():
        full = len(cells) == width and (width == 1 or any(map(str.strip, cells[1:])))
        cornered = full and width > 1 and not indented and not cells[0].strip() and all(map(str.strip, cells[1:]))
        words = any(map(is_word, cells[labelled:]))
        if full and not has_header and (header or (header is None and cornered)):
            has_header, labelled = True, labelled or cornered
        elif has_header and set("".join(cells)) - {" "} == {"-"}:
            if any(0 < cell.count("-") < 3 for cell in cells):  # longer ones underline the header
                raise Error(f"line {line}: its dashes may be units or missing cells; delete the line, or write NA")
        elif not words and (full or not labelled or any(map(is_number, cells[1:]))):
            break
        elif full and header is False:
            raise _stray_word(line, cells, labelled)
        elif _has_numbers(cells[labelled:]) if full else _starts_like_a_number(cells[0]):
            raise _stray_word(line, cells, labelled, "" if has_header else HEADER_HINT)
        else:
            has_header = has_header or full
        headings.append(line)
    # In a single column, only its place tells a heading from a number with a word beside it.
    if width == 1 and has_header and not header and len(headings) > 1:
        cells = rows[headings[-1]]
        if any(map(is_number, " ".join(cells).split())):
            raise _stray_word(headings[-1], [" ".join(cells)], 0, HEADER_HINT)
    return headings, labelled


def _counts_columns(first: list[str], *others: list[str]) -> bool:
    """Whether the first row is 0, 1, 2 and so on, above rows in which every number is written as a float."""
    numbers = [cell for cells in others for cell in cells if any(map(str.isdigit, cell))]
    counts = len(first) > 1 and first == [*map(str, range(len(first)))]
    return counts and bool(numbers) and not any(cell.strip(" +-").isdigit() for cell in numbers)


def _is_empty_column(rows: Iterable[list[str]], column: int) -> bool:
    return not any(cells[column].strip() for cells in rows if column < len(cells))


def _has_numbers(cells: list[str]) -> bool:
    return any(map(is_number, cells)) or all(map(_starts_like_a_number, cells))


def _starts_like_a_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+.]?\d\S*", cell.strip())) and not re.match(r"\d{4}-\d\d", cell.strip())


def _stray_word(line: int, cells: list[str], skip: int, fix: str = "") -> Error:
    words = [column for column, cell in enumerate(cells) if is_word(cell)]
    column = next((column for column in words if column >= skip), words[0] if words else 0)
    return Error(f"line {line}, column {column + 1}: {cells[column].strip()[:40]!r} is not a number{fix}")


def _quotes_only_first_cell(line: str) -> bool:
    return line.startswith('"') and line.count('"') == 2


def _heading_over_decimals(rows: dict[int, list[str]], lines: list[str]) -> int | None:
    """The line of a lone heading, if the rows below it could all be single numbers with decimal commas."""
    headings = list(takewhile(lambda line: any(map(is_word, rows[line])), rows))
    below = (lines[line - 1].strip() for line in list(rows)[len(headings) :])
    could_be = all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in below)
    return headings[-1] if could_be and headings and len(rows[headings[-1]]) == 1 else None


def _decimal_mark(cells: list[str], separator: str | None) -> str:
    """A comma beside semicolons, and a point elsewhere. The other may mark thousands, unless some cell shows not."""
    usual, other = (",", ".") if separator == ";" else (".", ",")
    numbers = [normalised(cell) for cell in cells if is_number(cell)]
    if usual == "," and any("," in number for number in numbers):
        return usual
    return other if any(other in number and not GROUPED.fullmatch(number) for number in numbers) else usual
