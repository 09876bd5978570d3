"""The schedule for CPUs. Afterwards every `Map` is bound to lanes or tasks, and nothing sorts or accumulates."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from fusewright.deferring import defer
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import extent, maps, walk, work
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Buffer, Kernel, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.cpu.joining import independent_runs, join_tasks
from fusewright.passes.schedule.pieces import Piece, as_kernel, separate
from fusewright.passes.schedule.sums import separate_ordered_reductions

if TYPE_CHECKING:
    from fusewright.passes.schedule.cpu import (
        contractions,
        guards,
        keys,
        nests,
        partial_sums,
        repacking,
        row_totals,
        sorting,
        spreading,
        streams,
        unswitching,
        updates,
    )

defer(__name__, "contractions guards nests partial_sums reductions row_totals sorting spreading streams updates")
defer(__name__, "channels keys reordering repacking trips two_way unswitching wavefronts")


def schedule(kernel: Kernel, target: CpuTarget, repeats: bool, without: Collection[str] = ()) -> list[Kernel]:
    """Kernels to run one after another. Parameters that the given kernel lacks are temporaries between them."""
    body = separate_ordered_reductions(kernel.body, kernel.params)
    kinds = set(map(type, walk(body)))
    if ir.Sort in kinds:
        body = sorting.expand_sorts(body, target.threads)
    if ir.Accumulate in kinds:
        body = updates.write_updates(body, kernel.params, None if "tasks" in without else target.threads)
    whole_work = work(body)
    if "split-guards" not in without and cost.splits_guards(whole_work, repeats, ir.While in kinds):
        body = guards.split_at_guards(body, kernel.params)
    pieces, between = _cut(body, kernel.params, target, without) if whole_work >= cost.LARGE_WORK else ([body], [])
    visible = [*kernel.params, *between]
    itemsize = max(((x.size, x.dtype.itemsize) for x in kernel.params), default=(0, 0))[1]

    def scheduled(piece: Piece) -> list[Statement]:
        own_work = work(piece)
        is_large = own_work >= cost.LARGE_WORK
        if "word-products" not in without and _has_contraction(piece):
            piece = contractions.multiply_by_words(piece, target)
        if cost.is_hot(own_work, repeats):
            piece = keys.reduce_by_keys(piece, target, without)
        if is_large and "unswitch" not in without:  # after the cuts, which cannot see that a case's local is scratch
            piece = unswitching.unswitch(piece, visible)
        if is_large and "interleave-rows" not in without:
            piece = streams.interleave_rows(piece, target)
        in_parallel = is_large or _is_spread_out(piece) or (repeats and cost.shares_in_a_loop(work(piece), itemsize))
        return prune(nests.NestScheduler(target, repeats, without).schedule(piece, in_parallel), visible)

    runs = independent_runs(pieces, visible)
    return [as_kernel(join_tasks([scheduled(pieces[n]) for n in run]), visible) for run in runs]


def _is_spread_out(body: list[Statement]) -> bool:
    """Does its loop mostly wait for lines of the cache, as one down a column does?"""
    if not body or not isinstance(loop := body[-1], ir.Map):
        return False
    steps = (
        min(abs(access.index.stride(axis) or 0) for axis in loop.axes) * access.buffer.dtype.itemsize
        for access in loop.body
        if isinstance(access, ir.Load | ir.Store)
    )
    return cost.waits_for_lines(extent(loop.axes), steps)


def _has_contraction(body: list[Statement]) -> bool:
    return any(map(find_contraction, maps(body)))


def _cut(
    body: list[Statement], params: Sequence[Buffer], target: CpuTarget, without: Collection[str]
) -> tuple[list[Piece], list[Buffer]]:
    """Only a kernel's one loop can be shared among threads."""
    if "repack" not in without:
        body = repacking.repack_for_lanes(body, params, target)
    if "separate-loops" not in without:
        body = row_totals.finish_rows_apart(body, params)
    if "split-sums" not in without:
        body = partial_sums.split_long_reductions(body, target)
    if "separate-loops" in without:
        return [body], []
    return separate(spreading.spread_stages(body, params, target.threads), params, cost.LARGE_WORK)
