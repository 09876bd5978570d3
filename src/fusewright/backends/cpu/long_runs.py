"""Finds the long runs through memory in a scheduled kernel that touches more than the caches hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, code_size, dependents, extent
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.passes.cost import cpu as cost

_Loop = ir.Map | ir.For
_Access = ir.Load | ir.Store


class LongRuns(NamedTuple):
    bypassing: Collection[_Access] = ()  # stores that go straight to memory
    fetched: Collection[_Access] = ()  # whose lines are asked for ahead


def find_long_runs(kernel: ir.Kernel) -> LongRuns:
    if not cost.empties_caches(sum(param.byte_size for param in kernel.params)):
        return LongRuns()
    accesses = list(_accesses(kernel.body, 1, ()))
    touched: Counter[Buffer] = Counter()
    for access, count, _ in accesses:
        touched[access.buffer] += count * access.buffer.dtype.itemsize
    sizes = {param: min(touched[param], param.byte_size) for param in kernel.params}
    if not cost.empties_caches(sum(sizes.values())):
        return LongRuns()
    large = {x: loops for x, _, loops in accesses if sizes.get(x.buffer, 0) >= cost.LONG_RUNS_BYTES}
    runs = {x: loops[0] for x, loops in large.items() if _is_long(x, loops)}
    read = {x.buffer for x in large if isinstance(x, ir.Load)}
    light = [x for x, loop in runs.items() if cost.waits_for_memory(code_size(loop.body))]
    bypassing = {x for x in light if x.buffer not in read and touched[x.buffer] <= 2 * x.buffer.byte_size}
    if len(bypassing) > cost.BYPASSING_STREAMS:
        bypassing.clear()
    late = [x for x, loop in runs.items() if x not in bypassing and cost.fetches_ahead(len(loop.body))]
    leading = {(x.buffer, runs[x]): x for x in sorted(late, key=lambda x: x.index.const)}
    return LongRuns(bypassing, set(leading.values()))


def _accesses(
    body: Sequence[Statement], count: int, loops: tuple[_Loop, ...]
) -> Iterator[tuple[_Access, int, tuple[_Loop, ...]]]:
    """Each with how many elements it moves in all, and the loops around it from the innermost."""
    for statement in body:
        if isinstance(statement, ir.Load | ir.Store):
            yield statement, count, loops
        elif isinstance(statement, ir.Map | ir.For):
            trips = statement.trips if isinstance(statement, ir.For) else extent(statement.axes)
            yield from _accesses(statement.body, count * trips, (statement, *loops))
        else:
            for inner in bodies(statement):
                yield from _accesses(inner, count, loops)


def _is_long(access: _Access, loops: Sequence[_Loop]) -> bool:
    vector = next((x for x in loops if isinstance(x, ir.Map) and x.binding is ir.Binding.LANES), None)
    if vector is None or not _are_neighbours(access, vector):
        return False
    run, itemsize = extent(vector.axes), access.buffer.dtype.itemsize
    if run.bit_count() > 1 or run * itemsize < 16:
        return False
    for loop in (x for x in loops if isinstance(x, ir.For)):
        if access.index.stride(loop.axis) != run or loop.carries:
            break
        run *= loop.trips
    return run * itemsize >= cost.LONG_RUN_BYTES


def _are_neighbours(access: _Access, vector: ir.Map) -> bool:
    """They are not if each lane also has a place of its own, from the data."""
    (lane,) = vector.axes
    return access.index.stride(lane) == 1 and (access.index.vars - {lane}).isdisjoint(dependents(vector.body, [lane]))
