"""What this process may use of the machine."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress

from tensorcli.core.system import kernel_text

CGROUPS = "/sys/fs/cgroup"
# Past memory.high a process is not killed, but slowed to a crawl.
MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
# Each thread takes this much address space: a stack, and a heap that glibc maps twice over to align it.
THREAD_ADDRESS_BYTES = 136 << 20


def _figures(path: str) -> dict[str, int]:
    rows = (line.replace(":", " ").split() for line in kernel_text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if row[1:] and row[1].isdigit()}


def _cgroups(controller: str) -> Iterator[str]:
    """The folder of this process's control group and of each one above it, for cgroup v1 and v2."""
    for line in kernel_text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                yield os.path.join(CGROUPS, controllers, *parts[: depth + 1])


def _address_room() -> int | None:
    """What `ulimit -v` and `ulimit -d` leave, if either is set. One half goes to the threads, and one to the data."""
    limits = {
        "VmSize": resource.getrlimit(resource.RLIMIT_AS)[0],
        "VmData": resource.getrlimit(resource.RLIMIT_DATA)[0],
    }
    rooms = (
        limit - _figures("/proc/self/status").get(used, 0) * 1024
        for used, limit in limits.items()
        if limit != resource.RLIM_INFINITY
    )
    return min(rooms, default=None)


def available_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = _figures("/proc/meminfo").get("MemAvailable", physical // 1024) * 1024
    for folder in _cgroups("memory"):
        limits = (kernel_text(f"{folder}/{name}").strip() for name in MEMORY_LIMITS)
        if (limit := min(map(int, filter(str.isdigit, limits)), default=physical)) < physical:
            used = _figures(f"{folder}/memory.stat")  # cached file pages give way, so only anonymous ones count
            available = min(available, limit - used.get("anon", used.get("total_rss", 0)))
    room = _address_room()
    return max(0, available if room is None else min(available, room // 2))


def is_zen4() -> bool:
    """Whether the processor is of the only family from AMD that has AVX-512 and is slow at its compressing stores."""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        first = file.read(4096)  # the whole takes long on many cores
        return all(mark in first for mark in ("AuthenticAMD", "cpu family\t: 25\n", " avx512f ", " avx2 "))
    return False


def usable_cpus() -> int:
    cpus = os.process_cpu_count() or 1
    for folder in _cgroups("cpu"):
        share = kernel_text(f"{folder}/cpu.max") or kernel_text(f"{folder}/cpu.cfs_quota_us") + kernel_text(
            f"{folder}/cpu.cfs_period_us"
        )
        match share.split():
            case [quota, period] if quota.isdigit():
                cpus = min(cpus, -(-int(quota) // int(period)))
    room = _address_room()
    return cpus if room is None else max(1, min(cpus, 1 + room // 2 // THREAD_ADDRESS_BYTES))
