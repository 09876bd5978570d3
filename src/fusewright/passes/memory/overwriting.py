"""Proves from a kernel's own loads and stores that a result may take the memory of an operand."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.program.steps import Launch
from fusewright.passes.fusion.legality import Nest

_ACCESSES = ir.Load, ir.Store


def can_overwrite(launch: Launch, operand: Buffer, result: Buffer) -> bool:
    if operand.dtype is not result.dtype or operand.size != result.size:
        return False
    body, params = launch.kernel.body, dict(zip(launch.args, launch.kernel.params))
    if operand not in params:
        return True
    old, new = params[operand], params[result]
    # A schedule may repeat what stands before a loop in each thread, by when another thread may have written.
    read_first = any(isinstance(statement, ir.Load) and statement.buffer is old for statement in body)
    if read_first and new in effects(statement for statement in body if isinstance(statement, ir.Map)).writes:
        return False
    return _reads_come_first(body, old, new)


def _reads_come_first(body: Sequence[Statement], old: Buffer, new: Buffer) -> bool:
    has_written = False
    for statement in body:
        if isinstance(statement, ir.Op) or (isinstance(statement, _ACCESSES) and statement.buffer not in (old, new)):
            continue
        done = effects([statement])
        reads, writes = old in done.loads, new in done.writes
        if reads and (has_written or (writes and not _keeps_to_itself(statement, old, new))):
            return False
        has_written = has_written or writes
    return True


def _keeps_to_itself(loop: Statement, old: Buffer, new: Buffer) -> bool:
    """Does each iteration read only elements that it alone writes, and before it does?"""
    if not isinstance(loop, ir.Map):
        return False
    nest = Nest(loop)
    if new in nest.effects.updated:
        return False
    loads, inner = nest.effects.loads[old], nest.effects.variables.difference(loop.axes)
    if not set(loads) <= set(nest.effects.stores[new]) or not all(inner.isdisjoint(index.vars) for index in loads):
        footprint = nest.footprint(new)
        if footprint is None or nest.reading_grain(old, footprint) != nest.extent:
            return False
    return _reads_come_first(loop.body, old, new)
