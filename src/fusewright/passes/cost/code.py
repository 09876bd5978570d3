"""Which parts of a CPU's kernels are worth LLVM's best code, and which programs need not wait for it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, op_cost, work
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost.cpu import LARGE_WORK

# All that a call of a program may run as quick code. That loses it tens of nanoseconds at the most.
QUICK_INSTRUCTIONS = 400
_LOOP_STEP = 4

_SHORT_LOOP = 8
STEPS_APART = 3  # of a polynomial, which one of a value's registers may get ahead of another
REGISTERS_IN_STEP = 4

# A long kernel calls a long function of the library, and does not spell it out, where it runs only a few times.
_CALLING_CODE = 200
_CALLED_CODE = 22
_CALLED_CODE_IN_WHILE = 100  # each trip may wait for the last, whose state a call would send through memory
_CALLS = 3  # with seven, a small program runs up to 7% slower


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


def is_small(body: list[ir.Statement]) -> bool:
    """Is a scheduled kernel over in microseconds?"""
    return work(body) < LARGE_WORK


def keeps_in_step(target: CpuTarget) -> bool:
    """AVX2 has too few registers for a long polynomial's constants."""
    return target.vector_bytes == 32


def is_brief(whole_work: float, result_bytes: int) -> bool:
    """May dozens of such calls be queued before any is timed? Each holds its results, and delays Ctrl-C."""
    return whole_work <= 1 << 27 and result_bytes <= 1 << 22


def is_short(loop: ir.For) -> bool:
    """Too short to repay the setting up of a pointer for each array. A register tile's is repaid by the registers."""
    return loop.trips <= _SHORT_LOOP and len(loop.carries) <= 2


def ops_to_call(body: list[ir.Statement]) -> list[ir.Op]:
    """Of a scheduled kernel."""
    return list(_seldom_run(body, 1, _CALLED_CODE)) if code_size(body) >= _CALLING_CODE else []


def _seldom_run(statements: list[ir.Statement], runs: int, least_code: int) -> Iterator[ir.Op]:
    for statement in statements if runs <= _CALLS else ():
        if isinstance(statement, ir.Op):
            if op_cost(statement) >= least_code and not any(map(_is_float_literal, statement.args)):
                yield statement
        elif isinstance(statement, ir.For):
            yield from _seldom_run(statement.body, runs * statement.trips, least_code)
        elif isinstance(statement, ir.While):
            yield from _seldom_run([*statement.test, *statement.body], runs, _CALLED_CODE_IN_WHILE)
        elif isinstance(statement, ir.Map) and statement.binding is ir.Binding.TASKS:
            yield from _seldom_run(statement.body, runs * statement.axes[0].extent, least_code)
        elif isinstance(statement, ir.Map | ir.If):
            yield from _seldom_run(statement.body, runs, least_code)


def _is_float_literal(value: ir.Value) -> bool:
    """LLVM does much of a function's work on one beforehand."""
    return isinstance(value, ir.Const) and value.dtype.is_float
