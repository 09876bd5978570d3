"""Which of a CPU's kernels are worth LLVM's best code."""

from __future__ import annotations

import math
from collections.abc import Iterable

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import op_cost

# All that a call of a program may run as quick code. That loses it tens of nanoseconds at the most.
QUICK_INSTRUCTIONS = 400
_LOOP_STEP = 4


def instructions_run(statements: Iterable[ir.Statement]) -> float:
    """Of a scheduled kernel, roughly. A vector counts as one."""
    total = 0.0
    for statement in statements:
        if isinstance(statement, ir.Op):
            total += op_cost(statement)
        elif isinstance(statement, ir.For):
            total += statement.trips * (instructions_run(statement.body) + _LOOP_STEP)
        elif isinstance(statement, ir.While) or (
            isinstance(statement, ir.Map) and statement.binding is ir.Binding.TASKS
        ):
            return math.inf
        elif isinstance(statement, ir.Map | ir.If):
            total += instructions_run(statement.body)
        else:
            total += 1
    return total
