"""What is worth keeping for all the trips of a loop, and when to change an array only where it differs."""

from __future__ import annotations

from collections.abc import Mapping

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import CHEAP, CHOOSERS, GIVEN, POINTWISE, STEPS, VIEWS
from fusewright.ir.graph.trip_counts import trip_count
from fusewright.ir.lapack import routine_of
from fusewright.passes.cost.fusion import HUGE_ELEMENTS

_KEPT_ELEMENTS = 1 << 16  # an invariant of this size stays in cache, whatever it is made from
_FUNCTION_OPS = 10  # about what an elementary function takes
_RECOMPUTED_OPS = 24  # about as long as an element takes to come from memory
_UNNOTICED_ELEMENTS = 1 << 12


def ops_to_recompute(invariant: Instruction, recomputed: Mapping[Instruction, int]) -> int | None:
    """If it is larger than its sources and better computed in each trip than kept: the ops for each element."""
    opcode, size = invariant.opcode, invariant.shape.size
    if opcode in STEPS or opcode in GIVEN or not invariant.operands or not invariant.shape.is_array:
        return None
    sources = [x.operands[0] if x.opcode == "broadcast" else x for x in invariant.operands if x.opcode != "iota"]
    if size <= max([_KEPT_ELEMENTS, *(x.shape.size * 9 // 8 for x in sources if x not in recomputed)]):  # with padding
        return None
    if size > HUGE_ELEMENTS:
        return _RECOMPUTED_OPS
    own = 0 if opcode in VIEWS else 1 if opcode in CHEAP or opcode in CHOOSERS else _FUNCTION_OPS
    ops = own + sum(recomputed.get(x, 0) for x in sources)
    return ops if ops <= _RECOMPUTED_OPS and not _has_loops_of_its_own(invariant) else None


def needs_a_trip(invariant: Instruction) -> bool:
    """Might it fail, never end, or take long? Then a loop that takes no trip must not run it."""
    if invariant.opcode in STEPS:
        return True
    return _has_loops_of_its_own(invariant) and any(x.shape.size > _UNNOTICED_ELEMENTS for x in invariant.operands)


def may_fail(invariant: Instruction) -> bool:
    """Or never end."""
    if invariant.opcode == "custom-call":
        return routine_of(invariant) is None
    if invariant.opcode == "while" and trip_count(invariant) is None:
        return True
    return any(may_fail(inner) for called in invariant.called() for inner in called.instructions)


def _has_loops_of_its_own(instruction: Instruction) -> bool:
    return not any(instruction.opcode in trait for trait in (POINTWISE, VIEWS, CHOOSERS, GIVEN))
