"""Chooses outside a loop between arrays that it would read in different ways, as `vmap` makes of a `switch` on images.

Each case then has a loop of its own, with the lanes that suit it. One loop would have to suit them all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, code_size, dependents, effects, extent, is_straight, maps
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.ir.kernel.pruning import prune
from fusewright.passes.cost import cpu as cost


def unswitch(body: list[Statement], visible: Sequence[Buffer]) -> list[Statement]:
    found = {loop: inner for loop in maps(body) if (inner := _inner_axes(loop, is_outermost=loop in body))}
    return prune(_Unswitcher(found).run(body), visible) if found else body


def _inner_axes(loop: ir.Map, is_outermost: bool) -> Sequence[Var]:
    """As many as can go inside the choices, if any is worth making outside."""
    if loop.reductions or not is_straight(loop.body) or code_size(loop.body) > cost.LONG_CODE:
        return ()
    for count in range(len(loop.axes)):
        outer, inner = loop.axes[:count], loop.axes[count:]
        if cost.unswitches(extent(outer), extent(inner), is_outermost) and (tests := _conditions(loop.body, inner)):
            fits = cost.has_room_for_cases(len(tests), code_size(loop.body))
            return inner if fits and effects(loop.body).may_repeat else ()  # a local could hide that a test varies
    return ()


def _conditions(body: list[Statement], inner: Sequence[Var]) -> list[Value]:
    """Of the selects that are steady along these axes and whose sides want different lanes, from the last on."""
    selects = [op for op in reversed(body) if isinstance(op, ir.Op) and op.opcode == "select"]
    varying = dependents(body, inner) if selects else {}

    def ways(side: Value) -> set[tuple[int | None, ...]]:
        loads = (x for x in backward_slice(body, [side]) if isinstance(x, ir.Load) and x.index.vars.issuperset(inner))
        return {tuple(map(load.index.stride, inner)) for load in loads}

    def differ(first: Value, second: Value) -> bool:
        apart = ways(first) ^ ways(second)
        return len(apart) > 1 and not all(cost.fills_lanes(inner[-1].extent, way[-1]) for way in apart)

    steady = (op.args for op in selects if op.args[0] not in varying and op in varying)
    return list(dict.fromkeys(test for test, first, second in steady if differ(first, second)))


class _Unswitcher(Cloner):
    def __init__(self, found: Mapping[ir.Map, Sequence[Var]]) -> None:
        super().__init__()
        self._found = found

    def map(self, old: ir.Map) -> None:
        if inner := self._found.get(old):
            outer = self.fresh(old.axes[: -len(inner)])
            with self.builder.map(outer) if outer else nullcontext():
                self._cases(old.body, inner)
        else:
            super().map(old)

    def _cases(self, body: list[Statement], inner: Sequence[Var]) -> None:
        builder = self.builder
        if not (conditions := _conditions(body, inner)):
            with builder.map(self.fresh(inner)):
                self.run(body)
            return
        self.run(backward_slice(body, conditions[:1]))
        holds = self.value(conditions[0])
        for outcome, test in ((True, holds), (False, builder.op("not", PRED, holds))):
            with builder.when(test):
                self._cases(_given(body, conditions[0], outcome), inner)


def _given(body: list[Statement], condition: Value, outcome: bool) -> list[Statement]:
    """What is left of a straight body once that is known."""
    cloner = Cloner()
    cloner.values[condition] = ir.const(PRED, outcome)
    cloner.run(statement for statement in body if statement is not condition)
    return prune(cloner.builder.body, effects(body).writes)
