"""A program as text: its kernels, and then its steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.kernel.printer import print_kernel
from fusewright.ir.program.steps import Branch, Copy, HostCall, Launch, Loop, Program, Step, Swap, walk


def print_program(program: Program, called: Mapping[Step, Program] | None = None) -> str:
    """Some steps may have `called` a program of their own."""
    called = called or {}
    kernels: dict[Kernel, str] = {}
    for outer in walk(program.steps):
        for step in walk(called[outer].steps) if outer in called else [outer]:
            if isinstance(step, Launch):
                kernels.setdefault(step.kernel, f"kernel{len(kernels)}.{step.name}")
    parts = [f"{name}{print_kernel(kernel)}\n" for kernel, name in kernels.items()]
    for call in (step for step in called if isinstance(step, HostCall)):
        parts += [f"each run of {call.call.name}:", *_print_steps(called[call], kernels), ""]
    return "\n".join([*parts, "program:", *_print_steps(program, kernels), ""])


def _print_steps(program: Program, kernels: Mapping[Kernel, str]) -> Iterable[str]:
    labels: dict[Buffer, str] = {}
    for kind, buffers in (("result", program.results), ("arg", program.parameters), ("constant", program.constants)):
        labels.update({buffer: f"{kind}{n}" for n, buffer in enumerate(buffers)})

    def names(buffers: Iterable[Buffer]) -> str:
        return ", ".join(labels.setdefault(buffer, f"{buffer.name}#{len(labels)}") for buffer in buffers)

    def lines(steps: Iterable[Step], indent: str) -> Iterable[str]:
        for step in steps:
            match step:
                case Launch():
                    yield f"{indent}{kernels[step.kernel]}({names(step.args)})"
                case Copy():
                    yield f"{indent}copy {names([step.source])} to {names([step.target])}"
                case Swap():
                    yield f"{indent}swap {names([step.first, step.second])}"
                case HostCall():
                    effects = " with effects" * step.call.has_effects
                    yield f"{indent}{names(step.outputs)} = host {step.call.name}({names(step.inputs)}){effects}"
                case Loop():
                    yield f"{indent}repeat:"
                    yield from lines(step.test, indent + "  ")
                    yield f"{indent}  leave unless {names([step.condition])}"
                    yield from lines(step.body, indent + "  ")
                case Branch():
                    for number, case in enumerate(step.cases):
                        yield f"{indent}case {number} of {names([step.selector])}:"
                        yield from lines(case, indent + "  ")

    return lines(program.steps, "  ")
