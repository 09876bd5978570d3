"""The spelling of each core op."""

from __future__ import annotations

import functools

from fusewright.backends.llvm.text import scalar_type, vector_type
from fusewright.ir.graph.dtypes import DType
from fusewright.ir.kernel import ir

# For floats, signed integers and the rest. A name with a dot is an intrinsic.
_SPELLINGS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "minimum": ("llvm.minimum", "llvm.smin", "llvm.umin"),
    "maximum": ("llvm.maximum", "llvm.smax", "llvm.umax"),
    "multiply_add": ("llvm.fmuladd", "", ""),
    "fma": ("llvm.fma", "", ""),
    "abs": ("llvm.fabs", "", ""),
    "copy_sign": ("llvm.copysign", "", ""),
    "sqrt": ("llvm.sqrt", "", ""),
    "floor": ("llvm.floor", "", ""),
    "ceil": ("llvm.ceil", "", ""),
    "truncate": ("llvm.trunc", "", ""),
    "round_even": ("llvm.roundeven", "", ""),
    "count_ones": ("", "llvm.ctpop", "llvm.ctpop"),
    "leading_zeros": ("", "llvm.ctlz", "llvm.ctlz"),
}


@functools.cache
def template(opcode: str, result: DType, operand: DType, arity: int, lanes: int) -> str:
    """An instruction with a `{}` for each argument. `operand` is the type of the first."""
    given, made = (vector_type(scalar_type(dtype), lanes) for dtype in (operand, result))
    if opcode == "select":
        return f"select {given} {{}}, {made} {{}}, {made} {{}}"
    if opcode == "negate":
        return f"fneg {given} {{}}" if operand.is_float else f"sub {given} zeroinitializer, {{}}"
    if opcode == "not":
        return f"xor {given} {{}}, {f'splat ({scalar_type(operand)} -1)' if lanes else -1}"
    if opcode in ("convert", "bitcast"):
        return f"{_conversion(operand, result) if opcode == 'convert' else 'bitcast'} {given} {{}} to {made}"
    spelling = _SPELLINGS[opcode][0 if operand.is_float else 1 if operand.is_signed else 2]
    assert spelling, f"{opcode} is not defined on {operand}"
    if "." not in spelling:
        return f"{spelling} {given} {{}}, {{}}"
    args = [f"{given} {{}}"] * arity + ["i1 false"] * (opcode == "leading_zeros")
    return f"call {made} @{spelling}.{overload(operand, lanes)}({', '.join(args)})"


def may_merge_bits(op: ir.Op) -> bool:
    """Could it take some bits from one value and the rest from another?

    With AVX-512 that is one instruction, whose truth table LLVM 22 permutes wrongly if it folds both a load and a
    select into it: https://github.com/llvm/llvm-project/issues/157929
    """
    joins = op.opcode in ("or", "xor", "add") and op.dtype.is_integer and op.dtype.bits >= 32
    return op.opcode == "copy_sign" or (joins and not any(isinstance(arg, ir.Const) for arg in op.args))


def overload(dtype: DType, lanes: int) -> str:
    """How an intrinsic's name mentions a type."""
    return f"{f'v{lanes}' if lanes else ''}{'f' if dtype.is_float else 'i'}{dtype.bits}"


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if target.is_signed else "fptoui"
    if target.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    if target.bits <= source.bits:
        return "trunc" if target.bits < source.bits else "bitcast"
    return "sext" if source.is_signed else "zext"
