"""Keeps a program's arrays with their batch last, where lanes can go along it: as a structure of arrays.

`vmap` puts the batch first, and a grid its few fields last, so that each vector would have to be pieced together. But
the order of a temporary is ours to choose, and the lanes' own count of instructions says whether another one pays.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING

from fusewright.deferring import defer
from fusewright.ir.kernel.analysis import work
from fusewright.ir.program.steps import Launch, Program
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import reordering as cost
from fusewright.passes.schedule.inlined_steps import with_runs

if TYPE_CHECKING:
    from fusewright.passes.schedule.cpu.reordering import batches, copying, planning, surveys

defer(__name__, "batches copying planning surveys")


def reorder_buffers(program: Program, target: CpuTarget, without: Collection[str] = ()) -> None:
    runs = dict(with_runs(program.steps))
    launches = [step for step in runs if isinstance(step, Launch)]
    works = {kernel: work(kernel.body) for kernel in dict.fromkeys(launch.kernel for launch in launches)}
    whole_work = sum(runs[launch] * works[launch.kernel] for launch in launches)
    if whole_work < cost.LEAST_USES:
        return
    surveyed = {kernel: surveys.Survey(kernel, own) for kernel, own in works.items()}
    copies = Counter([*program.parameters, *program.constants, *program.results])
    found = sorted(batches.find_batches(runs, surveyed, copies), key=lambda batch: -batch.awkward_uses)
    if candidates := [orders for orders, uses in found if cost.may_pay(uses, whole_work)]:
        planner = planning.Planner(runs, surveyed, copies, target, splits_guards="split-guards" not in without)
        planner.choose_among(candidates)
        for launch, kernel in planner.kernels().items():
            launch.kernel = kernel
        copying.copy_between(program, planner.chosen)
