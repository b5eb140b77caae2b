"""What this process may use of the machine."""

import os
from collections.abc import Iterator
from contextlib import suppress

CGROUPS = "/sys/fs/cgroup"


def _text(path: str) -> str:
    """A kernel file's text, or nothing where the platform has no such file."""
    with suppress(OSError), open(path) as file:
        return file.read()
    return ""


def _figures(path: str) -> dict[str, int]:
    rows = (line.replace(":", " ").split() for line in _text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows}


def _cgroups(controller: str) -> Iterator[str]:
    """The folder of this process's control group and of each one above it, for cgroup v1 and v2."""
    for line in _text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                yield os.path.join(CGROUPS, controllers, *parts[: depth + 1])


def available_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = _figures("/proc/meminfo").get("MemAvailable", physical // 1024) * 1024
    for folder in _cgroups("memory"):
        limit = (_text(f"{folder}/memory.max") or _text(f"{folder}/memory.limit_in_bytes")).strip()
        if limit.isdigit() and int(limit) < physical:
            used = _figures(f"{folder}/memory.stat")  # cached file pages give way, so only anonymous ones count
            available = min(available, int(limit) - used.get("anon", used.get("total_rss", 0)))
    return max(available, 0)


def is_zen4() -> bool:
    """Whether the processor is of the only family from AMD that has AVX-512 and is slow at its compressing stores."""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        first = file.read(4096)  # the whole takes long on many cores
        return all(mark in first for mark in ("AuthenticAMD", "cpu family\t: 25\n", " avx512f ", " avx2 "))
    return False


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        share = _text(f"{folder}/cpu.max") or _text(f"{folder}/cpu.cfs_quota_us") + _text(f"{folder}/cpu.cfs_period_us")
        match share.split():
            case [quota, period] if quota.isdigit():
                cpus = min(cpus, -(-int(quota) // int(period)))
    return cpus
