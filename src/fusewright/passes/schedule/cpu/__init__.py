"""The schedule for CPUs. Afterwards every `Map` is bound to lanes or tasks, and nothing sorts or accumulates."""

from __future__ import annotations

from collections.abc import Collection

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, walk, work
from fusewright.ir.kernel.ir import Buffer, Kernel, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import CpuTarget
from fusewright.passes.schedule.cpu.guards import split_at_guards
from fusewright.passes.schedule.cpu.joining import independent_runs, join_tasks
from fusewright.passes.schedule.cpu.nests import NestScheduler
from fusewright.passes.schedule.cpu.partial_sums import split_long_reduction
from fusewright.passes.schedule.cpu.separation import separate_loops
from fusewright.passes.schedule.cpu.sorting import expand_sorts
from fusewright.passes.schedule.cpu.streams import interleave_rows

# From here on a kernel is worth waking other threads for.
_LARGE_WORK = 1 << 18


def schedule(kernel: Kernel, target: CpuTarget, repeats: bool, without: Collection[str] = ()) -> list[Kernel]:
    """Kernels to run one after another. Parameters that the given kernel lacks are temporaries between them."""
    pieces = [kernel.body]
    between: list[Buffer] = []
    if work(kernel.body) >= _LARGE_WORK:
        body = kernel.body if "split-guards" in without else split_at_guards(kernel.body, kernel.params)
        if "split-sums" not in without and (split := split_long_reduction(body)):
            pieces, between = split
        else:
            pieces = [body] if "separate-loops" in without else separate_loops(body, kernel.params, _LARGE_WORK)
    visible = [*kernel.params, *between]

    def scheduled(piece: list[Statement]) -> list[Statement]:
        is_large = work(piece) >= _LARGE_WORK
        if is_large and "interleave-rows" not in without:
            piece = interleave_rows(piece, target)
        if any(isinstance(statement, ir.Sort) for statement in walk(piece)):
            piece = expand_sorts(piece)
        return prune(NestScheduler(target, repeats, without).schedule(piece, in_parallel=is_large), visible)

    kernels = []
    for run in independent_runs(pieces, visible):
        body = join_tasks([scheduled(pieces[n]) for n in run])
        done = effects(body)
        touched = {*done.reads, *done.writes}
        kernels.append(Kernel(tuple(buffer for buffer in visible if buffer in touched), body))
    return kernels
