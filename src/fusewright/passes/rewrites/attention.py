"""Computes attention's scores a block of whole rows at a time, so that no array of them is ever stored.

Each exit of the scores is part of a loop over blocks, which makes just that block of all that the exit needs. Exits
share a loop unless one needs the whole of another. So a gradient, which comes long after its result, makes the scores
again in a loop of its own, from the maxima and sums that the first loop left.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops.traits import POINTWISE
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.graph.tensors import Tensor, constant, index_type
from fusewright.ir.targets import Target
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Graph, Rules
from fusewright.passes.rewrites.repetition import repeat
from fusewright.passes.rewrites.scores import Scores, find_scores
from fusewright.passes.rewrites.windowing import Axes, Block, axes_of_operands, axis_after, users_of

_MOVES = ("convert", "reshape", "transpose")


def attend_in_blocks(module: Module, target: Target, rules: Rules) -> tuple[Module, set[Computation]]:
    """The module is in normal form, and stays so. With it come the new loops' bodies whose blocks are small enough."""
    fitting: set[Computation] = set()
    return _Rewriter.run(module, target, rules, find_scores, fitting), fitting


@dataclass(eq=False)
class _Loop:
    scores: Scores
    exits: list[Instruction] = field(default_factory=list)
    known: dict[Instruction, Axes] = field(default_factory=dict)  # what a trip has its block of, thanks to those
    late: set[Instruction] = field(default_factory=set)  # what needs all the trips
    waiting: list[Instruction] = field(default_factory=list)  # both kinds, to be computed whole after the loop
    outlets: dict[Instruction, Axes] = field(default_factory=dict)  # what the loop stores

    def is_reached(self, op: Instruction) -> bool:
        return any(x in self.known or x in self.late for x in op.operands)

    def can_give(self, op: Instruction, wanted: Sequence[Axes] | None) -> bool:
        """Does a trip have these blocks of the operands?"""
        if wanted is None or not self.late.isdisjoint(op.operands):
            return False
        return all(self.known.get(x, axes) == axes for x, axes in zip(op.operands, wanted))

    def follow(self, op: Instruction) -> None:
        """For what is made of the exits. Only cheap ops join the loop, since they may be done again after it."""
        axes = self.scores.axes.get(op)
        source = next((x for x in op.operands if x in self.known), None)
        if not axes and source and (op.opcode in POINTWISE or op.opcode in (*_MOVES, "broadcast", "reduce")):
            axes = tuple(None if axis is None else axis_after(op, source, axis) for axis in self.known[source])
        if axes and None not in axes and self.can_give(op, axes_of_operands(op, axes)):
            self.known[op] = axes
        else:
            self.late.add(op)

    def join(self, exit: Instruction) -> None:
        self.exits.append(exit)
        axes = self.scores.exits[exit][0]
        if None in axes:
            self.late.add(exit)
        else:
            self.known[exit] = axes

    def close(self, users: Mapping[Instruction, Sequence[Instruction]]) -> list[Instruction | _Loop]:
        """An exit is stored in the type and the order in which it is wanted."""
        moved = set()
        for outlet in self.exits:
            axes = self.scores.exits[outlet][0]
            while (
                len(readers := users.get(outlet, ())) == 1 and readers[0].opcode in _MOVES and readers[0] in self.known
            ):
                moved.add(outlet := readers[0])
                axes = self.known[outlet]
            self.outlets[outlet] = axes
        return [self, *(op for op in self.waiting if op not in moved)]


def _in_order(computation: Computation, found: Sequence[Scores]) -> list[Instruction | _Loop]:
    """A loop gathers exits for as long as it can, and what depends on it waits meanwhile."""
    owners = {exit: scores for scores in found for exit in scores.exits}
    hidden = {value for scores in found for value in scores.axes}
    users = users_of(computation)
    order: list[Instruction | _Loop] = []
    loop = None
    for op in computation.instructions:
        scores = owners.get(op)
        stays_open = loop and (
            loop.scores is scores and loop.can_give(op, scores.exits[op][1]) if scores else not has_effects(op)
        )
        if loop and not stays_open:
            order += loop.close(users)
            loop = None
        if scores:
            loop = loop or _Loop(scores)
            loop.join(op)
        elif loop and loop.is_reached(op):
            loop.follow(op)
            loop.waiting += [op] * (op not in hidden)
        elif op not in hidden:
            order.append(op)
    return order + (loop.close(users) if loop else [])


def _without_unneeded(order: Sequence[Instruction | _Loop], root: Instruction) -> list[Instruction | _Loop]:
    """What only its own loop reads is neither stored nor computed whole."""
    optional = {value for loop in order if isinstance(loop, _Loop) for value in loop.known}
    needed, kept = {root}, []
    for item in reversed(order):
        if isinstance(item, _Loop):
            item.outlets = {value: axes for value, axes in item.outlets.items() if value in needed}
            seen, pending = set(item.exits), list(item.exits)
            while pending:
                for x in pending.pop().operands:
                    if x not in item.known and x not in item.scores.axes:
                        needed.add(x)
                    elif x not in seen:
                        seen.add(x)
                        pending.append(x)
        elif item in needed or item not in optional:
            needed.update(item.operands)
        else:
            continue
        kept.append(item)
    return kept[::-1]


class _Rewriter(Copier[Scores]):
    def __init__(
        self, old: Computation, graph: Graph, callees: Mapping[Computation, Computation], fitting: set[Computation]
    ) -> None:
        super().__init__(old, graph, callees)
        self._fitting = fitting

    def rewrite(self, found: Sequence[Scores]) -> None:
        for item in _without_unneeded(_in_order(self._old, found), self._old.root):
            if isinstance(item, Instruction):
                self._copy(item)
            elif item.outlets:
                self._write_loop(item)

    def _write_loop(self, loop: _Loop) -> None:
        graph, scores = self._graph, loop.scores
        *outer, last = scores.extents
        counter = index_type(math.prod(scores.extents))

        def over(first: int, count: int, height: int, state: Sequence[Tensor]) -> list[Tensor]:
            def trip(number: Tensor, *state: Tensor) -> list[Tensor]:
                number = number.convert(counter)
                starts = [number % count * height + first]
                number /= count
                for extent in reversed(outer):
                    starts.insert(0, number % extent)
                    number /= extent
                return self._trip(loop, starts, [1] * len(outer) + [height], state)

            graph.origin = loop.exits[-1]
            # Keys that were widened or packed beforehand would take more memory than the blocks do.
            state = repeat(graph, math.prod(outer) * count, state, trip, hoists=False)
            if scores.fits:
                self._fitting.update(x.attrs["body"] for x in state[0].node.operands if x.opcode == "while")
            return state

        graph.origin = loop.exits[-1]
        whole, rest = divmod(last, scores.height)
        zeros = [constant(graph, x.shape.dtype, 0).spread(x.shape.dims) for x in loop.outlets]
        state = over(0, whole, scores.height, zeros)
        state = over(last - rest, 1, rest, state) if rest else state
        self._new.update(zip(loop.outlets, (x.node for x in state)))

    def _trip(self, loop: _Loop, starts: list[Tensor], sizes: list[int], state: Sequence[Tensor]) -> list[Tensor]:
        graph = self._graph
        block = Block(graph, self._new, loop.scores.masks.__contains__, starts, sizes)
        for exit in loop.exits:
            axes, wanted = loop.scores.exits[exit]
            operands = [block.of(x, each).node for x, each in zip(exit.operands, wanted)]
            block.parts[exit, axes] = block.apply(exit, axes, operands)
        following = []
        for (outlet, axes), before in zip(loop.outlets.items(), state):
            part = block.of(outlet, axes)
            graph.origin = outlet
            following.append(block.put(before, axes, block.cut(before, axes) + part if None in axes else part))
        return following
