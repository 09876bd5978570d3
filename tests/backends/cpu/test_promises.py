"""Programs that are loaded while LLVM's threads are still at work on their code."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from backends.cpu.test_units import IN_A_LOOP, long_kernel
from runtime.programs import in_new_process

import fusewright as fw
from fusewright.backends.cpu import units
from fusewright.backends.cpu.generating import jobs, promises, threads
from fusewright.runtime.binary import MAY_PROMISE

X = np.linspace(0, 9, 4096, dtype=np.float32)
COUNTED = """
more {
  state = (s32[], f32[]) parameter(0)
  n = get-tuple-element(state), index=0
  ROOT more = compare(n, s32[] constant(2000000000)), direction=LT
}
body {
  state = (s32[], f32[]) parameter(0)
  n = get-tuple-element(state), index=0
  x = get-tuple-element(state), index=1
  ROOT next = tuple(add(n, s32[] constant(1)), sine(x))
}
ENTRY main {
  ROOT loop = while(tuple(s32[] constant(0), f32[] parameter(0))), condition=more, body=body
}"""
PREAMBLE = """
        import os, sys, warnings
        import numpy as np, fusewright as fw
        from fusewright.backends.cpu import units
        from fusewright.backends.cpu.generating import threads
        from fusewright.runtime.binary import MAY_PROMISE

        units.usable_cores = threads.usable_cores = lambda: 2
        MAY_PROMISE.set(True)
"""


@pytest.fixture(autouse=True)
def empty_cache_and_two_cores(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(units, "usable_cores", lambda: 2)
    monkeypatch.setattr(promises, "_TIMER_SECONDS", 600)
    yield
    promises.close_all()


def promised(text, **options):
    earlier = MAY_PROMISE.set(True)
    try:
        return fw.compile(text, **options)
    finally:
        MAY_PROMISE.reset(earlier)


@pytest.fixture
def gate():
    """LLVM's threads do nothing until it is set."""
    is_open, seats = threading.Event(), threads._seats()
    run = jobs.Run(lambda job, seat: is_open.wait())
    threads.prepare(None)
    submit = threads.native(jobs.submit, ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.POINTER(jobs.Job), ctypes.c_int64))
    blockers = [jobs.Job(run=run) for _ in range(seats - 1)]
    for job in blockers:
        submit(job, seats)
    yield is_open
    is_open.set()
    while any(job.is_pending for job in blockers):
        time.sleep(0.001)


def test_compiling_returns_before_the_code_is_made_and_a_call_waits_for_it(gate):
    executable = promised(long_kernel(), cache=False)
    assert promises._OPEN[-1]._linking.is_done() == (threads._seats() == 1)
    threading.Timer(0.05, gate.set).start()
    assert executable(X).tobytes() == fw.compile(long_kernel(), cache=False)(X).tobytes()


@pytest.mark.parametrize(
    ("text", "is_promised"),
    [
        ("y = negate(f32[1048576] parameter(0))", True),
        ("y = negate(f32[1048577] parameter(0))", False),
        ("y = dot(f32[99,99] parameter(0), f32[99,99] parameter(1)), {}", True),
        ("y = dot(f32[999,999] parameter(0), f32[999,999] parameter(1)), {}", False),
        (IN_A_LOOP, False),
        ("y = f32[9] rng(f32[] parameter(0), f32[] parameter(1)), distribution=rng_uniform", False),
    ],
    ids=["small result", "large result", "little work", "much work", "loop", "call out"],
)
def test_only_a_brief_program_is_promised(text, is_promised):
    text = text.replace("{}", "lhs_contracting_dims={1}, rhs_contracting_dims={0}")
    assert promised(text, cache=False)._was_promised == is_promised


def test_a_counted_loop_that_is_one_kernel_is_not_brief():
    executable = promised(COUNTED)
    assert executable._is_predictable and not executable._is_brief


def test_the_code_reaches_the_cache_with_no_further_call(monkeypatch):
    monkeypatch.setattr(promises, "_TIMER_SECONDS", 0.01)
    assert promised(long_kernel())._was_promised
    promises._timer.join()
    again = fw.compile(long_kernel())
    assert again.was_cached and again(X).tobytes() == fw.compile(long_kernel(), cache=False)(X).tobytes()


def test_the_code_reaches_the_cache_when_the_process_ends():
    assert in_new_process(PREAMBLE + "        print(fw.compile(sys.argv[1])._was_promised)", long_kernel()) == "True\n"
    assert fw.compile(long_kernel()).was_cached


def test_many_programs_are_called_and_unloaded_in_any_order():
    kept, codes = {}, []
    for size in range(1, 80):
        kept[size] = promised(f"y = negate(f32[{size}] parameter(0))", cache=False)
        codes.append(weakref.ref(promises._OPEN[-1]))
        kept.pop(size - 3 if size % 2 else 0, None)
    assert all(executable(X[:size]).tolist() == (-X[:size]).tolist() for size, executable in kept.items())
    promises.close_finished(0)
    gc.collect()
    assert sum(code() is not None for code in codes) == len(kept)
    assert threads.native.cache_info().currsize < 20


def test_a_signal_handler_may_compile_while_a_promise_is_awaited(monkeypatch):
    made, wait = [promised(long_kernel(), cache=False)], threads.Submitted.wait

    def interrupted(job):
        monkeypatch.setattr(threads.Submitted, "wait", wait)
        promises.close_finished(0)
        made.append(promised(long_kernel(), cache=False))
        wait(job)

    monkeypatch.setattr(threads.Submitted, "wait", interrupted)
    promises.close_finished(0)
    assert made[0](X).tobytes() == made[1](X).tobytes() == fw.compile(long_kernel(), cache=False)(X).tobytes()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_child_of_a_fork_has_the_code_and_threads_of_its_own():
    script = """
        x, before = np.zeros(4096, np.float32), fw.compile(sys.argv[1], cache=False)
        warnings.simplefilter("ignore", DeprecationWarning)
        if child := os.fork():
            os.waitpid(child, 0)
        print(before._was_promised, before(x).sum(), fw.compile(sys.argv[1], cache=False)(x).sum(), flush=True)
    """
    assert in_new_process(PREAMBLE + script, long_kernel()) == "True 0.0 0.0\n" * 2


def test_with_no_thread_to_be_had_python_does_the_work():
    script = """
        threads.usable_cores = lambda: 1
        print(fw.compile(sys.argv[1], cache=False)(np.zeros(4096, np.float32)).sum())
    """
    assert in_new_process(PREAMBLE + script, long_kernel()) == "0.0\n"


def test_code_that_cannot_be_linked_ends_the_process_with_the_cause():
    script = """
        from fusewright.backends.cpu import compilation
        compilation.ENTRY = "nowhere"
        print(fw.compile(sys.argv[1], cache=False)(np.zeros(4096, np.float32)))
    """
    command = [sys.executable, "-c", f"if True:{PREAMBLE}{script}", long_kernel()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode and not done.stdout and "internal error in LLVM" in done.stderr and "nowhere" in done.stderr
