"""Tell from a table's first lines how it is laid out."""

import re
from collections import Counter
from typing import NamedTuple

from tensorcli.core.errors import Error
from tensorcli.formats.text.cells import GROUPED, is_missing, is_number, is_word, normalised, split, without_comments

SAMPLE_LINES = 500
SAMPLE_CELLS = 20_000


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
    numeric = [cells for cells in rows.values() if not any(map(is_word, cells[1:])) and any(map(is_number, cells))]
    if not numeric:
        worded = [(line, cells) for line, cells in rows.items() if any(map(is_number, cells))]
        if not worded:
            raise Error("holds no numbers")
        raise _stray_word(*worded[-1 if len(worded) == 2 else len(worded) > 2], skip=1)
    width = Counter(map(len, numeric)).most_common(1)[0][0]
    labelled = width > 1 and 2 * sum(is_word(cells[0]) for cells in numeric) >= len(numeric) + (len(numeric) == 2)
    headings, labelled = _headings(rows, width, labelled, header)
    body = [cells for line, cells in rows.items() if line not in headings]
    last_heading = rows[headings[-1]] if headings else []
    if body and len(last_heading) == width - 1 > 0 and _quotes_only_first_cell(lines[list(rows)[len(headings)] - 1]):
        labelled = True  # R's write.table gives the labels no heading
    elif separator == "," and width == 2 and len(last_heading) == 1 and _could_be_decimals(lines[headings[-1] :]):
        if header is None:
            raise Error(
                f"line {headings[-1]} has one cell and the rows have two, so the commas may be decimal marks; "
                "use --header if they are, and --no-header if that line is a title"
            )
        if header:
            return Layout(";", ",", headings[-1], len(headings), False, 1, 0)
    trailing = 0
    while width - labelled > 1 and not any(
        "".join(cells[width - 1 : width]).strip() for cells in [last_heading, *body]
    ):
        width, trailing = width - 1, trailing + 1
    decimal_mark = _decimal_mark([cell for cells in body for cell in cells[labelled:]], separator)
    return Layout(separator, decimal_mark, headings[-1] if headings else 0, len(headings), labelled, width, trailing)


def _separator(lines: list[str]) -> str | None:
    """Judged by the later lines, as a title may hold anything."""
    lines = lines[:SAMPLE_LINES]
    later = [re.sub(r'"[^"]*"', "", line[:10_000]) for line in lines[len(lines) // 2 :]]
    if all("\t" not in line.strip() for line in later) and not any(line.startswith("\t") for line in lines[:1]):
        candidates = ";,"
    else:
        candidates = ";," if all(re.search("[;,]\t", line) for line in later) else "\t;,"
    return next((mark for mark in candidates if 2 * sum(mark in line for line in later) >= max(1, len(later))), None)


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


def _headings(rows: dict[int, list[str]], width: int, labelled: bool, header: bool | None) -> tuple[list[int], bool]:
    """The lines of titles and header rows, and whether there are labels. A line that may be damaged data is refused."""
    headings: list[int] = []
    has_header = False
    for line, cells in rows.items():
        full = len(cells) == width and (width == 1 or any(map(str.strip, cells[1:])))
        cornered = full and width > 1 and not cells[0].strip() and all(map(str.strip, cells[1:]))
        words = any(map(is_word, cells[labelled:]))
        if full and not has_header and (header or (header is None and cornered)):
            has_header, labelled = True, labelled or cornered
        elif not words and (full or not labelled or any(map(is_number, cells[1:]))):
            break
        elif full and header is False:
            raise _stray_word(line, cells, labelled)
        elif (_starts_like_a_number(cells[0]) and not full) or (full and _has_numbers(cells[labelled:])):
            raise _stray_word(line, cells, labelled, "; use --header if this line is a header row")
        else:
            has_header = has_header or full
        headings.append(line)
    return headings, labelled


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


def _could_be_decimals(lines: list[str]) -> bool:
    return all(re.fullmatch(r"(-?\d+(,\d+)?)?", line.strip()) for line in lines[:SAMPLE_LINES])


def _decimal_mark(cells: list[str], separator: str | None) -> str:
    """Beside semicolons a comma marks decimals. Elsewhere 1,234 may be a thousand, so another cell must show it."""
    commas = [normalised(cell) for cell in cells if "," in cell and is_number(cell) and not is_missing(cell)]
    if separator == ";":
        return "," if commas or not any("." in cell and is_number(cell) for cell in cells) else "."
    return "," if any(not GROUPED.fullmatch(cell) for cell in commas) else "."
