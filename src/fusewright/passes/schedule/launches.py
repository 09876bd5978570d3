"""Schedules every kernel of a program, and equal kernels once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.kernel.printer import print_kernel
from fusewright.ir.program.steps import Launch, Loop, Program, Step, nested

Schedule = Callable[[Kernel, bool], list[Kernel]]  # the flag says whether the kernel runs in a loop


def schedule_program(program: Program, schedule: Schedule) -> None:
    """Afterwards, launches of equal kernels have one `Kernel` object in common."""
    done: dict[tuple[str, bool], tuple[Kernel, list[Kernel]]] = {}

    def launches(launch: Launch, repeats: bool) -> list[Step]:
        key = print_kernel(launch.kernel), repeats
        if key not in done:
            done[key] = launch.kernel, schedule(launch.kernel, repeats)
        first, pieces = done[key]
        args = dict(zip(first.params, launch.args))
        for piece in pieces:
            args.update(
                {param: Buffer(param.dtype, param.size, param.name) for param in piece.params if param not in args}
            )
        return [replace(launch, kernel=piece, args=[args[param] for param in piece.params]) for piece in pieces]

    def visit(steps: list[Step], repeats: bool) -> None:
        for step in steps:
            for inner in nested(step):
                visit(inner, repeats or isinstance(step, Loop))
        steps[:] = [new for step in steps for new in (launches(step, repeats) if isinstance(step, Launch) else [step])]

    visit(program.steps, False)
