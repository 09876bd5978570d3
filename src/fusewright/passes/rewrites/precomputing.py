"""Computes, while compiling, the costly values that are made of constants alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops.traits import STEPS
from fusewright.ir.graph.queries import count_uses, has_effects, live
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.targets import Target
from fusewright.passes.cost import constants as cost
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Graph, Rules, leaves

Run = Callable[[Module], Sequence[np.ndarray]]

_WAIT_FOR_THE_CALL = STEPS | {"parameter", "after-all"}


class _Known(NamedTuple):
    work: int  # that keeping it saves, on the longest way to it
    is_table: bool  # or made from one; what comes of scalars and iotas alone is mostly an index, or as cheap as one


def precompute(module: Module, target: Target, rules: Rules, run: Run) -> Module:
    """`run` gives the results of a module that takes nothing."""
    constants = (op for part in module.computations() for op in part.instructions if op.opcode == "constant")
    allowance = cost.Allowance(sum(op.shape.byte_size for op in constants))
    return _Rewriter.run(module, target, rules, lambda old, _: _find(old, old is module.entry, allowance), run)


def _find(computation: Computation, is_entry: bool, allowance: cost.Allowance) -> list[Instruction]:
    """The last values that are worth it, on each way from the constants to the rest of the program."""
    known: dict[Instruction, _Known] = {}
    wanted: set[Instruction] = set()
    uses = count_uses(computation)
    for op in computation.instructions:
        is_constant = all(x in known for x in op.operands) and not (op.opcode in _WAIT_FOR_THE_CALL or has_effects(op))
        if op.opcode == "constant":
            known[op] = _Known(0, cost.makes_table(op))
        elif is_constant and allowance.computes(op, is_entry):
            # What is shared or spread out is better kept before that, and once.
            own = (x for x in op.operands if (uses[x] == 1 or x.shape.is_tuple) and op.opcode != "broadcast")
            work = cost.work_of(op) + max((known[x].work for x in own), default=0)
            known[op] = _Known(work, cost.makes_table(op) or any(known[x].is_table for x in op.operands))
        else:
            wanted.update(op.operands)
    found = []
    for op in filter(wanted.__contains__, reversed(known)):
        if op.shape.is_array and cost.is_worth_keeping(op, *known[op]) and allowance.keeps(op):
            found.append(op)
        else:
            wanted.update(op.operands)
    return found


class _Rewriter(Copier[Instruction]):
    def __init__(self, old: Computation, graph: Graph, callees: Mapping[Computation, Computation], run: Run) -> None:
        super().__init__(old, graph, callees)
        self._run = run

    def rewrite(self, found: Sequence[Instruction]) -> None:
        graph = self._graph
        values = dict(zip(found, self._run(self._module_of(found)))) if found else {}
        for old in self._old.instructions:
            graph.origin = old
            if old in values:
                self._new[old] = graph.constant(old.shape.dtype, values[old])
            elif old.opcode in ("dot", "convolution") and any(x in values for x in old.operands):
                operands = [self._new[x] for x in old.operands]  # the rules pack a factor that is a constant
                (self._new[old],) = leaves(graph.emit(old.opcode, old.shape, operands, old.attrs))
            else:
                self._copy(old)

    def _module_of(self, found: Sequence[Instruction]) -> Module:
        root = self._graph.plain("tuple", Shape.tuple_of(op.shape for op in found), found)
        needed = live([op for op in self._old.instructions if op.opcode != "parameter" and not has_effects(op)], found)
        return Module(self._old.name, Computation(self._old.name, [*needed, root], root))
