"""The spelling of the core ops on floats, and the controls under which they run."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.backends.vulkan.spirv.code import Code
from fusewright.backends.vulkan.spirv.integers import from_halves, halves, resize
from fusewright.backends.vulkan.spirv.parameters import Parameters
from fusewright.ir.graph.dtypes import F16, F32, PRED, S32, U32, DType
from fusewright.ir.kernel import ir
from fusewright.options import Options
from fusewright.spirv.module import Id

_ARITHMETIC = {"add": "OpFAdd", "subtract": "OpFSub", "multiply": "OpFMul", "divide": "OpFDiv"}
_COMPARISONS = {
    "less": "OpFOrdLessThan",
    "less_equal": "OpFOrdLessThanEqual",
    "equal": "OpFOrdEqual",
    "not_equal": "OpFUnordNotEqual",
}
_BUILT_IN = {
    "multiply_add": "Fma",
    "sqrt": "Sqrt",
    "rough_rsqrt": "InverseSqrt",
    "floor": "Floor",
    "ceil": "Ceil",
    "truncate": "Trunc",
    "round_even": "RoundEven",
}
_SIGN = 1 << 31
_EXPONENT = 0xFF << 23


class Floats:
    def __init__(self, code: Code, parameters: Parameters, options: Options) -> None:
        self._code, self._parameters, self._options = code, parameters, options
        self._flushes_by_hand = options.ftz and 32 not in code.features.flushes_subnormals
        self._flushed: set[Id] = set()

    def set_controls(self) -> None:
        """Asks for all of IEEE's rules that the device offers."""
        code, features, ftz = self._code, self._code.features, self._options.ftz
        for width in sorted(code.float_widths):
            offers = {
                "SignedZeroInfNanPreserve": features.preserves_specials,
                "RoundingModeRTE": features.rounds_to_even,
            }
            if ftz and (width == 32 or not features.independent_subnormals):
                offers["DenormFlushToZero"] = features.flushes_subnormals
            else:
                offers["DenormPreserve"] = features.preserves_subnormals
            for control, widths in offers.items():
                if width in widths:
                    code.enable(control)
                    code.set_mode(control, width)

    def constant(self, literal: ir.Const) -> Id:
        return self._hidden(self._code.constant(literal.dtype, literal.bits), literal.dtype)

    def op(self, op: ir.Op, args: Sequence[Id], may_round_twice: bool) -> Id:
        """Only a `multiply_add` ever leaves the driver a choice: all other arithmetic is as the kernel says."""
        code, opcode, dtype, made = self._code, op.opcode, op.args[0].dtype, self._code.type(op.dtype)
        if opcode == "negate":
            return code.pure("OpFNegate", made, *args, exact=True)
        if opcode == "abs":  # Mesa drops an `FAbs` of what is never below zero, though that may be -0
            return self._copy_sign(dtype, args[0], code.constant(dtype, 0))
        if opcode == "copy_sign":
            return self._copy_sign(dtype, *args)
        args = [self._flush(arg, dtype) for arg in args]
        if opcode in _COMPARISONS:
            return code.pure(_COMPARISONS[opcode], made, *args)
        if opcode in ("minimum", "maximum"):
            return self._extremum(op, *args)
        if opcode in _ARITHMETIC:
            value = code.pure(_ARITHMETIC[opcode], made, *args, exact=True)
        elif opcode == "round_even" and dtype is not F32 and code.features.optimises_wrongly:
            value = self._round_by_adding(dtype, *args)
        elif opcode == "truncate" and dtype is not F32 and code.features.optimises_wrongly:
            value = self._truncate_by_floor(dtype, *args)
        elif opcode == "rough_reciprocal":
            value = code.pure("OpFDiv", made, self.constant(ir.const(dtype, 1)), *args, exact=True)
        else:
            value = code.glsl(_BUILT_IN[opcode], made, *args, exact=opcode != "multiply_add" or not may_round_twice)
        return self._flush(value, dtype)

    def convert(self, value: Id, source: DType, target: DType) -> Id:
        code, made = self._code, self._code.type(target)
        if source is PRED:
            return code.pure("OpSelect", made, value, *(self.constant(ir.const(target, n)) for n in (1, 0)))
        if not source.is_float:
            return self._hidden(
                code.pure("OpConvertSToF" if source.is_signed else "OpConvertUToF", made, value), target
            )
        if target.is_float:
            value = code.pure("OpFConvert", made, self._flush(value, source), exact=True)
            if target.bits < source.bits:
                value = self._from_words([self._rounded_for_good(*self._words(value, target))], target)
            return self._flush(value, target)
        if target.bits < 32:
            return resize(code, code.pure("OpConvertFToS", made, value), S32, target)
        return code.pure("OpConvertFToS" if target.is_signed else "OpConvertFToU", made, value)

    def convert_half(self, opcode: str, value: Id) -> Id:
        """The library's `widen`, `narrow` or `round_to`. A code is the low half of a word, whose other half is 0."""
        code, pair = self._code, self._code.type(F16, 2)
        if opcode != "widen":
            half = code.pure("OpFConvert", code.type(F16), value, exact=True)
            both = code.pure("OpCompositeConstruct", pair, half, code.constant(F16, 0))
            value = self._rounded_for_good(code.pure("OpBitcast", code.type(U32), both))
        if opcode == "narrow":
            return value
        half = code.pure("OpCompositeExtract", code.type(F16), code.pure("OpBitcast", pair, value), 0)
        return self._hidden(code.pure("OpFConvert", code.type(F32), half, exact=True), F32)

    def bitcast(self, value: Id, target: DType) -> Id:
        cast = self._code.pure("OpBitcast", self._code.type(target), value)
        return self._hidden(cast, target) if target.is_float else cast

    def _words(self, value: Id, dtype: DType) -> list[Id]:
        code = self._code
        return [code.pure("OpBitcast", code.type(U32), value)] if dtype is F32 else halves(code, value)

    def _from_words(self, words: Sequence[Id], dtype: DType) -> Id:
        code = self._code
        return code.pure("OpBitcast", code.type(F32), *words) if dtype is F32 else from_halves(code, words, dtype)

    def _bitwise(self, op: str, first: Id, second: Id) -> Id:
        return self._code.pure(f"OpBitwise{op}", self._code.type(U32), first, second)

    def _rounded_for_good(self, bits: Id) -> Id:
        """Of a narrowed float. NVIDIA's driver drops a narrowing to f16 together with a widening that follows it."""
        return self._parameters.opaque(bits, U32)

    def _hidden(self, value: Id, dtype: DType) -> Id:
        """For a float that may be a constant."""
        if not self._code.features.optimises_wrongly:
            return value
        low, *rest = self._words(value, dtype)
        return self._from_words([self._parameters.hide(low, U32), *rest], dtype)

    def _flush(self, value: Id, dtype: DType) -> Id:
        if not self._flushes_by_hand or dtype is not F32 or value in self._flushed:
            return value
        code, (bits,) = self._code, self._words(value, F32)
        is_tiny = code.pure("OpIEqual", code.type(PRED), self._bitwise("And", bits, code.word(_EXPONENT)), code.word(0))
        kept = code.pure("OpSelect", code.type(U32), is_tiny, self._bitwise("And", bits, code.word(_SIGN)), bits)
        flushed = self._from_words([kept], F32)
        self._flushed.add(flushed)
        return flushed

    def _copy_sign(self, dtype: DType, size: Id, source: Id) -> Id:
        *rest, top = self._words(size, dtype)
        sign = self._bitwise("And", self._words(source, dtype)[-1], self._code.word(_SIGN))
        signed = self._bitwise("Or", self._bitwise("And", top, self._code.word(~_SIGN)), sign)
        return self._from_words([*rest, self._parameters.hide(signed, U32)], dtype)

    def _round_by_adding(self, dtype: DType, value: Id) -> Id:
        """Without AVX-512, lavapipe's `RoundEven` of an f64 sends halves towards zero. From 2^52 on, all are whole."""
        code, made = self._code, self._code.type(dtype)
        size, whole = self._copy_sign(dtype, value, code.constant(dtype, 0)), self.constant(ir.const(dtype, 2.0**52))
        rounded = code.pure("OpFSub", made, code.pure("OpFAdd", made, size, whole, exact=True), whole, exact=True)
        is_small = code.pure("OpFOrdLessThan", code.type(PRED), size, whole)
        return code.pure("OpSelect", made, is_small, self._copy_sign(dtype, rounded, value), value)

    def _truncate_by_floor(self, dtype: DType, value: Id) -> Id:
        """Without AVX-512, lavapipe's `Trunc` of an f64 loses the sign of a zero, and leaves all past 2^24 as it is."""
        code = self._code
        size = self._copy_sign(dtype, value, code.constant(dtype, 0))
        return self._copy_sign(dtype, code.glsl("Floor", code.type(dtype), size, exact=True), value)

    def _extremum(self, op: ir.Op, a: Id, b: Id) -> Id:
        """GLSL's own lose NaNs, and take either zero."""
        code, made, pred = self._code, self._code.type(op.dtype), self._code.type(PRED)
        is_better = code.pure("OpFOrdLessThan" if op.opcode == "minimum" else "OpFOrdGreaterThan", pred, a, b)
        wins = code.pure("OpLogicalOr", pred, is_better, code.pure("OpIsNan", pred, a))
        chosen = code.pure("OpSelect", made, wins, a, b)
        if any(isinstance(arg, ir.Const) and arg.number != 0 for arg in op.args):
            return chosen
        pairs = zip(self._words(a, op.dtype), self._words(b, op.dtype))
        tie = [self._bitwise("Or" if op.opcode == "minimum" else "And", *pair) for pair in pairs]
        return code.pure(
            "OpSelect", made, code.pure("OpFOrdEqual", pred, a, b), self._from_words(tie, op.dtype), chosen
        )
