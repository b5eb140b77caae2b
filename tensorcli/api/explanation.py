"""A plan in words."""

from collections.abc import Iterator
from typing import Any

from tensorcli.core.errors import counted, listing, shape_text, size_text


class Explanation(dict[str, Any]):
    """What `--explain --json` prints. As text, it is what `--explain` prints."""

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each with its heading."""
        for number, step in enumerate(self["passes"], 1):
            reads = (f"{read['address']} ({size_text(read['bytes'])})" for read in step["reads"])
            blocks = f", in blocks of {shape_text(step['block'])}" if step["block"] else ""
            scratch = f", and {size_text(step['scratch'])} of scratch" if step["scratch"] else ""
            rows = {
                f"pass {number}": step["reason"],
                "  reads": listing(reads, 6),
                "  writes": listing(step["writes"], 6),
                "  tasks": f"{step['tasks']:,}{blocks}",
                "  needs": f"{size_text(step['memory'])} of memory{scratch}",
            }
            yield from ((f"{heading:9} ", row) for heading, row in rows.items() if row)
        if self["depends_on"]:
            yield "", f"the rest depends on the values: {'; '.join(self['depends_on'])}"
        passes = counted(len(self["passes"]), "pass", "passes") + " so far" * bool(self["depends_on"])
        yield "", f"{passes}, on {counted(self['threads'], 'thread')} within {size_text(self['memory'])}"

    def __str__(self) -> str:
        return "\n".join(map("".join, self.lines()))

    __repr__ = __str__
