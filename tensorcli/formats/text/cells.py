"""What one cell of a table means."""

import csv
import re
from math import isinf

from tensorcli.core.errors import Error

MISSING_MARKS = {"", "na", "n/a", "#n/a", "#nv", "<na>", "null", "none", "missing", "?", "."}
TRUTHS = {"true": True, "false": False}
NUMBER = re.compile(r"[-+]?(?:(\d+)|(?:\d+[.,]?\d*|[.,]\d+)(?:[ed][-+]?\d+)?|(inf|infinity|nan))", re.ASCII)
HEXADECIMAL = re.compile(r"[-+]?0x[\da-f]+", re.ASCII)
# Digits in groups of three, which may be thousands.
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[.,' \xa0\u202f]\d{3})+(?:[.,]\d+)?", re.ASCII)
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]{3,}[!?]", re.IGNORECASE)  # such as #DIV/0!, in any language
OVERFLOW = re.compile("#{2,}")  # what a spreadsheet shows, and saves, for a number too wide for its column
COMMENT_MARK = rf"#(?!N/A|NV\b|{SPREADSHEET_ERROR.pattern[1:]})"
_DIGITS = r"[-+]?\.?\d[\d.,]*+(?:e[-+]?\d+)?+"
_NO_DATE = r"(?!\d+\.\d+\.\d)"
# Numbers with marks that are not read: $5, 12%, <0.01, (300), [1.5, 1+2j, 1.2±0.4, or two in one cell.
QUANTITY = re.compile(rf"{_NO_DATE}[^\w#\n]{{0,3}}{_DIGITS}(?:[ ±]++{_DIGITS}|[-+]{_DIGITS}[ij])*+[^\w\n]{{0,3}}")
# On a line of its own: one of those, perhaps with a unit, an uncertainty or the name of its type.
NUMBER_LIKE = re.compile(
    rf"(?im)^[ \t]*+(?:[\w.]++\()?{QUANTITY.pattern}"
    r"(?:[a-zµ°/]{1,3}|(?<= )[a-zµ]+/[a-z]+|\d\d?\)|(?<=\d-)\d{3})?[ \t]*$"
)
# What a laboratory writes where it has no number.
NO_READING = re.compile(r"[<>]\w+|n\.?d\.?|bdl|err(or)?")

type Cell = bool | int | float | None  # None is a missing cell


def normalised(cell: str) -> str:
    return cell.strip().lower().replace("\N{MINUS SIGN}", "-")


def is_missing(cell: str) -> bool:
    if cell == "Na":  # sodium
        return False
    cell = normalised(cell)
    return cell in MISSING_MARKS or not cell.strip("*") or not cell.strip("-")


def is_number(cell: str) -> bool:
    """Whether a cell stands in a number's place, so that it is never skipped as a heading or a label."""
    cell = normalised(cell)
    patterns = NUMBER, HEXADECIMAL, GROUPED, SPREADSHEET_ERROR, OVERFLOW
    return cell in TRUTHS or any(pattern.fullmatch(cell) for pattern in patterns)


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def value_of(cell: str, decimal_mark: str) -> Cell:
    text = normalised(cell)
    if found := NUMBER.fullmatch(text):
        if found[1] and len(text) < 400:
            return int(text)
        if (other := "," if decimal_mark == "." else ".") in text:
            raise Error(
                f"{cell.strip()} is ambiguous: its {other!r} may mark decimals or thousands; "
                "save the table with commas between cells, decimal points and no thousands separators"
            )
        if isinf(number := float(text.replace(",", ".").replace("d", "e"))) and not found[2]:
            raise Error(f"{cell.strip()[:40]} is too large for float64")
        return number
    if text in TRUTHS:
        return TRUTHS[text]
    if is_missing(cell):
        return None
    if HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    if GROUPED.fullmatch(text):
        raise Error(f"{cell.strip()} has a thousands separator; save the numbers without one")
    raise Error(f"{cell.strip()[:40]!r} is not a number")


def split(line: str, separator: str | None) -> list[str]:
    """A line's cells. A separator of None means any run of white space."""
    if '"' not in line:
        return line.split(separator)
    if separator is None:
        line = line.strip().replace("\t", " ")
    try:
        return next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
    except csv.Error as error:
        raise Error(f"is not a table: {error}") from None


def on_one_line(text: str, separator: str | None) -> str:
    """Line breaks inside quoted cells go to the end of their row, so that later lines keep their numbers."""
    if not separator or '"' not in text:
        return text
    quoted = rf'(?m)(?:^|(?<={separator}))"(?:[^"]|"")*+"(?={separator}|$)'
    marked = re.sub(quoted, lambda cell: cell[0].replace("\n", "\r"), text)  # no line that was read holds a \r
    return re.sub(r"(?m)^.*\r.*$", lambda row: row[0].replace("\r", " ") + "\n" * row[0].count("\r"), marked)


def without_comments(text: str, separator: str | None) -> str:
    """`#` starts a comment at the start of a line, or after the last cell. A spreadsheet's #N/A is a cell."""
    if "#" not in text:
        return text
    after_cells = rf'(?<=[\d ]){COMMENT_MARK}[^"\n{separator or ""}]*$|(?<=\d)[ \t]+# .*'
    return re.sub(rf'(?m)^[ \t]*"?{COMMENT_MARK}.*|{after_cells}', "", text)
