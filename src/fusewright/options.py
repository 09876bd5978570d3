"""What the user asked for. It is frozen, and so can be a key."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fusewright.errors import Error

MAX_THREADS = 1024
MAX_UNROLL = 256


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    ftz: bool = False
    contract: bool = True
    max_unroll: int | None = None
    arch: str | None = None
    threads: int | None = None
    tf32: bool = False
    donate: tuple[int, ...] = ()
    device: int | None = None
    cache: bool = True
    without: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("ftz", "contract", "tf32", "cache"):
            if not isinstance(getattr(self, name), bool):
                raise Error(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.arch is not None and not isinstance(self.arch, str):
            raise Error(f"arch must be the name of a processor, not {self.arch!r}")
        for name, most in (("threads", MAX_THREADS), ("max_unroll", MAX_UNROLL)):
            if (count := getattr(self, name)) is not None and (type(count) is not int or not 1 <= count <= most):
                raise Error(f"{name} must be a whole number from 1 to {most}, not {count!r}")
        if self.device is not None and (type(self.device) is not int or self.device < 0):
            raise Error(f"device must be the number of a GPU, counted from 0, not {self.device!r}")
        object.__setattr__(self, "donate", _positions(self.donate))
        object.__setattr__(self, "without", _names(self.without))


def _positions(donate: Any) -> tuple[int, ...]:
    listed = list(donate) if isinstance(donate, Iterable) else [donate]
    if not all(isinstance(n, Integral) and not isinstance(n, bool) and int(n) >= 0 for n in listed):
        raise Error(f"donate must be the positions of arguments, counted from 0, not {donate!r}")
    return tuple(sorted(set(map(int, listed))))


def _names(without: Any) -> tuple[str, ...]:
    listed = list(without) if isinstance(without, Iterable) and not isinstance(without, str) else [without]
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"without must be the names of passes, not {without!r}")
    return tuple(sorted(set(listed)))
