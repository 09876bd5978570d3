"""A plan of LAPACK calls as an LLVM function, which takes the routine and then each of the plan's buffers."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.backends.llvm.text import Body
from fusewright.lapack import Part, Plan


def write_batch(name: str, plan: Plan, byte_sizes: Sequence[int]) -> str:
    body = Body()
    for target, source in plan.copies.items():
        body.line(
            f"call void @llvm.memcpy.p0.p0.i64(ptr %b{target}, ptr %b{source}, i64 {byte_sizes[target]}, i1 false)"
        )
    for target in plan.cleared:
        body.line(f"call void @llvm.memset.p0.i64(ptr %b{target}, i8 0, i64 {byte_sizes[target]}, i1 false)")
    body.jump("each" if plan.calls else "done")
    body.label("each")
    body.line(f"%number = phi i64 {'[0, %entry], ' if plan.calls else ''}[%next, %each]")
    parts = []
    pointers = []
    for argument in plan.arguments:
        if isinstance(argument, Part):
            offset = body.define(f"add i64 {body.define(f'mul i64 %number, {argument.step}')}, {argument.offset}")
            pointers.append(body.define(f"getelementptr i8, ptr %b{argument.buffer}, i64 {offset}"))
        else:
            pointers.append(f"@{name}.{len(pointers)}")
            spelt = ", ".join(f"i8 {byte}" for byte in argument)
            parts.append(f"{pointers[-1]} = private constant [{len(argument)} x i8] [{spelt}], align 8")
    body.line(f"call void %routine({', '.join(f'ptr {pointer}' for pointer in pointers)})")
    body.line("%next = add i64 %number, 1")
    body.line(f"br i1 {body.define(f'icmp ult i64 %next, {plan.calls}')}, label %each, label %done")
    body.label("done")
    body.line("ret void")
    parameters = ", ".join(f"ptr %b{number}" for number in range(len(byte_sizes)))
    return "\n".join([*parts, body.text(f"define internal void @{name}(ptr %routine, {parameters}) #0")])
