"""The three steps on a pair of loops, and the pass that applies them to a whole module."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from fusewright.errors import Error
from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.analysis.function import Analysis
from fusewright.spirv.analysis.loops import Loop
from fusewright.spirv.analysis.memory import Memory
from fusewright.spirv.fusion.compatibility import Refusal, find_gap
from fusewright.spirv.fusion.legality import Chain
from fusewright.spirv.fusion.rewrite import rewrite
from fusewright.spirv.module import Function, Id, Module
from fusewright.spirv.transforms.loop_forms import create_preheaders
from fusewright.spirv.transforms.ssa import promote_locals

_NOT_UNDERSTOOD = Refusal("the function holds an instruction or operand that the grammar does not know")


@dataclass(frozen=True)
class Decision:
    """What became of two neighbouring loops, which are named by their headers' ids in the input."""

    function: str
    first: Id
    second: Id
    refusal: Refusal | None

    def __str__(self) -> str:
        outcome = f"not fused: {self.refusal}" if self.refusal else "fused"
        return f"{self.function}: loops {self.first} and {self.second}: {outcome}"


def why_incompatible(analysis: Analysis, first: Loop, second: Loop) -> Refusal | None:
    """None if the loops are adjacent, in this order, with the same iterations."""
    gap = find_gap(analysis, first, second)
    return gap if isinstance(gap, Refusal) else None


def why_illegal(analysis: Analysis, first: Loop, second: Loop) -> Refusal | None:
    """None if the loops are compatible and fusing them keeps every dependence."""
    plan = _plan(analysis, first, second)
    return plan if isinstance(plan, Refusal) else None


def fuse(analysis: Analysis, first: Loop, second: Loop) -> Analysis:
    """Fuse two loops and return an analysis of the result. If that is illegal, raise Error and change nothing."""
    if refusal := why_illegal(analysis, first, second):
        raise Error(f"cannot fuse {first} and {second}: {refusal}")
    analysis = create_preheaders(analysis)
    chain = _plan(analysis, analysis.loop_at(first.header), analysis.loop_at(second.header))
    assert isinstance(chain, Chain), "a preheader changes no dependence"
    analysis.declarations.module.forget(rewrite(analysis, [chain]))
    return Analysis(analysis.memory, analysis.function)


def fuse_loops(module: Module, *, max_registers: int | None = None, assume_no_aliasing: bool = False) -> list[Decision]:
    """Fuse all that may be fused in a valid module, outer loops first. Locals become SSA values beforehand."""
    if not Declarations(module).is_structured:
        return []
    functions = [function for function in module.functions if _count_loops(function) > 1]
    promote_locals(module, functions)
    memory = Memory(Declarations(module), assume_no_aliasing)
    decisions: list[Decision] = []
    removed: set[Id] = set()
    for function in functions:
        analysis = create_preheaders(Analysis(memory, function))
        is_understood = function.is_understood
        rows, depth = _siblings_by_depth(analysis), 1
        while depth in rows:
            chains: list[Chain] = []
            for siblings in rows[depth]:
                refusals = _link(analysis, siblings, chains, max_registers) if is_understood else None
                name = memory.declarations.name(function.id).partition("(")[0]
                decisions += [
                    Decision(name, first.header.id, second.header.id, refusals[place] if refusals else _NOT_UNDERSTOOD)
                    for place, (first, second) in enumerate(pairwise(siblings))
                ]
            if chains:
                removed |= rewrite(analysis, chains)
                analysis = Analysis(memory, function)
                rows = _siblings_by_depth(analysis)
            depth += 1
    module.forget(removed)
    return decisions


def _plan(analysis: Analysis, first: Loop, second: Loop) -> Chain | Refusal:
    gap = find_gap(analysis, first, second) if analysis.function.is_understood else _NOT_UNDERSTOOD
    if isinstance(gap, Refusal):
        return gap
    chain = Chain(analysis, first)
    return chain.extend(gap, second) or chain


def _link(
    analysis: Analysis, siblings: list[Loop], chains: list[Chain], max_registers: int | None
) -> list[Refusal | None]:
    """Add to `chains` the runs of siblings that can be fused, and return the verdict on each neighbouring pair."""
    verdicts: list[Refusal | None] = []
    chain = None
    for first, second in pairwise(siblings):
        gap = find_gap(analysis, first, second)
        if isinstance(gap, Refusal):
            verdicts.append(gap)
        else:
            chain = chain or Chain(analysis, first, max_registers)
            verdicts.append(chain.extend(gap, second))
        if verdicts[-1]:
            chain = None
        elif chain and len(chain.loops) == 2:
            chains.append(chain)
    return verdicts


def _count_loops(function: Function) -> int:
    return sum(block.merge is not None and block.merge.op == "OpLoopMerge" for block in function.blocks)


def _siblings_by_depth(analysis: Analysis) -> dict[int, list[list[Loop]]]:
    rows = defaultdict(list)
    for siblings in analysis.nest.children.values():
        if siblings:
            rows[siblings[0].depth].append(siblings)
    return rows
