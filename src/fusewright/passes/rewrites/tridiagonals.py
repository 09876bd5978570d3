"""A tridiagonal system with many right sides, as in an implicit step along one axis of a grid."""

from __future__ import annotations

from fusewright.ir import lapack
from fusewright.ir.definitions.linear_algebra import call_routine
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import tensors
from fusewright.passes.cost import routines as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("custom-call", optional=True)
def solve_sides_as_a_batch(graph: Graph, call: Instruction) -> Tree | None:
    """Each lane then takes one, where LAPACK would go across all of them for each row."""
    routine = lapack.routine_of(call) or ""
    if routine not in ("sgtsv", "dgtsv") or call.operands[3].shape.rank < 2:
        return None
    *diagonals, b = tensors(graph, call.operands)
    *batch, sides, length = b.dims
    if not b.node.shape.size or not cost.takes_sides_apart(sides, length):
        return None
    spread = [x.reshape(*batch, length).spread(b.dims, (*range(len(batch)), b.rank - 1)) for x in diagonals]
    operands = [x.node for x in (*spread, b.reshape(*batch, sides, 1, length))]
    made = filter(None, call_routine(graph, routine, operands, {}))
    own = (x if x.rank > b.rank else x.slice(len(batch), 0, 1) for x in made)
    return tuple(x.reshape(*shape.dims).node for x, shape in zip(own, call.shape.elements, strict=True))
