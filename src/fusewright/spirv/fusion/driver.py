"""The three steps on a pair of loops, and the pass that applies them to a whole module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
from fusewright.spirv.module import Id, Module
from fusewright.spirv.normal_form import normalise
from fusewright.spirv.transforms.locations import pinned_locations
from fusewright.spirv.transforms.loop_forms import create_preheaders
from fusewright.spirv.transforms.ssa import promote_locals

_FARTHEST = 4  # how many siblings ahead a partner is looked for
_MOST_SWEEPS = 4  # of one depth; each needs a new analysis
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
    with _changing(analysis):
        analysis = create_preheaders(analysis)
        chain = _plan(analysis, analysis.loop_at(first.header), analysis.loop_at(second.header))
        assert isinstance(chain, Chain), "a preheader changes no dependence"
        rewrite(analysis, [chain])
    return Analysis(analysis.memory, analysis.function)


def normalise_loops(analysis: Analysis) -> Analysis:
    """Bring a function's loops to the form that the analyses know, and return an analysis of the result."""
    if analysis.loops and analysis.function.is_understood:
        with _changing(analysis):
            normalise(analysis)
    return Analysis(analysis.memory, analysis.function)


@contextmanager
def _changing(analysis: Analysis) -> Iterator[None]:
    before = analysis.function.results()
    with pinned_locations(analysis.declarations, analysis.function):
        yield
    analysis.declarations.module.forget(before - analysis.function.results())


def fuse_loops(module: Module, *, max_registers: int | None = None, assume_no_aliasing: bool = False) -> list[Decision]:
    """Fuse all that may be fused in a valid module, outer loops first. Locals become SSA values beforehand."""
    if not Declarations(module).is_structured:
        return []
    functions = [function for function in module.functions if sum(each.heads_loop for each in function.blocks) > 1]
    promote_locals(module, functions)
    memory = Memory(Declarations(module), assume_no_aliasing)
    decisions: list[Decision] = []
    removed: set[Id] = set()
    for function in functions:
        analysis = create_preheaders(Analysis(memory, function))
        if not function.is_understood:
            pairs = (pair for siblings in analysis.nest.children.values() for pair in pairwise(siblings))
            decisions += (_decide(analysis, *pair, _NOT_UNDERSTOOD) for pair in pairs)
            continue
        # The normal form is only a means, so a function in which nothing fuses keeps its own.
        draft = function.draft()
        with pinned_locations(memory.declarations, draft):
            made = list(_fuse_function(normalise(Analysis(memory, draft)), max_registers))
        if any(decision.refusal is None for decision in made):
            removed |= function.results() - draft.results()
            function.blocks = draft.blocks
        decisions += made
    module.forget(removed)
    return decisions


def _fuse_function(analysis: Analysis, max_registers: int | None) -> Iterator[Decision]:
    """At each depth, fuse neighbours, and then those that other loops stand between."""
    tried: set[tuple[Id, Id]] = set()
    rows, depth = _siblings_by_depth(analysis), 1
    while depth in rows:
        for sweep in range(_MOST_SWEEPS):
            chains: list[Chain] = []
            known = len(tried)
            for siblings in rows[depth]:
                links = _distant_pairs(analysis, siblings, tried) if sweep else pairwise(siblings)
                for decision in _link(analysis, links, chains, max_registers):
                    tried.add((decision.first, decision.second))
                    if not sweep or decision.refusal is None:
                        yield decision
            if chains:
                rewrite(analysis, chains)
                analysis = Analysis(analysis.memory, analysis.function)
                rows = _siblings_by_depth(analysis)
            elif sweep and len(tried) == known:
                break
        depth += 1


def _distant_pairs(analysis: Analysis, siblings: list[Loop], tried: set[tuple[Id, Id]]) -> Iterator[tuple[Loop, Loop]]:
    """Each loop with the next one nearby that runs as often. The loops between them wait for the next sweep."""
    position = 0
    while position < len(siblings) - 1:
        first, trips = siblings[position], analysis.counters.trips
        position += 1
        for distance, second in enumerate(siblings[position : position + _FARTHEST]):
            if first in trips and second in trips and trips[first].axis is trips[second].axis:
                if (first.header.id, second.header.id) not in tried:
                    yield first, second
                    position += distance
                break


def _plan(analysis: Analysis, first: Loop, second: Loop) -> Chain | Refusal:
    gap = find_gap(analysis, first, second) if analysis.function.is_understood else _NOT_UNDERSTOOD
    if isinstance(gap, Refusal):
        return gap
    chain = Chain(analysis, first)
    return chain.extend(gap, second) or chain


def _link(
    analysis: Analysis, pairs: Iterable[tuple[Loop, Loop]], chains: list[Chain], max_registers: int | None
) -> Iterator[Decision]:
    """Judge pairs that are in running order, and add to `chains` the runs of them that can be fused."""
    chain = None
    for first, second in pairs:
        gap = find_gap(analysis, first, second, across_loops=True)
        if isinstance(gap, Refusal):
            refusal: Refusal | None = gap
        else:
            chain = chain if chain and chain.loops[-1] is first else Chain(analysis, first, max_registers)
            refusal = chain.extend(gap, second)
        if refusal:
            chain = None
        elif chain and len(chain.loops) == 2:
            chains.append(chain)
        yield _decide(analysis, first, second, refusal)


def _decide(analysis: Analysis, first: Loop, second: Loop, refusal: Refusal | None) -> Decision:
    name = analysis.declarations.name(analysis.function.id).partition("(")[0]
    return Decision(name, first.header.id, second.header.id, refusal)


def _siblings_by_depth(analysis: Analysis) -> dict[int, list[list[Loop]]]:
    rows = defaultdict(list)
    for siblings in analysis.nest.children.values():
        if siblings:
            rows[siblings[0].depth].append(siblings)
    return rows
