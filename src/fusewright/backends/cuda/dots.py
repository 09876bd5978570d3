"""Turns dots into calls of cuBLAS on the arrays as they lie in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fusewright.backends.cuda.gemm import DATA_TYPES, Gemm
from fusewright.errors import Error
from fusewright.ir.graph.dtypes import F32, F64, DType
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.queries import count_uses, is_content_with_tf32, live
from fusewright.ir.graph.shapes import Shape
from fusewright.matmul import MatrixLayout, batch_row_column_shape, non_contracting_dims, plan_gemm
from fusewright.runtime.custom_calls import ON_DEVICE

_TARGET = "cublasGemmStridedBatchedEx"
_SMALL_PRODUCTS = 1 << 14  # a loop whose dots have no more than this can be one kernel
_LARGEST_INT = (1 << 31) - 1

Groups = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]  # the batch, row and column dimensions


class _Operand(NamedTuple):
    """An array, of which the dot reads dimension `order[n]` as its dimension `n`."""

    array: Instruction
    order: tuple[int, ...]

    def then(self, array: Instruction) -> _Operand:
        steps = self.array.attrs["dimensions"] if self.array.opcode == "transpose" else range(len(self.order))
        return _Operand(array, tuple(steps[axis] for axis in self.order))


def dots_to_calls(normalized: Module, tf32: bool) -> Module:
    """The result is in normal form too."""
    return Module(normalized.name, _with_calls(normalized.entry, tf32, repeats=False))


def _with_calls(old: Computation, tf32: bool, repeats: bool) -> Computation:
    new: dict[Instruction, Instruction] = {}
    made: list[Instruction] = []
    uses = count_uses(old)
    converts = [op for op in old.instructions if op.opcode == "convert" and op.operands[0] is not old.root]
    wanted = {op.operands[0]: op.shape.dtype for op in converts if uses[op.operands[0]] == 1}
    for instruction in old.instructions:
        operands, attrs = tuple(new[operand] for operand in instruction.operands), instruction.attrs
        if instruction.opcode == "while":
            attrs = {**attrs, **{key: _with_calls(attrs[key], tf32, repeats=True) for key in ("condition", "body")}}
        elif instruction.opcode == "conditional":
            cases = tuple(_with_calls(case, tf32, repeats) for case in attrs["branch_computations"])
            attrs = {**attrs, "branch_computations": cases}
        if instruction.opcode == "dot" and _suits_cublas(instruction, repeats):
            made.append(_call(instruction, operands, wanted.get(instruction), tf32, made))
        elif instruction.opcode == "convert" and operands[0].shape.dtype is instruction.shape.dtype:
            new[instruction] = operands[0]
            continue
        elif operands == instruction.operands and attrs is instruction.attrs:
            made.append(instruction)
        else:
            made.append(_like(instruction, instruction.opcode, instruction.shape, operands, attrs))
        new[instruction] = made[-1]
    return Computation(old.name, live(made, [new[old.root]]), new[old.root])


def _call(
    dot: Instruction, operands: Sequence[Instruction], wanted: DType | None, tf32: bool, made: list[Instruction]
) -> Instruction:
    """cuBLAS gives the `wanted` type if that is the factors' own. What has to come before it is added to `made`."""
    operands = [_widened(operand, dot.shape.dtype, made) for operand in operands]
    sources = [_underlying(operand, through_convert=True) for operand in operands]
    if sources[0].array.shape.dtype is not sources[1].array.shape.dtype:
        sources = [_underlying(operand, through_convert=False) for operand in operands]
    (a, lhs), (b, rhs) = (_as_matrices(source, groups, made) for source, groups in zip(sources, _groups(dot)))
    shape = Shape(a.shape.dtype, dot.shape.dims) if wanted is a.shape.dtype else dot.shape
    result = MatrixLayout.of(Shape(shape.dtype, (lhs.batch_size, lhs.num_rows, rhs.num_cols)))
    gemm = Gemm.of(plan_gemm(lhs, rhs, result), a.shape.dtype, shape.dtype, tf32 and is_content_with_tf32(dot))
    given = {"custom_call_target": _TARGET, "api_version": ON_DEVICE, "backend_config": gemm.attributes()}
    _, attrs = infer("custom-call", [a.shape, b.shape], given, shape)
    return _like(dot, "custom-call", shape, (a, b), attrs)


def _as_matrices(operand: _Operand, groups: Groups, made: list[Instruction]) -> tuple[Instruction, MatrixLayout]:
    """The array itself if cuBLAS can read it where it lies, and otherwise a transpose of it."""
    array, dtype, dims = operand.array, operand.array.shape.dtype, operand.array.shape.dims
    if layout := _layout(operand, groups):
        return array, layout
    order = tuple(operand.order[axis] for group in groups for axis in group)
    made.append(
        _like(array, "transpose", Shape(dtype, (dims[axis] for axis in order)), (array,), {"dimensions": order})
    )
    sizes = [math.prod(dims[operand.order[axis]] for axis in group) for group in groups]
    return made[-1], MatrixLayout.of(Shape(dtype, sizes))


def _widened(x: Instruction, dtype: DType, made: list[Instruction]) -> Instruction:
    if x.shape.dtype is dtype:
        return x
    made.append(_like(x, "convert", Shape(dtype, x.shape.dims), (x,), {}))
    return made[-1]


def _like(old: Instruction, opcode: str, shape: Shape, operands: tuple[Instruction, ...], attrs: Any) -> Instruction:
    return Instruction(old.name, opcode, shape, operands, attrs, old.place, old.metadata, old.annotations)


def _groups(dot: Instruction) -> list[Groups]:
    found = []
    for side, operand in zip(("lhs", "rhs"), dot.operands):
        batch, summed = dot.attrs[f"{side}_batch_dims"], dot.attrs[f"{side}_contracting_dims"]
        free = non_contracting_dims(operand.shape, batch, summed)
        found.append((batch, free, summed) if side == "lhs" else (batch, summed, free))
    return found


def _suits_cublas(dot: Instruction, repeats: bool) -> bool:
    """An outer or an inner product is a plain loop, which fuses with its neighbours."""
    lhs, rhs = (x.shape for x in dot.operands)
    if dot.shape.dtype not in (F32, F64):
        return False
    batch, rows, depth = (math.prod(lhs.dims[axis] for axis in group) for group in _groups(dot)[0])
    columns = rhs.size // (batch * depth)
    if depth == 1 or rows == columns == 1 or batch * max(rows, depth, columns) > _LARGEST_INT:
        return False
    return not repeats or batch * rows * depth * columns > _SMALL_PRODUCTS


def _underlying(operand: Instruction, through_convert: bool) -> _Operand:
    """Look through transposes, and perhaps through the widening of a type that cuBLAS widens itself."""
    found = _Operand(operand, tuple(range(operand.shape.rank)))
    while found.array.opcode == "transpose" or (through_convert and _widens(found.array)):
        found = found.then(found.array.operands[0])
    return found


def _widens(instruction: Instruction) -> bool:
    if instruction.opcode != "convert" or instruction.shape.dtype is not F32:
        return False
    source: DType = instruction.operands[0].shape.dtype
    return source.bits == 16 and source.name in DATA_TYPES


def _layout(operand: _Operand, groups: Groups) -> MatrixLayout | None:
    """Dimensions of size 1 lie nowhere in particular, so they are left out."""
    shape = operand.array.shape
    long = [axis for axis, size in enumerate(shape.dims) if size > 1]
    physical = [[long.index(at) for axis in group if (at := operand.order[axis]) in long] for group in groups]
    try:
        matrices = batch_row_column_shape(Shape(shape.dtype, (shape.dims[axis] for axis in long)), *physical)
        return MatrixLayout.of(matrices)
    except Error:
        return None
