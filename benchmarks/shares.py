"""shares.py ARGUMENT...: profile tensorcli on one thread, and add where its time went to shares.jsonl."""

import cProfile
import gc
import json
import os
import pstats
import re
import sys
import time
from collections import Counter
from importlib import import_module

from tensorcli.cli.instructions import choose
from tensorcli.cli.main import run

# A function belongs to the first kind of work that matches its file and name.
WORK = {
    "files": r"posix\.|readinto|read_direct_chunk|write_direct_chunk|files\.py|outlet\.py",
    "gzip": r"isal_zlib|codec\.py",
    "sort": r"method '(sort|argsort|partition)' of 'numpy",
    "imports": r"llvmlite|loops/(native|numbers|code|text)|importlib",
    "loops": r"loops/__init__",
    "rest": "",
}

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "TENSORCLI_THREADS": "1"}
gc.disable()
arguments = sys.argv[1:]
choose(arguments[1] if arguments[0] == "eval" else "")
for module, sign in {"api.run": "", "formats.hdf5.reader": ".h5", "formats.npz": ".npz"}.items():
    if sign in " ".join(arguments):
        import_module(f"tensorcli.{module}")
seconds = Counter(start=time.process_time())
with cProfile.Profile() as profile:
    status = run(arguments)
for (file, _, name), (_, _, own, *_) in pstats.Stats(profile).stats.items():
    seconds[next(work for work, pattern in WORK.items() if re.search(pattern, f"{file} {name}"))] += own
with open("shares.jsonl", "a") as log:
    print(json.dumps(seconds), file=log)
os._exit(status)
