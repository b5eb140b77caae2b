"""serial.py ARGUMENT...: sample tensorcli on one thread, and add to serial.jsonl what more threads would not speed up.

Samples in imports and in compiling are left out: that time is the same for any size of input.
"""

import json
import re
import subprocess
import sys
from pathlib import Path


def samples(*options):
    """How many fall in a task, and how many in the rest of the command."""
    command = [sys.executable, "-m", "tensorcli", *sys.argv[1:], "--threads", "1"]
    record = ["py-spy", "record", "--nonblocking", "--rate", "500", "--format", "raw", "--output", "stacks"]
    before = set(Path().iterdir())
    subprocess.run([*record, *options, "--", *command], stdout=subprocess.DEVNULL)
    counts = [0, 0]
    for line in Path("stacks").read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        if "perform (" in stack and not re.search(r"importlib|native\.py", stack):
            counts["_with_loops" not in stack] += int(count)
    for path in set(Path().iterdir()) - before:
        path.unlink()
    return counts


(in_tasks, outside), (under_gil, _) = samples("--idle"), samples("--gil")
with open("serial.jsonl", "a") as log:
    print(json.dumps({"one thread": outside / (in_tasks + outside), "GIL": under_gil / (in_tasks + outside)}), file=log)
