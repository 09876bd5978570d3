"""What `explain` returns."""

from __future__ import annotations

from dataclasses import dataclass

from fusewright.loops import ir
from fusewright.loops.analysis import walk as walk_statements
from fusewright.program.steps import Launch, Program, walk


@dataclass(frozen=True)
class KernelReport:
    name: str
    stages: tuple[str, ...]  # the opcodes of the instructions that have loops in it
    bytes_touched: int
    lanes: int
    tasks: int  # on a GPU, workgroups
    refusal: str  # why it is not part of the kernel that it reads from


@dataclass(frozen=True)
class Report:
    name: str
    kernels: tuple[KernelReport, ...]
    temporary_bytes: int

    def __str__(self) -> str:
        rows = [("kernel", "stages", "bytes", "lanes", "tasks", "not fused with its input, because")]
        rows += [
            (k.name, _summary(k.stages), f"{k.bytes_touched:,}", str(k.lanes), str(k.tasks), k.refusal)
            for k in self.kernels
        ]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>><", widths)) for row in rows]
        count = len(self.kernels)
        title = f"{self.name}: {count} kernel{'s' * (count != 1)}, {self.temporary_bytes:,} temporary bytes"
        return "\n".join([title, *(line.rstrip() for line in lines if count)])

    __repr__ = __str__


def describe(name: str, program: Program, temporary_bytes: int) -> Report:
    return Report(
        name, tuple(_kernel(step) for step in walk(program.steps) if isinstance(step, Launch)), temporary_bytes
    )


def _kernel(launch: Launch) -> KernelReport:
    loops = [statement for statement in walk_statements(launch.kernel.body) if isinstance(statement, ir.Map)]

    def widest(binding: ir.Binding) -> int:
        return max((loop.axes[0].extent for loop in loops if loop.binding is binding), default=1)

    return KernelReport(
        launch.name,
        tuple(instruction.opcode for instruction in launch.computes),
        sum(buffer.byte_size for buffer in launch.args),
        widest(ir.Binding.LANES),
        max(widest(ir.Binding.TASKS), widest(ir.Binding.GROUPS)),
        launch.refusal,
    )


def _summary(stages: tuple[str, ...], shown: int = 4) -> str:
    return ", ".join(stages[:shown]) + (f" and {len(stages) - shown} more" if len(stages) > shown else "")
