"""Reduces floats to their maximum or minimum as integers, on a processor whose own instruction loses NaNs.

The key of a float, for a maximum, is its bits if it is positive, and else the bits of infinity minus its own. As signed
integers the keys are in the order of the floats, -0 is below +0, and the NaNs of both signs wrap round to the top. For
a minimum the signs trade places, and the greatest unsigned key wins. Either way the key of a key is the float again.

A key takes two instructions, and the greater of two takes one, which is quick to wait for. That of floats takes five.
"""

from __future__ import annotations

from collections.abc import Iterable

from fusewright.ir.graph.dtypes import DType, signed, unsigned
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import maps
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.combiners import plain_combiner, plain_opcode
from fusewright.ir.kernel.ir import Statement, Value
from fusewright.ir.kernel.library.floats import bits_of, format_of
from fusewright.ir.kernel.scalar import Scalar


def reduce_by_keys(body: list[Statement]) -> list[Statement]:
    return _ByKeys().run(body) if any(_extremum(each) for loop in maps(body) for each in loop.reductions) else body


def _extremum(reduction: ir.Reduction) -> str | None:
    opcode = plain_opcode(reduction.combiner)
    return opcode if opcode in ("maximum", "minimum") and reduction.inits[0].dtype.is_float else None


class _ByKeys(Cloner):
    def map(self, old: ir.Map) -> None:
        super().map(old)
        for reduction in old.reductions:
            if opcode := _extremum(reduction):
                (result,) = reduction.results
                self.values[result] = self._mirrored(self.value(result), opcode, result.dtype, result.dtype)

    def reduction(self, old: ir.Reduction, loop: ir.Map) -> Iterable[Value]:
        if not (opcode := _extremum(old)):
            return super().reduction(old, loop)
        dtype = old.inits[0].dtype
        keyed = (signed if opcode == "maximum" else unsigned)(dtype.bits)
        init, term = (self._mirrored(value, opcode, dtype, keyed) for value in self.each([*old.inits, *old.values]))
        return self.builder.reduce(loop, [init], [term], plain_combiner("maximum", keyed))

    def _mirrored(self, value: Value, opcode: str, floats: DType, into: DType) -> Value:
        """A float's key, or a key's float."""
        bits = bits_of(Scalar(self.builder, value))
        choices = format_of(floats).exponent_mask - bits, bits
        return (bits < 0).select(*choices[:: 1 if opcode == "maximum" else -1]).bitcast(into).value
