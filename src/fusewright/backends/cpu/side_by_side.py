"""Runs a program of its own once for each of several devices, as tasks of the pool.

Each thread's scratch holds a table for that program, then its small results, and then its arena. The results are
copied out at the end, because neighbouring devices' would share cache lines, and a loop may keep its state in them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from ctypes import POINTER, Structure, c_int, c_int32, c_int64, c_void_p
from dataclasses import dataclass

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.float_mode import set_mode
from fusewright.backends.cpu.kernels import poll, task_count
from fusewright.backends.cpu.layout import Table
from fusewright.backends.llvm.builder import (
    Function,
    Value,
    at,
    atomic_add,
    atomic_load,
    atomic_store,
    cast,
    copy_bytes,
    leave,
    local,
    loop,
    otherwise,
    unless,
    when,
)
from fusewright.ir.kernel.analysis import work
from fusewright.ir.program.steps import Launch, Loop, Program, Step, nested
from fusewright.passes.cost.devices import ASSUMED_TRIPS, Launches, runs_side_by_side
from fusewright.passes.memory.arena import ALIGNMENT, aligned, one_after_another

_POINTER_BYTES = ctypes.sizeof(c_void_p)
_SMALL_RESULT_BYTES = 1 << 12
_SPIN_NANOSECONDS = 2_000_000
_NAP_MICROSECONDS = 100


class _Job(Structure):
    _fields_ = (
        ("taken", c_int64),
        ("done", c_int64),
        ("status", c_int),
        ("table", POINTER(Table)),  # of the whole program
        ("scratch", c_void_p),
        ("rows", POINTER(c_int32)),
        ("buffers", c_void_p * 0),  # the other operands, and then the results
    )


@dataclass
class DeviceCall:
    count: int
    program: Program
    run: Function  # the program, given its table
    arena_bytes: int
    may_be_long: bool

    def __post_init__(self) -> None:
        program = self.program
        self._small = one_after_another(x for x in program.results if x.byte_size <= _SMALL_RESULT_BYTES)
        self._table_bytes = aligned(
            ctypes.sizeof(Table) + _POINTER_BYTES * len([*program.parameters, *program.results])
        )
        self.scratch_bytes = self._table_bytes + self._small.size + aligned(self.arena_bytes)  # for each thread

    def threads_to_use(self, threads: int) -> int:
        """If it is one, each device in its turn has the whole pool for its own kernels."""
        pays = runs_side_by_side(list(_launches(self.program.steps, 1)), self.count, threads, self.may_be_long)
        return min(threads, self.count) if pays else 1

    def call(self, table: Value, pointers: Sequence[Value], scratch: Value, threads: int, mode: int) -> Value:
        """Returns a status."""
        each_thread = Function(
            f"{self.run.name}.devices", lambda job, thread: self._work(job, thread, mode), None, POINTER(_Job), c_int64
        )
        job = local(_Job, _POINTER_BYTES * len(pointers), ALIGNMENT)
        job.taken = job.done = job.status = 0
        job.table, job.scratch, job.rows = table, scratch, pointers[0]
        for n, pointer in enumerate(pointers[1:]):
            job.buffers[n] = pointer
        if threads > 1:
            table.share(each_thread, job, threads)
        else:
            each_thread(job, 0)
        return job.status

    def _work(self, job: Value, thread: Value, flush_bits: int) -> None:
        mode, start = set_mode(flush_bits), job.scratch + thread * self.scratch_bytes
        table = cast(start, POINTER(Table))
        table[0] = job.table
        table.arena = start + (self._table_bytes + self._small.size)
        with loop():
            with when((device := atomic_add(at(job).taken, 1, "monotonic")) >= self.count):
                leave()
            with unless(atomic_load(at(job).status, "monotonic")):
                self._one(job, device, table, start + self._table_bytes)
            atomic_add(at(job).done, 1, "monotonic")
        if self.may_be_long:
            with when(thread == 0):
                self._wait(job)
        set_mode(mode)

    def _one(self, job: Value, device: Value, table: Value, small: Value) -> None:
        parameters, offsets = self.program.parameters, self._small.offsets
        rows = job.rows + device * len(parameters)
        for n, buffer in enumerate(parameters):
            table.buffers[n] = job.buffers[n] + cast(rows[n], c_int64) * buffer.byte_size
        results = dict(enumerate(self.program.results, len(parameters)))
        for n, buffer in results.items():
            table.buffers[n] = (
                small + offsets[buffer] if buffer in offsets else job.buffers[n] + device * buffer.byte_size
            )
        with when(status := self.run(table)):
            atomic_store(at(job).status, status, "monotonic")
        for n, buffer in results.items():
            if buffer in offsets:
                copy_bytes(job.buffers[n] + device * buffer.byte_size, small + offsets[buffer], buffer.byte_size)

    def _wait(self, job: Value) -> None:
        """Only the caller's thread can hear of a Ctrl-C, and it must not keep a core busy for a long wait."""
        start = libc.nanoseconds()
        with loop():
            with when(atomic_load(at(job).done, "monotonic") == self.count):
                leave()
            with when(libc.nanoseconds() - start < _SPIN_NANOSECONDS):
                libc.sched_yield()
            with otherwise():
                libc.usleep(_NAP_MICROSECONDS)
                with when(status := poll(job.table)):
                    atomic_store(at(job).status, status, "monotonic")


def _launches(steps: Iterable[Step], count: int) -> Iterator[Launches]:
    for step in steps:
        if isinstance(step, Launch):
            yield Launches(count, work(step.kernel.body), task_count(step.kernel))
        for inner in nested(step):
            yield from _launches(inner, count * ASSUMED_TRIPS if isinstance(step, Loop) else count)
