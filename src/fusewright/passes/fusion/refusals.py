"""Why a value goes through memory on its way from one kernel to another."""

from __future__ import annotations

import enum
from typing import NamedTuple

from fusewright.ir.graph.instructions import Instruction


class Obstacle(enum.Enum):
    """A cause, and what the program's author can do about it."""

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
        "the reader also waits for a step that comes after the writer",
        "This follows from other refusals: see what keeps the third op apart from these two.",
    )
    JOINED = (
        "the reader has joined another kernel, and the writer's is needed before that one",
        "This follows from other refusals: see what keeps the third op apart from the writer.",
    )
    LENGTH = (
        "the kernel would be too long",
        "Kernels are capped to keep compiling quick. A loop or a batch axis in place of repeated code makes fewer ops.",
    )
    ARRAYS = (
        "the kernel would read too many arrays",
        "Stack small arrays of one shape into a single array.",
    )
    TOTAL = (
        "one of them gives a single value, such as the total of a whole array",
        "Such a total takes a pass over memory of its own. A total for each row can be fused.",
    )
    SMALL = (
        "one of them is a series of small loops, with no rows in common",
        "Their arrays are small, so storing them costs little.",
    )
    ROWS = (
        "their loops have too few rows in common",
        "Give both the same leading axis, with 8 rows or more, and do not concatenate along it.",
    )
    ACROSS = (
        "it reads across the rows that the other writes",
        "Reduce, sort and gather along the last axes, and transpose an input or a result, not a value between them.",
    )
    CONTRACTION = (
        "cutting a contraction into tiles would cost more than it saves",
        "Work on the rows of a dot joins it if the result is large and the dot shallow, or if all have a batch of 16.",
    )
    CACHE = (
        "their rows are too long to stay in cache, and too few to share among threads",
        "Give the leading axes that both share, such as batch and heads, 16 rows or more, or under 256 KiB in each.",
    )

    def __init__(self, cause: str, advice: str) -> None:
        self.cause = cause
        self.advice = advice


class Refusal(NamedTuple):
    writer: Instruction
    reader: Instruction
    obstacle: Obstacle
    other: Instruction | None = None  # the third op, if the obstacle is one of order
