"""A table's header and its first column of words, as the labels of its axes."""

from collections.abc import Hashable
from functools import partial
from itertools import islice

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.errors import Located
from tensorcli.core.files import Readable
from tensorcli.core.names import Column, Coordinate, Names
from tensorcli.core.regions import Shape
from tensorcli.formats.text import lines
from tensorcli.formats.text.cells import on_one_line, split
from tensorcli.formats.text.layout import Layout, Left


def names_of(file: Readable, size: int, layout: Layout, shape: Shape, source: Hashable) -> Names | None:
    found = []
    if layout.left_out.get(0) in (Left.LABELS, Left.WORDS):
        found.append(Coordinate("row", (0,), Column(partial(_rows, file, size, layout, shape[0]), {}, (source, 0))))
    if len(shape) == 2 and layout.headings and (header := _header(file, size, layout)):
        found.append(Coordinate("column", (1,), Column(partial(np.array, header, object), {}, (source, 1))))
    return Names(("row", "column")[: len(shape)], tuple(found), is_table=True) if found else None


def _header(file: Readable, size: int, layout: Layout) -> list[str] | None:
    """The first line with a heading for each column. One of units may follow it."""
    with lines.as_text(file, size) as text:
        top = "".join(islice(iter(partial(text.readline, lines.LONG_LINE), ""), layout.skipped))
    for line in on_one_line(top, layout.separator).split("\n"):
        cells = [cell.strip() for cell in split(line, layout.separator)]
        cells = ["", *cells] if len(cells) == layout.width - 1 and 0 in layout.left_out else cells
        if len(cells) == layout.width and all(kept := layout.kept(cells)) and not line.startswith("#"):
            return kept
    return None


def _rows(file: Readable, size: int, layout: Layout, count: int) -> Array:
    labels = []
    with lines.as_text(file, size) as text:
        for piece in (it for it in lines.pieces(text, layout.skipped, layout.separator) if not it.column):
            for line in layout.without_comments(on_one_line(piece.text, layout.separator)).split("\n"):
                cells = split(line, layout.separator)
                if any(map(str.strip, cells)) or (len(cells) > 1 and layout.blank_rows == "missing"):
                    labels.append(cells[0].strip())
    if len(labels) != count:
        raise Located(f"{file.name}: its labels do not go one to a row; --raw reads the numbers without them")
    return np.array(labels, object)
