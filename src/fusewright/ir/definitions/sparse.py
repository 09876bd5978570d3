"""jaxlib's own kernels for sparse matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fusewright.errors import Error
from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.dtypes import C64, C128, F32, F64, S32, S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, Tensor, constant, tensors

CSR_PRODUCT = "cpu_csr_sparse_dense_ffi"


def is_csr_product(op: Instruction) -> bool:
    return op.opcode == "custom-call" and op.attrs["custom_call_target"] == CSR_PRODUCT


def is_plain_csr_product(call: Instruction) -> bool:
    """Is it valid, not empty, and of the types for which JAX makes it?"""
    shapes = [x.shape for x in call.operands]
    if not is_csr_product(call) or has_effects(call) or len(shapes) != 4:
        return False
    if not all(shape.is_array and shape.size for shape in (*shapes, call.shape)):
        return False
    values, starts, columns, dense = shapes
    return (
        (values.rank, starts.rank, dense.rank) in ((1, 1, 1), (1, 1, 2))
        and columns.dims == values.dims
        and {starts.dtype, columns.dtype} <= {S32, S64}
        and values.dtype in (F32, F64, C64, C128)
        and values.dtype is dense.dtype
        and call.shape.matches(Shape(dense.dtype, (starts.size - 1, *dense.dims[1:])))
    )


def csr_product(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    """Each stored element adds a multiple of one row of the dense operand to a row of the result."""
    if [x.rank for x in operands] not in ([1, 1, 1, 1], [1, 1, 1, 2]) or not operands[1].dims[0]:
        raise Error("takes vectors of values, row starts and columns, and then a dense vector or matrix")
    values, starts, columns, dense = operands
    if values.dims != columns.dims or values.dtype is not dense.dtype or not starts.dtype.is_integer:
        raise Error(f"cannot take {Shape.tuple_of(x.node.shape for x in operands)} as a sparse and a dense matrix")
    (count,), result = values.dims, values.like(0).spread((starts.dims[0] - 1, *dense.dims[1:]))
    if not count or not dense.dims[0]:
        return [result]
    zero = constant(composer, S64, 0)
    marks = _add_rows(zero.spread([count]), starts, zero.like(1).spread(starts.dims))
    window = (WindowDim(count, low=count - 1),)
    rows = marks.apply("reduce-window", zero, window=window, to_apply=zero.combiner("add")) - 1
    terms = dense.take(columns)
    return [_add_rows(result, rows, terms * values.spread(terms.dims, [0]))]


def _add_rows(x: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    return x.apply(
        "scatter",
        rows,
        updates,
        update_window_dims=tuple(range(1, x.rank)),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=1,
        to_apply=x.combiner("add"),
    )


def perturbed_tridiagonal_solve(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    """Elimination with scaled partial pivoting. A pivot that would overflow the answer moves away from zero."""
    b = operands[-1] if len(operands) == 4 else None
    if (
        not b
        or b.rank < 2
        or b.dtype not in (F32, F64, C64, C128)
        or any(not x.node.shape.matches(Shape(b.dtype, b.dims[:-1])) for x in operands[:3])
    ):
        raise Error(f"takes three diagonals and a matrix, but got {Shape.tuple_of(x.node.shape for x in operands)}")
    if not math.prod(b.dims):
        return [b]
    n, batch = b.dims[-2], math.prod(b.dims[:-2])
    below, diagonal, above, right = (x.reshape(batch, n, -1).move(1, 0) for x in operands)
    above = above.slice(0, 0, n - 1).pad(0, 0, 1)
    first = [x.slice(0, 0, 1).reshape(batch, -1) for x in (diagonal, above, right)]
    rest = [x.slice(0, 1, n) for x in (below, diagonal, above, right)]
    *upper, pivot, _, last = _scan(composer, _eliminate, rest, first, backwards=False)
    ends = pivot, pivot.like(0).spread(pivot.dims), pivot.like(0).spread(pivot.dims), last
    upper = [x.join(0, end.reshape(1, batch, -1)) for x, end in zip(upper, ends)]
    largest = abs(upper[0]).op("maximum", abs(upper[1])).op("maximum", abs(upper[2])).reduce("maximum", 0, 0)
    zeros = last.like(0).spread(last.dims)
    nudge = largest * np.finfo(b.dtype.numpy).eps
    return [_scan(composer, _substitute, upper, [zeros, zeros, nudge], backwards=True)[0].move(0, 1).reshape(*b.dims)]


def _eliminate(
    below: Tensor, diagonal: Tensor, above: Tensor, right: Tensor, pivot: Tensor, beside: Tensor, pending: Tensor
) -> list[Tensor]:
    """Of the pending row and the next, one is finished, and the other loses its first entry."""
    old_share = pivot.equal(0).select(0, abs(pivot) / (abs(pivot) + abs(beside)))
    swap = abs(below) / (abs(below) + abs(diagonal) + abs(above)) > old_share
    pairs = list(zip((below, diagonal, above, right), (pivot, beside, pivot.like(0), pending)))
    finished = [swap.select(new, old) for new, old in pairs]
    other = [swap.select(old, new) for new, old in pairs]
    factor = other[0].equal(0).select(0, other[0] / finished[0])
    return [*finished, *(x - factor * y for x, y in zip(other[1:], finished[1:]))]


def _substitute(
    pivot: Tensor, second: Tensor, third: Tensor, right: Tensor, nearer: Tensor, farther: Tensor, nudge: Tensor
) -> list[Tensor]:
    rest = right - second * nearer - third * farther
    tiny = np.finfo(pivot.dtype.numpy).smallest_normal
    safe = abs(rest).reduce("maximum", 0, 1).reshape(-1, 1) * tiny
    amount = nudge.op("maximum", safe).op("maximum", tiny)
    moved = pivot + (pivot.op("real") < 0).select(-amount, amount).convert(pivot.dtype)
    solved = rest / (((abs(pivot) < safe) & (abs(pivot) < 1)) | pivot.equal(0)).select(moved, pivot)
    return [solved, solved, nearer, nudge]


def _scan(
    composer: Composer,
    step: Callable[..., list[Tensor]],
    rows: Sequence[Tensor],
    carries: Sequence[Tensor],
    backwards: bool,
) -> list[Tensor]:
    shapes = [*(Shape(x.dtype, x.dims[1:]) for x in rows), *(x.node.shape for x in carries)]
    body = composer.function(shapes, lambda inner, *args: [x.node for x in step(*tensors(inner, args))])
    nodes = (x.node for x in (*rows, *carries))
    made = composer.make("scan", *nodes, dimensions=(0,), num_carries=len(carries), is_reverse=backwards, to_apply=body)
    return tensors(composer, made)
