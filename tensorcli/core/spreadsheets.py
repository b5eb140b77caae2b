"""Text in CSV and TSV that stays text in a spreadsheet."""

# A spreadsheet would compute a cell that starts with one of these.
FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "\n")


def no_formula(text: str) -> str:
    return "'" * text.lstrip(" ").startswith(FORMULA_MARKS) + text


def as_cell(text: str, separator: str) -> str:
    text = no_formula(text)
    return '"{}"'.format(text.replace('"', '""')) if any(mark in text for mark in f'{separator}"\r\n') else text
