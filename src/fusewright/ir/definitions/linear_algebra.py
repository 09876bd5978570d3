"""jaxlib's LAPACK calls: transposes, which can fuse with their neighbours, around a call of the routine itself."""

from __future__ import annotations

from fusewright.errors import Error
from fusewright.ir import lapack
from fusewright.ir.graph.config import read_config
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, Tensor, constant, tensors

# Given an infinity or a NaN these may never return, so they are given zeros, and report a bad fourth argument.
_NEED_FINITE = ("geev", "gees", "gesdd", "gesvd")
_BAD_MATRIX = -4


def call_lapack(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    routine = call.attrs["custom_call_target"].split("_")[1]
    plan = lapack.plan_call(routine, [x.node.shape for x in operands], read_config(call.attrs["backend_config"]))
    rank, declared = len(plan.batch) + 2, list(call.shape.leaves())
    if len(declared) != len(plan.exposed):
        raise Error(f"gives {len(plan.exposed)} results, but is declared as {call.shape.logical()}")
    finite = None
    if routine[1:] in _NEED_FINITE:
        (a,) = operands
        finite = (a.op("real").op("is-finite") & a.op("imag").op("is-finite")).reduce("and", True, rank - 2, rank - 1)
        operands = [finite.reshape(*plan.batch, 1, 1).select(a, 0)]
    made = composer.make(
        "custom-call",
        *((x.transposed_matrices() if x.rank == rank else x).node for x in operands),
        shape=Shape.tuple_of(lapack.transposed(plan.results, rank)),
        custom_call_target=lapack.PREFIX + routine,
        backend_config=call.attrs["backend_config"],
    )
    upright = [x.transposed_matrices() if x.rank == rank else x for x in tensors(composer, made)]
    results = [
        constant(composer, shape.dtype, 0).spread(shape.dims) if number is None else upright[number]
        for number, shape in zip(plan.exposed, declared)
    ]
    if routine in ("sgeev", "dgeev"):
        results[2:4] = (x if n is None else _unpack(x, results[1]) for x, n in zip(results[2:4], plan.exposed[2:4]))
    if finite:
        results[-1] = finite.select(results[-1], _BAD_MATRIX)
    return results


def _unpack(vectors: Tensor, imaginary_values: Tensor) -> Tensor:
    """The eigenvectors of a conjugate pair come as two columns: the real and the imaginary part of the first."""
    last = vectors.rank - 1
    side = imaginary_values.spread(vectors.dims, [*range(last - 1), last])
    real = (side < 0).select(vectors.pad(last, 1, -1), vectors)
    return real.op("complex", (side < 0).select(-vectors, (side > 0).select(vectors.pad(last, -1, 1), 0)))
