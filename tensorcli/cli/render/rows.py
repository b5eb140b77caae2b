"""The table of `--print`: aligned for a terminal, and else CSV, TSV or JSON."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tensorcli.cli.messages import exact_text, jsonable, printable
from tensorcli.cli.render.screen import Screen
from tensorcli.cli.render.tables import Column, print_table
from tensorcli.core.spreadsheets import no_formula

MOST_ALIGNED = 10_000


class RowPrinter:
    def __init__(self, header: Sequence[str], form: str | None) -> None:
        self._is_terminal, self._count, self._held = sys.stdout.isatty(), 0, list[Sequence[Any]]()
        # The column of names gives way to a variable that has its heading.
        self._header = [name + "_" * (name in header[place + 1 :]) for place, name in enumerate(header)]
        self._form, self._screen = form or (None if self._is_terminal else "csv"), Screen()
        self._writer = csv.writer(sys.stdout, delimiter="\t" if form == "tsv" else ",", lineterminator="\n")
        if self._form in ("csv", "tsv"):
            self._writer.writerow(self._header)

    def print(self, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            if self._form == "json":
                print(
                    ",\n " if self._count else "[",
                    json.dumps(jsonable(dict(zip(self._header, row, strict=True)))),
                    sep="",
                    end="",
                )
            elif self._form:
                self._writer.writerow(map(self._cell, row))
            else:
                self._held.append(row)
                if len(self._held) >= MOST_ALIGNED:
                    self.finish()
            self._count += 1

    def _cell(self, content: Any) -> str:
        if not isinstance(content, str):
            return "" if content is None else exact_text(content)
        name = no_formula(content)
        return printable(name) if self._is_terminal else name

    def finish(self) -> None:
        if self._form == "json":
            print("]" if self._count else "[]")
        elif self._held:
            are_names = [isinstance(cell, str) for cell in self._held[0]]
            columns = [
                Column(name, "cyan" * is_name, not is_name, is_name, elides=True)
                for name, is_name in zip(self._header, are_names, strict=True)
            ]
            cells = ([it if isinstance(it, str) else self._cell(it) for it in row] for row in self._held)
            print_table(self._screen, columns, [dict(zip(self._header, row, strict=True)) for row in cells])
            self._held = []
