"""Run a job's contenders in turn. This imports no NumPy: a child's peak memory starts at its parent's."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tensorcli.cli.instructions import SETTING, UP_TO_AVX2
from tensorcli.core.machine import is_zen4

HERE = Path(__file__).parent
OURS, FLOOR, ON_CPU = "tensorcli", "floor", "CPU"
# A contender is not run again once it has taken this long in all.
PATIENCE_SECONDS = 20
# The fastest way for a script to get `x` from a `.npy` on its standard input.
FROM_PIPE = """f = open(0, 'rb'); np.lib.format.read_magic(f)
shape, _, dtype = np.lib.format.read_array_header_1_0(f)
x = np.empty(shape, dtype); f.readinto(x.reshape(-1).view('u1'))"""


def python(source):
    return f"python -c {shlex.quote(source)}"


def numpy(source, label="NumPy", imports=""):
    """A script that calls `load` and `save`, both with its inputs read and with them mapped."""
    start = f"import numpy as np\n{imports}\nsave = np.save\n"
    mapped = {f"{label} mmap": python(f"{start}load = lambda path: np.load(path, 'c')\n{source}")}
    peers = {label: python(f"{start}load = np.load\n{source}")} | (mapped if "load(" in source else {})
    if is_zen4() and re.search("sort|partition|median|top_k", source):  # the setting that tensorcli uses there
        peers |= {f"{name} AVX2": f"{SETTING}='{UP_TO_AVX2}' {line}" for name, line in peers.items()}
    return peers


def numexpr(source):
    return numpy(source, "numexpr", "from numexpr import evaluate") if find_spec("numexpr") else {}


def torch(source, device="cpu"):
    start = f"""import numpy as np, torch
load = lambda path: torch.from_numpy(np.load(path, 'c')).to('{device}')
save = lambda path, tensor: np.save(path, tensor.cpu().numpy())
"""
    return {"PyTorch": python(start + source)} if find_spec("torch") else {}


def cupy(source):
    return {"CuPy": python(f"import cupy as np\nload, save = np.load, np.save\n{source}")}


@dataclass
class Job:
    """Every contender is a shell command that runs in a folder of its own, beside links to the inputs."""

    name: str
    command: str
    peers: dict[str, str]
    inputs: dict[str, str] = field(default_factory=dict)  # each file's name, and the script that makes it
    tolerance: float = 0  # relative to the largest value
    answer: str = ""  # if the command writes out.json: an expression of that `report`, for the peers' out.npy
    tenth: str = ""  # the job that does the same on a tenth of the input
    is_cold: bool = False  # whether the inputs are dropped from the page cache before each run
    on_cpu: str = ""  # the same command without the GPU: it is timed too, but is no peer


class Row(NamedTuple):
    job: Job
    seconds: dict[str, float]
    peak_bytes: dict[str, int]
    wrong: list[str]  # the peers whose answers differ from ours
    shares: dict[str, float]  # of our seconds, by kind of work
    serial: dict[str, float]  # of the work beyond the start, what more threads would not speed up

    @property
    def rivals(self):
        return [name for name in self.seconds if name not in (OURS, FLOOR, ON_CPU, *self.wrong)]

    @property
    def agrees(self):
        return bool(self.rivals)

    @property
    def fastest_peer(self):
        return min(self.rivals or self.wrong, key=self.seconds.get)

    @property
    def ratio(self):
        return self.seconds[self.fastest_peer] / self.seconds[OURS]


def _is_mostly_a_hole(path):
    """Such a file stands for one that is too large to be read whole."""
    return path.stat().st_blocks * 512 < path.stat().st_size // 100


class Bench:
    def __init__(self, folder, seed, repeat, memory, profile):
        self.profile = profile
        self.inputs, self.runs, self.seed, self.repeat = folder / "inputs", folder / "runs", seed, repeat
        self.inputs.mkdir(parents=True, exist_ok=True)
        unusual = ("TENSORCLI_", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(unusual)}
        self.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.environment |= {"TENSORCLI_MEMORY": memory or ""}

    def run(self, job):
        inputs = {name: self._made(name, script) for name, script in job.inputs.items()}
        commands, times, peaks, wrong = {OURS: job.command, ON_CPU: job.on_cpu, **job.peers}, {}, {}, []

        def measure(name):
            for path in inputs.values() if job.is_cold else ():
                with open(path, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            seconds, peak = self._time(commands[name], self._fresh_folder(name, inputs))
            times.setdefault(name, []).append(seconds)
            peaks[name] = max(peak, peaks.get(name, 0))

        measure(OURS)
        written = sum(path.stat().st_size for path in (self.runs / OURS).rglob("*") if not path.is_symlink())
        piped = re.match(r"cat (\S+) \| ", job.command)
        read = (name for name, path in inputs.items() if not _is_mostly_a_hole(path))
        sources = ["-" if piped and name == piped[1] else name for name in read]
        commands[FLOOR] = (piped[0] if piped else "") + shlex.join(
            ["python", str(HERE / "floor.py"), str(written), *sources]
        )
        for peer in job.peers:
            measure(peer)
            check = [sys.executable, HERE / "agree.py", self.runs / OURS, self.runs / peer, job.tolerance, job.answer]
            wrong += [peer] * bool(subprocess.run(map(str, check)).returncode)
            shutil.rmtree(self.runs / peer)
        shutil.rmtree(self.runs)
        best = min((times[peer][0] for peer in job.peers if peer not in wrong), default=0)
        close = [peer for peer in job.peers if peer not in wrong and times[peer][0] < 1.5 * best]
        for _ in range(self.repeat):
            for name in (FLOOR, OURS, *[ON_CPU] * bool(job.on_cpu), *close):
                if len(own := times.get(name, [])) < self.repeat and sum(own) < PATIENCE_SECONDS:
                    measure(name)
                    shutil.rmtree(self.runs)
        seconds = {name: median(own) for name, own in times.items()}
        shares = self._shares(job, inputs, seconds[OURS]) if self.profile else {}
        can_rerun = self.profile and job.command.startswith("tensorcli") and not re.search("[>|&]|--each", job.command)
        return Row(job, seconds, peaks, wrong, shares, self._logged("serial", job, inputs)[0] if can_rerun else {})

    def _logged(self, script, job, inputs):
        """What a script that stands in for tensorcli logs, for each time that the job calls it."""
        folder = self._fresh_folder(OURS, inputs)
        self._time(f'tensorcli() {{ python {shlex.quote(str(HERE / script))}.py "$@"; }}; {job.command}', folder)
        lines = (folder / f"{script}.jsonl").read_text().splitlines()
        shutil.rmtree(self.runs)
        return [*map(json.loads, lines)]

    def _shares(self, job, inputs, seconds):
        """Starting takes as long on any number of threads. The rest is divided as it is on one."""
        runs = [*map(Counter, self._logged("shares", job, inputs))]
        start, work = min(1, *(run.pop("start") / seconds for run in runs)), sum(runs, Counter())
        return {"start": start} | {name: (1 - start) * own / work.total() for name, own in work.most_common()}

    def discard_inputs(self, unless_used_by):
        needed = {self._home(name, script) for job in unless_used_by for name, script in job.inputs.items()}
        for home in set(self.inputs.iterdir()) - needed:
            shutil.rmtree(home)

    def _home(self, name, script):
        return self.inputs / f"{name}-{self.seed}-{zlib.crc32(script.encode()):08x}"

    def _made(self, name, script):
        home = self._home(name, script)
        if not (home / "done").exists():
            home.mkdir(exist_ok=True)
            start = f"name, seed = {name!r}, {self.seed}\n{(HERE / 'values.py').read_text()}\n"
            subprocess.run([sys.executable, "-c", start + script], cwd=home, check=True)
            os.sync()  # or writing it out would fall in someone's time
            (home / "done").touch()
        if (home / name).is_file() and not _is_mostly_a_hole(home / name):
            subprocess.run(["cat", home / name], stdout=subprocess.DEVNULL, check=True)  # into the page cache
        return home / name

    def _fresh_folder(self, contender, inputs):
        shutil.rmtree(folder := self.runs / contender, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, path in inputs.items():
            (folder / name).symlink_to(path)
        return folder

    def _time(self, command, folder):
        started = time.perf_counter()
        with subprocess.Popen(command, shell=True, cwd=folder, env=self.environment, stderr=subprocess.PIPE) as child:
            complaints = child.stderr.read().decode()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"{command}\nfailed:\n{complaints[-2000:]}")
        return time.perf_counter() - started, usage.ru_maxrss * 1024
