"""The schedule for CPUs. Afterwards every `Map` is bound to lanes or tasks, and nothing sorts or accumulates."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fusewright.ir.kernel.analysis import work
from fusewright.ir.kernel.ir import Buffer, Kernel, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.cpu.contractions.words import multiply_by_words
from fusewright.passes.schedule.cpu.guards import split_at_guards
from fusewright.passes.schedule.cpu.joining import independent_runs, join_tasks
from fusewright.passes.schedule.cpu.nests import NestScheduler
from fusewright.passes.schedule.cpu.partial_sums import split_long_reductions
from fusewright.passes.schedule.cpu.sorting import expand_sorts
from fusewright.passes.schedule.cpu.spreading import spread_stages
from fusewright.passes.schedule.cpu.streams import interleave_rows
from fusewright.passes.schedule.cpu.updates import write_updates
from fusewright.passes.schedule.pieces import Piece, as_kernel, separate
from fusewright.passes.schedule.sums import separate_ordered_reductions


def schedule(kernel: Kernel, target: CpuTarget, repeats: bool, without: Collection[str] = ()) -> list[Kernel]:
    """Kernels to run one after another. Parameters that the given kernel lacks are temporaries between them."""
    body = expand_sorts(separate_ordered_reductions(kernel.body, kernel.params), target.threads)
    body = write_updates(body, kernel.params, None if "tasks" in without else target.threads)
    pieces, between = _cut(body, kernel.params, target, without) if work(body) >= cost.LARGE_WORK else ([body], [])
    visible = [*kernel.params, *between]

    def scheduled(piece: Piece) -> list[Statement]:
        is_large = work(piece) >= cost.LARGE_WORK
        if "word-products" not in without:
            piece = multiply_by_words(piece, target)
        if is_large and "interleave-rows" not in without:
            piece = interleave_rows(piece, target)
        return prune(NestScheduler(target, repeats, without).schedule(piece, in_parallel=is_large), visible)

    runs = independent_runs(pieces, visible)
    return [as_kernel(join_tasks([scheduled(pieces[n]) for n in run]), visible) for run in runs]


def _cut(
    body: list[Statement], params: Sequence[Buffer], target: CpuTarget, without: Collection[str]
) -> tuple[list[Piece], list[Buffer]]:
    """Only a kernel's one loop can be shared among threads."""
    if "split-guards" not in without:
        body = split_at_guards(body, params)
    if "split-sums" not in without:
        body = split_long_reductions(body, target)
    if "separate-loops" in without:
        return [body], []
    return separate(spread_stages(body, params, target.threads), params, cost.LARGE_WORK)
