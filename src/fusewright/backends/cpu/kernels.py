"""A scheduled kernel as LLVM functions."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import POINTER, c_int, c_int64, c_void_p
from typing import NamedTuple

from fusewright.backends.cpu.float_mode import set_mode
from fusewright.backends.cpu.instructions import CpuWriter
from fusewright.backends.cpu.layout import SharedArguments, Table
from fusewright.backends.cpu.library_calls import CallingWriter
from fusewright.backends.cpu.machine_code import quick_target
from fusewright.backends.llvm.builder import (
    External,
    Function,
    Operand,
    Value,
    call,
    ret,
    when,
    writing,
)
from fusewright.backends.llvm.statements import SlowPaths, stack_array
from fusewright.backends.llvm.symbols import Symbol
from fusewright.backends.llvm.text import Body, symbol
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, work
from fusewright.ir.targets import CpuTarget
from fusewright.passes.memory.arena import plan_scratch

# Other locals go to the arena, since a thread's stack may be small.
_STACK_ARRAY_BYTES = 4096
_STACK_BYTES = 32768
_WORK_BETWEEN_POLLS = 1 << 22


poll = External("run.poll", c_int, POINTER(Table))


class KernelFunction(NamedTuple):
    """`i32 symbol(params..., scratch, table, task)`, which returns nonzero if it was interrupted."""

    symbol: Symbol
    params: int
    tasks: int
    scratch_bytes: int  # for each thread
    can_stop: bool = False

    def __call__(self, args: Sequence[Operand], scratch: Operand, table: Operand, task: Operand) -> Value:
        return call(self.symbol, c_int, [c_void_p] * (self.params + 2) + [c_int64], [*args, scratch, table, task])

    def shared(self, name: str, flush_bits: int) -> Function:
        """One task, on any thread."""

        def write(shared: Value, thread: Value, task: Value) -> None:
            mode, args = set_mode(flush_bits), [shared.params[n] for n in range(self.params)]
            self(args, shared.scratch + thread * self.scratch_bytes, None, task)
            set_mode(mode)

        return Function(name, write, None, POINTER(SharedArguments), c_int64, c_int64)


class KernelFunctions:
    """Those of one program, each written once."""

    def __init__(self, target: CpuTarget, ftz: bool) -> None:
        self._target, self._ftz = target, ftz
        self._slow_paths = SlowPaths(ftz)
        self._written: dict[ir.Kernel, KernelFunction] = {}
        attributes = f'nounwind "min-legal-vector-width"="{8 * target.vector_bytes}"'
        self.attributes = attributes + ' "denormal-fp-math"="preserve-sign,preserve-sign"' * ftz

    def of(self, kernel: ir.Kernel, label: str) -> KernelFunction:
        """One that is not written yet is numbered, as in the program's listing."""
        return self._written.get(kernel) or self.write(kernel, f"kernel{len(self._written)}.{symbol(label)}")

    def write(self, kernel: ir.Kernel, name: str, is_hot: bool = True) -> KernelFunction:
        target = self._target if is_hot else quick_target(self._target)
        self._written[kernel] = function = _write(name, kernel, target, self._slow_paths, self._ftz, is_hot)
        return function


def _write(
    name: str, kernel: ir.Kernel, target: CpuTarget, slow_paths: SlowPaths, ftz: bool, is_hot: bool
) -> KernelFunction:
    body = Body()
    pointers = {buffer: f"%p{n}" for n, buffer in enumerate(kernel.params)}
    done = effects(kernel.body)
    room, large = _STACK_BYTES, []
    for local in sorted(dict.fromkeys([*done.writes, *done.reads]), key=lambda buffer: buffer.byte_size):
        if local in pointers:
            continue
        if local.byte_size <= min(room, _STACK_ARRAY_BYTES):
            pointers[local] = stack_array(body, local)
            room -= local.byte_size
        else:
            large.append(local)
    scratch = plan_scratch(kernel.body, set(large))
    pointers.update(
        {local: body.define(f"getelementptr i8, ptr %scratch, i64 {at}") for local, at in scratch.offsets.items()}
    )

    polls = _Polls(body)
    (CallingWriter if is_hot else CpuWriter)(target, body, pointers, slow_paths, ftz, polls.write).write_kernel(kernel)
    body.line("ret i32 0")
    params = "".join(f"ptr noalias %p{n}, " for n in range(len(kernel.params)))
    # Left alone, LLVM spills vectors to places that straddle cache lines, from which stores are not forwarded.
    function = body.finish(name, f"i32 @{name}({params}ptr noalias %scratch, ptr %table, i64 %task) alignstack(64) #0")
    function.is_hot = is_hot
    return KernelFunction(function, len(kernel.params), task_count(kernel), scratch.size, polls.countdown is not None)


def task_count(kernel: ir.Kernel) -> int:
    last = kernel.body[-1] if kernel.body else None
    return last.axes[0].extent if isinstance(last, ir.Map) and last.binding is ir.Binding.TASKS else 1


def stop_unless_zero(status: Value) -> None:
    with when(status):
        ret(status)


class _Polls:
    """Counts the work that a kernel's loops do, and asks now and then whether to stop."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.countdown: str | None = None

    def write(self, loop: ir.While) -> None:
        body = self._body
        if self.countdown is None:
            self.countdown = body.name()
            body.scopes[0].lines[:0] = [f"{self.countdown} = alloca i64", self._rewind()]
        left = body.define(f"sub i64 {body.define(f'load i64, ptr {self.countdown}')}, {work(loop.body) + 1}")
        body.line(f"store i64 {left}, ptr {self.countdown}")
        with body.when(body.define(f"icmp slt i64 {left}, 0"), is_rare=True), writing(body, c_int):
            body.line(self._rewind())
            stop_unless_zero(poll(Value(c_void_p, "%table")))

    def _rewind(self) -> str:
        return f"store i64 {_WORK_BETWEEN_POLLS}, ptr {self.countdown}"
