"""The manual's examples run, its links lead somewhere, and its reference is what --help prints."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from support import ROOT

from tensorcli.cli.main import COMMANDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The cluster recipe runs on this machine alone.
STAND_INS = 'srun() { exec "$@"; }; hostname() { echo 127.0.0.1; }'


def examples(page):
    """Blocks marked `console` install or measure, and are not run."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code if kind == "sh" else f"python - <<'END'\n{code}END" for kind, code in blocks if installed(code)]


def installed(code):
    return all(map(find_spec, re.findall(r"^import (torch|paddle)", code, re.MULTILINE)))


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(cli, monkeypatch, page):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    shutil.copytree(ROOT / "samples", ".", dirs_exist_ok=True)
    script = "\n".join(["set -euxo pipefail", STAND_INS, *examples(page)])
    with open("log", "wb") as log:
        done = subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)
    with open("log") as log:
        assert done.returncode == 0, log.read()[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not heading or heading in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def test_the_reference_is_the_help(cli, monkeypatch):
    """UPDATE_DOCS=1 rewrites the page."""
    monkeypatch.setenv("COLUMNS", "120")
    helps = {name: cli(name, "--help").out.decode() for name in COMMANDS}
    shared = r"\n(?:Common|Writing|Reading|Running):\n(?:.+\n)+"
    own = {name: re.sub(shared, "", text) for name, text in helps.items()}
    sections = {"Shared options": "".join(re.findall(shared, helps["sort"])).lstrip(), **own}
    path = ROOT / "docs/commands.md"
    page = path.read_text().partition("\n## ")[0]
    page += "".join(f"\n## {title}\n\n```text\n{text}```\n" for title, text in sections.items())
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(page)
    assert path.read_text() == page


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"completion"}))
def test_the_example_in_each_help_runs(cli, monkeypatch, name):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    shutil.copytree(ROOT / "samples", ".", dirs_exist_ok=True)
    lines = re.findall(r"^ +(tensorcli .*)", cli(name, "--help").out.decode(), re.MULTILINE)
    done = subprocess.run(["bash", "-ec", "\n".join(lines)], capture_output=True)
    assert lines and done.returncode in (0, 1) and b"error" not in done.stderr, done.stderr
