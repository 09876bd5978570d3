"""Cuts loops where a pad or a concatenate changes its mind or an index wraps round, so that each piece is plain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext

from fusewright.ir.indexing import Div, Index, Mod, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import Effects, code_size, effects, extent, indices, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.passes.cost import cpu as cost
from fusewright.passes.cost.fusion import MANY_CORES
from fusewright.passes.cost.program import TINY_LOOP
from fusewright.passes.lower.tidying import split_divided_axes


def split_at_guards(body: list[Statement], params: Sequence[Buffer]) -> list[Statement]:
    for _ in range(cost.GUARD_ROUNDS):
        if not any(isinstance(statement, ir.Map) and _first_cut(statement) for statement in walk(body)):
            break
        body = split_divided_axes(prune(_Splitter(body, params).run(body), params))
    return body


def _first_cut(loop: ir.Map) -> tuple[int, list[int]] | None:
    """The outermost axis that some guard or division depends on alone, and the bounds of its pieces."""
    if loop.reductions:
        return None
    guards = [statement for statement in walk(loop.body) if isinstance(statement, ir.Within)]
    divisions = [each for index in indices(loop.body) if not index.is_linear for each in index.divisions()]
    for number, axis in enumerate(loop.axes if guards or divisions else ()):
        found = [cut for guard in guards for cut in _crossings(guard.index, axis, (0, guard.extent))]
        if axis is loop.axes[-1] and not any(0 < cut < axis.extent for cut in found):
            found = [cut for division in divisions for cut in _wraps(division, axis)]
        cuts = {cut for cut in found if 0 < cut < axis.extent}
        if cuts and (len(cuts) + 1) * code_size(loop.body) <= cost.GUARD_CODE:
            return number, [0, *sorted(cuts), axis.extent]
    return None


def _crossings(index: Index, axis: Var, bounds: Iterable[int]) -> list[int]:
    step = index.terms.get(axis)
    if step is None or len(index.terms) > 1:
        return []
    distances = [bound - index.const for bound in bounds]
    return [-(-distance // step) if step > 0 else distance // step + 1 for distance in distances]


def _wraps(division: Div | Mod, axis: Var) -> list[int]:
    """Where its quotient changes, if that is seldom. Or else where the whole periods end, which can then be split."""
    inner, by = division.inner, division.by
    if list(inner.terms) != [axis]:
        return []
    if axis.extent <= TINY_LOOP:  # its stores are joined only if each is written out
        return list(range(axis.extent))
    if inner.hi // by - inner.lo // by <= cost.FEW_WRAPS:
        return _crossings(inner, axis, range(inner.lo // by * by + by, inner.hi + 1, by))
    return [axis.extent - axis.extent % (by // math.gcd(by, inner.terms[axis]))]


class _Splitter(Cloner):
    def __init__(self, outermost: list[Statement], params: Sequence[Buffer]) -> None:
        super().__init__()
        self._outermost, self._params, self._everything = outermost, params, effects(outermost)

    def map(self, old: ir.Map) -> None:
        found = _first_cut(old)
        if found is None:
            super().map(old)
            return
        number, bounds = found
        # Only a kernel's outermost loop is shared among threads, so one that would be short is repeated in each piece.
        is_short = old in self._outermost and extent(old.axes[:number]) < MANY_CORES
        common = 0 if is_short else number
        private = self._private(old)
        with self.builder.map(self.fresh(old.axes[:common])) if common else nullcontext():
            for start, stop in itertools.pairwise(bounds):
                self.renew(private)
                piece = ir.axis(stop - start)
                self.variables[old.axes[number]] = piece.index + start
                axes = [*self.fresh(old.axes[common:number]), piece, *self.fresh(old.axes[number + 1 :])]
                self.map_over(old, [axis for axis in axes if axis.extent > 1])

    def _private(self, loop: ir.Map) -> list[Buffer]:
        """What it alone touches. Each piece needs its own, or it would seem to pass from one to the next."""
        inside, everywhere = effects([loop]), self._everything
        return [x for x in inside.writes if x not in self._params and _uses(inside, x) == _uses(everywhere, x)]


def _uses(done: Effects, buffer: Buffer) -> int:
    """By now sorts and scatters are loads and stores too."""
    return len(done.loads.get(buffer, ())) + len(done.stores.get(buffer, ()))
