"""Temporary names say which process made them, as locks may be absent, mandatory or local to one machine."""

import os
import re
import zlib
from functools import cache

from tensorcli.core import system

TEMPORARY_PREFIX = ".tensorcli-"
OWNED = rf"{re.escape(TEMPORARY_PREFIX)}([0-9a-f]{{8}})-(\d+)-(\d+)-[0-9a-f]+\.tmp"


def _space() -> str:
    return f"{zlib.crc32(system.process_space().encode()):08x}"


def temporary_name() -> str:
    return f"{TEMPORARY_PREFIX}{owner(os.getpid())}-{os.urandom(6).hex()}.tmp"


@cache
def owner(pid: int) -> str:
    return f"{_space()}-{pid}-{system.process_start(pid)}"


def owner_runs(name: str) -> bool | None:
    """Whether the process that made a temporary name still runs. None if it is on another machine or in a container."""
    found = re.fullmatch(OWNED, name)
    if not found or found[1] != _space():
        return None
    return system.process_start(int(found[2])) in (0, int(found[3]))
