"""What the user asked for, and what a schedule knows of a machine. Both are frozen, and so can be keys."""

from __future__ import annotations

from dataclasses import dataclass

from fusewright.errors import Error, suggestion

TARGETS = ("cpu", "interpreter")
MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    ftz: bool = False
    contract: bool = True
    arch: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            hint = suggestion(str(self.target), TARGETS) or f"; the targets are {', '.join(TARGETS)}"
            raise Error(f"unknown target {self.target!r}{hint}")
        for name in ("ftz", "contract"):
            if not isinstance(getattr(self, name), bool):
                raise Error(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.arch is not None and not isinstance(self.arch, str):
            raise Error(f"arch must be the name of a processor, not {self.arch!r}")
        if self.threads is not None and (type(self.threads) is not int or not 1 <= self.threads <= MAX_THREADS):
            raise Error(f"threads must be a whole number from 1 to {MAX_THREADS}, not {self.threads!r}")


@dataclass(frozen=True)
class Target:
    vector_bytes: int
    vector_registers: int
    level1_bytes: int
    level2_bytes: int
    threads: int
