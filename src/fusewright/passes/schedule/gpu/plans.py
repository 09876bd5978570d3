"""Decides how many threads work on one point of a loop, and how they share out each statement."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, dependents, effects, extent, is_pure, results, walk, work
from fusewright.ir.kernel.combiners import regrouping
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.dims import ceil_div, dims_of
from fusewright.passes.schedule.gpu.sizes import VECTOR_BYTES, power_above, power_below


class Team(NamedTuple):
    """A workgroup is `per_group` teams of `size` threads. Those of one team are neighbours unless `interleaved`."""

    size: int
    per_group: int = 1
    interleaved: bool = False


class Role(enum.Enum):
    ALONE = enum.auto()  # the team's first thread runs it
    SPREAD = enum.auto()  # each thread takes some of its iterations
    IN_STEP = enum.auto()  # all threads go through it together, and share out what is inside


def can_spread(loop: ir.Map) -> bool:
    """Updates of several buffers by one combiner cannot be atomic, and an unknown reduction keeps its order."""
    updates = (s for s in walk(loop.body) if isinstance(s, ir.Accumulate) and len(s.buffers) > 1)
    is_atomic = all(update.combiner.opcodes or update.combiner.moves for update in updates)
    return is_atomic and all(regrouping(reduction.combiner) for reduction in loop.reductions)


def _accesses(statements: Iterable[Statement]) -> Iterator[Index]:
    for statement in statements:
        if isinstance(statement, ir.Load | ir.Store):
            yield statement.index
        elif isinstance(statement, ir.Accumulate):
            yield from statement.indices


def goes_along_rows(loop: ir.Map) -> bool:
    """Do the loops inside walk through memory closely, while neighbouring points lie far apart?"""
    point = loop.axes[-1]
    varying = dependents(loop.body, [point])
    rows = columns = 0
    for inner in walk(loop.body):
        if isinstance(inner, ir.Map) and dims_of(inner)[-1].extent >= cost.FAR_APART:
            for index in _accesses(walk(inner.body)):
                is_indirect = any(var in varying and var is not point for var in index.vars)
                across, along = None if is_indirect else index.stride(point), index.stride(inner.axes[-1])
                is_close = along is not None and 0 < abs(along) < cost.FAR_APART
                rows += is_close and (across is None or abs(across) >= cost.FAR_APART)
                columns += not is_close and along != 0 and across == 1
    return rows > 0 and rows >= columns


def unroll_factor(loop: ir.Map, target: GpuTarget, most: int) -> int:
    """How many neighbouring iterations a thread can run at once: all their loads first, and all their stores last."""
    stored, widest = set(), 1
    for statement in loop.body:
        if isinstance(statement, ir.Store):
            stored.add(statement.buffer)
        elif not is_pure(statement) or (isinstance(statement, ir.Load) and statement.buffer in stored):
            return 1
        if isinstance(statement, ir.Load | ir.Store):
            widest = max(widest, statement.buffer.dtype.itemsize)
    return power_below(min(most, target.max_unroll or VECTOR_BYTES // widest))


class Plan:
    """The quickest role of each statement for a team of some size, by a rough count of steps."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._best: dict[Statement, tuple[int, Role]] = {}

    def role(self, statement: Statement) -> Role:
        return self._choose(statement)[1]

    def time(self, statements: Iterable[Statement]) -> int:
        return sum(work([s]) if is_pure(s) else self._choose(s)[0] for s in statements)

    def team_locals(self, statements: Iterable[Statement], outside: Collection[Buffer]) -> list[Buffer]:
        """The locals that pass from one thread to another, or that are too large for the one thread that uses them."""
        counts: Counter[Buffer] = Counter()
        pending = list(statements)[::-1]
        while pending:
            statement = pending.pop()
            role = Role.ALONE if is_pure(statement) else self.role(statement)
            if role is Role.IN_STEP:
                pending += [inner for body in bodies(statement) for inner in body][::-1]
                continue
            done = effects([statement])
            for buffer in dict.fromkeys([*done.reads, *done.writes]):
                counts[buffer] += 2 if role is Role.ALONE and buffer.byte_size > cost.REGISTER_BYTES else 1
        return [buffer for buffer, count in counts.items() if count > 1 and buffer not in outside]

    def _choose(self, statement: Statement) -> tuple[int, Role]:
        if statement not in self._best:
            options = [(work([statement]) + cost.BARRIER_COST * bool(results(statement)), Role.ALONE)]
            if isinstance(statement, ir.Map) and can_spread(statement):
                each = work(statement.body) * (cost.SCATTERED_COST if goes_along_rows(statement) else 1) + 1
                steps = ceil_div(extent(statement.axes), self._size)
                options.append((steps * each + cost.BARRIER_COST * len(statement.reductions), Role.SPREAD))
            if inside := bodies(statement):
                options.append((_trips(statement) * (sum(map(self.time, inside)) + cost.BARRIER_COST), Role.IN_STEP))
            self._best[statement] = min(options, key=lambda option: option[0])
        return self._best[statement]


def _trips(statement: Statement) -> int:
    if isinstance(statement, ir.Map):
        return extent(statement.axes)
    if isinstance(statement, ir.For):
        return statement.axis.extent
    return statement.trips if isinstance(statement, ir.While) else 1


def _widest(statements: Iterable[Statement]) -> int:
    return max((extent(s.axes) for s in walk(statements) if isinstance(s, ir.Map)), default=1)


def _pays(statements: list[Statement], size: int) -> bool:
    return size > 1 and 2 * Plan(size).time(statements) < work(statements)


def team_for_all(statements: list[Statement], target: GpuTarget) -> Team:
    """For statements that one workgroup runs once."""
    size = min(max(power_above(_widest(statements)), target.subgroup_threads), target.group_threads)
    return Team(size if _pays(statements, size) else 1)


def team_for_point(loop: ir.Map, outside: Collection[Buffer], target: GpuTarget) -> Team | None:
    """For each point of a kernel's outermost loop; None if that is best left to one thread."""
    points, widest = extent(loop.axes), _widest(loop.body)
    local_bytes = sum(buffer.byte_size for buffer in effects(loop.body).writes if buffer not in outside)
    to_fill = power_above(target.resident_threads // points)
    if local_bytes > cost.REGISTER_BYTES or goes_along_rows(loop):
        ample = min(power_above(widest // cost.STEPS_ALONG_A_ROW), cost.ROW_TEAM)
        size = min(max(ample, min(to_fill, power_above(widest // 2)), 4), target.group_threads)
        count = min(
            cost.usual_threads(target) // size,
            power_above(points),
            power_below(target.shared_bytes // (2 * local_bytes + 1)),
        )
        team = Team(max(size, target.subgroup_threads // max(count, 1)), max(count, 1))
    else:
        count = min(cost.COLUMNS, power_above(points))
        threads = min(cost.COLUMNS * cost.COLUMN_TEAM, target.group_threads)
        size = min(to_fill, power_below(widest // 2), threads // count)
        team = Team(size, max(count, target.subgroup_threads // size), interleaved=True)
    return team if _pays(loop.body, team.size) else None
