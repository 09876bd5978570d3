"""Gives a thread several neighbouring columns to reduce at once, so that it reads them as vectors."""

from __future__ import annotations

import math

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import dependents, extent, is_pure, own_locals, walk
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Statement
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.blocks import loops_inside
from fusewright.passes.schedule.dims import dims_of
from fusewright.passes.schedule.gpu.sizes import VECTOR_BYTES, power_below


def join_columns(loop: ir.Map, target: GpuTarget) -> list[Statement] | None:
    if (count := _columns_at_once(loop, target)) == 1:
        return None
    builder, (*outer, last) = Builder(), dims_of(loop)
    cloners = [Cloner(builder) for _ in range(count)]
    axes = [*(ir.axis(dim.extent) for dim in outer), ir.axis(last.extent // count)]
    for n, cloner in enumerate(cloners):
        for dim, axis in zip(outer, axes):
            cloner.variables.update(dim.at(axis.index))
        cloner.variables.update(last.at(axes[-1].index * count + n))
    with builder.map(axes):
        for statement in loop.body:
            if isinstance(statement, ir.Map):
                _reduce_together(statement, cloners)
            else:
                for cloner in cloners:
                    cloner.run([statement])
    return builder.body


def _reduce_together(old: ir.Map, cloners: list[Cloner]) -> None:
    axes = [ir.axis(axis.extent) for axis in old.axes]
    with cloners[0].builder.map(axes) as new:
        for cloner in cloners:
            cloner.variables.update((before, after.index) for before, after in zip(old.axes, axes))
            cloner.run(old.body)
            cloner.add_reductions(old, new)


def _columns_at_once(loop: ir.Map, target: GpuTarget) -> int:
    """More than one if all that the points do is to reduce what lies side by side."""
    inside, last = loops_inside(loop), dims_of(loop)[-1]
    reducing = [s for s in inside if isinstance(s, ir.Map) and all(map(is_pure, s.body))]
    if loop.reductions or not inside or reducing != inside or own_locals(loop):
        return 1
    varying = dependents(loop.body, [last.axis]).keys()
    loads = [s for s in walk(inside) if isinstance(s, ir.Load) and not varying.isdisjoint(s.index.vars)]
    if not loads or any(load.index.stride(last.axis) != 1 for load in loads):
        return 1
    terms = extent(loop.axes) * max(extent(each.axes) for each in reducing)
    most = target.max_unroll or VECTOR_BYTES // max(load.dtype.itemsize for load in loads)
    return math.gcd(last.extent, power_below(min(most, cost.columns_for_a_thread(target, terms))))
