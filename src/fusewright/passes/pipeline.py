"""The one list of passes, for all targets. Nothing else knows their order, and `driver` runs them."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.moves import Move
from fusewright.ir.graph.trip_counts import trip_count
from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.program.steps import Loop, Program, Step, name_of, walk, working_steps
from fusewright.ir.targets import CpuTarget, GpuTarget, Target
from fusewright.options import Options
from fusewright.passes.cost.constants import makes_table
from fusewright.passes.lower.dataflow import Dataflow
from fusewright.passes.lower.regions import lower
from fusewright.passes.memory.assignment import assign
from fusewright.passes.memory.copies import launch_large_copies
from fusewright.passes.rewrites import (
    batched_loops,
    fixed,
    narrowing,
    picked_products,
    precomputing,
    rebuilding,
    streamed_updates,
    streaming,
    unread_state,
    unread_vectors,
)
from fusewright.passes.rewrites.normalize import normalize
from fusewright.passes.rewrites.rules import RulesWithout, rules_that_skip_flush
from fusewright.passes.schedule import cpu, gpu, small_loops
from fusewright.passes.schedule.cpu import reordering, trips, two_way, wavefronts
from fusewright.passes.schedule.launches import schedule_program
from fusewright.runtime.binary import Binary
from fusewright.runtime.donation import donated_leaves
from fusewright.runtime.observers import StepNames


class Compilation(ABC):
    """A module at each level that the passes have taken it to. A back end adds the way to its code.

    It is large, so an executable makes it again when asked to explain itself.
    """

    normalized: Module
    dataflow: Dataflow
    program: Program
    arena_bytes: int

    def __init__(self, module: Module, options: Options, target: Target) -> None:
        self.module = module
        self.options = options
        self.target = target
        self.donated = donated_leaves(module.entry, options.donate)
        self.without: frozenset[str] = frozenset()  # the passes, choices and rules that are left out
        self.layouts: dict[int, list[Move]] = {}  # what makes each fixed parameter from the array that it stands for
        self.device_programs: dict[Step, Program] = {}  # what each device runs in a call that has several
        self.trip_counts: dict[Loop, int | None] = {}

    def begin(self) -> None:  # noqa: B027
        """Before the first pass. They all run again after an error, so this drops whatever they have gathered."""

    def call_libraries(self) -> None:  # noqa: B027
        """Put custom calls into `normalized`, in the place of what a library on the device does better."""

    def library_in_numpy(self, call: Instruction) -> Callable[..., np.ndarray] | None:
        """What one of those calls computes, for the evaluators, and None for any other instruction."""
        return None

    def runner(self) -> Callable[[Module], Sequence[np.ndarray]] | None:
        """What compiles a module that takes nothing and gives its results, if this target's code can run here."""
        return None

    def scheduled(self, kernel: Kernel, runs: float) -> None:  # noqa: B027
        """On the CPU, nothing changes it after this. It runs so often in a call, which in a loop is infinitely."""

    @abstractmethod
    def write_code(self) -> None:
        """Lay out the arena, and spell out the scheduled `program`."""

    @abstractmethod
    def emit(self, stage: str) -> str:
        """The text of one of the device's own stages."""

    def interface(self) -> Module:
        """The module as its callers see it, with the fixed parameters in their layouts."""
        if not self.layouts:
            return self.module
        own, entry = self.normalized.entry.parameters, self.module.entry
        parameters = [own[n] if n in self.layouts else each for n, each in enumerate(entry.parameters)]
        return Module(self.module.name, Computation(entry.name, parameters, entry.root))

    def step_names(self) -> StepNames:
        return StepNames(self.module.name, tuple(map(name_of, working_steps(self.program))))

    @abstractmethod
    def binary(self) -> Binary: ...

    def kernel_files(self) -> dict[str, bytes]:
        """By name, on a target whose kernels are each a file of their own."""
        return {}


class Level(enum.Enum):
    """What a pass leaves, and so how that is verified, printed and run."""

    GRAPH = "graph"
    KERNELS = "kernels"
    PROGRAM = "program"
    CODE = "code"


class Pass(NamedTuple):
    """`choices` name what it does only for speed. Each can be left out, as can a whole pass that is not `required`.

    A program that lacks what a pass `needs` is not shown to it, and so does not wait for its import.
    """

    name: str
    run: Callable[[Compilation], None]
    level: Level
    required: bool = False
    choices: tuple[str, ...] = ()
    targets: tuple[type, ...] = (CpuTarget, GpuTarget)
    needs: Callable[[Compilation], bool] = lambda c: True


def _any_of(*opcodes: str) -> Callable[[Compilation], bool]:
    return lambda c: any(part.opcodes.intersection(opcodes) for part in c.normalized.computations())


def _a_product_and_a_sum(c: Compilation) -> bool:
    """The sum may be another product."""
    instructions = (op for part in c.normalized.computations() if "dot" in part.opcodes for op in part.instructions)
    return sum(op.opcode in ("dot", "reduce") for op in instructions) > 1


def _a_product_and_a_gather(c: Compilation) -> bool:
    return any(part.opcodes >= {"dot", "gather"} for part in c.normalized.computations())


def _a_table(c: Compilation) -> bool:
    return any(makes_table(op) for part in c.normalized.computations() for op in part.instructions)


def _a_loop(c: Compilation) -> bool:
    return any(isinstance(step, Loop) for step in walk(c.program.steps))


def _several_steps(c: Compilation) -> bool:
    return sum(1 for _ in walk(c.program.steps)) > 1


def _normalize(c: Compilation) -> None:
    if c.options.ftz:
        c.without = c.without.union(rules_that_skip_flush(), ["avoid-subnormals", "float-keys"])
    c.normalized = normalize(c.module, c.target, c.without)


def _drop_unread_state(c: Compilation) -> None:
    c.normalized = unread_state.drop_unread_state(c.normalized)


def _precompute(c: Compilation) -> None:
    if run := c.runner():
        c.normalized = precomputing.precompute(c.normalized, c.target, RulesWithout(c.without), run)


def _rebuild_large_updates(c: Compilation) -> None:
    c.normalized = rebuilding.rebuild_large_updates(c.normalized, c.target, RulesWithout(c.without))


def _narrow_to_slices(c: Compilation) -> None:
    c.normalized = narrowing.narrow_to_slices(c.normalized, c.target, RulesWithout(c.without))


def _pick_before_multiplying(c: Compilation) -> None:
    c.normalized = picked_products.pick_before_multiplying(c.normalized, c.target, RulesWithout(c.without))


def _skip_unread_vectors(c: Compilation) -> None:
    c.normalized = unread_vectors.skip_unread_vectors(c.normalized, c.target, RulesWithout(c.without))


def _stream_updates(c: Compilation) -> None:
    c.normalized = streamed_updates.stream_updates(c.normalized, c.target, RulesWithout(c.without))


def _stream_long_rows(c: Compilation) -> None:
    c.normalized = streaming.stream_long_rows(c.normalized, c.target, RulesWithout(c.without))


def _cut_batches(c: Compilation) -> None:
    makes_programs = "side-by-side" not in c.without
    c.normalized = batched_loops.cut_batches(c.normalized, c.target, RulesWithout(c.without), makes_programs)


def _lay_out_fixed(c: Compilation) -> None:
    if c.module.fixed:
        c.normalized, c.layouts = fixed.lay_out_fixed(c.normalized, c.module.fixed, c.target, RulesWithout(c.without))


def _lower(c: Compilation) -> None:
    c.dataflow = lower(c.normalized, c.target, c.options.contract, c.without)


def _assign_buffers(c: Compilation) -> None:
    c.program = assign(c.dataflow, c.donated, c.without)


def _reorder_buffers(c: Compilation) -> None:
    assert isinstance(c.target, CpuTarget)
    reordering.reorder_buffers(c.program, c.target, c.without)


def _count_trips(c: Compilation) -> None:
    c.trip_counts = {step: trip_count(step.instruction) for step in walk(c.program.steps) if isinstance(step, Loop)}


def _fuse_small_loops(c: Compilation) -> None:
    small_loops.fuse_small_loops(c.program, on_cpu=isinstance(c.target, CpuTarget))


def _form_wavefronts(c: Compilation) -> None:
    assert isinstance(c.target, CpuTarget)
    wavefronts.form_wavefronts(c.program, c.target)


def _read_matrices_once(c: Compilation) -> None:
    assert isinstance(c.target, CpuTarget)
    two_way.read_matrices_once(c.program, c.target)


def _share_copies(c: Compilation) -> None:
    if isinstance(c.target, CpuTarget) and c.target.threads > 1:
        launch_large_copies(c.program)


def _bound_launches(c: Compilation) -> None:
    if isinstance(c.target, GpuTarget) and c.target.loop_trips is None:  # otherwise every long loop pauses
        from fusewright.passes.schedule.gpu.trips import bound_trips

        bound_trips(c.program.steps)


def _schedule_for_cpu(c: Compilation) -> None:
    target = c.target
    assert isinstance(target, CpuTarget)
    schedule_program(c.program, lambda kernel, repeats: cpu.schedule(kernel, target, repeats, c.without), c.scheduled)


def _schedule_for_gpu(c: Compilation) -> None:
    target = c.target
    assert isinstance(target, GpuTarget)
    schedule_program(c.program, lambda kernel, _: gpu.schedule(kernel, target, c.without))


def _pause_long_kernels(c: Compilation) -> None:
    from fusewright.passes.schedule.gpu.pauses import pause_long_kernels

    target = c.target
    assert isinstance(target, GpuTarget)
    pause_long_kernels(c.program.steps, target, lambda kernel: gpu.schedule(kernel, target))


_CPU, _GPU = (CpuTarget,), (GpuTarget,)
_CPU_CHOICES = (
    "split-guards",
    "unswitch",
    "repack",
    "split-sums",
    "separate-loops",
    "float-keys",
    "truth-keys",
    "interleave-rows",
    "join-pixels",
    "tasks",
    "register-tiles",
    "word-products",
)
_GPU_CHOICES = ("product-tiles", "tensor-cores", "transpose-tiles")

PASSES = (
    # One walk makes all of these choices, since each uncovers work for the others and a walk is costly.
    Pass(
        "normalize",
        _normalize,
        Level.GRAPH,
        required=True,
        choices=("simplify", "cse", "licm", "unroll", "sink-totals", "side-by-side", "sparse-rows"),
    ),
    # After the rules, since only the whole graph tells who else needs a value.
    Pass("drop-unread-state", _drop_unread_state, Level.GRAPH, needs=_any_of("while", "conditional")),
    Pass("precompute", _precompute, Level.GRAPH, targets=_CPU, needs=_a_table),
    Pass("rebuild-updates", _rebuild_large_updates, Level.GRAPH, needs=_any_of("dynamic-update-slice")),
    Pass("narrow-to-slices", _narrow_to_slices, Level.GRAPH, needs=_any_of("slice", "dynamic-slice", "sort")),
    Pass("pick-before-multiplying", _pick_before_multiplying, Level.GRAPH, needs=_a_product_and_a_gather),
    Pass("skip-unread-vectors", _skip_unread_vectors, Level.GRAPH, needs=_any_of("custom-call")),
    Pass("stream-updates", _stream_updates, Level.GRAPH, needs=_any_of("scatter")),
    Pass("stream-long-rows", _stream_long_rows, Level.GRAPH, needs=_a_product_and_a_sum),
    Pass("cut-batches", _cut_batches, Level.GRAPH, targets=_CPU, needs=_any_of("while")),
    # After whatever cuts products up, so that their sizes are final.
    Pass("lay-out-fixed", _lay_out_fixed, Level.GRAPH, targets=_CPU),
    Pass("call-libraries", lambda c: c.call_libraries(), Level.GRAPH, targets=_GPU),
    Pass("lower", _lower, Level.KERNELS, required=True, choices=("inline-producers", "fuse", "avoid-subnormals")),
    Pass("assign-buffers", _assign_buffers, Level.PROGRAM, required=True, choices=("in-place", "swap-buffers")),
    # After buffers are assigned, whose proofs need plain rows, and while the kernels of a loop are still apart.
    Pass("reorder-buffers", _reorder_buffers, Level.PROGRAM, targets=_CPU, needs=_several_steps),
    # Before any pass adds loops of its own, which no instruction describes.
    Pass("count-trips", _count_trips, Level.PROGRAM, targets=_GPU),
    # These two before the schedule, so that such a loop is scheduled as a whole.
    Pass("share-trips", lambda c: trips.share_trips(c.program), Level.PROGRAM, targets=_CPU, needs=_a_loop),
    Pass("fuse-small-loops", _fuse_small_loops, Level.PROGRAM, needs=_a_loop),
    # After buffers are assigned, since an update in place orders rows as much as a value does.
    Pass("wavefronts", _form_wavefronts, Level.PROGRAM, targets=_CPU, needs=_several_steps),
    Pass("read-matrices-once", _read_matrices_once, Level.PROGRAM, targets=_CPU, needs=_several_steps),
    Pass("share-copies", _share_copies, Level.PROGRAM, targets=_CPU),
    Pass("bound-launches", _bound_launches, Level.PROGRAM, required=True, targets=_GPU),
    Pass("schedule", _schedule_for_cpu, Level.PROGRAM, required=True, choices=_CPU_CHOICES, targets=_CPU),
    Pass("schedule", _schedule_for_gpu, Level.PROGRAM, required=True, choices=_GPU_CHOICES, targets=_GPU),
    # After the schedule, which decides how many trips a thread takes.
    Pass("pause-long-kernels", _pause_long_kernels, Level.PROGRAM, required=True, targets=_GPU),
    Pass("write-code", lambda c: c.write_code(), Level.CODE, required=True),
)
