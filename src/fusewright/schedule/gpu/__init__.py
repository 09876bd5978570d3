"""The schedule for GPUs of any vendor.

Afterwards a kernel is a `Map` of workgroups around a `Map` of threads. Inside those, every `Map` is bound to lanes and
is straight-line code, nothing sorts, and an `Accumulate` is atomic.
"""

from __future__ import annotations

from fusewright.loops.analysis import effects
from fusewright.loops.ir import Kernel
from fusewright.loops.pruning import prune
from fusewright.program.small_loops import fuse_small_loops
from fusewright.program.steps import Program
from fusewright.schedule.gpu.grids import write_grid
from fusewright.schedule.gpu.pauses import pause_long_kernels
from fusewright.schedule.gpu.pieces import separate
from fusewright.schedule.gpu.scans import GPU_RULES
from fusewright.schedule.gpu.sorting import expand_sorts
from fusewright.schedule.gpu.target import GpuTarget
from fusewright.schedule.gpu.trips import bound_trips
from fusewright.schedule.gpu.widening import widen
from fusewright.schedule.launches import schedule_program

__all__ = ["GPU_RULES", "GpuTarget", "schedule", "schedule_for_gpu"]


def schedule_for_gpu(program: Program, target: GpuTarget) -> None:
    fuse_small_loops(program, may_nest=False)
    if target.loop_trips is None:  # otherwise every long loop pauses, and the user's among them
        bound_trips(program.steps)
    schedule_program(program, lambda kernel, _: schedule(kernel, target))
    pause_long_kernels(program.steps, target, lambda kernel: schedule(kernel, target))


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
