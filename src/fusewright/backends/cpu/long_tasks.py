"""Shares tasks that may take long, and that can therefore be told to stop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from ctypes import POINTER, Structure, c_int, c_int64, c_void_p, sizeof

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.float_mode import set_mode
from fusewright.backends.cpu.kernels import KernelFunction, poll
from fusewright.backends.cpu.layout import Table
from fusewright.backends.llvm.builder import (
    Function,
    Operand,
    Value,
    at,
    atomic_add,
    atomic_load,
    atomic_store,
    leave,
    local,
    loop,
    otherwise,
    unless,
    when,
)
from fusewright.ir.targets import CACHE_LINE

_SPIN_NANOSECONDS = 2_000_000
_NAP_MICROSECONDS = 100


class Job(Structure):
    _fields_ = (
        ("taken", c_int64),
        ("done", c_int64),
        ("status", c_int),
        ("table", POINTER(Table)),  # of the whole program
        ("scratch", c_void_p),
        ("buffers", c_void_p * 0),
    )


def share_job(work: Function, table: Value, pointers: Sequence[Value], scratch: Operand, threads: int) -> Value:
    """Each thread does the `work`, given the job and its number. Returns a status."""
    job = local(Job, sizeof(c_void_p) * len(pointers), CACHE_LINE)
    job.taken = job.done = job.status = 0
    job.table, job.scratch = table, scratch
    for n, pointer in enumerate(pointers):
        job.buffers[n] = pointer
    if threads > 1:
        table.share(work, job, threads)
    else:
        work(job, 0)
    return job.status


def take_tasks(job: Value, count: int, run: Callable[[Value], Value], skips_none: bool = False) -> None:
    """`run` takes a task's number, and gives a status. A failure skips the rest, unless it `skips_none`."""
    with loop():
        with when((number := atomic_add(at(job).taken, 1, "monotonic")) >= count):
            leave()
        wanted = nullcontext() if skips_none else unless(atomic_load(at(job).status, "monotonic"))
        with wanted, when(status := run(number)):
            atomic_store(at(job).status, status, "monotonic")
        atomic_add(at(job).done, 1, "monotonic")


def wait_for_tasks(job: Value, is_caller: Value, count: Value | int) -> None:
    with when(is_caller):
        wait_until(job, lambda: atomic_load(at(job).done, "monotonic") == count)


def wait_until(job: Value, condition: Callable[[], Value]) -> None:
    """For the caller's thread, which alone can hear of a Ctrl-C, and must not keep a core busy for a long wait."""
    start = libc.nanoseconds()
    with loop():
        with when(condition()):
            leave()
        with when(libc.nanoseconds() - start < _SPIN_NANOSECONDS):
            libc.sched_yield()
        with otherwise():
            libc.usleep(_NAP_MICROSECONDS)
            with when(status := poll(job.table)):
                atomic_store(at(job).status, status, "monotonic")


def work_on(kernel: KernelFunction, flush_bits: int) -> Function:
    def write(job: Value, thread: Value) -> None:
        mode, args = set_mode(flush_bits), [job.buffers[n] for n in range(kernel.params)]
        scratch = job.scratch + thread * kernel.scratch_bytes
        take_tasks(job, kernel.tasks, lambda task: kernel(args, scratch, job.table, task))
        wait_for_tasks(job, thread == 0, kernel.tasks)
        set_mode(mode)

    return Function(f"tasks.{kernel.symbol.name}", write, None, POINTER(Job), c_int64)
