"""Reduces integers that stand for floats or for truth values, where a processor is slow to combine those themselves.

The key of a float, for a maximum, is its bits if it is positive, and else the bits of infinity minus its own. As signed
integers the keys are in the order of the floats, -0 is below +0, and the NaNs of both signs wrap round to the top. For
a minimum the signs trade places, and the greatest unsigned key wins. The key of a key is the float again, or a NaN.
A key takes two instructions, and the greater of two takes one, which is quick to wait for. On x86, floats take five.

The key of a truth value is the mask that a comparison leaves in its lane. With no registers for truth values, LLVM
would pack them in every trip of a loop.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from fusewright.ir.graph.dtypes import PRED, signed, unsigned
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import maps
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.combiners import plain_combiner, plain_opcode
from fusewright.ir.kernel.ir import Statement, Value
from fusewright.ir.kernel.library.floats import bits_of, format_of
from fusewright.ir.kernel.scalar import Scalar
from fusewright.ir.targets import CpuTarget


def reduce_by_keys(body: list[Statement], target: CpuTarget, without: Collection[str]) -> list[Statement]:
    """Not beside an argmax, whose own chain of comparisons sets the pace."""
    loops = (loop for loop in maps(body) if all(len(each.inits) == 1 for each in loop.reductions))
    keyed = {each for loop in loops for each in loop.reductions if _has_keys(each, target, without)}
    return _ByKeys(keyed).run(body) if keyed else body


def _has_keys(reduction: ir.Reduction, target: CpuTarget, without: Collection[str]) -> bool:
    opcode, dtype = plain_opcode(reduction.combiner), reduction.inits[0].dtype
    if dtype is PRED:
        return opcode in ("and", "or", "xor") and target.vector_bytes < 64 and "truth-keys" not in without
    is_extremum = opcode in ("maximum", "minimum") and dtype.is_float
    return is_extremum and not target.orders_zeros and "float-keys" not in without


class _ByKeys(Cloner):
    def __init__(self, keyed: set[ir.Reduction]) -> None:
        super().__init__()
        self._keyed = keyed

    def map(self, old: ir.Map) -> None:
        super().map(old)
        for reduction in (each for each in old.reductions if each in self._keyed):
            (result,) = reduction.results
            key = Scalar(self.builder, self.value(result))
            self.values[result] = (key < 0 if result.dtype is PRED else _float_of(key, reduction)).value

    def reduction(self, old: ir.Reduction, loop: ir.Map) -> Iterable[Value]:
        if old not in self._keyed:
            return super().reduction(old, loop)
        opcode, dtype = old.combiner.opcodes[0], old.inits[0].dtype
        given = [Scalar(self.builder, value) for value in self.each([*old.inits, *old.values])]
        if dtype is PRED:
            itemsize = max((each.dtype.itemsize for each in loop.body if isinstance(each, Value)), default=1)
            ones = Scalar(self.builder, ir.const(signed(8 * itemsize), -1))
            init, term = (each.select(ones, 0).value for each in given)
        else:
            keyed, opcode = (signed if opcode == "maximum" else unsigned)(dtype.bits), "maximum"
            init, term = (_mirrored(each, old).bitcast(keyed).value for each in given)
        return self.builder.reduce(loop, [init], [term], plain_combiner(opcode, term.dtype))


def _float_of(key: Scalar, reduction: ir.Reduction) -> Scalar:
    """The key of a quiet NaN may be the bits of a signalling one."""
    dtype = reduction.inits[0].dtype
    last = ir.const(dtype, math.inf if key.dtype.is_signed else -math.inf).bits  # which is its own key
    return (key > last).select(ir.const(dtype, math.nan).bits, _mirrored(key, reduction)).bitcast(dtype)


def _mirrored(x: Scalar, reduction: ir.Reduction) -> Scalar:
    """The bits of a float's key, or of a key's float."""
    bits = bits_of(x)
    is_negative, image = bits < 0, format_of(reduction.inits[0].dtype).exponent_mask - bits
    is_maximum = plain_opcode(reduction.combiner) == "maximum"
    return is_negative.select(image, bits) if is_maximum else is_negative.select(bits, image)
