"""A scheduled program as one LLVM module, whose `i32 entry(table)` runs all of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fusewright.backends.cpu.batches import write_batch
from fusewright.backends.cpu.float_mode import FLUSH_BITS, mode_functions
from fusewright.backends.cpu.kernels import Function, stop_unless_zero, write_kernel
from fusewright.backends.cpu.layout import NATIVE_FUNCTIONS, Slot
from fusewright.backends.cpu.processors import Processor
from fusewright.backends.llvm.statements import SlowPaths
from fusewright.backends.llvm.text import Body, symbol
from fusewright.ir import lapack
from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.graph.ops.random import SEED
from fusewright.ir.graph.ops.traits import EXCHANGES
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Branch, Copy, HostCall, Launch, Loop, Program, Step, Swap, walk
from fusewright.passes.memory.arena import Arena, aligned, one_after_another, plan_arena

ENTRY = "fusewright_entry"

_LAPACK_THREADS = 16  # OpenBLAS takes a lock for its buffers, of which it has only so many
# LLVM takes more than linear time over a long function.
_STEPS_PER_FUNCTION = 48


@dataclass(frozen=True)
class NativeModule:
    text: str
    arena_bytes: int
    constants: Arena
    host_calls: list[HostCall]


Brackets = Mapping[Step, tuple[str, str]]  # a line of LLVM IR to run before the step, and one to run after it


def write_module(program: Program, processor: Processor, ftz: bool, brackets: Brackets | None = None) -> NativeModule:
    writer = _Writer(program, processor, FLUSH_BITS[processor.isa] if ftz else 0, brackets or {})
    writer.entry()
    attributes = f'nounwind "min-legal-vector-width"="{8 * processor.target.vector_bytes}"'
    if ftz:
        attributes += ' "denormal-fp-math"="preserve-sign,preserve-sign"'
    parts = [*writer.functions, *writer.slow_paths.functions, mode_functions(processor.isa)]
    text = "\n".join([*parts, f"attributes #0 = {{ {attributes} }}"])
    return NativeModule(text, writer.scratch_start + writer.scratch_bytes, writer.constants, writer.host_calls)


class _Writer:
    """The arena holds the temporaries, then where each swapped buffer now is, then the kernels' scratch."""

    def __init__(self, program: Program, processor: Processor, flush_bits: int, brackets: Brackets) -> None:
        self._program = program
        self._brackets = brackets
        self._threads = processor.target.threads
        self._flush_bits = flush_bits
        self._arena = plan_arena(program)
        self._slots = {buffer: Slot.BUFFERS + n for n, buffer in enumerate([*program.parameters, *program.results])}
        swaps = [step for step in walk(program.steps) if isinstance(step, Swap)]
        swapped = dict.fromkeys(buffer for swap in swaps for buffer in (swap.first, swap.second))
        self._moving = {buffer: self._arena.size + 8 * n for n, buffer in enumerate(swapped)}
        self._kernels: dict[Kernel, Function] = {}
        self.constants = one_after_another(program.constants)
        self.scratch_start = aligned(self._arena.size + 8 * len(swapped))
        self.scratch_bytes = 0
        self.slow_paths = SlowPaths(ftz=bool(flush_bits))
        self.functions: list[str] = []
        self.host_calls: list[HostCall] = []

    def entry(self) -> None:
        body = Body()
        mode = body.define(f"call i64 @mode.set(i64 {self._flush_bits})")
        body.line(f"store i64 {mode}, ptr {_slot(body, Slot.CALLER_MODE)}")
        for buffer, offset in self._moving.items():
            first = _offset(body, Slot.ARENA, self._arena.offsets[buffer])
            body.line(f"store ptr {first}, ptr {_offset(body, Slot.ARENA, offset)}")
        status = body.define(f"call i32 @{self._function(self._program.steps)}(ptr %table)")
        body.define(f"call i64 @mode.set(i64 {mode})")
        body.line(f"ret i32 {status}")
        self.functions.append(body.text(f"define i32 @{ENTRY}(ptr %table) #0"))
        if any(isinstance(step, Loop) for step in walk(self._program.steps)) or any(
            f.can_stop for f in self._kernels.values()
        ):
            self._callback("run.poll", Slot.POLL, "", "ptr %table")
        if self.host_calls:
            self.functions.append(f"@{NATIVE_FUNCTIONS} = external global [{len(self.host_calls)} x ptr]")
            self._callback("call_host", Slot.CALL_HOST, ", i64 %number, ptr %buffers", "i64 %number, ptr %buffers")

    def _callback(self, name: str, slot: Slot, params: str, args: str) -> None:
        """Python runs in the caller's floating-point mode."""
        body = Body()
        mode = body.define(f"call i64 @mode.set(i64 {body.define(f'load i64, ptr {_slot(body, Slot.CALLER_MODE)}')})")
        status = body.define(f"call i32 {_entry(body, slot)}({args})")
        body.define(f"call i64 @mode.set(i64 {mode})")
        body.line(f"ret i32 {status}")
        self.functions.append(body.text(f"define internal i32 @{name}(ptr %table{params}) #0"))

    def _function(self, steps: Sequence[Step]) -> str:
        body = Body()
        self._steps(body, steps)
        body.line("ret i32 0")
        name = f"steps.{len(self.functions)}"
        self.functions.append(body.text(f"define internal i32 @{name}(ptr %table) #0"))
        return name

    def _steps(self, body: Body, steps: Sequence[Step]) -> None:
        if len(steps) > _STEPS_PER_FUNCTION:
            size = max(_STEPS_PER_FUNCTION, -(-len(steps) // _STEPS_PER_FUNCTION))
            for start in range(0, len(steps), size):
                stop_unless_zero(
                    body, body.define(f"call i32 @{self._function(steps[start : start + size])}(ptr %table)")
                )
            return
        for step in steps:
            if bracket := self._brackets.get(step):
                body.line(bracket[0])
            match step:
                case Launch():
                    self._launch(body, step)
                case Copy():
                    pointers = f"ptr {self._pointer(body, step.target)}, ptr {self._pointer(body, step.source)}"
                    body.line(f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {step.source.byte_size}, i1 false)")
                case Swap():
                    pointers_now = [self._pointer(body, buffer) for buffer in (step.first, step.second)]
                    for pointer, buffer in zip(pointers_now, (step.second, step.first)):
                        body.line(f"store ptr {pointer}, ptr {_offset(body, Slot.ARENA, self._moving[buffer])}")
                case HostCall() if step.instruction.opcode == SEED:
                    self._seed(body, *step.outputs)
                case HostCall():
                    self._host_call(body, step)
                case Loop():
                    self._loop(body, step)
                case Branch():
                    self._branch(body, step)
            if bracket:
                body.line(bracket[1])

    def _pointer(self, body: Body, buffer: Buffer) -> str:
        if buffer in self._slots:
            return _entry(body, self._slots[buffer])
        if buffer in self._moving:
            return body.define(f"load ptr, ptr {_offset(body, Slot.ARENA, self._moving[buffer])}")
        if buffer in self.constants.offsets:
            return _offset(body, Slot.CONSTANTS, self.constants.offsets[buffer])
        return _offset(body, Slot.ARENA, self._arena.offsets[buffer])

    def _launch(self, body: Body, launch: Launch) -> None:
        function = self._kernels.get(launch.kernel)
        if function is None:
            name = f"kernel{len(self._kernels)}.{symbol(launch.name)}"
            function = self._kernels[launch.kernel] = write_kernel(
                name, launch.kernel, self.slow_paths, self._flush_bits
            )
            self.functions.append(function.text)
        self._run(body, function, [self._pointer(body, buffer) for buffer in launch.args], self._threads)

    def _run(self, body: Body, function: Function, args: Sequence[str], most_threads: int) -> None:
        threads = min(most_threads, function.tasks)
        self.scratch_bytes = max(self.scratch_bytes, threads * function.scratch_bytes)
        scratch = _offset(body, Slot.ARENA, self.scratch_start) if function.scratch_bytes else "poison"
        if threads > 1:
            frame = _frame(body, ["null", scratch, *args])
            body.line(f"call void {_entry(body, Slot.SHARE)}(ptr @{function.name}.share, ptr {frame}, i64 {threads})")
            return
        rest = f"ptr {scratch}, ptr {'%table' if function.can_stop else 'poison'}, i64 poison"
        status = body.define(f"call i32 @{function.name}({''.join(f'ptr {arg}, ' for arg in args)}{rest})")
        if function.can_stop:
            stop_unless_zero(body, status)

    def _seed(self, body: Body, seed: Buffer) -> None:
        """From the C library and not from Python, so that exported code has it too. A program takes one at most."""
        self.functions.append("declare i32 @getentropy(ptr, i64)")
        given = f"ptr {self._pointer(body, seed)}, i64 {seed.byte_size}"
        stop_unless_zero(body, body.define(f"call i32 @getentropy({given})"))

    def _host_call(self, body: Body, call: HostCall) -> None:
        number, buffers = len(self.host_calls), [*call.inputs, *call.outputs]
        self.host_calls.append(call)
        function = body.define(f"load ptr, ptr getelementptr (ptr, ptr @{NATIVE_FUNCTIONS}, i64 {number})")
        pointers = [self._pointer(body, buffer) for buffer in buffers]
        if call.instruction.opcode in EXCHANGES:
            given = f"ptr {function}, ptr {pointers[0]}, ptr {pointers[-1]}, ptr @call_host, ptr %table, i64 {number}"
            stop_unless_zero(body, body.define(f"call i32 {body.define(f'load ptr, ptr {function}')}({given})"))
            return
        if lapack.routine_of(call.instruction):
            plan, threads = lapack.plan_of(call.instruction), min(self._threads, _LAPACK_THREADS)
            batch = write_batch(f"batch.{number}", plan, buffers, threads, self._flush_bits)
            self.functions.append(batch.text)
            self._run(body, batch, [*pointers, function], threads)
            return
        # What a target is registered as may differ by the time that this code is loaded from the cache.
        frame = _frame(body, pointers)
        with body.when(body.define(f"icmp ne ptr {function}, null")):
            outputs = body.define(f"getelementptr ptr, ptr {frame}, i64 {len(call.inputs)}")
            out = outputs if call.instruction.shape.is_tuple else pointers[-1]
            body.line(f"call void {function}(ptr {out}, ptr {frame})")
        with body.when(body.define(f"icmp eq ptr {function}, null")):
            stop_unless_zero(body, body.define(f"call i32 @call_host(ptr %table, i64 {number}, ptr {frame})"))

    def _loop(self, body: Body, loop: Loop) -> None:
        test, trip, after = body.name("test"), body.name("trip"), body.name("after")
        body.jump(test)
        body.label(test)
        self._steps(body, loop.test)
        body.line(f"br i1 {self._is_true(body, loop.condition)}, label %{trip}, label %{after}")
        body.label(trip)
        self._steps(body, loop.body)
        stop_unless_zero(body, body.define("call i32 @run.poll(ptr %table)"))
        body.jump(test)
        body.label(after)

    def _branch(self, body: Body, branch: Branch) -> None:
        labels, after = [body.name("case") for _ in branch.cases], body.name("after")
        if branch.selector.dtype is PRED:
            body.line(f"br i1 {self._is_true(body, branch.selector)}, label %{labels[0]}, label %{labels[1]}")
        else:
            selector = body.define(f"load i32, ptr {self._pointer(body, branch.selector)}")
            cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(labels[:-1]))
            body.line(f"switch i32 {selector}, label %{labels[-1]} [{cases}]")
        for label, case in zip(labels, branch.cases):
            body.label(label)
            self._steps(body, case)
            body.jump(after)
        body.label(after)

    def _is_true(self, body: Body, flag: Buffer) -> str:
        return body.define(f"icmp ne i8 {body.define(f'load i8, ptr {self._pointer(body, flag)}')}, 0")


def _slot(body: Body, number: int) -> str:
    return body.define(f"getelementptr ptr, ptr %table, i64 {number}")


def _entry(body: Body, number: int) -> str:
    return body.define(f"load ptr, ptr {_slot(body, number)}")


def _offset(body: Body, base: Slot, offset: int) -> str:
    return body.define(f"getelementptr i8, ptr {_entry(body, base)}, i64 {offset}")


def _frame(body: Body, pointers: Sequence[str]) -> str:
    frame = body.name()
    body.scopes[0].lines.insert(0, f"{frame} = alloca [{len(pointers)} x ptr], align 64")
    for n, pointer in enumerate(pointers):
        body.line(f"store ptr {pointer}, ptr {body.define(f'getelementptr ptr, ptr {frame}, i64 {n}')}")
    return frame
