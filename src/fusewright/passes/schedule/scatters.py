"""Loops whose iterations may meet at an element, and what keeps their floating-point sums accurate on every target.

Only a run can tell which elements take many terms, so there can be no blocks for each. Instead one update in every run
of them is picked, and the sum at its place is set aside and starts afresh. An element is thus emptied about once for
every `RUN` of its own terms, however the terms are spread. What was set aside is a shorter scatter, made afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from fusewright.ir.graph.dtypes import U32
from fusewright.ir.graph.tensors import index_type
from fusewright.ir.indexing import Index, Var, delinearize
from fusewright.ir.indexing.dependence import may_overtake
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, flat, walk
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner, inline
from fusewright.ir.kernel.combiners import identity, moving, plain_combiner
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.schedule.dims import ceil_div

_RUN_BITS = 8
RUN = 1 << _RUN_BITS
_GOLDEN = 0x9E3779B9  # 2^32 over the golden ratio, whose multiples fall in step with no period of the indices


def accumulates(statements: Sequence[Statement]) -> list[ir.Accumulate]:
    return [statement for statement in walk(statements) if isinstance(statement, ir.Accumulate)]


class Scatter:
    """A `Map` that updates. Updates may meet along a stretch of its axes, but not those before or after that."""

    def __init__(self, loop: ir.Map, meeting: slice) -> None:
        self.loop = loop
        self.updates = accumulates(loop.body)
        self.leading, self.meeting = loop.axes[: meeting.start], loop.axes[meeting]
        self.trailing = loop.axes[meeting.stop :]
        self.count = extent(self.meeting)
        self.target_elements = sum(x.size for x in {buffer for each in self.updates for buffer in each.buffers})

    def at(self, number: Index) -> dict[Var, Index]:
        return dict(zip(self.meeting, delinearize(number, [axis.extent for axis in self.meeting])))

    def drifts(self, terms: int) -> bool:
        """Is it a sum that rounds, and too long if an element may take so many terms?"""
        is_sum = all(set(each.combiner.opcodes) == {"add"} for each in self.updates)
        return terms > 2 * RUN and is_sum and any(x.dtype.is_float for each in self.updates for x in each.buffers)


def find_scatter(loop: ir.Map) -> Scatter | None:
    """A loop that also stores is none, but at most one around a scatter into what each iteration has to itself."""
    places = [pair for update in accumulates(loop.body) for pair in zip(update.buffers, update.indices)]
    if not places or (done := effects([loop])).stores:
        return None
    own = done.variables
    pairs = [(first, second) for buffer, first in places for other, second in places if other is buffer]
    meeting = [n for n, axis in enumerate(loop.axes) if any(may_overtake(*pair, axis, own - {axis}) for pair in pairs)]
    return Scatter(loop, slice(meeting[0], meeting[-1] + 1)) if meeting else None


class Aside:
    """Room for what a scatter sets aside in each `run` of its updates."""

    def __init__(self, scatter: Scatter) -> None:
        self._scatter = scatter
        self.run = ir.axis(ceil_div(scatter.count, RUN))
        self._slots: dict[ir.Accumulate, tuple[list[Buffer], Index]] = {}
        self._make_room(scatter.loop.body, [*scatter.leading, self.run, *scatter.trailing])

    def _make_room(self, body: list[Statement], axes: list[Var]) -> None:
        for statement in body:
            if isinstance(statement, ir.Accumulate):
                self._slots[statement] = [Buffer(x.dtype, extent(axes), "aside") for x in statement.buffers], flat(axes)
            elif isinstance(statement, ir.Map | ir.If):
                self._make_room(statement.body, [*axes, *(statement.axes if isinstance(statement, ir.Map) else ())])

    def picked(self, builder: Builder, run: Index) -> Scalar:
        """The number of the update whose sums this run sets aside."""
        count = self._scatter.count
        dtype = index_type(count + RUN)
        offset = Scalar(builder, builder.index_value(run, U32)) * _GOLDEN >> 32 - _RUN_BITS
        return (Scalar(builder, builder.index_value(run * RUN, dtype)) + offset.convert(dtype)).op("minimum", count - 1)

    def go_to_picked(self, cloner: Cloner, run: Index) -> None:
        number = cloner.builder.bind(self.picked(cloner.builder, run).value, 0, self._scatter.count - 1)
        cloner.variables.update({self.run: run, **self._scatter.at(number)})

    def moves(self, update: ir.Accumulate) -> list[Statement]:
        asides, slot = self._slots[update]
        return [
            ir.Accumulate((buffer, aside), (index, slot), (identity("add", buffer.dtype),) * 2, moving(buffer.dtype))
            for buffer, index, aside in zip(update.buffers, update.indices, asides)
        ]

    def put_back(self) -> list[Statement]:
        """The shorter scatter. It goes backwards, since the first sums hold all that was there before."""

        def add_again(update: ir.Accumulate) -> list[Statement]:
            asides, slot = self._slots[update]
            sums = [ir.Load(aside, slot, False) for aside in asides]
            return [*sums, replace(update, values=tuple(sums))]

        scatter, cloner, run = self._scatter, Cloner(), ir.axis(self.run.extent)
        with cloner.builder.map([*cloner.fresh(scatter.leading), run, *cloner.fresh(scatter.trailing)]):
            self.go_to_picked(cloner, run.hi - run.index)
            cloner.run(with_updates(scatter.loop.body, add_again))
        return prune(cloner.builder.body, ())


class Partials:
    """Totals of their own for the parts of a scatter, each of which takes up so much `room` for a target."""

    def __init__(self, scatter: Scatter, parts: int, room: Callable[[Buffer], int] = lambda x: x.size) -> None:
        self._parts = parts
        self._opcodes = {x: op for each in scatter.updates for x, op in zip(each.buffers, each.combiner.opcodes)}
        self._totals = {x: Buffer(x.dtype, parts * room(x), "partial") for x in self._opcodes}

    def clear(self, builder: Builder, part: Index) -> None:
        for target, (own, start) in self.of(part).items():
            with builder.map([place := ir.axis(own.size // self._parts)]):
                builder.store(own, place.index - start, identity(self._opcodes[target], own.dtype))

    def of(self, part: Index) -> dict[Buffer, tuple[Buffer, Index]]:
        """What a `Cloner` puts in the place of the targets."""
        return {target: (own, part * -(own.size // self._parts)) for target, own in self._totals.items()}

    def add_up(self, builder: Builder) -> None:
        for target, opcode in self._opcodes.items():
            place, part, combiner = ir.axis(target.size), ir.axis(self._parts), plain_combiner(opcode, target.dtype)
            own, start = self.of(part.index)[target]
            with builder.map([place]):
                with builder.map([part]) as loop:
                    term = builder.load(own, place.index - start)
                    (total,) = builder.reduce(loop, [identity(opcode, own.dtype)], [term], combiner)
                builder.store(
                    target, place.index, *inline(builder, combiner, [builder.load(target, place.index), total])
                )


def updated_elements(body: list[Statement]) -> int:
    count = sum(len(s.buffers) for s in body if isinstance(s, ir.Accumulate))
    count += sum(updated_elements(s.body) for s in body if isinstance(s, ir.If))
    return count + sum(extent(s.axes) * updated_elements(s.body) for s in body if isinstance(s, ir.Map))


def with_updates(body: list[Statement], instead: Callable[[ir.Accumulate], list[Statement]]) -> list[Statement]:
    """Statements to clone: these, with others in the place of each update."""
    made: list[Statement] = []
    for statement in body:
        if isinstance(statement, ir.Map | ir.If):
            made.append(replace(statement, body=with_updates(statement.body, instead)))
        else:
            made += instead(statement) if isinstance(statement, ir.Accumulate) else [statement]
    return made
