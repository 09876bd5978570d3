"""f16 and bf16 by the GPU's own instructions, which give the values that the library's ways do.

They are written as PTX. LLVM's own `half` and `bfloat` would let it narrow any op, and expand some in software again.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fusewright.backends.llvm.text import Body
from fusewright.ir.graph.dtypes import BF16, F16, F32, DType
from fusewright.ir.kernel import ir

_FIRST_WITH_BF16 = 80
_CONSTRAINTS = {"i16": "h", "i32": "r", "float": "f", "double": "d"}


class Halves:
    """`text_of` gives a value that has been written."""

    def __init__(self, body: Body, text_of: Callable[[ir.Value], str], capability: int, ftz: bool) -> None:
        self._body, self._text_of, self._ftz = body, text_of, ftz
        self._types = (F16, BF16) if capability >= _FIRST_WITH_BF16 else (F16,)
        self._codes: dict[ir.Value, str] = {}  # of the f32 values that `widen` and `round_to` made

    def write(self, op: ir.Op) -> str | None:
        """None for an op that is no such conversion."""
        if op.opcode not in ("widen", "narrow", "round_to") or op.detail not in self._types:
            return None
        dtype, (source,) = op.detail, op.args
        if op.opcode == "narrow":
            return self._narrow(source, dtype) if source.dtype is F32 or dtype is F16 else None
        code = self._codes[op] = self._text_of(source) if op.opcode == "widen" else self._narrow(source, dtype)
        if dtype is F16:
            return self._instruction("cvt.f32.f16", "float", "i16", code)
        word = self._body.define(f"zext i16 {code} to i32")
        return self._body.define(f"bitcast i32 {self._body.define(f'shl i32 {word}, 16')} to float")

    def _narrow(self, value: ir.Value, dtype: DType) -> str:
        if operands := self._as_multiply_add(value, dtype):
            return self._instruction(f"fma.rn.{dtype.name}", "i16", "i16", *operands)
        if dtype is BF16:  # a pair is converted four times as fast as one alone
            pair = self._instruction("cvt.rn.bf16x2.f32", "i32", "float", self._text_of(value), "0.0")
            return self._body.define(f"trunc i32 {self._body.define(f'lshr i32 {pair}, 16')} to i16")
        given = "float" if value.dtype is F32 else "double"
        return self._instruction(f"cvt.rn.{dtype.name}.{value.dtype.name}", "i16", given, self._text_of(value))

    def _as_multiply_add(self, value: ir.Value, dtype: DType) -> list[str] | None:
        """f32 has over twice the bits of either type, so a sum or product that rounds to it first ends up the same.

        Every GPU that has a type has its multiply-add, though not all have its other arithmetic, and that never
        flushes bf16.
        """
        if not isinstance(value, ir.Op) or value.opcode not in ("add", "subtract", "multiply"):
            return None
        a, b = (self._code(arg, dtype) for arg in value.args)
        if a is None or b is None or (self._ftz and dtype is BF16):
            return None
        if value.opcode == "multiply":
            return [a, b, _literal(-0.0, dtype)]
        return [b, _literal(1 if value.opcode == "add" else -1, dtype), a]

    def _code(self, value: ir.Value, dtype: DType) -> str | None:
        if isinstance(value, ir.Const):
            with np.errstate(over="ignore"):
                is_exact = float(dtype.numpy.type(value.number)) == value.number
            return _literal(value.number, dtype) if is_exact else None
        return self._codes.get(value) if isinstance(value, ir.Op) and value.detail is dtype else None

    def _instruction(self, mnemonic: str, made: str, given: str, *operands: str) -> str:
        places = ", ".join(f"${n}" for n in range(1 + len(operands)))
        constraints = ",".join([f"={_CONSTRAINTS[made]}", *[_CONSTRAINTS[given]] * len(operands)])
        args = ", ".join(f"{given} {operand}" for operand in operands)
        return self._body.define(f'call {made} asm "{mnemonic} {places};", "{constraints}"({args}) memory(none)')


def _literal(number: float, dtype: DType) -> str:
    return str(np.array(number, dtype.numpy).view(np.int16))
