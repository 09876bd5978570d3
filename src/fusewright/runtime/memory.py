"""How much memory this process, or a device, may have."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import NamedTuple

from fusewright.errors import OutOfMemory, Place
from fusewright.runtime.cgroups import settings


class Capacity(NamedTuple):
    owner: str
    byte_count: int

    def check(self, needed: int, what: str, place: Place | None = None) -> None:
        if needed > self.byte_count:
            cause = f"{what} needs {_spell(needed)} of memory, but {self.owner} has {_spell(self.byte_count)}"
            raise OutOfMemory(cause, place)


def host_capacity() -> Capacity:
    return Capacity("this machine", memory_limit())


@functools.cache
def memory_limit() -> int:
    """Physical memory in bytes, or a container's limit if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> list[int]:
    return [limit for (limit,) in settings(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])]


def _spell(byte_count: int) -> str:
    units = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = min((byte_count.bit_length() - 1) // 10, len(units) - 1)
    return f"{byte_count / 1024**power:,.1f} {units[power]}"
