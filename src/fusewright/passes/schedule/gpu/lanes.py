"""A GPU has no vector arithmetic, so an emitter writes a thread's lanes one after another."""

from __future__ import annotations

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, effects, results, uses
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Statement, Value
from fusewright.ir.kernel.pruning import prune


def unroll_lanes(loop: ir.Map) -> tuple[list[Statement], dict[Value, Value]]:
    """The statements, and what stands for each of the loop's results.

    Loads come first and stores last, with nothing between them that would keep them from becoming vectors.
    """
    cloner = Cloner()
    cloner.unroll(loop, loop.axes)
    totals = {result: cloner.value(result) for result in results(loop) if isinstance(result, Value)}
    statements = prune(cloner.builder.body, effects(loop.body).writes, totals.values())
    loads = [statement for statement in statements if isinstance(statement, ir.Load)]
    first = set(backward_slice(statements, [*loads, *(used for load in loads for used in uses(load))]))
    return sorted(statements, key=lambda s: 0 if s in first else 2 if isinstance(s, ir.Store) else 1), totals
