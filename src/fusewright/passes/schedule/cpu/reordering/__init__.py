"""Keeps a program's arrays with their batch last, where lanes can go along it: as a structure of arrays.

`vmap` puts the batch first, and a grid its few fields last, so that each vector would have to be pieced together. But
the order of a temporary is ours to choose, and the lanes' own count of instructions says whether another one pays.
"""

from __future__ import annotations

from collections import Counter

from fusewright.ir.kernel.analysis import work
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.program.steps import Copy, Launch, Program, rename, step_lists
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import orders as cost
from fusewright.passes.schedule.cpu.reordering.batches import find_batches
from fusewright.passes.schedule.cpu.reordering.orders import Orders, as_launch, transposes
from fusewright.passes.schedule.cpu.reordering.planning import Planner
from fusewright.passes.schedule.cpu.reordering.surveys import Survey
from fusewright.passes.schedule.inlined_steps import with_runs


def reorder_buffers(program: Program, target: CpuTarget) -> None:
    runs = dict(with_runs(program.steps))
    launches = [step for step in runs if isinstance(step, Launch)]
    works = {kernel: work(kernel.body) for kernel in dict.fromkeys(launch.kernel for launch in launches)}
    whole_work = sum(runs[launch] * works[launch.kernel] for launch in launches)
    if not cost.may_pay(whole_work, whole_work):
        return
    surveys = {kernel: Survey(kernel, own) for kernel, own in works.items()}
    copies = Counter([*program.parameters, *program.constants, *program.results])
    batches = sorted(find_batches(runs, surveys, copies), key=lambda batch: -batch.awkward_uses)
    planner = Planner(runs, surveys, copies, target)
    planner.choose_among(orders for orders, uses in batches if cost.may_pay(uses, whole_work))
    for launch, kernel in planner.kernels().items():
        launch.kernel = kernel
    _copy_between(program, planner.chosen)


def _copy_between(program: Program, chosen: Orders) -> None:
    """The caller's arrays and the constants keep their order, so stand-ins take their place."""
    given, returned = {*program.parameters, *program.constants}, set(program.results)
    stand_ins = {old: Buffer(old.dtype, old.size, old.name) for old in chosen if old in given or old in returned}
    orders = {stand_ins.get(buffer, buffer): order for buffer, order in chosen.items()}
    rename(program.steps, stand_ins)
    program.steps[:0] = [Copy(old, new, "reordered") for old, new in stand_ins.items() if old in given]
    program.steps += [Copy(new, old, "reordered") for old, new in stand_ins.items() if old in returned]
    for steps in step_lists(program):
        steps[:] = [as_launch(x, orders) if isinstance(x, Copy) and transposes(x, orders) else x for x in steps]
