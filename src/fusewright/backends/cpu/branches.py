"""Branches round the side of a select that no lane takes. What that side would have made is then zero."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fusewright.backends.cpu import choices
from fusewright.backends.cpu.instructions import CpuWriter
from fusewright.backends.llvm.addressing import Operand
from fusewright.backends.llvm.text import scalar_type, vector_type
from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.kernel import ir
from fusewright.passes.cost import choices as cost


class BranchingWriter(CpuWriter):
    def write_kernel(self, kernel: ir.Kernel) -> None:
        self._sides = choices.find_sides(kernel, self._target) if cost.is_worth_a_search(kernel.body) else {}
        self._put_off = {x for sides in self._sides.values() for side in sides for x in side.body}
        super().write_kernel(kernel)

    def write(self, statements: Iterable[ir.Statement]) -> None:
        super().write([x for x in statements if x not in self._put_off] if self._put_off else statements)

    def _op(self, op: ir.Op) -> Operand:
        if op not in self._sides:
            return super()._op(op)
        for side in self._sides[op]:
            skipped_from = self._body.block
            with self._body.when(self._in_any_lane(op.args[0], side.chosen_by)):
                super().write(side.body)
                blocks = skipped_from, self._body.block
            own, other = (self._values.get(x) for x in (op.args[1:] if side.chosen_by else op.args[:0:-1]))
            for result in side.results:
                self._values[result] = self._either(result, "zeroinitializer", self._values[result], blocks)
        if own and other and own.lanes == other.lanes and not self._operand(op.args[0]).lanes:
            return self._either(op, other.text, own, blocks)  # the last branch has made the choice
        return super()._op(op)

    def _in_any_lane(self, condition: ir.Value, wanted: bool) -> str:
        given = self._operand(condition)
        if not wanted:
            typed, true = vector_type("i1", given.lanes), self._spread(ir.const(PRED, True), given.lanes)
            given = Operand(self._body.define(f"xor {typed} {given.text}, {true}"), given.lanes)
        return self._memory.in_any_lane(given)

    def _either(self, value: ir.Value, if_skipped: str, computed: Operand, blocks: Sequence[str]) -> Operand:
        typed = vector_type(scalar_type(value.dtype), computed.lanes)
        phi = f"phi {typed} [{if_skipped}, %{blocks[0]}], [{computed.text}, %{blocks[1]}]"
        return Operand(self._body.define(phi), computed.lanes, self._body.depth)
