"""Makes a report of a compilation."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fusewright.api.report.listings import list_steps
from fusewright.api.report.memory import memory_plan
from fusewright.api.report.records import Op, Reason, Scope, Step
from fusewright.api.report.refusals import refused_fusions
from fusewright.api.report.report import Report
from fusewright.api.report.sources import Sources
from fusewright.api.report.traffic import Traffic, launch_traffic
from fusewright.api.report.work import UNKNOWN, Work, gemm_sizes, node_work, statements_work
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.trip_counts import trip_count
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, walk
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.program import steps
from fusewright.ir.program.calls import DeviceLibrary, EachDevice, Lapack
from fusewright.ir.program.steps import Branch, Copy, HostCall, Launch, Loop, Swap
from fusewright.passes.lower.dataflow import BranchNode, KernelNode, LoopNode, Node
from fusewright.passes.lower.outline import Outline
from fusewright.passes.memory.copies import REASONS
from fusewright.passes.pipeline import Compilation

Writers = dict[Buffer, tuple[int, ...]]  # the steps that may have written each buffer last


def describe(compilation: Compilation, target: str, code_stage: str) -> Report:
    """`code_stage` is the stage of the compilation that holds its machine code."""
    outline = Outline(compilation.normalized, compilation.dataflow)
    described = _Description(compilation, outline)
    refusals = refused_fusions(described.nodes, described.homes, described.sources)
    causes = {refusal.reader.step: refusal.reason.cause for refusal in reversed(refusals)}
    return Report(
        compilation.normalized.name,
        target,
        compilation.arena_bytes,
        tuple(replace(step, refusal=causes.get(step.number, "")) for step in described.steps),
        tuple(described.scopes),
        refusals,
        memory_plan(compilation),
        None,
        functools.partial(list_steps, compilation, outline, code_stage),
    )


def _with_inner(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, LoopNode):
            yield from _with_inner([*node.test.nodes, *node.body.nodes])
        elif isinstance(node, BranchNode):
            yield from _with_inner(inner for case in node.cases for inner in case.nodes)


class _Description:
    def __init__(self, compilation: Compilation, outline: Outline) -> None:
        self.steps: list[Step] = []
        self.scopes: list[Scope] = []
        self._outline = outline
        self.sources = Sources()
        self.nodes = {node.instruction: node for node in _with_inner(compilation.dataflow.entry.nodes)}
        self.homes: dict[Instruction, list[int]] = {}  # the steps of each stored instruction
        self._parts: dict[int, list[Launch]] = {}  # that a schedule made of one kernel, and that share its `computes`
        for step in steps.walk(compilation.program.steps):
            if isinstance(step, Launch) and not step.is_brief:
                self._parts.setdefault(id(step.computes), []).append(step)
        self._kernel_work = functools.cache(lambda kernel: statements_work(kernel.body))
        self._visit(compilation.program.steps, None, {})

    def _visit(self, body: Sequence[steps.Step], scope: int | None, writers: Writers) -> None:
        for step in body:
            match step:
                case Swap(first, second):
                    writers[first], writers[second] = writers.get(second, ()), writers.get(first, ())
                case Loop() if _resumes_a_kernel(step):
                    start = len(self.steps)
                    self._visit(step.test, scope, writers)
                    self.steps[start:] = [replace(each, is_exact=False) for each in self.steps[start:]]
                case Loop():
                    trips = trip_count(step.instruction)
                    inner = self._scope("loop", step.instruction, "", scope, trips and trips // step.trips_together)
                    self._visit([*step.test, *step.body], inner, writers)
                case Branch():
                    self._branch(step, scope, writers)
                case _:
                    self._add(step, scope, writers)

    def _scope(self, kind: Any, op: Instruction, suffix: str, parent: int | None, trips: int | None) -> int:
        self.scopes.append(Scope(len(self.scopes), kind, op.name + suffix, parent, trips, self.sources.own(op)))
        return len(self.scopes) - 1

    def _branch(self, branch: Branch, scope: int | None, writers: Writers) -> None:
        touched = dict.fromkeys(buffer for step in steps.walk([branch]) for buffer in steps.own_buffers(step))
        outcomes = [{buffer: writers.get(buffer, ()) for buffer in touched} for _ in branch.cases]
        for number, (case, outcome) in enumerate(zip(branch.cases, outcomes)):
            self._visit(case, self._scope("case", branch.instruction, f", case {number}", scope, None), outcome)
        for buffer in touched:
            writers[buffer] = tuple(dict.fromkeys(step for outcome in outcomes for step in outcome[buffer]))

    def _add(self, step: Launch | Copy | HostCall, scope: int | None, writers: Writers) -> None:
        read, written = _traffic(step)
        updated = [buffer for buffer, count in written.items() if count < buffer.byte_size]
        inputs = sorted({writer for buffer in (*read, *updated) for writer in writers.get(buffer, ())})
        number = len(self.steps)
        writers.update(dict.fromkeys(written, (number,)))
        common = Step(
            number, "kernel", steps.name_of(step), scope, tuple(inputs), sum(read.values()), sum(written.values()), ""
        )
        common = replace(common, bytes_touched=sum(buffer.byte_size for buffer in steps.own_buffers(step)))
        if isinstance(step, Launch):
            common = _scheduled(common, step.kernel)
            self.steps.append(self._copy(common, step.copy) if step.copy else self._kernel(common, step))
        else:
            self.steps.append(self._copy(common, step) if isinstance(step, Copy) else self._call(common, step))

    def _copy(self, common: Step, copy: Copy) -> Step:
        ops = (self._op(copy.instruction, "stored"),) if copy.instruction else ()
        reason = Reason(copy.reason, *REASONS[copy.reason])
        schedule = common.schedule or "memcpy"
        return replace(common, kind="copy", ops=ops, reason=reason, schedule=schedule)

    def _call(self, common: Step, call: HostCall) -> Step:
        op = call.instruction
        self.homes[op] = [common.number]
        work = node_work(self.nodes[op]) if op in self.nodes else UNKNOWN
        what, sizes = op.attrs.get("custom_call_target", op.opcode), gemm_sizes(call.call)
        if isinstance(call.call.callee, EachDevice):
            what = f"a program of its own, run {call.call.operands[0].dims[0]} times side by side"
        return replace(
            common,
            kind="library" if isinstance(call.call.callee, DeviceLibrary | Lapack | EachDevice) else "host",
            schedule="cuBLAS GEMM, batch {}, m {}, n {}, k {}".format(*sizes) if sizes else what,
            ops=(self._op(op, "stored"),),
            stages=(op.opcode,),
            **vars(work),
        )

    def _kernel(self, common: Step, launch: Launch) -> Step:
        nodes, parts = [self.nodes[op] for op in launch.computes if op in self.nodes], self._parts[id(launch.computes)]
        node, ops = nodes[-1], []
        for inner in _with_inner(dict.fromkeys(nodes)):
            stages = inner.launch.computes if isinstance(inner, KernelNode) else [inner.instruction]
            for stage in stages:
                self.homes.setdefault(stage, []).append(common.number)
            for op in self._outline.members.get(inner.instruction, stages):
                if op in stages or (op.opcode != "get-tuple-element" and splat(op) is None):
                    is_kept = inner in nodes and (op in self._outline.exposed or op is inner.instruction)
                    ops.append(self._op(op, "stored" if is_kept else "local" if op in stages else "inline"))
        notes = [common.schedule]
        if isinstance(node, LoopNode):
            trips = trip_count(node.instruction)
            notes.append("a whole loop" if trips is None else f"a whole loop of {trips:,} trips")
        work = sum(map(node_work, nodes), Work())
        if launch.is_brief:
            notes.append("the seams of the step before")
            work = UNKNOWN
        elif len(parts) > 1:
            notes.append(f"part {parts.index(launch) + 1} of {len(parts)}")
            work = _share(work, self._kernel_work(launch.kernel), [self._kernel_work(part.kernel) for part in parts])
        opcodes = tuple(stage.opcode for stage in launch.computes)
        return replace(common, schedule=", ".join(notes), ops=tuple(ops), stages=opcodes, **vars(work))

    def _op(self, op: Instruction, placement: Any) -> Op:
        reason = "" if placement == "inline" else self._outline.stored.get(op, "")
        op_name = str((op.metadata or {}).get("op_name", ""))
        lines = self.sources.own(op), self.sources.in_library(op)
        return Op(op.name, op.opcode, _shape(op), placement, reason, op_name, *lines)


def _resumes_a_kernel(loop: Loop) -> bool:
    """Is it no loop of the user's, but a GPU's way to run one long kernel in several launches?"""
    return any(isinstance(step, Launch) and loop.instruction in step.computes for step in loop.test)


def _shape(op: Instruction, most: int = 4) -> str:
    leaves = [f"{leaf.dtype.name}[{','.join(map(str, leaf.dims))}]" for leaf in op.shape.leaves()]
    return f"({', '.join(leaves[:most])}{', ...' * (len(leaves) > most)})" if op.shape.is_tuple else leaves[0]


def _traffic(step: Launch | Copy | HostCall) -> tuple[Traffic, Traffic]:
    if isinstance(step, Launch):
        return launch_traffic(step)
    read, written = ([step.source], [step.target]) if isinstance(step, Copy) else (step.inputs, step.outputs)
    return {buffer: buffer.byte_size for buffer in read}, {buffer: buffer.byte_size for buffer in written}


def _share(whole: Work, part: Work, parts: Sequence[Work]) -> Work:
    """Scheduled code also counts padding and idle threads, so it only says how the true count is divided."""
    total = sum(parts, Work())
    flops = whole.flops * part.flops // max(1, total.flops)
    return Work(flops, whole.transcendentals * part.transcendentals // max(1, total.transcendentals), whole.is_exact)


def _scheduled(common: Step, kernel: ir.Kernel) -> Step:
    widest = dict.fromkeys(ir.Binding, 0)
    for loop in walk(kernel.body):
        if isinstance(loop, ir.Map):
            widest[loop.binding] = max(widest[loop.binding], loop.axes[0].extent)
    lanes, tasks, groups, threads = (widest[ir.Binding[name]] for name in ("LANES", "TASKS", "GROUPS", "THREADS"))
    shared = sum(buffer.byte_size for buffer in effects(kernel.body).stores if isinstance(buffer, ir.SharedBuffer))
    if groups:
        notes = [f"{groups:,} group{'s' * (groups > 1)} of {threads} thread{'s' * (threads > 1)}"]
    else:
        notes = [f"{tasks:,} tasks" if tasks > 1 else "1 thread"]
    notes += ["tensor cores"] * any(isinstance(s, ir.MultiplyMatrices) for s in walk(kernel.body))
    notes += [f"{lanes} lanes"] * (lanes > 1) + [f"{shared:,} bytes shared"] * (shared > 0)
    return replace(
        common, schedule=", ".join(notes), lanes=max(1, lanes), tasks=max(1, tasks, groups), threads=max(1, threads)
    )
