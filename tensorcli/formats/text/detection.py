"""Tell from a table's first lines how it is laid out. Where two readings are likely, neither is chosen."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from tensorcli.core.errors import Error
from tensorcli.formats.text.cells import (
    GROUPED,
    NO_READING,
    QUANTITY,
    is_missing,
    is_number,
    is_word,
    normalised,
    split,
    without_comments,
)
from tensorcli.formats.text.layout import BlankRows, Layout, Left
from tensorcli.formats.text.sample import SAMPLE_ROWS, Sample

SAMPLE_CELLS = 20_000
HEADER_HINT = "; use --header if this line is a header row"

type Rows = dict[int, list[str]]  # by line number


def detect(sample: Sample, header: bool | None, blank_rows: BlankRows | None) -> Layout:
    rows, layout = _rows_and_columns(sample)
    if sample.separator == "," and layout.width == 2 and header is not False:
        if (line := _heading_over_decimals(rows, sample.lines)) and header:
            return Layout(";", 1, {}, ",", line, list(rows).index(line) + 1, blank_rows=blank_rows)
        if line:
            raise Error(
                f"line {line} has one cell and the rows have two, so the commas may be decimal marks; "
                "use --header if they are, and --no-header if that line is a title"
            )
    short_header = None if header is False else _short_header(rows, layout, sample.lines)
    if short_header:
        layout = _with_labels(layout)._replace(warnings=_doubts(rows, short_header, layout, sample.lines))
    headings, layout = _headings(rows, layout, header, short_header, bool(sample.hidden))
    body = [cells for line, cells in rows.items() if line not in headings]
    if header is None and not headings and _counts_columns(bool(sample.hidden), *rows.values()):
        raise Error(f"line {min(rows)} may number the columns, as pandas does; use --header or --no-header")
    layout = _without_empty_edges(layout, [rows[headings[-1]], *body] if headings else body)
    has_labels = any(reason is not Left.EMPTY for reason in layout.left_out.values())
    first = headings[-1] if headings else 0 if blank_rows == "missing" or sample.hidden else min(rows) - 1
    layout = layout._replace(
        decimal_mark=_decimal_mark([cell for cells in body for cell in layout.kept(cells)], sample.separator),
        skipped=first,
        headings=len(headings),
        undecided=frozenset(at for at in range(layout.width) if all(map(is_missing, _column(body, at)))),
        blank_rows=blank_rows or ("skip" if has_labels else None),
    )
    return _widened(layout, sample.hidden)


def _rows_and_columns(sample: Sample) -> tuple[Rows, Layout]:
    """A `#` may begin a comment or a label. The lines without one show which, or if there are none, those with it."""
    separator = sample.separator
    plain = _rows((without_comments(line, separator) for line in sample.lines), separator)
    layout = _columns(plain, separator)
    if not layout and any(re.match(r'\s*"?#\w', line) for line in sample.lines):
        layout = _columns(_rows(sample.lines, separator), separator)
    if not layout:
        raise _no_table(plain)
    # Above the first row, a line of nothing but # is a banner.
    top = min(plain, default=0)
    lines = ("" if at < top and not line.strip("# ") else line for at, line in enumerate(sample.lines, 1))
    return _rows(map(layout.without_comments, lines), separator), layout


def _rows(lines: Iterable[str], separator: str | None) -> Rows:
    """The first rows that are not blank."""
    rows, count = {}, 0
    for number, line in enumerate(lines, 1):
        if any(map(str.strip, cells := split(line, separator))):
            rows[number], count = cells, count + len(cells)
        if len(rows) >= SAMPLE_ROWS or (count > SAMPLE_CELLS and len(rows) >= 6):
            break
    return rows


def _column(rows: Iterable[list[str]], column: int) -> list[str]:
    return [cells[column] for cells in rows if column < len(cells)]


def _columns(rows: Rows, separator: str | None) -> Layout | None:
    """How many cells most rows with numbers have, and which of their columns are words."""
    numeric = [cells for cells in rows.values() if any(map(is_number, cells))]
    # In a tie, a sentence with a number in it loses to a row of them.
    widths = Counter(len(cells) for cells in sorted(numeric, key=lambda cells: any(map(is_word, cells[1:]))))
    if not widths:
        return None
    width = widths.most_common(1)[0][0]
    numeric = [cells for cells in numeric if len(cells) == width]
    words = {
        column: Left.WORDS for column in range(width) if _holds_words(_column(numeric, column), is_first=not column)
    }
    return Layout(separator, width, words) if len(words) < width else None


def _holds_words(cells: list[str], is_first: bool) -> bool:
    """Only the first column may label the rows with such as 25% or <5. Elsewhere those are numbers, written wrongly."""
    present = [cell for cell in cells if not is_missing(cell)]
    words = sum(is_word(cell) and (is_first or not QUANTITY.fullmatch(normalised(cell))) for cell in present)
    return bool(words) and 2 * words >= len(present) + (len(present) == 2)  # one word in two rows is a stray one


def _no_table(rows: Rows) -> Error:
    if worded := [(line, cells) for line, cells in rows.items() if any(map(is_number, cells))]:
        return _stray_word(*worded[:2][-1])  # the first may be a header row
    if rows and any(map(is_word, last := rows[max(rows)])):
        return Error(f"holds no numbers; {_stray_word(max(rows), last)}")
    return Error("holds no numbers")


def _with_labels(layout: Layout) -> Layout:
    if layout.columns == 1 and 0 not in layout.left_out:
        raise Error("holds no numbers but its labels; use --no-header to read its first column as numbers")
    return layout._replace(left_out={**layout.left_out, 0: Left.LABELS})


def _short_header(rows: Rows, layout: Layout, lines: list[str]) -> int | None:
    """The line of a header that gives the labels no heading, as R writes it. R's labels are distinct, and no floats."""
    above = list(takewhile(lambda line: len(rows[line]) != layout.width, rows))
    body = [cells for line, cells in rows.items() if line not in above]
    if not above or len(names := rows[above[-1]]) != layout.width - 1 or _is_empty(_column(body, layout.width - 1)):
        return None
    labels = [cell.strip() for cell in _column(body, 0)]
    are_quoted = lines[list(rows)[len(above)] - 1].startswith('"') and lines[above[-1] - 1].startswith('"')
    are_names = len(set(labels)) == len(labels) and all(label.isdigit() or is_word(label) for label in labels)
    is_header = (are_quoted or (are_names and all(map(is_word, names)))) and not any(map(is_word, layout.kept(body[0])))
    return above[-1] if is_header else None


def _doubts(rows: Rows, line: int, layout: Layout, lines: list[str]) -> tuple[str, ...]:
    """A title of one cell, or of words between spaces, can be one cell short by chance."""
    is_clear = lines[line - 1].startswith('"') or (layout.separator and layout.width > 2)
    if is_clear or all(is_word(cells[0]) for number, cells in rows.items() if number > line):
        return ()
    return (f"left out column 1 as labels, as line {line} has no heading for it; use --no-header if that is a title",)


def _headings(
    rows: Rows, layout: Layout, header: bool | None, short_header: int | None, is_narrowed: bool
) -> tuple[list[int], Layout]:
    """The lines of titles and header rows, which may show labels. A line that may be damaged data is refused."""
    headings: list[int] = []
    header_rows, width = 0, layout.width
    for line, cells in rows.items():
        full = len(cells) == width and (width == 1 or is_narrowed or any(map(str.strip, cells[1:])))
        kept, has_header, numbers = layout.kept(cells), bool(header_rows), sum(map(is_number, cells))
        words = any(map(is_word, kept))
        cornered = full and width > 1 and not cells[0].strip() and all(map(str.strip, cells[1:]))
        if line == short_header or (full and header and not has_header and not cornered):
            header_rows = 1
        elif cornered and not has_header and header is not False and _corner_heads_labels(rows, line, layout, header):
            header_rows, layout = 1, _with_labels(layout)
        elif full and header and not has_header:
            header_rows = 1
        elif has_header and set("".join(cells)) - {" "} == {"-"}:
            if any(0 < cell.count("-") < 3 for cell in cells):  # longer ones underline the header
                raise Error(f"line {line}: its dashes may be units or missing cells; delete the line, or write NA")
        elif not words and (full or not layout.left_out or any(map(is_number, kept))):
            break
        elif len(cells) == width and not full and header_rows == 1:
            break  # a label with empty cells. Under several header rows, pandas puts the labels' own heading so
        elif len(cells) > width and layout.left_out and numbers >= layout.columns and (has_header or not header):
            break  # a label with the separator in it, which parsing refuses
        elif full and header is False:
            raise _stray_word(line, cells, layout)
        elif _has_numbers(kept) if full else _starts_like_a_number(cells[0]):
            raise _stray_word(line, cells, layout, "" if has_header else HEADER_HINT)
        else:
            header_rows += full
        headings.append(line)
    # In a single column, only its place tells a heading from a number with a word beside it.
    if width == 1 and header_rows and not header and len(headings) > 1:
        cells = rows[headings[-1]]
        if any(map(is_number, " ".join(cells).split())):
            raise _stray_word(headings[-1], [" ".join(cells)], fix=HEADER_HINT)
    return headings, layout


def _corner_heads_labels(rows: Rows, line: int, layout: Layout, header: bool | None) -> bool:
    """Whether a row with an empty first cell is a header over a column of labels, and not a row with a missing cell."""
    across, below = rows[line][1:], [cells[0] for number, cells in rows.items() if number > line]
    if _is_empty(below):
        return False  # the table starts in the second column
    if header or any(map(is_word, layout.kept(rows[line]))):
        return True
    if not all(map(str.strip, below)):
        return False
    if 0 in layout.left_out or _counts_up(across) or _counts_up(below):
        return True
    raise Error(
        f"line {line} starts with an empty cell, which may be missing, or the corner between a header row and a "
        "column of labels; use --no-header to read every number, or --header to leave out that row and that column"
    )


def _counts_up(cells: list[str]) -> bool:
    numbers = [cell.strip() for cell in cells]
    return len(numbers) > 1 and any(numbers == [*map(str, range(start, start + len(numbers)))] for start in (0, 1))


def _counts_columns(is_narrowed: bool, first: list[str], *others: list[str]) -> bool:
    """Whether the first row is 0, 1, 2 and so on, above rows in which every number is written as a float."""
    numbers = [cell for cells in others for cell in cells if any(map(str.isdigit, cell))]
    first = first[:-1] if is_narrowed else first
    counts = len(first) > 1 and first == [*map(str, range(len(first)))]
    return counts and bool(numbers) and not any(cell.strip(" +-").isdigit() for cell in numbers)


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _without_empty_edges(layout: Layout, rows: list[list[str]]) -> Layout:
    for edge in (range(layout.width), reversed(range(layout.width))):
        empty = takewhile(lambda column: _is_empty(_column(rows, column)), edge)
        layout = layout._replace(left_out={**dict.fromkeys(empty, Left.EMPTY), **layout.left_out})
    if not layout.columns:
        raise Error("holds no numbers")
    return layout


def _widened(layout: Layout, hidden: int) -> Layout:
    """The layout of the rows from which `hidden` cells were cut."""
    last = layout.width - 1
    left_out = {column + hidden * (column == last): reason for column, reason in layout.left_out.items()}
    return layout._replace(width=layout.width + hidden, left_out=left_out)


def _has_numbers(cells: list[str]) -> bool:
    """Or what stands in their place."""
    return any(map(is_number, cells)) or all(
        _starts_like_a_number(it) or NO_READING.fullmatch(normalised(it)) for it in cells
    )


def _starts_like_a_number(cell: str) -> bool:
    is_date = re.match(r"\d{4}-\d\d", cell := normalised(cell))
    return bool((re.fullmatch(r"[-+.]?\d\S*", cell) and not is_date) or QUANTITY.fullmatch(cell))


def _stray_word(line: int, cells: list[str], layout: Layout | None = None, fix: str = "") -> Error:
    words = [column for column, cell in enumerate(cells) if is_word(cell)]
    column = next((column for column in words if not layout or column not in layout.left_out), words[0] if words else 0)
    return Error(f"line {line}, column {column + 1}: {cells[column].strip()[:40]!r} is not a number{fix}")


def _heading_over_decimals(rows: Rows, lines: list[str]) -> int | None:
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
