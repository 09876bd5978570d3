"""Threads, forks, Ctrl-C, other libraries' arrays, and long lives."""

import os
import pickle
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
from runtime.programs import SCALE, echo, in_background, in_new_process, infeed

import fusewright as fw

# Large enough for the thread pool, and with a temporary.
PRODUCTS = """
x = f32[192,192] parameter(0)
y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
ROOT z = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""

targets = pytest.mark.parametrize("target", ["cpu", "interpreter"])


def loop(shape="s32[]", work="t = after-all()"):
    """Runs for ever unless its first argument is false."""
    return f"""
    more {{
      s = (pred[], {shape}) parameter(0)
      ROOT more = get-tuple-element(s), index=0
    }}
    body {{
      s = (pred[], {shape}) parameter(0)
      more = get-tuple-element(s), index=0
      x = get-tuple-element(s), index=1
      {work}
      ROOT next = tuple(more, multiply(x, x))
    }}
    ENTRY main {{
      start = tuple(pred[] parameter(0), {shape} parameter(1))
      ROOT loop = while(start), condition=more, body=body
    }}"""


def interrupt(function, *args, after=0.05):
    """The signal goes to another thread than the one that waits, which is the harder case."""
    timer = threading.Timer(after, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        function(*args)
    signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < after + 1


@targets
def test_eight_threads_share_one_executable(target):
    executable = fw.compile(PRODUCTS, target=target, threads=4)
    start = threading.Barrier(8)

    def call(seed):
        x = np.random.default_rng(seed).integers(-2, 3, (192, 192)).astype(np.float32)
        expected = x @ x @ x
        start.wait()
        return all(np.array_equal(executable(x), expected) for _ in range(20))

    assert all(future.result(60) for future in [in_background(call, seed) for seed in range(8)])


def test_a_child_calls_compiles_and_feeds_whatever_the_parents_threads_were_doing():
    script = """
        import os, signal, sys, threading, warnings
        import llvmlite.binding as llvm, numpy as np, fusewright as fw

        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
        products, scale, infeed = sys.argv[1:]
        client, x = fw.Client(), np.eye(192, dtype=np.float32) * 2
        executable, receive = fw.compile(products, threads=4, cache=False), client.compile(infeed)
        is_done = False
        sys.setswitchinterval(1e-4)

        def repeat(action):
            while not is_done:
                action()

        actions = [lambda: executable(x), lambda: fw.compile(scale, cache=False), client.peek_infeed]
        actions.append(llvm.create_context)  # made and freed under llvmlite's lock, as garbage is on any thread
        threads = [threading.Thread(target=repeat, args=[action]) for action in actions]
        for thread in threads:
            thread.start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                client.transfer_to_infeed(np.float32([1, 2, 3, 4]))
                is_right = (executable(x) == x * 4).all() and fw.compile(scale, cache=False)(receive())[3] == 16
                os._exit(0 if is_right else 1)
            print(os.waitpid(child, 0)[1])
        is_done = True
    """
    assert in_new_process(script, PRODUCTS, SCALE, infeed("f32[4]")).split() == ["0"] * 5


@targets
@pytest.mark.parametrize("size", [1, 1 << 18])
def test_ctrl_c_ends_an_endless_loop(target, size):
    executable, x = fw.compile(loop(f"s32[{size}]"), target=target), np.full(size, 3, np.int32)
    interrupt(executable, True, x)
    assert np.array_equal(executable(False, x)[1], x)


@targets
def test_ctrl_c_ends_a_wait_on_a_feed(target):
    with fw.Client(target) as client:
        executable = client.compile(echo("s32[]"))
        interrupt(executable, 1)
        interrupt(client.transfer_from_outfeed)
        client.transfer_to_infeed(np.int32(7))
        executable(1)
        assert client.transfer_from_outfeed(timeout=0) == 7


def test_ctrl_c_is_never_lost_between_host_calls():
    with fw.Client() as client:
        executable = client.compile(loop("s32[65536]", "o = outfeed(more, after-all())"))
        reader = in_background(lambda: [None for _ in iter(client.transfer_from_outfeed, False)])
        for _ in range(20):
            interrupt(executable, True, np.ones(65536, np.int32), after=0.005)
        assert not reader.done()


def test_other_libraries_arrays_are_used_where_they_are():
    jnp = pytest.importorskip("jax.numpy")
    executable = fw.compile(f"x = f32[{1 << 20}] parameter(0)\ns = slice(x), slice={{[5:6]}}")
    x = jnp.arange(1 << 20, dtype=jnp.float32)
    executable(x)
    tracemalloc.start()
    assert executable(x) == 5
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes // 4


@targets
def test_odd_arrays_reach_the_program(target):
    executable, x = fw.compile(SCALE, target=target), np.float32([1, 2, 3, 4])
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for odd in (unaligned, x.repeat(2)[::2], pickle.loads(pickle.dumps(x)), x.astype(">f4"), np.ma.array(x)):
        assert executable(odd).tolist() == [1, 4, 9, 16]
    with pytest.raises(fw.Error, match="its dtype is float64"):
        executable(x.astype(np.float64))


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux to read the resident size")
def test_calls_and_dropped_programs_leave_no_memory_behind():
    script = """
        import gc, os, sys
        import numpy as np, fusewright as fw

        def resident():
            gc.collect()
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        def growth(action, count):
            for n in range(count // 4):
                action(-n)
            before = resident()
            for n in range(count):
                action(n)
            return (resident() - before) / count

        def compile_and_drop(n):
            text = f"x = f32[4] parameter(0)\\ny = add(x, f32[4] constant({{1, 2, 3, {n}}}))"
            assert fw.compile(text, cache=False)(x)[3] == n + 1

        client, x = fw.Client(), np.ones(4, np.float32)
        plain, donating, echo = fw.compile(sys.argv[1]), fw.compile(sys.argv[1], donate=0), client.compile(sys.argv[2])
        print(growth(lambda n: (plain(x), plain(x[::-1]), donating(x)), 40_000))
        print(growth(lambda n: (client.transfer_to_infeed(x), echo(1), client.transfer_from_outfeed()), 5_000))
        print(growth(compile_and_drop, int(sys.argv[3])))
    """
    count = os.environ.get("FUSEWRIGHT_TEST_COMPILATIONS", 150)
    per_call, per_feed, per_compilation = map(float, in_new_process(script, SCALE, echo("f32[4]"), count).split())
    assert per_call < 4 and per_feed < 32 and per_compilation < 4096
