"""A plan of LAPACK calls as a kernel's function, whose parameters are each of the plan's buffers and the routine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_int, c_int64, c_void_p

from fusewright.backends.cpu.kernels import KernelFunction
from fusewright.backends.llvm.builder import (
    Function,
    Value,
    atomic_store,
    atomic_swap,
    call,
    cast,
    each,
    fill_bytes,
    minimum,
    unless,
    variable,
    when,
)
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.lapack import Part, Plan, Routine
from fusewright.passes.memory.arena import one_after_another
from fusewright.passes.schedule.dims import ceil_div

_TASK_BYTES = 1 << 13  # of matrices, which is tens of microseconds of work
_SMALL_BYTES, _SMALL_BYTES_IN_A_BATCH, _BATCH = 1 << 16, 1 << 20, 8


def _matrix_bytes(plan: Plan) -> int:
    return max(1, *(argument.step for argument in plan.arguments if isinstance(argument, Part)))


def _uses_own_threads(plan: Plan) -> bool:
    """Should the library? They spin long after a call, on the cores that ours need, so only where that pays."""
    return _matrix_bytes(plan) > (_SMALL_BYTES_IN_A_BATCH if plan.calls >= _BATCH else _SMALL_BYTES)


@contextmanager
def limited_threads(record: Value, plan: Plan, threads: int) -> Iterator[Value]:
    """Gives the routine's function. Of calls that overlap, only the first changes the count, and so none is lost."""
    routine, before = cast(record, POINTER(Routine)), variable(c_int, 0)
    most = threads if _uses_own_threads(plan) else 1
    with when(routine.count_threads), when(routine.count_threads() > most), unless(atomic_swap(routine.is_limited, 1)):
        before.value = routine.count_threads()
        routine.set_threads(most)
    yield routine.function
    with when(before.value):
        routine.set_threads(before.value)
        atomic_store(routine.is_limited, 0)


def write_batch(name: str, plan: Plan, buffers: Sequence[Buffer], threads: int) -> KernelFunction:
    calls = max(1, plan.calls)
    per_task = ceil_div(_TASK_BYTES, _matrix_bytes(plan)) if threads > 1 and not _uses_own_threads(plan) else calls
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
