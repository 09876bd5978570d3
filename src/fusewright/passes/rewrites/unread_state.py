"""Drops the parts of a loop's state, and the results of a conditional, on which nothing that is read depends.

A solver's statistics and a `while_loop`'s spare carries are such parts: JAX passes them on whoever wants them or not.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.trip_counts import position

_CONTROL = ("while", "conditional")


def drop_unread_state(module: Module) -> Module:
    """The module is in normal form, and stays so."""
    needs = _Needs(module.entry)
    if all(len(kept) == len(whole.shape.elements) for whole, kept in needs.kept.items()):
        return module
    return Module(module.name, _rebuilt(module.entry, needs, None), module.devices)


class _Needs:
    """Follows each element of a tuple on its own, through any depth of loops and branches.

    `kept` has the new place of each element that is needed, by the loop, conditional or parameter that gives it.
    """

    def __init__(self, entry: Computation) -> None:
        self.values: set[Instruction] = set()
        self._elements: dict[Instruction, set[int]] = {}  # of each loop, conditional, and parameter of a branch
        self._sources: dict[Instruction, Sequence[Instruction]] = {}  # the tuples from which those come
        self._loops: dict[Instruction, Instruction] = {}  # by the parameters that hold their state
        self._pending = [entry.root, *entry.parameters, *filter(has_effects, entry.instructions)]
        while self._pending:
            if (op := self._pending.pop()) not in self.values:
                self.values.add(op)
                self._visit(op)
        self.kept = {
            whole: {n: place for place, n in enumerate(sorted(found))} for whole, found in self._elements.items()
        }
        self.kept.update({parameter: self.kept[loop] for parameter, loop in self._loops.items()})

    def _visit(self, op: Instruction) -> None:
        if op.opcode in _CONTROL:
            self._enter(op)
        elif op.opcode == "get-tuple-element" and op.operands[0].opcode in (*_CONTROL, "parameter"):
            self._need(op.operands[0], op.attrs["index"])
        else:
            self._pending += op.operands

    def _enter(self, op: Instruction) -> None:
        self._elements[op] = set()
        if op.opcode == "while":
            self._sources[op] = op.operands[0], op.attrs["body"].root
            self._loops.update({part.parameters[0]: op for part in op.called()})
            self._pending.append(op.attrs["condition"].root)
        else:
            self._sources[op] = [branch.root for branch in op.called()]
            for branch, given in zip(op.called(), op.operands[1:]):
                self._elements[branch.parameters[0]], self._sources[branch.parameters[0]] = set(), [given]
            self._pending.append(op.operands[0])
        self._pending += [inner for part in op.called() for inner in part.instructions if has_effects(inner)]

    def _need(self, whole: Instruction, index: int) -> None:
        if whole not in self.values:
            self.values.add(whole)
            self._visit(whole)
        whole = self._loops.get(whole, whole)
        self._elements[whole].add(index)
        self._pending += [source.operands[index] for source in self._sources[whole]]


def _rebuilt(old: Computation, needs: _Needs, results: Iterable[int] | None) -> Computation:
    """With only those elements of its result, if that is a tuple of state."""
    new: dict[Instruction, Instruction] = {}
    made: list[Instruction] = []
    given_elements = {n for parameter in old.parameters for n in needs.kept.get(parameter, ())}

    def add(like: Instruction, shape: Shape, operands: Iterable[Instruction], attrs: dict[str, Any]) -> Instruction:
        made.append(Instruction(like.name, like.opcode, shape, tuple(operands), attrs, like.place, like.metadata))
        return made[-1]

    def part_of(whole: Instruction, kept: Iterable[int]) -> Instruction:
        elements = [new[whole.operands[n]] for n in kept]
        return add(whole, Shape.tuple_of(x.shape for x in elements), elements, {})

    for op in old.instructions:
        # Later passes look for each element of a loop's state in its condition too, whether or not that reads it.
        if not (op in needs.values or op.opcode == "parameter" or position(op) in given_elements):
            continue
        kept, attrs = needs.kept.get(op, {}), dict(op.attrs)
        if op.opcode == "while":
            operands = [part_of(op.operands[0], kept)]
            attrs.update(condition=_rebuilt(attrs["condition"], needs, None), body=_rebuilt(attrs["body"], needs, kept))
        elif op.opcode == "conditional":
            given = (part_of(x, needs.kept[case.parameters[0]]) for case, x in zip(op.called(), op.operands[1:]))
            operands = [new[op.operands[0]], *given]
            attrs["branch_computations"] = tuple(_rebuilt(case, needs, kept) for case in op.called())
        else:
            operands = [new[x] for x in op.operands]
            if op.opcode == "get-tuple-element" and op.operands[0] in needs.kept:
                attrs["index"] = needs.kept[op.operands[0]][attrs["index"]]
        shape = Shape.tuple_of(op.shape.elements[n] for n in kept) if op in needs.kept else op.shape
        new[op] = add(op, shape, operands, attrs)
    root = new[old.root] if results is None else part_of(old.root, results)
    return Computation(old.name, made, root)
