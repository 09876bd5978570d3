"""Runs a program of its own once for each of several devices, as tasks of the pool.

Each thread's scratch holds its seat, a table for that program, its small results, and then its arena. The results are
copied out at the end, because neighbouring devices' would share cache lines, and a loop may keep its state in them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_void_p
from dataclasses import dataclass

from fusewright.backends.cpu import libc, relays
from fusewright.backends.cpu.float_mode import set_mode
from fusewright.backends.cpu.kernels import task_count
from fusewright.backends.cpu.layout import Table
from fusewright.backends.cpu.long_tasks import Job, share_job, take_tasks, wait_for_tasks
from fusewright.backends.llvm.builder import Function, Value, cast, copy_bytes, local
from fusewright.ir.kernel.analysis import work
from fusewright.ir.program.steps import Launch, Program
from fusewright.passes.cost.devices import Launches, runs_side_by_side
from fusewright.passes.memory.arena import aligned, one_after_another
from fusewright.passes.schedule.inlined_steps import with_runs

_POINTER_BYTES = ctypes.sizeof(c_void_p)
_SMALL_RESULT_BYTES = 1 << 12


@dataclass
class DeviceCall:
    count: int
    program: Program
    run: Function  # the program, given its table
    arena_bytes: int
    may_be_long: bool
    has_effects: bool  # through which the devices may wait for each other

    def __post_init__(self) -> None:
        program = self.program
        self._small = one_after_another(x for x in program.results if x.byte_size <= _SMALL_RESULT_BYTES)
        self._table_bytes = aligned(
            ctypes.sizeof(Table) + _POINTER_BYTES * len([*program.parameters, *program.results])
        )
        self.scratch_bytes = relays.SEAT_BYTES + self._table_bytes + self._small.size + aligned(self.arena_bytes)

    def threads_to_use(self, threads: int) -> int:
        """If it is one, each device in its turn has the whole pool for its own kernels."""
        launches = ((step.kernel, runs) for step, runs in with_runs(self.program.steps) if isinstance(step, Launch))
        kernels = [Launches(runs, work(kernel.body), task_count(kernel)) for kernel, runs in launches]
        pays = runs_side_by_side(kernels, self.count, threads, self.may_be_long)
        return min(threads, self.count) if pays else 1

    def call(self, table: Value, pointers: Sequence[Value], scratch: Value, threads: int, mode: int) -> Value:
        """The first pointer is to the rows. Returns a status."""
        serve = Function(f"{self.run.name}.serve", lambda seat: self._serve(seat, mode), None, POINTER(relays.Seat))

        def work(job: Value, thread: Value) -> None:
            seat = cast(job.scratch + thread * self.scratch_bytes, POINTER(relays.Seat))
            seat.job, seat.serve, seat.devices, seat.scratch_bytes = job, serve, self.count, self.scratch_bytes
            seat.is_caller, seat.turn, seat.patience = thread == 0, None, relays.FIRST_PATIENCE
            if self.has_effects and threads == 1:
                seat.turn = local(libc.Opaque)
                libc.pthread_mutex_init(seat.turn, None)
            serve(seat)

        shared = Function(f"{self.run.name}.devices", work, None, POINTER(Job), c_int64)
        return share_job(shared, table, pointers, scratch, threads)

    def _serve(self, seat: Value, flush_bits: int) -> None:
        mode, job, start = set_mode(flush_bits), seat.job, cast(seat, c_void_p) + relays.SEAT_BYTES
        table = cast(start, POINTER(Table))
        table[0] = job.table
        table.arena = start + (self._table_bytes + self._small.size)
        if self.has_effects:
            relays.begin(seat, table)
        small = start + self._table_bytes
        take_tasks(job, self.count, lambda device: self._one(job, device, table, small), skips_none=self.has_effects)
        if self.has_effects:
            relays.end(seat)
        elif self.may_be_long:
            wait_for_tasks(job, seat.is_caller, self.count)
        set_mode(mode)

    def _one(self, job: Value, device: Value, table: Value, small: Value) -> Value:
        parameters, offsets = self.program.parameters, self._small.offsets
        rows = cast(job.buffers[0], POINTER(c_int32)) + device * len(parameters)
        for n, buffer in enumerate(parameters):
            table.buffers[n] = job.buffers[n + 1] + cast(rows[n], c_int64) * buffer.byte_size
        results = dict(enumerate(self.program.results, len(parameters)))
        for n, buffer in results.items():
            table.buffers[n] = (
                small + offsets[buffer] if buffer in offsets else job.buffers[n + 1] + device * buffer.byte_size
            )
        status = self.run(table)
        for n, buffer in results.items():
            if buffer in offsets:
                copy_bytes(job.buffers[n + 1] + device * buffer.byte_size, small + offsets[buffer], buffer.byte_size)
        return status
