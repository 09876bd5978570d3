"""A call of LAPACK on small or thin matrices as a loop over its batch, which fuses and runs on any target."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import lapack
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.kernel.ir import Buffer
from fusewright.passes.cost import routines as cost
from fusewright.passes.lower.elements import Elements
from fusewright.passes.lower.routines import small, tall, tridiagonal
from fusewright.passes.lower.routines.calls import Call, Over

_ROUTINES = {
    "potrf": small.cholesky,
    "getrf": small.lu,
    "trsm": small.solve,
    "geqrf": small.qr,
    "orgqr": small.form_q,
    "syevd": small.eigensystem,
    "gesdd": small.singular_values,
    "gesvd": small.singular_values,
    "gtsv": tridiagonal.solve,
}
_TALL = {"geqrf": tall.qr, "orgqr": tall.form_q, "ormqr": tall.multiply_by_q}


def write_routine(call: Instruction, elements: Elements, outputs: Sequence[Buffer], over: Over) -> list[Buffer]:
    """Gives the locals that it made."""
    routine = lapack.routine_of(call)
    assert routine
    writer = Call(call, elements, outputs, over)
    with over(lapack.batch_of(call)) as writer.position:
        (_TALL if cost.is_tall(call, routine) else _ROUTINES)[routine[1:]](writer)
    return writer.locals
