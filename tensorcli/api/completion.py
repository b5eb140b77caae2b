"""The addresses that a half-typed one may become."""

import os
import re
from contextlib import closing

from tensorcli.execute.engine import Engine
from tensorcli.formats.address import input_address, split_label
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.inputs import Inputs

# A name comes from a file and lands on a command line, so only one that no shell acts on is offered.
HARMLESS = r"[\w./:@+,-]+"


def addresses_from(word: str) -> list[str]:
    path, typed, _ = input_address(os.path.expanduser(split_label(word)[1]))
    if not os.path.isfile(path):  # reading a pipe would use it up
        return []
    with Engine(threads=1) as engine, closing(Inputs(engine.workspace, ReadOptions())) as inputs:
        names = inputs.reader(path).names()
    names = [name.lstrip("/") if typed and not typed.startswith("/") else name for name in names]
    return [word + name[len(typed) :] for name in names if name.startswith(typed) and re.fullmatch(HARMLESS, name)]
