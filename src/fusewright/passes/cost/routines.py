"""Which calls of LAPACK, and which sparse products, are better as loops of our own."""

from __future__ import annotations

import math

from fusewright.ir import lapack
from fusewright.ir.graph.config import read_config
from fusewright.ir.graph.instructions import Instruction

WHOLE_BATCH = "whole_batch"  # a setting of a call that has been cut into parts
_LARGE_BATCH = 64
# Code grows as the cube of a matrix's side. The longest that is written out, alone and in a large batch:
_LONGEST = {
    **dict.fromkeys(("potrf", "trsm"), (6, 12)),
    **dict.fromkeys(("getrf", "geqrf", "orgqr"), (6, 8)),
    **dict.fromkeys(("syevd", "gesdd", "gesvd"), (4, 6)),
}
_LONGEST_COMPLEX, _LARGE_COMPLEX_BATCH = 4, 1024  # their code is four times as long
_RIGHT_SIDES = 4  # of a tridiagonal system of any length


def writes_out(call: Instruction, routine: str) -> bool:
    """Is it so small that code of its own is quicker, and quick to compile? The call is jaxlib's or our own."""
    name, shapes = routine[1:], lapack.upright_operands(call)
    if not shapes or not all(shape.size and shape.rank for shape in shapes):
        return False
    if routine[0] not in "sd":
        is_small = max(shapes[0].dims[-2:]) <= _LONGEST_COMPLEX
        return name in ("getrf", "trsm") and is_small and whole_batch(call) >= _LARGE_COMPLEX_BATCH
    if name == "gtsv":
        return shapes[-1].rank > 1 and shapes[-1].dims[-1] <= _RIGHT_SIDES and shapes[-1].dims[-2] > 1
    if is_tall(call, routine):
        return True
    if name not in _LONGEST or (name in ("gesdd", "gesvd") and _setting(call, "mode") != ord("N")):
        return False
    return max(shapes[0].dims[-2:]) <= _LONGEST[name][whole_batch(call) >= _LARGE_BATCH]


def takes_sides_apart(sides: int, length: int) -> bool:
    """Of a tridiagonal system that has too many to be written out as it is."""
    return sides > _RIGHT_SIDES and length > 1


def is_tall(call: Instruction, routine: str) -> bool:
    """Is it a batch of reflections of a few columns, so long that loops over the whole of each waste little?"""
    if routine[1:] not in ("geqrf", "orgqr", "ormqr") or _setting(call, "left") is False:
        return False
    matrices = [shape.dims[-2:] for shape in lapack.upright_operands(call)[::2] if shape.rank > 1]
    is_thin = all(2 * columns <= rows and columns <= 32 and 16 <= rows <= 1024 for rows, columns in matrices)
    return is_thin and whole_batch(call) >= 8


def whole_batch(call: Instruction) -> int:
    """The matrices in its batch, or in the one that it is a part of."""
    whole = _setting(call, WHOLE_BATCH)
    return whole if isinstance(whole, int) else math.prod(lapack.batch_of(call))


def factors_before_svd(rows: int, columns: int) -> bool:
    """Is forming Q so much of the work that two products, and the time to compile them, pay?"""
    return 4 * columns <= rows and 8 <= columns <= 256 and rows * columns**2 >= 4_000_000


def _setting(call: Instruction, name: str) -> object:
    return read_config(call.attrs["backend_config"]).get(name)


def copies_matrices(call: Instruction) -> bool:
    """Should such a routine take each through a local, in a loop? Lanes that are loaded apart make much code."""
    return whole_batch(call) >= _LARGE_BATCH and math.prod(call.operands[0].shape.dims[-2:]) > 9


def goes_by_rows(csr_product: Instruction) -> bool:
    """The end of a row is a branch that is hard to predict, and costs as much as to scatter two or three entries."""
    return 2 * csr_product.operands[0].shape.size >= 5 * csr_product.shape.dims[0]
