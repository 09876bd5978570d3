"""A plan of LAPACK calls as a kernel's function, whose parameters are each of the plan's buffers and the routine."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_int, c_int64, c_void_p

from fusewright.backends.cpu.kernels import KernelFunction
from fusewright.backends.llvm.builder import Function, Value, call, each, fill_bytes, minimum
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.lapack import Part, Plan
from fusewright.passes.memory.arena import one_after_another
from fusewright.passes.schedule.dims import ceil_div

_TASK_BYTES = 1 << 13  # of matrices, which is tens of microseconds of work
_SMALL_BYTES = 1 << 15  # for a larger matrix, LAPACK may use threads of its own


def write_batch(name: str, plan: Plan, buffers: Sequence[Buffer], threads: int) -> KernelFunction:
    calls = max(1, plan.calls)
    parts = [argument for argument in plan.arguments if isinstance(argument, Part)]
    largest = max(1, *(part.step for part in parts))
    per_task = ceil_div(_TASK_BYTES, largest) if threads > 1 and largest <= _SMALL_BYTES else calls
    tasks = ceil_div(calls, per_task)
    workspaces = one_after_another(buffers[n] for n in sorted(plan.scratch) if tasks > 1)

    def write(*params: Value) -> int:
        *starts, routine, scratch, _, task = params

        def pointer(part: Part) -> Value:
            if (own := workspaces.offsets.get(buffers[part.buffer])) is not None:
                return scratch + own
            return starts[part.buffer] + (number * part.step + part.offset)

        with each(minimum((task + 1) * per_task, plan.calls), start=task * per_task) as number:
            for result in plan.cleared:
                size = buffers[result].byte_size // calls
                fill_bytes(pointer(Part(result, size)), 0, size)
            args = [pointer(argument) if isinstance(argument, Part) else argument for argument in plan.arguments]
            call(routine, None, [c_void_p] * len(args), args)
        return 0

    function = Function(name, write, c_int, *[c_void_p] * (len(buffers) + 3), c_int64)
    return KernelFunction(function, len(buffers) + 1, tasks, workspaces.size)
