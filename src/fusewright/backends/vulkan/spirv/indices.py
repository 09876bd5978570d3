"""Index expressions, in 32 bits wherever they fit."""

from __future__ import annotations

from fusewright.backends.vulkan.spirv.code import Code
from fusewright.backends.vulkan.spirv.integers import resize
from fusewright.ir.graph.dtypes import PRED, S32, S64, DType
from fusewright.ir.indexing import Div, Index, Mod, Var
from fusewright.spirv.module import Id

WORD_RANGE = 1 << 31


def type_for(index: Index) -> DType:
    return S32 if max(-index.lo, index.hi) < WORD_RANGE else S64


class Indices:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._variables: dict[Var, tuple[Id, DType]] = {}

    def define(self, var: Var, value: Id, dtype: DType) -> None:
        self._variables[var] = value, dtype

    def value(self, index: Index, dtype: DType) -> Id:
        """A sum wraps on the way, so only its own range matters."""
        code, own = self._code, type_for(index)
        made, total = code.type(own), None
        for atom, factor in index.terms.items():
            term = self._atom(atom, own)
            if factor != 1:
                term = code.pure("OpIMul", made, term, code.constant(own, factor))
            total = code.pure("OpIAdd", made, total, term) if total else term
        if total is None:
            total = code.constant(own, index.const)
        elif index.const:
            total = code.pure("OpIAdd", made, total, code.constant(own, index.const))
        return resize(code, total, own, dtype)

    def below(self, index: Index, extent: int) -> Id:
        """Whether 0 <= index < extent."""
        code, dtype = self._code, type_for(index) if extent <= WORD_RANGE else S64
        return code.pure("OpULessThan", code.type(PRED), self.value(index, dtype), code.constant(dtype, extent))

    def guarded(self, index: Index, extent: int) -> Index:
        """The index where it is below the extent, and elsewhere 0."""
        code, inside = self._code, Var(0, extent - 1)
        dtype = type_for(inside.index)
        choices = self.value(index, dtype), code.constant(dtype, 0)
        self.define(inside, code.pure("OpSelect", code.type(dtype), self.below(index, extent), *choices), dtype)
        return inside.index

    def _atom(self, atom: Var | Div | Mod, wanted: DType) -> Id:
        code = self._code
        if isinstance(atom, Var):
            return resize(code, *self._variables[atom], wanted)
        dtype = type_for(atom.inner)
        if atom.by & atom.by - 1:
            op, operand = "OpUDiv" if isinstance(atom, Div) else "OpUMod", atom.by
        elif isinstance(atom, Div):
            op, operand = "OpShiftRightLogical", atom.by.bit_length() - 1
        else:
            op, operand = "OpBitwiseAnd", atom.by - 1
        value = code.pure(op, code.type(dtype), self.value(atom.inner, dtype), code.constant(dtype, operand))
        return resize(code, value, dtype, wanted)
