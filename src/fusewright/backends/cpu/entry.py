"""A scheduled program as LLVM functions, of which `i32 entry(table)` runs all of it, through `enter`."""

from __future__ import annotations

import copy
import ctypes
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from ctypes import POINTER, c_int, c_int32, c_int64, c_uint8, c_void_p
from typing import Literal, NamedTuple

from fusewright.backends.cpu import batches, libc, long_tasks, side_by_side
from fusewright.backends.cpu.float_mode import FLUSH_BITS, set_mode, set_mode_for
from fusewright.backends.cpu.kernels import KernelFunction, KernelFunctions, poll, stop_unless_zero
from fusewright.backends.cpu.layout import NATIVE_FUNCTIONS, ExchangeHeader, HandlerHeader, SharedArguments, Table
from fusewright.backends.cpu.processors import Processor
from fusewright.backends.llvm.builder import (
    Function,
    Imported,
    Value,
    at,
    call,
    cast,
    copy_bytes,
    leave,
    local,
    loop,
    otherwise,
    ret,
    switch,
    unless,
    when,
)
from fusewright.backends.llvm.symbols import Symbol, module_text, reachable
from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.program import calls
from fusewright.ir.program.steps import Branch, Copy, HostCall, Launch, Loop, Program, Step, Swap, walk, working_steps
from fusewright.ir.targets import CACHE_LINE
from fusewright.passes.memory.arena import Arena, aligned, one_after_another, plan_arena

ENTRY = "fusewright_entry"

_LAPACK_THREADS = 16  # OpenBLAS takes a lock for its buffers, of which it has only so many
# LLVM takes more than linear time over a long function.
_STEPS_PER_FUNCTION = 48
_REPEATED_LAUNCHES = 4
_POINTER_BYTES = ctypes.sizeof(c_void_p)

_Home = Literal["buffers", "moving", "constants", "arena"]  # where a buffer is, by its slot or its offset there

_native_functions = Imported(NATIVE_FUNCTIONS, c_void_p)


class NativeModule(NamedTuple):
    entry: Function
    support: list[Symbol]  # the definitions of what kernels only declare
    attributes: str  # of kernels
    arena_bytes: int
    constants: Arena
    host_calls: list[calls.Call]
    has_tasks: bool

    @property
    def text(self) -> str:
        return module_text([self.entry], self.support) + self.attribute_group()

    def attribute_group(self, more: str = "") -> str:
        return attribute_group(f"{self.attributes} {more}")


def attribute_group(attributes: str) -> str:
    return f"\nattributes #0 = {{ {attributes} }}"


def write_module(
    program: Program, device_programs: Mapping[Step, Program], kernels: KernelFunctions, processor: Processor, ftz: bool
) -> NativeModule:
    writer = _Writer(program, device_programs, kernels, processor.target.threads, FLUSH_BITS[processor.isa] * ftz)
    entry = writer.function(program.steps, is_whole=True, name=ENTRY)
    support: list[Symbol] = [_poll] * writer.polls
    if set_mode.name in reachable([entry, *support]):
        support.append(set_mode_for(processor.isa))
    arena_bytes = writer.scratch_start + writer.scratch_bytes
    has_tasks = bool(writer.shared or device_programs)
    return NativeModule(entry, support, kernels.attributes, arena_bytes, writer.constants, writer.host_calls, has_tasks)


def _in_callers_mode(table: Value, run: Callable[[], Value]) -> Value:
    """Python must not see the program's floating-point mode."""
    mode = set_mode(table.caller_mode)
    status = run()
    set_mode(mode)
    return status


_poll = Function(poll.name, lambda table: _in_callers_mode(table, lambda: table.poll(table)), c_int, POINTER(Table))
_call_host = Function(
    "run.call_host",
    lambda table, number, buffers: _in_callers_mode(table, lambda: table.call_host(table, number, buffers)),
    *(c_int, POINTER(Table), c_int64, c_void_p),
)


class _Writer:
    """The arena holds the temporaries, then where each swapped buffer now is, then the kernels' scratch."""

    def __init__(
        self,
        program: Program,
        device_programs: Mapping[Step, Program],
        kernels: KernelFunctions,
        threads: int,
        flush_bits: int,
    ) -> None:
        self._device_programs = device_programs
        self._numbers: dict[Step, int] = {step: n for n, step in enumerate(working_steps(program))}
        self._kernels, self._threads = kernels, threads
        self._flush_bits = flush_bits
        self.shared: dict[str, Function] = {}  # those that the pool calls
        self._function_numbers = itertools.count()
        self.constants = one_after_another(program.constants)
        self.host_calls: list[calls.Call] = []
        self._lay_out(program)

    def _lay_out(self, program: Program) -> None:
        """All else is shared with the writers of the programs that devices run."""
        self._program = program
        self._arena = plan_arena(program)
        self._slots = {buffer: n for n, buffer in enumerate([*program.parameters, *program.results])}
        swaps = [step for step in walk(program.steps) if isinstance(step, Swap)]
        swapped = dict.fromkeys(buffer for swap in swaps for buffer in (swap.first, swap.second))
        self._moving = {buffer: self._arena.size + _POINTER_BYTES * n for n, buffer in enumerate(swapped)}
        self.scratch_start = aligned(self._arena.size + _POINTER_BYTES * len(swapped))
        self.scratch_bytes = 0
        self.polls = False
        self._launches = Counter(step.kernel for step in walk(program.steps) if isinstance(step, Launch))
        self._launchers: dict[Hashable, Function] = {}

    def function(self, steps: Sequence[Step], is_whole: bool = False, name: str = "") -> Function:
        """It is written at once, since writing it finds out what the program needs."""

        def write(table: Value) -> int:
            for buffer in self._moving if is_whole else ():
                self._place_of(table, buffer).value = table.arena + self._arena.offsets[buffer]
            self._steps(table, steps)
            return 0

        made = Function(name or f"steps.{next(self._function_numbers)}", write, c_int, POINTER(Table))
        made.written()
        return made

    def _steps(self, table: Value, steps: Sequence[Step]) -> None:
        if len(steps) > _STEPS_PER_FUNCTION:
            size = max(_STEPS_PER_FUNCTION, -(-len(steps) // _STEPS_PER_FUNCTION))
            for start in range(0, len(steps), size):
                stop_unless_zero(self.function(steps[start : start + size])(table))
            return
        for step in steps:
            if step in self._numbers:
                table.mark(table, self._numbers[step])
            self._step(table, step)

    def _step(self, table: Value, step: Step) -> None:
        match step:
            case Launch():
                self._launch(table, step)
            case Copy():
                target, source = self._pointers(table, [step.target, step.source])
                copy_bytes(target, source, step.source.byte_size)
            case Swap():
                first, second = self._place_of(table, step.first), self._place_of(table, step.second)
                first.value, second.value = second.value, first.value
            case HostCall() if step in self._device_programs:
                self._each_device(table, step)
            case HostCall():
                self._host_call(table, step)
            case Loop():
                self.polls = True
                with loop():
                    self._steps(table, step.test)
                    with unless(self._scalar(table, step.condition)):
                        leave()
                    self._steps(table, step.body)
                    stop_unless_zero(poll(table))
            case Branch():
                selector = self._scalar(table, step.selector)
                number = cast(selector == 0, c_int32) if step.selector.dtype is PRED else selector
                for case in switch(number, len(step.cases)):
                    self._steps(table, step.cases[case])

    def _pointers(self, table: Value, buffers: Sequence[Buffer]) -> list[Value]:
        return _pointers_to(table, map(self._locate, buffers))

    def _locate(self, buffer: Buffer) -> tuple[_Home, int]:
        if buffer in self._slots:
            return "buffers", self._slots[buffer]
        if buffer in self._moving:
            return "moving", self._moving[buffer]
        if buffer in self.constants.offsets:
            return "constants", self.constants.offsets[buffer]
        return "arena", self._arena.offsets[buffer]

    def _place_of(self, table: Value, swapped: Buffer) -> Value:
        return cast(table.arena + self._moving[swapped], POINTER(c_void_p))

    def _scalar(self, table: Value, buffer: Buffer) -> Value:
        return cast(self._pointers(table, [buffer])[0], POINTER(c_uint8 if buffer.dtype is PRED else c_int32)).value

    def _launch(self, table: Value, launch: Launch) -> None:
        """Sharing a kernel takes many lines, so one that equal layers launch has a function that does it."""
        kernel, places = self._kernels.of(launch.kernel, launch.name), list(map(self._locate, launch.args))

        def run(table: Value, *numbers: Value | int) -> None:
            self._run(table, kernel, _pointers_to(table, zip(homes, numbers)), self._threads, launch.is_brief)

        homes, numbers = tuple(home for home, _ in places), [number for _, number in places]
        if kernel.tasks == 1 or kernel.can_stop or self._launches[launch.kernel] < _REPEATED_LAUNCHES:
            run(table, *numbers)
            return
        if (key := (launch.kernel, homes, launch.is_brief)) not in self._launchers:
            name, params = f"launch.{next(self._function_numbers)}", [c_int64] * len(places)
            self._launchers[key] = Function(name, run, None, POINTER(Table), *params)
            self._launchers[key].written()
        self._launchers[key](table, *numbers)

    def _run(
        self, table: Value, function: KernelFunction, args: Sequence[Value], most_threads: int, is_brief: bool = False
    ) -> None:
        threads = min(most_threads, function.tasks)
        self.scratch_bytes = max(self.scratch_bytes, threads * function.scratch_bytes)
        self.polls |= function.can_stop
        scratch = table.arena + self.scratch_start if function.scratch_bytes else None
        if threads > 1 and function.can_stop:
            work = self.shared.setdefault(function.symbol.name, long_tasks.work_on(function, self._flush_bits))
            stop_unless_zero(long_tasks.share_job(work, table, args, scratch, threads))
        elif threads > 1:
            name = f"{'brief' if is_brief else 'task'}.{function.symbol.name}"  # trials know a kernel by this function
            task = self.shared.setdefault(name, function.shared(name, self._flush_bits))
            shared = local(SharedArguments, _POINTER_BYTES * len(args), CACHE_LINE)
            shared.scratch = scratch
            _fill(shared.params, args)
            table.run_tasks(task, shared, function.tasks, threads)
        elif function.can_stop:
            stop_unless_zero(function(args, scratch, table, 0))
        else:
            function(args, scratch, None, 0)

    def _each_device(self, table: Value, step: HostCall) -> None:
        inner, program = copy.copy(self), self._device_programs[step]
        inner._lay_out(program)
        run = inner.function(program.steps, is_whole=True)
        arena_bytes = inner.scratch_start + inner.scratch_bytes
        devices = side_by_side.DeviceCall(
            step.call.operands[0].dims[0], program, run, arena_bytes, inner.polls, step.call.has_effects
        )
        threads = devices.threads_to_use(self._threads)
        self.scratch_bytes = max(self.scratch_bytes, threads * devices.scratch_bytes)
        self.polls |= inner.polls or step.call.has_effects
        pointers = self._pointers(table, [*step.inputs, *step.outputs])
        stop_unless_zero(devices.call(table, pointers, table.arena + self.scratch_start, threads, self._flush_bits))

    def _host_call(self, table: Value, step: HostCall) -> None:
        number, buffers = len(self.host_calls), [*step.inputs, *step.outputs]
        pointers = self._pointers(table, buffers)
        if isinstance(step.call.callee, calls.Entropy):  # not from Python, so that exported code has it too
            stop_unless_zero(libc.getentropy(pointers[0], buffers[0].byte_size))
            return
        self.host_calls.append(step.call)
        function = _native_functions()[number]
        match step.call.callee:
            case calls.Exchange():
                exchange = cast(function, POINTER(ExchangeHeader))
                stop_unless_zero(exchange.run(exchange, pointers[0], pointers[-1], _call_host, table, number))
            case calls.Lapack(plan):
                threads = min(self._threads, _LAPACK_THREADS)
                batch = batches.write_batch(f"batch.{number}", plan, buffers, threads)
                with batches.limited_threads(function, plan, self._threads) as routine:
                    self._run(table, batch, [*pointers, routine], threads)
            case _:
                _call_by_name(table, step.call, number, function, pointers)


def _pointers_to(table: Value, places: Iterable[tuple[_Home, Value | int]]) -> list[Value]:
    field = functools.cache(table.__getattr__)  # each is loaded once

    def pointer(home: _Home, number: Value | int) -> Value:
        if home == "moving":
            return cast(field("arena") + number, POINTER(c_void_p)).value
        return field(home)[number] if home == "buffers" else field(home) + number

    return list(itertools.starmap(pointer, places))


def _call_by_name(table: Value, made: calls.Call, number: int, function: Value, pointers: Sequence[Value]) -> None:
    """Whether the name stands for a Python function may differ by the time that this code is loaded from the cache."""
    listed = local(c_void_p * len(pointers))
    _fill(listed, pointers)
    with when(function):
        if made.is_typed:
            handler = cast(function, POINTER(HandlerHeader))
            with when(error := handler.invoke(handler, listed, at(table).run_id)):
                ret(_call_host(table, number, error))
        else:
            out = listed + len(made.operands) if made.gives_tuple else pointers[-1]
            call(function, None, [c_void_p] * 2, [out, listed])
    with otherwise():
        stop_unless_zero(_call_host(table, number, listed))


def _fill(array: Value, pointers: Sequence[Value]) -> None:
    for n, pointer in enumerate(pointers):
        array[n] = pointer
