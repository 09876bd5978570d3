"""When a branch round one side of a select repays itself on a CPU."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, walk, work

_PREDICTED_TRIPS = 4
# The least that a branch must save if it may go either way. Between vectors its condition is known early.
_SCALAR_CODE, _VECTOR_CODE = 40, 16
_TESTED_CODE = 8  # beside which a test of all lanes costs little, even if some lane always takes the side


def is_worth_a_search(body: list[ir.Statement]) -> bool:
    """Branches take a twentieth longer to compile, which a kernel of a microsecond would hardly repay."""
    return work(body) >= 1 << 15 or any(type(statement) is ir.While for statement in walk(body))


def is_trivial(side: Sequence[ir.Statement]) -> bool:
    """As that of an index which wraps round is."""
    return len(side) == 1 and type(side[0]) is ir.Op and side[0].opcode in ("add", "subtract", "negate", "multiply")


def branches(side: Sequence[ir.Statement], steady_trips: int, registers: int) -> bool:
    """If all lanes choose alike. A value takes so many vector `registers`, which is none in a scalar loop."""
    saved = _saved(side) * max(registers, 1)
    if steady_trips >= _PREDICTED_TRIPS:
        return saved >= 4 or any(type(x) is ir.Load for x in side)
    return saved >= (_VECTOR_CODE if registers else _SCALAR_CODE)


def tests_all_lanes(side: Sequence[ir.Statement], condition: ir.Value, chosen_by: bool) -> bool:
    return not _is_usual(condition, chosen_by) and _saved(side) >= _TESTED_CODE


def _saved(side: Sequence[ir.Statement]) -> int:
    """What it reads must stay in registers until the branch, as all the conditions of an argmax's indices would."""
    read = {arg for op in side if type(op) is ir.Op for arg in op.args if type(arg) is not ir.Const}
    return code_size(side) - len(read.difference(side))


def _is_usual(condition: ir.Value, outcome: bool) -> bool:
    """A float is seldom a NaN, or equal to another."""
    if type(condition) is not ir.Op or condition.opcode not in ("equal", "not_equal"):
        return False
    first, second = condition.args
    return first.dtype.is_float and ((condition.opcode == "equal") == outcome) == (first is second)
