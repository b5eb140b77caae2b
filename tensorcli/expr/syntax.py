"""Parse a program with Python's parser, which runs nothing, and point at places in it."""

import ast
import re
import unicodedata

from tensorcli.core.errors import Error, Located, UnknownName, without_warnings

MOST_CHARACTERS = 100_000
MOST_LEVELS = 100
SHOWN_CHARACTERS = 72

C_SPELLINGS = {
    r"&&": "write `and` for &&",
    r"\|\|": "write `or` for ||",
    r"\?": "write `a if c else b` or where(c, a, b) for c ? a : b",
    r"!(?!=)": "write `not` for !",
}


class ProgramError(Located):
    """An error that already shows its place in the program."""


class UnknownFunction(UnknownName):
    """No input could make this program right."""


class Program:
    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise Error(f"the program is over {MOST_CHARACTERS:,} characters long")
        self.lines = [line.lstrip(" \t") for line in re.split(r"\r\n?|\n", text)]  # indentation means nothing here
        self.statements = self._parse("\n".join(self.lines)).body
        if not self.statements:
            raise Error("the program is empty")
        level: list[ast.AST] = list(self.statements)
        for _ in range(MOST_LEVELS + 1):
            level = [child for node in level for child in _nested(node)]
        if level:
            raise _too_deep()

    def _parse(self, text: str) -> ast.Module:
        try:
            with without_warnings():
                return ast.parse(text)
        except RecursionError, MemoryError:
            raise _too_deep() from None
        except ValueError:
            raise Error("the program holds a character that is not text") from None
        except SyntaxError as error:
            if "too many nested" in error.msg:
                raise _too_deep() from None
            number = min(error.lineno or 1, len(self.lines))
            line = self.lines[number - 1]
            for pattern, advice in C_SPELLINGS.items():
                if found := re.search(pattern, line.partition("#")[0]):
                    raise ProgramError(advice + self._caret(number, *found.span())) from None
            start = error.offset - 1 if error.offset else len(line)
            raise ProgramError(error.msg + self._caret(number, start, start + 1)) from None

    def pointing_at(self, node: ast.expr | ast.stmt) -> str:
        """Lines to put after a message: the node's text, with a caret under it."""
        line = self.lines[node.lineno - 1].encode()  # the parser counts bytes
        stop = node.end_col_offset if node.end_lineno == node.lineno else len(line)
        return self._caret(node.lineno, len(line[: node.col_offset].decode()), len(line[:stop].decode()))

    def is_bracketed(self, node: ast.expr) -> bool:
        lines = [line.encode() for line in self.lines[node.lineno - 1 : node.end_lineno]]
        before, after = lines[0][: node.col_offset].rstrip(), lines[-1][node.end_col_offset :].lstrip()
        return before[-1:] in (b"(", b"") and after[:1] in (b")", b"") and bool(before or after or len(self.lines) > 1)

    def _caret(self, number: int, start: int, stop: int) -> str:
        line = self.lines[number - 1].replace("\t", " ")
        first = max(0, min(start - SHOWN_CHARACTERS // 2, len(line) - SHOWN_CHARACTERS))
        last = first + SHOWN_CHARACTERS
        lead = (f"line {number}: " if len(self.lines) > 1 else "") + ("..." if first else "")
        marks = " " * _width(lead + line[first:start]) + "^" * max(1, _width(line[start : min(stop, last)]))
        return f"\n  {lead}{line[first:last]}{'...' if last < len(line) else ''}\n  {marks}"


def _nested(node: ast.AST) -> list[ast.AST]:
    """The expressions directly inside a node."""
    children = (child.value if isinstance(child, ast.keyword) else child for child in ast.iter_child_nodes(node))
    return [child for child in children if isinstance(child, ast.expr)]


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _too_deep() -> Error:
    return Error(f"the program is over {MOST_LEVELS} levels deep; split it into assignments")
