"""What the user asked for, and what a schedule knows of a machine. Both are frozen, and so can be keys."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fusewright.errors import Error

MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    ftz: bool = False
    contract: bool = True
    arch: str | None = None
    threads: int | None = None
    donate: tuple[int, ...] = ()
    cache: bool = True

    def __post_init__(self) -> None:
        for name in ("ftz", "contract", "cache"):
            if not isinstance(getattr(self, name), bool):
                raise Error(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.arch is not None and not isinstance(self.arch, str):
            raise Error(f"arch must be the name of a processor, not {self.arch!r}")
        if self.threads is not None and (type(self.threads) is not int or not 1 <= self.threads <= MAX_THREADS):
            raise Error(f"threads must be a whole number from 1 to {MAX_THREADS}, not {self.threads!r}")
        object.__setattr__(self, "donate", _positions(self.donate))


def _positions(donate: Any) -> tuple[int, ...]:
    listed = list(donate) if isinstance(donate, Iterable) else [donate]
    if not all(isinstance(n, Integral) and not isinstance(n, bool) and int(n) >= 0 for n in listed):
        raise Error(f"donate must be the positions of arguments, counted from 0, not {donate!r}")
    return tuple(sorted(set(map(int, listed))))


@dataclass(frozen=True)
class Target:
    vector_bytes: int
    vector_registers: int
    level1_bytes: int
    level2_bytes: int
    threads: int
