"""The custom calls that have a definition. Its errors read on from the target's name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusewright.errors import Error
from fusewright.ir import lapack
from fusewright.ir.definitions import each_device, linear_algebra, selection, sparse, special
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Composer, Tensor, constant
from fusewright.ir.program.calls import EACH_DEVICE

Definition = Callable[[Composer, Instruction, list[Tensor]], Sequence[Tensor]]


def _allocate(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    return [constant(composer, shape.dtype, 0).spread(shape.dims) for shape in call.shape.leaves()]


def _special(function: Callable[[Tensor], Tensor]) -> Definition:
    def define(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
        if [x.dtype.is_float for x in operands] != [True]:
            raise Error("takes one array of floats")
        return [special.widened(function, *operands)]

    return define


DEFINITIONS: dict[str, Definition] = {
    "CreateBuffer": _allocate,
    **dict.fromkeys(("Pin", "Unpin", "InspectSharding"), lambda composer, call, operands: operands),
    "control_dep": lambda composer, call, operands: [],  # an order for work that has no effects
    "cpu_digamma_ffi": _special(special.digamma),
    "cpu_lgamma_ffi": _special(special.lgamma),
    "AllocateBuffer": _allocate,
    "ApproxTopK": selection.approximate_top_k,
    EACH_DEVICE: each_device.one_after_another,
    "TopK": selection.top_k,
    sparse.CSR_PRODUCT: sparse.csr_product,
    "tridiagonal_solve_perturbed_ffi": sparse.perturbed_tridiagonal_solve,
} | {f"lapack_{routine}_ffi": linear_algebra.call_lapack for routine in lapack.NAMES}
