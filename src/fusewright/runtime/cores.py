"""How many cores this process may keep busy."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from fusewright.options import MAX_THREADS
from fusewright.runtime.cgroups import settings

_ROOT = Path("/")


def usable_cores() -> int:
    return min(len(allowed_cores()), cpu_quota(_ROOT))


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@functools.cache
def cpu_quota(root: Path) -> int:
    """In cores, rounded up. Threads beyond it would be stopped for part of each period, with their tasks half done."""
    limits = settings(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min([MAX_THREADS, *(-(-quota // period) for quota, period in limits)])
