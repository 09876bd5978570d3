"""Calls that return before their work is done. A pause between calls makes them do so, and no result depends on it."""

import contextlib
import gc
import os
import pickle
import signal
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout

from fusewright.jax.plugin import queue
from fusewright.runtime import observers

SIZE, TRIPS = 1 << 14, 600
ZEROS = np.zeros(SIZE, np.int32)


def count_up(x):
    """Adds 1, slowly, and with other values in the array until the end."""
    spun = jax.lax.fori_loop(0, TRIPS, lambda _, x: jnp.roll(x, 1) + 1, x)
    return jnp.roll(spun, -TRIPS) - (TRIPS - 1)


step, in_place = jax.jit(count_up), jax.jit(count_up, donate_argnums=0)
double = jax.jit(lambda x: x * 2)


def calls_queued(call, times=8):
    before = queue.STATE.issued
    for _ in range(times):
        time.sleep(0.001)
        call()
    return queue.STATE.issued - before


def queued(function, make_argument):
    """The result of a call that has just been queued."""
    for _ in range(50):
        argument, before = make_argument(), queue.STATE.issued
        time.sleep(0.001)
        result = function(argument)
        if queue.STATE.issued > before:
            return result
    pytest.fail("no call was queued")


def holding(number):
    return lambda: jax.device_put(ZEROS + number)


READERS = {
    "numpy": np.asarray,
    "buffer protocol": lambda x: np.frombuffer(memoryview(x), np.int32),
    "dlpack": np.from_dlpack,
    "list": lambda x: x.tolist(),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "copy": lambda x: jax.device_put(x, may_alias=False),
    "other memory": lambda x: jax.device_put(x, x.sharding.with_memory_kind("pinned_host")),
    "new program": lambda x: jax.jit(lambda x: x[::-1])(x),
    "callback": lambda x: jax.pure_callback(np.copy, x, x),
    "short program": lambda x: double(x) // 2,
}


@pytest.mark.parametrize("name", READERS)
def test_whatever_reads_a_result_sees_its_values(name):
    for number in range(1, 4):
        assert set(np.array(READERS[name](queued(step, holding(number))))) == {number + 1}


def test_results_that_numpy_cannot_view_in_place():
    narrow = jax.jit(lambda x: count_up(x).astype(jnp.int4))
    assert set(np.array(queued(narrow, holding(2)), np.int32)) == {3}
    by_columns = Format(Layout((1, 0)), holding(0)().sharding)
    turned = jax.jit(lambda x: count_up(x).reshape(4, -1), out_shardings=by_columns)
    assert set(np.array(queued(turned, holding(4))).flat) == {5}


@pytest.mark.parametrize("wait", [jax.block_until_ready, lambda x: [None for _ in iter(x.is_ready, True)]])
def test_ready_means_that_the_work_is_done(wait):
    wait(queued(step, holding(0)))
    assert queue.STATE.done == queue.STATE.issued


def test_a_chain_of_donations():
    state = [holding(0)()]
    assert calls_queued(lambda: state.append(in_place(state[-1])), times=12)
    assert all(x.is_deleted() for x in state[:-1])
    assert set(np.array(state[-1])) == {12}


def test_an_argument_is_read_before_a_later_call_overwrites_it():
    clear = jax.jit(lambda x: jax.pure_callback(np.zeros_like, x[0], x[0]) * x, donate_argnums=0)
    clear(holding(0)())
    for overwrite in (clear, in_place):
        x, y = queued(lambda x: (x, step(x)), holding(5))
        overwrite(x)
        assert set(np.array(y)) == {6}


def test_a_result_that_is_donated_and_also_read_is_copied_when_it_has_its_values():
    add = jax.jit(lambda x, y: x + y, donate_argnums=0)
    add(holding(0)(), holding(0)())
    x = queued(step, holding(1))
    assert set(np.array(add(x, x))) == {4}


def test_arrays_and_the_program_may_be_dropped_meanwhile():
    function = jax.jit(lambda x: count_up(x) + 1)
    x, y = queued(lambda x: (x, function(x)), holding(1))
    function(x).delete()
    x.delete()
    function.clear_cache()
    gc.collect()
    assert set(np.array(y)) == {3}


def test_a_call_that_is_done_keeps_nothing(monkeypatch):
    from fusewright.jax.plugin import queued_calls

    seen = []

    def watching(*args, original=queued_calls.submitter):
        submit = original(*args)
        return lambda *arrays: seen.extend(map(weakref.ref, arrays)) or submit(*arrays)

    monkeypatch.setattr(queued_calls, "submitter", watching)
    queued(jax.jit(lambda x: count_up(x) + 2), holding(0)).block_until_ready()
    gc.collect()
    assert {each() for each in seen} == {None}


def test_programs_with_more_and_less_temporaries_take_turns():
    wide = jax.jit(lambda x: jnp.sort(jnp.tile(x, 40) + jnp.arange(40 * SIZE) % 2)[:SIZE] + 1)
    state = [holding(0)()]
    assert calls_queued(lambda: state.append(step(wide(step(state.pop())))))
    assert set(np.array(state[0])) == {24}


def test_no_more_than_two_long_calls_wait():
    x, waiting = holding(0)(), []
    assert calls_queued(lambda: waiting.append((step(x), queue.STATE.issued - queue.STATE.done)[1]), times=12)
    assert max(waiting) <= 2


def test_threads_share_the_queue():
    def work(number):
        state = [holding(number)()]
        calls_queued(lambda: state.append(in_place(double(state.pop()) // 2)))
        return set(np.array(state[0]))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [{8}, {9}, {10}]


def test_the_child_of_a_fork_has_the_results_and_a_queue_of_its_own():
    x = queued(step, holding(1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    is_right = False
    try:
        signal.alarm(0 if child else 60)
        is_right = set(np.array(x)) == {2} and set(np.array(queued(step, lambda: x))) == {3}
    finally:
        if not child:
            os._exit(not is_right)
    assert (is_right, os.waitpid(child, 0)[1]) == (True, 0)


def test_a_call_whose_result_is_wanted_at_once_is_not_queued():
    """Sooner or later, since a busy machine may stop the script between the call and the wait."""
    x = queued(step, holding(0))
    assert any(not calls_queued(lambda: step(x).block_until_ready(), times=2) for _ in range(2000))


def test_other_threads_run_while_a_copy_waits():
    slow, ticks, is_over = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: count_up(x), x)), [], Event()

    def tick():
        while not is_over.wait(1e-4):
            ticks.append(queue.STATE.issued > queue.STATE.done)

    def ticks_during_a_copy():
        x = queued(slow, lambda: holding(0)().block_until_ready())
        ticks.clear()
        jax.device_put(x, may_alias=False)
        return sum(ticks)

    Thread(target=tick).start()
    try:
        assert any(ticks_during_a_copy() > 5 for _ in range(200))
    finally:
        is_over.set()


def test_a_program_that_is_queued_may_be_given_a_shard():
    mesh = jax.sharding.Mesh(jax.devices(), "a")
    whole = double(jax.device_put(np.ones(SIZE * mesh.size, np.int32), jax.NamedSharding(mesh, jax.P("a"))))
    queued(in_place, lambda: jax.device_put(ZEROS, jax.devices()[0]))
    time.sleep(0.001)
    assert set(np.array(in_place(whole.addressable_data(0)))) == {3}


def test_a_branch_with_no_loop_may_be_queued():
    function = jax.jit(lambda x: jax.lax.cond(x[0] > 0, jnp.flip, jnp.negative, count_up(x)))
    assert set(np.array(queued(function, holding(-3)))) == {2}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.lax.while_loop(lambda x: x[0] < 1, count_up, x),
        lambda x: jax.lax.cond(x[0] > 0, count_up, jnp.negative, count_up(x) - 1),
        lambda x: jax.pure_callback(np.copy, x, count_up(x)),
        lambda x: jnp.linalg.cholesky(jnp.eye(128) + count_up(x).reshape(128, 128)),
    ],
    ids=["while", "loop in a branch", "callback", "lapack"],
)
def test_what_may_need_ctrl_c_or_calls_out_is_not_queued(function):
    jitted, x = jax.jit(function), holding(0)()
    assert not calls_queued(lambda: jitted(x))


def test_memory_that_another_library_may_change_is_read_at_once():
    x = jax.dlpack.from_dlpack(ZEROS.copy(), copy=False)
    assert not calls_queued(lambda: step(x))


@contextlib.contextmanager
def without_async_dispatch():
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    yield
    jax.config.update("jax_cpu_enable_async_dispatch", True)


@pytest.mark.parametrize("context", [without_async_dispatch, lambda: observers.observing(lambda spans: None)])
def test_jaxs_setting_and_a_profiler_stop_it(context):
    jitted, x = jax.jit(lambda x: count_up(x)), holding(0)()
    with context():
        assert not calls_queued(lambda: jitted(x))
