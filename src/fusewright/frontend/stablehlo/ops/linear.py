"""Products, solvers, transforms and batch normalisation."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from fusewright.deferring import pattern
from fusewright.errors import Error
from fusewright.frontend.stablehlo.attributes import Attributes
from fusewright.frontend.stablehlo.ops import compressed
from fusewright.frontend.stablehlo.ops.operands import check_tensors, constant_integers, pairs, window
from fusewright.frontend.stablehlo.scope import Made, Scope, rule
from fusewright.frontend.stablehlo.tree import Operation
from fusewright.frontend.stablehlo.types import spell
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor

_PRECISIONS = ("DEFAULT", "HIGH", "HIGHEST")
_EINSUM = pattern(r"([a-zA-Z]*)(?:,([a-zA-Z]*))?->([a-zA-Z]*)")


def _precision(op: Operation) -> tuple[str, ...]:
    wanted = f"two of {', '.join(_PRECISIONS)}"
    words = op.attributes.listed("precision_config", str, wanted)
    if len(words) > 2 or not set(words) <= set(_PRECISIONS):
        raise op.attributes.wrong("precision_config", wanted)
    return tuple(word.lower() for word in words) if set(words) - {"DEFAULT"} else ()


def _dot_axes(numbers: Attributes) -> dict[str, tuple[int, ...]]:
    return {
        f"{side}_{ours}_dims": numbers.integers(f"{side}_{theirs}_dimensions", ())
        for side in ("lhs", "rhs")
        for ours, theirs in (("batch", "batching"), ("contracting", "contracting"))
    }


def _algorithm(op: Operation) -> str | None:
    """As HLO names it."""
    algorithm = op.attributes.record("algorithm", None)
    if algorithm is None:
        return None
    types = [algorithm.string(f"{part}_type") for part in ("lhs_precision", "rhs_precision", "accumulation")]
    name = "_".join("any_f8" if each.startswith("f8") else re.sub(r"\W", "", each, flags=re.ASCII) for each in types)
    algorithm.ignore("lhs_component_count", "rhs_component_count")
    count, is_fast = algorithm.integer("num_primitive_operations"), algorithm.flag("allow_imprecise_accumulation")
    return f"dot_{name}{f'_x{count}' * (count > 1)}{'_fast_accum' * is_fast}"


@rule("dot_general")
def dot_general(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    if len(operands) < 2:
        raise Error(f"needs 2 operands, but has {len(operands)}")
    x, y = compressed.plain_factors(op, operands)
    axes = _dot_axes(op.attributes.record("dot_dimension_numbers"))
    return scope.emit("dot", op, x, y, **axes, operand_precision=_precision(op), algorithm=_algorithm(op))


@rule("dot", 2)
def dot(scope: Scope, op: Operation, x: Tensor, y: Tensor) -> Made:
    axes = {"lhs_contracting_dims": (x.rank - 1,), "rhs_contracting_dims": (0,)}
    return scope.emit("dot", op, x, y, **axes, operand_precision=_precision(op))


@rule("chlo.ragged_dot", 3)
def ragged_dot(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    numbers = op.attributes.record("ragged_dot_dimension_numbers")
    groups = {f"{part}_dims": numbers.integers(f"{part}_dimensions", ()) for part in ("lhs_ragged", "rhs_group")}
    return scope.emit("ragged-dot", op, *operands, **_dot_axes(numbers), **groups, operand_precision=_precision(op))


@rule("einsum", 2)
@rule("unary_einsum", 1)
def einsum(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    check_tensors(*operands)
    found = _EINSUM.fullmatch(op.attributes.string("einsum_config").replace(" ", ""))
    *terms, output = [term for term in found.groups() if term is not None] if found else [""]
    if (
        [len(term) for term in terms] != [x.rank for x in operands]
        or any(len(set(term)) != len(term) for term in (*terms, output))
        or not set(output) <= set("".join(terms))
    ):
        raise op.attributes.wrong(
            "einsum_config", "like 'ab,bc->ac', with a different letter for each axis of a tensor"
        )
    x, left = _sum_unused(operands[0], terms[0], output + "".join(terms[1:]))
    if len(operands) == 2:
        y, right = _sum_unused(operands[1], terms[1], output + left)
        batch, summed = ([c for c in left if c in right and (c in output) == is_kept] for is_kept in (True, False))
        letters = "".join(batch + [c for c in left + right if c not in batch + summed])
        sizes = dict(zip(left + right, x.dims + y.dims))
        axes = {
            f"{side}_{role}_dims": tuple(map(term.index, group))
            for side, term in (("lhs", left), ("rhs", right))
            for role, group in (("batch", batch), ("contracting", summed))
        }
        x, left = (
            x.apply("dot", y, shape=Shape(op.results[0].shape.dtype, map(sizes.__getitem__, letters)), **axes),
            letters,
        )
    return x.transpose(*map(left.index, output))


def _sum_unused(x: Tensor, term: str, used: str) -> tuple[Tensor, str]:
    axes = [axis for axis, letter in enumerate(term) if letter not in used]
    return x.reduce("add", 0, *axes) if axes else x, "".join(letter for letter in term if letter in used)


@rule("convolution", 2)
@rule("dynamic_conv", 3)
def convolution(scope: Scope, op: Operation, x: Tensor, kernel: Tensor, *padding: Tensor) -> Made:
    labels = op.attributes.convolution_dims("dimension_numbers")
    if kernel.rank != (rank := len(labels.kernel_spatial) + 2):
        raise Error(f"has dimension numbers for rank {rank}, but its kernel is {spell(kernel.node.shape)}")
    amounts: Sequence[int] = constant_integers(padding[0], "padding") if padding else ()
    sizes = [kernel.dims[axis] for axis in labels.kernel_spatial]
    return scope.emit(
        "convolution",
        op,
        x,
        kernel,
        window=window(op.attributes, sizes, "lhs_dilation", "rhs_dilation", "window_reversal", padding=pairs(amounts)),
        dim_labels=labels,
        feature_group_count=op.attributes.integer("feature_group_count"),
        batch_group_count=op.attributes.integer("batch_group_count"),
        operand_precision=_precision(op),
    )


@rule("cholesky", 1)
def cholesky(scope: Scope, op: Operation, a: Tensor) -> Made:
    return scope.emit("cholesky", op, a, lower=op.attributes.flag("lower"))


@rule("triangular_solve", 2)
def triangular_solve(scope: Scope, op: Operation, a: Tensor, b: Tensor) -> Made:
    flags: dict[str, Any] = {
        name: op.attributes.of_type(name, bool, "true or false") for name in ("left_side", "lower", "unit_diagonal")
    }
    transpose = op.attributes.word("transpose_a", ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    return scope.emit("triangular-solve", op, a, b, **flags, transpose_a=transpose)


@rule("fft", 1)
def fft(scope: Scope, op: Operation, x: Tensor) -> Made:
    kind = op.attributes.word("fft_type", ("FFT", "IFFT", "RFFT", "IRFFT"))
    return scope.emit("fft", op, x, fft_type=kind, fft_length=op.attributes.integers("fft_length"))


@rule("batch_norm_inference", 5)
@rule("batch_norm_training", 3, results=3)
@rule("batch_norm_grad", 5, results=3)
def batch_norm(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    epsilon, axis = op.attributes.real("epsilon"), op.attributes.integer("feature_index")
    return scope.emit(op.opcode, op, *operands, epsilon=epsilon, feature_index=axis)
