"""Elementwise HLO ops on one element, as core ops and calls of the math library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fusewright.deferring import defer
from fusewright.ir.graph.dtypes import F32, F64, PRED, DType
from fusewright.ir.graph.ops.elementwise import is_total_order
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import CONTRACTIBLE
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.elementwise import floats, integers
from fusewright.passes.lower.elementwise.comparison import compare
from fusewright.passes.lower.elementwise.conversion import bitcast, convert
from fusewright.passes.lower.elementwise.elements import Element, Parts, literal, pack, storage, unpack

if TYPE_CHECKING:
    from fusewright.passes.lower.elementwise import complexes

defer(__name__, "complexes")

__all__ = ["Element", "apply", "literal", "storage"]


def apply(
    builder: Builder,
    opcode: str,
    attrs: Mapping[str, Any],
    operand_dtypes: Sequence[DType],
    result_dtype: DType,
    operands: Sequence[Element],
    contractible: bool = False,
) -> Element:
    """One element of an op's result. Operands and result are in storage form, and no input traps."""
    if opcode == "select":
        (condition,), on_true, on_false = operands
        return tuple(builder.op("select", a.dtype, condition, a, b) for a, b in zip(on_true, on_false))
    if contractible and result_dtype in (F32, F64):
        return (builder.op("multiply", result_dtype, *operands[0], *operands[1], detail=CONTRACTIBLE),)
    elements = [tuple([Scalar(builder, value) for value in operand]) for operand in operands]
    return tuple([part.value for part in _apply(opcode, attrs, operand_dtypes[0], result_dtype, elements)])


def _apply(opcode: str, attrs: Mapping[str, Any], dtype: DType, result: DType, elements: list[Parts]) -> Parts:
    match opcode:
        case "convert":
            return convert(elements[0], dtype, result)
        case "bitcast-convert":
            return bitcast(elements[0], dtype, result)
        case "compare":
            return (compare(elements[0], elements[1], dtype, attrs["direction"], is_total_order(attrs, dtype)),)
        case "complex":
            return elements[0] + elements[1]
        case "real":
            return elements[0][:1]
        case "imag":
            return elements[0][1:] or (elements[0][0].like(0),)
        case "threefry":
            first, *others = (element[0] for element in elements)
            return (first.op("threefry_word", *others, detail=attrs["word"]),)
        case "clamp":
            low, x, high = elements
            return _apply("minimum", attrs, dtype, result, [_apply("maximum", attrs, dtype, result, [x, low]), high])
    if dtype.is_complex:
        return complexes.apply(opcode, elements)
    stored = [element[0] for element in elements]
    if dtype.is_float:
        return (floats.apply(opcode, attrs, dtype, stored),)
    if dtype is PRED:
        return (stored[0].op(integers.PRED_OPS[opcode], *stored[1:]),)
    return (pack(integers.apply(opcode, dtype.bits, [unpack(x, dtype) for x in stored]), dtype),)
