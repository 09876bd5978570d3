"""The limits that Linux's control groups, and so containers, set on this process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path


def memberships(root: Path) -> list[str]:
    try:
        return (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def settings(root: Path, controller: str, version1: Sequence[str], version2: Sequence[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's group and for each above it that sets a limit."""
    for membership in memberships(root):
        _, controllers, path = membership.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        group, names = Path(path.lstrip("/")), version1 if controllers else version2
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # hidden from a container, or "max"
                numbers = [int(word) for name in names for word in (mount / folder / name).read_text().split()]
                if min(numbers) > 0:
                    yield numbers
