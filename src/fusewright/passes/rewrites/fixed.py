"""Lays out, once, the parameters that have the same value at every call, such as the weights that a function captures.

One is laid out anew only if a single op reads it, so no array is ever kept in two forms.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.moves import Move, as_move
from fusewright.ir.graph.queries import live
from fusewright.ir.targets import Target
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Rules, leaves

_GROWTH = 9 / 8  # by padding


class _Chain(NamedTuple):
    """A parameter, then moves that each are the only reader of the last, and then whatever reads their result."""

    values: list[Instruction]
    moves: list[Move]
    readers: list[Instruction]


def lay_out_fixed(
    module: Module, fixed: Collection[int], target: Target, rules: Rules
) -> tuple[Module, dict[int, list[Move]]]:
    """The module with those parameters in their new forms, and by number what takes each from its old one."""

    def factors(computation: Computation, _: Target) -> list[_Chain]:
        chains = _chains(computation, fixed) if computation is module.entry else []
        return [each for each in chains if [op.opcode for op in each.readers] in (["dot"], ["convolution"])]

    entry = _Packer.run(module, target, rules, factors).entry
    moved = [each for each in _chains(entry, fixed) if any(move.opcode != "reshape" for move in each.moves)]
    if not moved:
        return module, {}
    given = {each.values[-1]: each.values[0] for each in moved}
    dropped = {value for each in moved for value in each.values[:-1]}
    new: dict[Instruction, Instruction] = {}
    for old in (each for each in entry.instructions if each not in dropped):
        like = given.get(old, old)
        operands = tuple(new[x] for x in like.operands)
        new[old] = Instruction(like.name, like.opcode, old.shape, operands, like.attrs, like.place, like.metadata)
    entry = Computation(entry.name, live(list(new.values()), [new[entry.root]]), new[entry.root])
    return Module(module.name, entry, module.devices), {each.values[0].attrs["number"]: each.moves for each in moved}


def _chains(entry: Computation, fixed: Collection[int]) -> list[_Chain]:
    readers: dict[Instruction, list[Instruction]] = {each: [] for each in entry.instructions}
    for each in entry.instructions:
        for operand in each.operands:
            readers[operand].append(each)
    chains = []
    for number in fixed:
        values, moves = [entry.parameters[number]], []
        while len(after := readers[values[-1]]) == 1 and (move := as_move(after[0], _GROWTH)):
            values += after
            moves.append(move)
        chains.append(_Chain(values, moves, after))
    return chains


class _Packer(Copier[_Chain]):
    """Shows each product to the rules again, now that its weights are known."""

    def rewrite(self, found: Sequence[_Chain]) -> None:
        graph, known = self._graph, {each.values[-1] for each in found}
        for old in self._old.instructions:
            if known.isdisjoint(old.operands):
                self._copy(old)
            else:
                graph.origin, operands = old, [self._new[x] for x in old.operands]
                graph.fixed = {self._new[x] for x in old.operands if x in known}
                (self._new[old],) = leaves(graph.emit(old.opcode, old.shape, operands, old.attrs))
