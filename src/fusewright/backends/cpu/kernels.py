"""A scheduled kernel as LLVM functions."""

from __future__ import annotations

from dataclasses import dataclass

from fusewright.backends.llvm.statements import SlowPaths, StatementWriter, stack_array
from fusewright.backends.llvm.text import Body
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, work
from fusewright.passes.memory.arena import one_after_another

# Other locals go to the arena, since a thread's stack may be small.
_STACK_ARRAY_BYTES = 4096
_STACK_BYTES = 32768
_WORK_BETWEEN_POLLS = 1 << 22


@dataclass(frozen=True)
class Function:
    """`i32 name(params..., scratch, table, task)`, which returns nonzero if it was interrupted.

    With several tasks there is also `name.share(frame, thread)`, which takes tasks until none is left. The frame
    holds the count of those taken, the scratch of all threads, and the params.
    """

    name: str
    text: str
    tasks: int
    scratch_bytes: int  # for each thread
    can_stop: bool


def write_kernel(name: str, kernel: ir.Kernel, slow_paths: SlowPaths, flush_bits: int) -> Function:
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
    scratch = one_after_another(large)
    pointers.update(
        {local: body.define(f"getelementptr i8, ptr %scratch, i64 {at}") for local, at in scratch.offsets.items()}
    )

    polls = _Polls(body)
    StatementWriter(body, pointers, slow_paths, bool(flush_bits), polls.write).write(kernel.body)
    last = kernel.body[-1] if kernel.body else None
    tasks = last.axes[0].extent if isinstance(last, ir.Map) and last.binding is ir.Binding.TASKS else 1
    text = finish_function(body, name, len(kernel.params), tasks, scratch.size, flush_bits)
    return Function(name, text, tasks, scratch.size, polls.countdown is not None)


def finish_function(body: Body, name: str, count: int, tasks: int, scratch_bytes: int, flush_bits: int) -> str:
    """The text of a `Function` whose parameters are `%p0` and so on."""
    body.line("ret i32 0")
    params = "".join(f"ptr noalias %p{n}, " for n in range(count))
    text = body.text(f"define internal i32 @{name}({params}ptr noalias %scratch, ptr %table, i64 %task) #0")
    return text + _share(name, count, tasks, scratch_bytes, flush_bits) if tasks > 1 else text


def stop_unless_zero(body: Body, status: str) -> None:
    stop, go_on = body.name("stop"), body.name("go")
    body.line(f"br i1 {body.define(f'icmp eq i32 {status}, 0')}, label %{go_on}, label %{stop}")
    body.label(stop)
    body.line(f"ret i32 {status}")
    body.label(go_on)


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
        with body.when(body.define(f"icmp slt i64 {left}, 0"), is_rare=True):
            body.line(self._rewind())
            stop_unless_zero(body, body.define("call i32 @run.poll(ptr %table)"))

    def _rewind(self) -> str:
        return f"store i64 {_WORK_BETWEEN_POLLS}, ptr {self.countdown}"


def _share(name: str, count: int, tasks: int, scratch_bytes: int, flush_bits: int) -> str:
    body = Body()
    mode = body.define(f"call i64 @mode.set(i64 {flush_bits})")
    slots = [body.define(f"getelementptr ptr, ptr %frame, i64 {n + 1}") for n in range(count + 1)]
    scratch, *params = (body.define(f"load ptr, ptr {slot}") for slot in slots)
    own = body.define(f"getelementptr [{scratch_bytes} x i8], ptr {scratch}, i64 %thread")
    body.jump("take")
    body.label("take")
    task = body.define("atomicrmw add ptr %frame, i64 1 monotonic")
    body.line(f"br i1 {body.define(f'icmp ult i64 {task}, {tasks}')}, label %run, label %done")
    body.label("run")
    body.define(f"call i32 @{name}({''.join(f'ptr {param}, ' for param in params)}ptr {own}, ptr null, i64 {task})")
    body.jump("take")
    body.label("done")
    body.define(f"call i64 @mode.set(i64 {mode})")
    body.line("ret void")
    return body.text(f"define internal void @{name}.share(ptr %frame, i64 %thread) #0")
