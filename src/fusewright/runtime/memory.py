"""How much memory this process may have."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path

from fusewright.errors import Error, Place


def check_fits(byte_count: int, what: str, place: Place | None = None) -> None:
    if byte_count > (limit := memory_limit()):
        raise Error(f"{what} needs {_spell(byte_count)} of memory, but this machine has {_spell(limit)}", place)


@functools.cache
def memory_limit() -> int:
    """Physical memory in bytes, or a container's limit if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> list[int]:
    """The limits on this process's control group and those above it, in either version of the interface."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    limits = []
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # hidden from a container, or "max"
                limits.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return limits


def _spell(byte_count: int) -> str:
    units = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = min((byte_count.bit_length() - 1) // 10, len(units) - 1)
    return f"{byte_count / 1024**power:,.1f} {units[power]}"
