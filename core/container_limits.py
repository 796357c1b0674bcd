"""The memory and CPU limits of this process. In a container or a Slurm job, they are lower than the host's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
SPIN_COUNT = 2000


def get_memory_limit() -> int:
    """Return the smaller of the host's memory and the cgroup's limit, in bytes."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _iter_memory_limits())])


def get_available_memory() -> int:
    """Return the bytes that can still be allocated on the host and in the cgroup. The page cache counts as free."""
    return min(
        [psutil.virtual_memory().available, *(limit - used_bytes for limit, used_bytes in _iter_memory_limits())]
    )


def get_cpu_quota() -> int | None:
    """Return the cgroup's CPU quota, rounded down to at least 1 CPU, or None if it has none."""
    quotas = []
    for directory in _iter_cgroup_directories("cpu"):
        fields = _read_fields(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if fields and fields[0].isdigit():
            quotas.append(max(1, math.floor(int(fields[0]) / int(fields[1]))))
    return min(quotas, default=None)


def configure_thread_pools() -> None:
    """Set the OpenMP defaults, which torch reads once, on import.

    By default an idle OpenMP thread spins for milliseconds at each barrier. If another process has preempted its peer,
    every operation then costs a scheduler time slice. After `SPIN_COUNT` iterations it sleeps instead.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPIN_COUNT))
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    quota = get_cpu_quota()
    if quota and quota < (psutil.cpu_count(logical=False) or 1):
        for variable in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ.setdefault(variable, str(quota))


def _iter_memory_limits() -> Iterator[tuple[int, int]]:
    """Yield the limit and the anonymous memory in use, in bytes, of each enclosing cgroup that has a limit."""
    for directory in _iter_cgroup_directories("memory"):
        limit = _read_fields(directory, "memory.max", "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            fields = _read_fields(directory, "memory.stat")
            statistics = dict(zip(fields[::2], fields[1::2], strict=True))
            yield int(limit[0]), int(statistics.get("anon") or statistics.get("total_rss") or 0)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors, for cgroup v2 and for v1's `controller`."""
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative_path = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / level for level in (relative_path, *relative_path.parents))


def _read_fields(directory: Path, *file_names: str) -> list[str]:
    paths = (directory / name for name in file_names)
    return [field for path in paths if os.access(path, os.R_OK) for field in path.read_text().split()]
