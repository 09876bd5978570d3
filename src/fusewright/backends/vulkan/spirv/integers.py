"""The spelling of the core ops on integers and preds."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.backends.vulkan.spirv.code import Code
from fusewright.ir.graph.dtypes import PRED, U32, DType
from fusewright.spirv.module import Id

# {} is S or U.
_SPELLINGS = {
    "add": "OpIAdd",
    "subtract": "OpISub",
    "multiply": "OpIMul",
    "negate": "OpSNegate",
    "divide": "Op{}Div",
    "remainder": "OpUMod",
    "and": "OpBitwiseAnd",
    "or": "OpBitwiseOr",
    "xor": "OpBitwiseXor",
    "not": "OpNot",
    "shift_left": "OpShiftLeftLogical",
    "less": "Op{}LessThan",
    "less_equal": "Op{}LessThanEqual",
    "equal": "OpIEqual",
    "not_equal": "OpINotEqual",
}
_MAY_OVERFLOW = frozenset({"add", "subtract", "multiply", "negate", "not", "shift_left"})

# A pred is an integer of one bit.
_LOGIC = {
    **dict.fromkeys(("and", "multiply", "minimum"), "OpLogicalAnd"),
    **dict.fromkeys(("or", "maximum"), "OpLogicalOr"),
    **dict.fromkeys(("xor", "add", "subtract", "not_equal"), "OpLogicalNotEqual"),
    "equal": "OpLogicalEqual",
    "not": "OpLogicalNot",
}


def integer_op(code: Code, opcode: str, result: DType, dtype: DType, args: Sequence[Id]) -> Id:
    """`dtype` is that of the arguments."""
    made, sign = code.type(result), "S" if dtype.is_signed else "U"
    if dtype is PRED:
        return code.pure(_LOGIC[opcode], made, *args)
    if opcode in ("minimum", "maximum"):
        return code.glsl(sign + opcode[:3].title(), made, *args)
    if opcode == "shift_right":
        return code.pure("OpShiftRightArithmetic" if dtype.is_signed else "OpShiftRightLogical", made, *args)
    if opcode == "remainder" and dtype.is_signed:  # Vulkan leaves OpSRem undefined for negative numbers
        return code.pure("OpISub", made, args[0], code.pure("OpIMul", made, code.pure("OpSDiv", made, *args), args[1]))
    if opcode in ("count_ones", "leading_zeros"):
        return resize(code, _count(code, opcode, dtype, args[0]), U32, dtype)
    value = code.pure(_SPELLINGS[opcode].format(sign), made, *args)
    return field(code, value, code.word(0), dtype) if opcode in _MAY_OVERFLOW and dtype.bits < 32 else value


def multiply_high(code: Code, dtype: DType, args: Sequence[Id]) -> Id:
    """Of words, with no wider type."""
    word = code.type(dtype)
    both = code.pure(f"Op{'S' if dtype.is_signed else 'U'}MulExtended", code.declare("OpTypeStruct", word, word), *args)
    return code.pure("OpCompositeExtract", word, both, 1)


def resize(code: Code, value: Id, source: DType, target: DType) -> Id:
    """An integer or a pred as an integer of another type."""
    if source is PRED:
        return code.pure("OpSelect", code.type(target), value, code.constant(target, 1), code.constant(target, 0))
    if source.bits < target.bits == 64 and source.is_signed:  # Mesa 22 miscompiles comparisons of an OpSConvert
        return from_halves(
            code, [value, code.pure("OpShiftRightArithmetic", code.type(U32), value, code.word(31))], target
        )
    if (source.bits == 64) != (target.bits == 64):
        value = code.pure("OpUConvert", code.type(target), value)
    fits = source is target or (source.bits < target.bits and target.is_signed >= source.is_signed)
    return value if fits or target.bits >= 32 else field(code, value, code.word(0), target)


def field(code: Code, word: Id, shift: Id, dtype: DType) -> Id:
    """The narrow integer or the pred that lies in a word, from that bit up."""
    op = "OpBitFieldSExtract" if dtype.is_signed else "OpBitFieldUExtract"
    value = code.pure(op, code.type(U32), word, shift, code.word(8 * dtype.itemsize))
    return code.pure("OpINotEqual", code.type(PRED), value, code.word(0)) if dtype is PRED else value


def with_field(code: Code, word: Id, shift: Id, dtype: DType, value: Id) -> Id:
    bits = resize(code, value, PRED, U32) if dtype is PRED else value
    return code.pure("OpBitFieldInsert", code.type(U32), word, bits, shift, code.word(8 * dtype.itemsize))


def halves(code: Code, value: Id) -> list[Id]:
    """The low and the high word of anything that has 64 bits."""
    pair = code.pure("OpBitcast", code.type(U32, 2), value)
    return [code.pure("OpCompositeExtract", code.type(U32), pair, n) for n in (0, 1)]


def from_halves(code: Code, words: Sequence[Id], dtype: DType) -> Id:
    return code.pure("OpBitcast", code.type(dtype), code.pure("OpCompositeConstruct", code.type(U32, 2), *words))


def _count(code: Code, opcode: str, dtype: DType, value: Id) -> Id:
    """Vulkan counts only the bits of words."""
    word = code.type(U32)
    if dtype.bits == 64:
        low, high = (_count(code, opcode, U32, half) for half in halves(code, value))
        both = code.pure("OpIAdd", word, low, high)
        if opcode == "count_ones":
            return both
        return code.pure("OpSelect", word, code.pure("OpIEqual", code.type(PRED), high, code.word(32)), both, high)
    if dtype.bits < 32:
        value = code.pure("OpBitwiseAnd", word, value, code.word((1 << dtype.bits) - 1))
    if opcode == "count_ones":
        return code.pure("OpBitCount", word, value)
    return code.pure("OpISub", word, code.word(dtype.bits - 1), code.glsl("FindUMsb", word, value))
