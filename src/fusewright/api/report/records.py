"""A report as plain data. Its fields are the keys of its JSON, which docs/explain.md lists."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    text: str  # empty unless the file is Python source on this machine


@dataclass(frozen=True)
class Op:
    name: str
    opcode: str
    shape: str
    placement: Literal["inline", "local", "stored"]
    reason: str  # why it is not inline
    op_name: str
    source: SourceLine | None
    library_source: SourceLine | None  # in the installed package that `source` called


@dataclass(frozen=True)
class Reason:
    kind: str
    cause: str
    advice: str


@dataclass(frozen=True)
class Timing:
    seconds: float  # of all its calls in one run of the program
    calls: int
    share: float  # of the time of all steps
    of_bandwidth: float | None
    of_peak: float | None


@dataclass(frozen=True)
class Step:
    """A kernel, a call or a copy. Its bytes and FLOPs are those of one call."""

    number: int
    kind: Literal["kernel", "library", "host", "copy"]
    name: str
    scope: int | None
    inputs: tuple[int, ...]  # the steps that wrote what it reads
    bytes_read: int
    bytes_written: int
    schedule: str
    ops: tuple[Op, ...] = ()
    stages: tuple[str, ...] = ()  # the opcodes of the instructions that have loops in it
    flops: int = 0
    transcendentals: int = 0
    is_exact: bool = True  # or else it does an unknown amount of work, and the counts are no guide to its speed
    lanes: int = 1
    tasks: int = 1  # on a GPU, workgroups
    threads: int = 1  # of a workgroup
    bytes_touched: int = 0  # the whole size of its arrays
    refusal: str = ""  # why it is not part of the first kernel that it reads from
    reason: Reason | None = None  # for a copy
    timing: Timing | None = None

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def sources(self) -> tuple[SourceLine, ...]:
        return tuple(dict.fromkeys(op.source for op in self.ops if op.source))


@dataclass(frozen=True)
class Scope:
    """A loop, or one case of a conditional, whose steps the program runs one by one."""

    number: int
    kind: Literal["loop", "case"]
    name: str
    parent: int | None
    trips: int | None  # if the program's text fixes them
    source: SourceLine | None


@dataclass(frozen=True)
class End:
    """An op in a refused fusion."""

    step: int | None  # None for a loop or a conditional
    op: str
    source: SourceLine | None


@dataclass(frozen=True)
class RefusedFusion:
    writer: End
    reader: End
    other: End | None  # a third op that stands between them
    values: tuple[str, ...]  # all that pass between the two
    bytes: int
    reason: Reason


@dataclass(frozen=True)
class Temporary:
    name: str
    type: str
    bytes: int
    offset: int
    first_step: int
    last_step: int


@dataclass(frozen=True)
class Memory:
    argument_bytes: int
    result_bytes: int
    donated_bytes: int  # of results, which take the memory of arguments
    constant_bytes: int
    scratch_bytes: int  # the part of the temporary bytes that kernels use inside themselves
    temporaries: tuple[Temporary, ...]


@dataclass(frozen=True)
class Limits:
    bytes_per_second: float
    flops_per_second: float


@dataclass(frozen=True)
class Profile:
    seconds: float
    runs: int
    limits: Limits | None


@dataclass(frozen=True)
class Listing:
    hlo: str = ""
    loops: str = ""
    code: str = ""


@dataclass(frozen=True)
class Findings:
    name: str
    target: str
    temporary_bytes: int
    steps: tuple[Step, ...]
    scopes: tuple[Scope, ...]
    refusals: tuple[RefusedFusion, ...]
    memory: Memory
    profile: Profile | None

    @property
    def kernels(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.kind == "kernel")

    @property
    def copies(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.kind == "copy")
