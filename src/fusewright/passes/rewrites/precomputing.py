"""Computes, while compiling, the costly values that are made of constants alone, as those of a closure's arrays are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import has_effects, live
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.targets import Target
from fusewright.passes.cost import constants as cost
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Graph, Rules, leaves

Run = Callable[[Module], Sequence[np.ndarray]]


class _Known(NamedTuple):
    work: int  # on the longest way to it
    source_bytes: int  # of the largest constant among that


def precompute(module: Module, target: Target, rules: Rules, run: Run) -> Module:
    """`run` gives the results of a module that takes nothing."""
    return _Rewriter.run(module, target, rules, _find, run)


def _find(computation: Computation, _: Target) -> list[Instruction]:
    """The last values that are worth it, on each way from the constants to the rest of the program."""
    known: dict[Instruction, _Known] = {}
    wanted: set[Instruction] = set()
    for op in computation.instructions:
        if op.opcode == "constant":
            known[op] = _Known(0, op.shape.byte_size)
        elif all(x in known for x in op.operands) and (work := cost.work_of(op)) is not None:
            sources = [known[x] for x in op.operands]
            work += max((x.work for x in sources), default=0) * (op.opcode != "broadcast")  # better kept before that
            known[op] = _Known(work, max((x.source_bytes for x in sources), default=0))
        else:
            wanted.update(op.operands)
    found = []
    for op, (work, source_bytes) in reversed(known.items()):
        if op in wanted and op.shape.is_array and cost.is_worth_keeping(op, work, source_bytes):
            found.append(op)
        elif op in wanted:
            wanted.update(op.operands)
    return found


class _Rewriter(Copier[Instruction]):
    def __init__(self, old: Computation, graph: Graph, callees: Mapping[Computation, Computation], run: Run) -> None:
        super().__init__(old, graph, callees)
        self._run = run

    def rewrite(self, found: Sequence[Instruction]) -> None:
        graph, name = self._graph, self._old.name
        root = graph.plain("tuple", Shape.tuple_of(op.shape for op in found), found)
        needed = live([op for op in self._old.instructions if op.opcode != "parameter" and not has_effects(op)], found)
        values = dict(zip(found, self._run(Module(name, Computation(name, [*needed, root], root)))))
        for old in self._old.instructions:
            graph.origin = old
            if old in values:
                self._new[old] = graph.constant(old.shape.dtype, values[old])
            elif old.opcode in ("dot", "convolution") and any(x in values for x in old.operands):
                operands = [self._new[x] for x in old.operands]  # the rules pack a factor that is a constant
                (self._new[old],) = leaves(graph.emit(old.opcode, old.shape, operands, old.attrs))
            else:
                self._copy(old)
