"""Why a value goes through memory on its way from one kernel to another."""

from __future__ import annotations

import enum
from typing import NamedTuple

from fusewright.hlo.graph import Instruction


class Obstacle(enum.Enum):
    """A cause, which may name a third instruction, and what the program's author can do about it."""

    CONTROL_FLOW = (
        "a loop or a conditional is a step of its own",
        "Move the work into its body, unroll a short loop, or use a select where both branches are cheap.",
    )
    CALL = (
        "a call of a library or of the host takes and gives whole arrays",
        "Gather the work around the call into as few arrays as you can, or write the call in plain ops.",
    )
    UPDATE = (
        "an update changes part of an array in place, and is a kernel of its own",
        "Where it covers most of the array, a select, a pad or a concatenate does the same and can be fused.",
    )
    ORDER = (
        "the reader must also come after {other}, which is in another kernel",
        "This follows from another refusal: see what keeps that kernel apart from the writer.",
    )
    JOINED = (
        "the reader has joined the kernel of {other}, and the writer is needed before that",
        "This follows from another refusal: see what else reads from the writer, and why that stands apart.",
    )
    LENGTH = (
        "the kernel would be too long",
        "Kernels are capped to keep compiling quick. A loop or a batch axis in place of repeated code makes fewer ops.",
    )
    ARRAYS = (
        "the kernel would read too many arrays",
        "Stack small arrays of one shape into a single array.",
    )
    SERIAL = (
        "one of them is a total over a whole array, a scalar, or has several loops",
        "A total needs every element first, which takes a pass. A total for each row can be fused.",
    )
    ROWS = (
        "their loops have too few rows in common",
        "Give both the same leading axis, with 8 rows or more.",
    )
    ACROSS = (
        "it reads across the rows that the other writes",
        "Reduce, sort and gather along the last axes, and transpose an input or a result, not a value between them.",
    )
    CONTRACTION = (
        "a contraction needs whole matrices to tile",
        "Only elementwise work follows a dot in its kernel, unless all of it has a leading batch axis of 8 or more.",
    )
    CACHE = (
        "their rows are too long to stay in cache, and too few to share among threads",
        "Use 16 rows or more, or rows under 256 KiB.",
    )

    def __init__(self, cause: str, advice: str) -> None:
        self.cause = cause
        self.advice = advice


class Refusal(NamedTuple):
    writer: Instruction
    reader: Instruction
    obstacle: Obstacle
    other: Instruction | None = None

    @property
    def cause(self) -> str:
        return self.obstacle.cause.format(other=self.other and self.other.name)
