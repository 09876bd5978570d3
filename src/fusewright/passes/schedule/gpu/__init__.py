"""The schedule for GPUs of any vendor.

Afterwards a kernel is a `Map` of workgroups around a `Map` of threads. Inside those, every `Map` is bound to lanes and
is straight-line code, nothing sorts, and an `Accumulate` is atomic.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.gpu.grids import write_grid
from fusewright.passes.schedule.gpu.sorting import expand_sorts
from fusewright.passes.schedule.gpu.tilings import may_total_negative_zero
from fusewright.passes.schedule.gpu.updates import shorten_sums
from fusewright.passes.schedule.gpu.widening import widen
from fusewright.passes.schedule.pieces import as_kernel, separate
from fusewright.passes.schedule.sums import separate_ordered_reductions


def schedule(kernel: Kernel, target: GpuTarget, without: Collection[str] = ()) -> list[Kernel]:
    """Kernels to run one after another. Parameters that the given kernel lacks are temporaries."""
    if "tensor-cores" in without or may_total_negative_zero(kernel.body):
        target = replace(target, matrix_types=())
    body = shorten_sums(separate_ordered_reductions(kernel.body, kernel.params))
    body = widen(expand_sorts(body), kernel.params, target)
    pieces, between = separate(body, kernel.params, cost.LARGE_WORK)
    visible = [*kernel.params, *between]
    grids = (write_grid(piece, visible, target, without) for piece in pieces)
    return [as_kernel(prune(body, [*visible, *scratch]), [*visible, *scratch]) for body, scratch in grids]
