"""Copies a module that is in normal form, for a pass that replaces a few of its instructions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.targets import Target
from fusewright.passes.rewrites.graph import Graph, Rules

Found = TypeVar("Found")


class Copier(Generic[Found]):
    """A subclass says how to `rewrite` one computation, in which these things were found."""

    def __init__(self, old: Computation, graph: Graph, callees: Mapping[Computation, Computation]) -> None:
        self._old = old
        self._graph = graph
        self._callees = callees
        self._new: dict[Instruction, Instruction] = {}

    @classmethod
    def run(
        cls,
        module: Module,
        target: Target,
        rules: Rules,
        find: Callable[[Computation, Target], Sequence[Found]],
        *more: Any,
    ) -> Module:
        """A computation in which nothing is found, and whose callees are unchanged, stays as it is.

        `more` is for the subclass's constructor.
        """
        new: dict[Computation, Computation] = {}
        for old in module.computations():
            found = find(old, target)
            if found or (new and any(called in new for each in old.instructions for called in each.called())):
                copier = cls(old, Graph(rules, target, old.root), new, *more)
                copier.rewrite(found)
                new[old] = copier._graph.finish(old.name, copier._new[old.root])
        return Module(module.name, new[module.entry], module.devices) if new else module

    def rewrite(self, found: Sequence[Found]) -> None:
        raise NotImplementedError

    def _copy(self, old: Instruction) -> None:
        def renamed(value: Any) -> Any:
            if isinstance(value, Computation):
                return self._callees.get(value, value)
            return tuple(map(renamed, value)) if type(value) is tuple else value

        operands = tuple(self._new[operand] for operand in old.operands)
        attrs = {key: renamed(value) for key, value in old.attrs.items()}
        new = Instruction(old.name, old.opcode, old.shape, operands, attrs, old.place, old.metadata)
        self._new[old] = self._graph.add(new)
