"""The results, as a Markdown table."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import FLOOR, ON_CPU, OURS


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"Python {platform.python_version()}"]
    for package in ("numpy", "scipy", "h5py", "numexpr", "torch", "cupy-cuda12x", "cupy-cuda13x", "distributed"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {processor[1] if processor else platform.machine()}; {', '.join(versions)}"


def heading(suite, profiled):
    more = " Share of the time, % | Serial, % |" * profiled
    return f"""
### {suite}

| Job | tensorcli, s | Fastest peer, s | Ratio | Floor, s | Peak MB | Peer's MB |{more}
|---|--:|--:|--:|--:|--:|--:|{"---|---|" * profiled}"""


def line(row, rows):
    seconds, peer = row.seconds, row.fastest_peer
    tenths = (earlier.seconds[OURS] for earlier in rows if earlier.job.name == row.job.tenth)
    cells = [
        row.job.name + "".join(f" ({seconds[OURS] / tenth:.1f}x the time of a tenth)" for tenth in tenths),
        f"{seconds[OURS]:.3f}" + (f" (CPU {seconds[ON_CPU]:.3f})" if ON_CPU in seconds else ""),
        f"{peer} {seconds[peer]:.3f}",
        f"{row.ratio:.2f}" if row.agrees else "ANSWERS DIFFER",
        f"{seconds[FLOOR]:.3f}",
        *(f"{row.peak_bytes[name] / 1e6:.0f}" for name in (OURS, peer)),
    ]
    if row.shares:
        cells.append(", ".join(f"{work} {100 * share:.0f}" for work, share in row.shares.items() if share >= 0.03))
        cells.append(", ".join(f"{kind} {100 * share:.0f}" for kind, share in row.serial.items()))
    return f"| {' | '.join(cells)} |"


def footer(rows):
    ratios = [row.ratio for row in rows if row.agrees]
    if not ratios:
        return ""
    bound = geometric_mean(row.seconds[row.fastest_peer] / row.seconds[FLOOR] for row in rows if row.agrees)
    met = sum(row.ratio >= 2 or row.seconds[OURS] <= 1.25 * row.seconds[FLOOR] for row in rows if row.agrees)
    return (
        f"\nGeometric mean {geometric_mean(ratios):.2f}; least {min(ratios):.2f}; at the floor, {bound:.2f}. "
        f"{met} of {len(rows)} take half the peer's time, or at most 1.25 times the floor."
    )
