"""A plan of LAPACK calls as a kernel's function, whose parameters are each of the plan's buffers and the routine."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.backends.cpu.kernels import Function, finish_function
from fusewright.backends.llvm.text import Body
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.lapack import Part, Plan
from fusewright.passes.memory.arena import one_after_another
from fusewright.passes.schedule.dims import ceil_div

_TASK_BYTES = 1 << 13  # of matrices, which is tens of microseconds of work
_SMALL_BYTES = 1 << 15  # for a larger matrix, LAPACK may use threads of its own


def write_batch(name: str, plan: Plan, buffers: Sequence[Buffer], threads: int, flush_bits: int) -> Function:
    body, calls = Body(), max(1, plan.calls)
    parts = [argument for argument in plan.arguments if isinstance(argument, Part)]
    largest = max(1, *(part.step for part in parts))
    each = ceil_div(_TASK_BYTES, largest) if threads > 1 and largest <= _SMALL_BYTES else calls
    tasks = ceil_div(calls, each)
    workspaces = one_after_another(buffers[part.buffer] for part in parts if not part.step and tasks > 1)

    def pointer(part: Part) -> str:
        if (own := workspaces.offsets.get(buffers[part.buffer])) is not None:
            return "ptr " + body.define(f"getelementptr i8, ptr %scratch, i64 {own}")
        offset = body.define(f"add i64 {body.define(f'mul i64 %number, {part.step}')}, {part.offset}")
        return "ptr " + body.define(f"getelementptr i8, ptr %p{part.buffer}, i64 {offset}")

    first = body.define(f"mul i64 %task, {each}") if tasks > 1 else "0"
    end = body.define(f"call i64 @llvm.umin.i64(i64 {body.define(f'add i64 {first}, {each}')}, i64 {calls})")
    body.jump("each" if plan.calls else "done")
    body.label("each")
    body.line(f"%number = phi i64 {f'[{first}, %entry], ' if plan.calls else ''}[%next, %each]")
    for target in (*plan.copies, *plan.cleared):
        size = buffers[target].byte_size // calls
        if target in plan.copies:
            both = ", ".join(pointer(Part(buffer, size)) for buffer in (target, plan.copies[target]))
            body.line(f"call void @llvm.memcpy.p0.p0.i64({both}, i64 {size}, i1 false)")
        else:
            body.line(f"call void @llvm.memset.p0.i64({pointer(Part(target, size))}, i8 0, i64 {size}, i1 false)")
    constants, pointers = "", []
    for number, argument in enumerate(plan.arguments):
        if isinstance(argument, Part):
            pointers.append(pointer(argument))
        else:
            pointers.append(f"ptr @{name}.{number}")
            spelt = ", ".join(f"i8 {byte}" for byte in argument)
            constants += f"@{name}.{number} = private constant [{len(argument)} x i8] [{spelt}], align 8\n"
    body.line(f"call void %p{len(buffers)}({', '.join(pointers)})")
    body.line("%next = add i64 %number, 1")
    body.line(f"br i1 {body.define(f'icmp ult i64 %next, {end}')}, label %each, label %done")
    body.label("done")
    text = finish_function(body, name, len(buffers) + 1, tasks, workspaces.size, flush_bits)
    return Function(name, constants + text, tasks, workspaces.size, can_stop=False)
