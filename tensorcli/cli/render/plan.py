"""`--explain`."""

from tensorcli.api.explanation import Explanation
from tensorcli.api.settings import Outcome
from tensorcli.cli.render.screen import Screen, text

STYLES = {"reads": "cyan", "writes": "cyan"}


def show(outcome: Outcome, quiet: bool) -> None:
    Screen().print_lines(
        text(heading, "dim" if heading.startswith(" ") else "bold") + text(row, STYLES.get(heading.strip(), ""))
        for heading, row in Explanation(outcome.report).lines()
    )
