"""What passes an `opt-barrier` is a new value, so that what `jax.checkpoint` computes again is not shared away."""

from __future__ import annotations

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import VIEWS
from fusewright.passes.rewrites.closures import holds_data
from fusewright.passes.rewrites.graph import Graph, leaves

_DEEPEST_VIEW = 4


def pass_barrier(graph: Graph, values: list[Instruction]) -> list[Instruction]:
    """A barrier's operands are stored. So in the place of a view, its sources pass, and it is taken again."""
    views: dict[Instruction, None] = {}
    sources: dict[Instruction, None] = {}

    def reach(value: Instruction, depth: int) -> None:
        if depth < _DEEPEST_VIEW and _is_free_view(graph, value):
            for operand in value.operands:
                reach(operand, depth + 1)
            views[value] = None
        elif holds_data(value.shape):
            sources[value] = None

    for value in values:
        reach(value, 0)
    if not sources or graph.is_combiner:
        return values
    given = graph.tuple_of(list(sources))
    new = dict(zip(sources, leaves(graph.results(graph.add(graph.plain("opt-barrier", given.shape, [given]))))))
    for view in views:
        if view not in new:
            (new[view],) = leaves(graph.emit(view.opcode, view.shape, [new[x] for x in view.operands], view.attrs))
    return [new.get(value, value) for value in values]


def _is_free_view(graph: Graph, value: Instruction) -> bool:
    """A slice would keep the whole of its source alive, which is free only if that lives on anyway."""
    if value.opcode not in VIEWS or not value.operands:
        return False
    source = value.operands[0]
    return source.shape.size <= value.shape.size or source.opcode == "parameter" or graph.is_invariant(source)
