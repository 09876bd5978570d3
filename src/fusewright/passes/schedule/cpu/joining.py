"""Makes one launch of scheduled loops that need nothing of each other, such as whole tiles and their remainder."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fusewright.ir.graph.dtypes import S64
from fusewright.ir.indexing.dependence import may_meet
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import Effects, effects, walk
from fusewright.ir.kernel.ir import Buffer, Statement


def independent_runs(pieces: Sequence[list[Statement]], shared: Collection[Buffer]) -> list[list[int]]:
    """The numbers of the pieces, in runs of which each may go in any order. They are not scheduled yet."""
    runs: list[list[int]] = []
    done = [effects(piece) for piece in pieces] if len(pieces) > 1 else []
    can_share = [not any(isinstance(statement, ir.While) for statement in walk(piece)) for piece in pieces]
    for n in range(len(pieces)):
        if n and can_share[n] and all(can_share[m] and _are_apart(done[m], done[n], shared) for m in runs[-1]):
            runs[-1].append(n)
        else:
            runs.append([n])
    return runs


def _are_apart(first: Effects, second: Effects, shared: Collection[Buffer]) -> bool:
    for writer, other in ((first, second), (second, first)):
        for buffer in (buffer for buffer in writer.writes if buffer in shared):
            if buffer in writer.updated or buffer in other.updated:
                return False
            theirs = {*other.loads.get(buffer, ()), *other.stores.get(buffer, ())}
            if any(may_meet(mine, index, mine.vars) for mine in set(writer.stores[buffer]) for index in theirs):
                return False
    return True


def join_tasks(bodies: Sequence[list[Statement]]) -> list[Statement]:
    """One list of tasks for all of them. A body that has none becomes one."""
    loops = [_tasks_of(body) for body in bodies]
    if len(bodies) == 1 or not any(loops):
        return [statement for body in bodies for statement in body]
    task = ir.axis(sum(loop.axes[0].extent if loop else 1 for loop in loops))
    joined = ir.Map((task,), binding=ir.Binding.TASKS)
    own = task.index
    for body, loop in zip(bodies, loops):
        count = loop.axes[0].extent if loop else 1
        is_own, number = ir.Within(own, count), ir.IndexValue(S64, own)
        joined.body += [is_own, ir.If(is_own, [number, ir.Bind(loop.axes[0], number), *loop.body] if loop else body)]
        own -= count
    return [joined]


def _tasks_of(body: list[Statement]) -> ir.Map | None:
    only = body[0] if len(body) == 1 else None
    return only if isinstance(only, ir.Map) and only.binding is ir.Binding.TASKS else None
