"""The custom calls that have a definition. Its errors read on from the target's name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusewright.ir import lapack
from fusewright.ir.definitions import linear_algebra, selection, sparse
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Composer, Tensor, constant

Definition = Callable[[Composer, Instruction, list[Tensor]], Sequence[Tensor]]


def _allocate(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    return [constant(composer, shape.dtype, 0).spread(shape.dims) for shape in call.shape.leaves()]


DEFINITIONS: dict[str, Definition] = {
    "AllocateBuffer": _allocate,
    "ApproxTopK": selection.approximate_top_k,
    "TopK": selection.top_k,
    "cpu_csr_sparse_dense_ffi": sparse.csr_product,
    "tridiagonal_solve_perturbed_ffi": sparse.perturbed_tridiagonal_solve,
} | {f"lapack_{routine}_ffi": linear_algebra.call_lapack for routine in lapack.NAMES}
