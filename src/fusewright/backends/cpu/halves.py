"""Converts f16 with the processor's own instructions: F16C, or AArch64's. The library's way gives the same values."""

from __future__ import annotations

from fusewright.backends.llvm.addressing import Operand
from fusewright.backends.llvm.statements import StatementWriter
from fusewright.backends.llvm.text import vector_type
from fusewright.ir.graph.dtypes import F16, F64
from fusewright.ir.kernel import ir

_FROM_SINGLE, _TO_SINGLE = ("fptrunc", "float", "half"), ("fpext", "half", "float")
_CASTS = {
    "widen": (("bitcast", "i16", "half"), _TO_SINGLE),
    "narrow": (_FROM_SINGLE, ("bitcast", "half", "i16")),
    "round_to": (_FROM_SINGLE, _TO_SINGLE),
}


class WriterWithHalves(StatementWriter):
    def _op(self, op: ir.Op) -> Operand:
        if op.opcode not in _CASTS or op.detail is not F16 or op.args[0].dtype is F64:  # which would call a library
            return super()._op(op)
        text, lanes, _ = self._operand(op.args[0])
        for cast, given, made in _CASTS[op.opcode]:
            text = self._body.define(f"{cast} {vector_type(given, lanes)} {text} to {vector_type(made, lanes)}")
        return self._hidden(Operand(text, lanes, self._body.depth), op.dtype)
