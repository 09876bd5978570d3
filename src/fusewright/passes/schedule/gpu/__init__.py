"""The schedule for GPUs of any vendor.

Afterwards a kernel is a `Map` of workgroups around a `Map` of threads. Inside those, every `Map` is bound to lanes and
is straight-line code, nothing sorts, and an `Accumulate` is atomic.
"""

from __future__ import annotations

from fusewright.ir.kernel.analysis import effects
from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import GpuTarget
from fusewright.passes.schedule.gpu.grids import write_grid
from fusewright.passes.schedule.gpu.pieces import separate
from fusewright.passes.schedule.gpu.scans import GPU_RULES
from fusewright.passes.schedule.gpu.sorting import expand_sorts
from fusewright.passes.schedule.gpu.widening import widen

__all__ = ["GPU_RULES", "schedule"]


def schedule(kernel: Kernel, target: GpuTarget) -> list[Kernel]:
    """Kernels to run one after another. Parameters that the given kernel lacks are temporaries."""
    pieces, between = separate(widen(expand_sorts(kernel.body), kernel.params, target), kernel.params)
    kernels = []
    for piece in pieces:
        visible = [*kernel.params, *between]
        body, scratch = write_grid(prune(piece.statements, visible), visible, target)
        visible += scratch
        done = effects(prune(body, visible))
        touched = {*done.reads, *done.writes}
        if done.writes:
            kernels.append(Kernel(tuple(buffer for buffer in visible if buffer in touched), body))
    return kernels
