"""New programs whose first call is queued before their code is made. The cache must be empty."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from from_jax.on_plugin.check_queue import READERS, without_async_dispatch

from fusewright.jax.plugin import promising, queue
from fusewright.runtime import observers

SIZES = itertools.count(100)  # so that each program is new


@pytest.fixture(autouse=True)
def is_ready(monkeypatch):
    from fusewright.backends.cpu import units

    monkeypatch.setattr(promising, "_PROGRAMS_BEFORE", 0)
    monkeypatch.setattr(promising, "_has_other_cores", lambda: True)
    monkeypatch.setattr(units, "usable_cores", lambda: 2)
    jax.devices()
    while not promising._is_possible():
        time.sleep(0.001)


def fresh():
    values = np.arange(next(SIZES), dtype=np.int32)
    return values, jax.device_put(values)


def chain(module, x):
    return module.cumsum(abs(3 - x) % 7)[::-1] * 2


@pytest.mark.parametrize("name", READERS)
def test_whatever_reads_the_result_of_a_chain_of_new_ops_sees_its_values(name):
    (values, x), before = fresh(), queue.STATE.issued
    result = chain(jnp, x)
    assert queue.STATE.issued >= before + 6
    np.testing.assert_array_equal(np.array(READERS[name](result)), chain(np, values)[:: -1 if "new" in name else 1])


def test_a_program_that_is_not_queued_waits_for_its_code():
    values, _ = fresh()
    x, before = jax.dlpack.from_dlpack(jax.device_put(values), copy=False), queue.STATE.issued
    result = -x
    assert queue.STATE.issued == before
    np.testing.assert_array_equal(result, -values)


def test_a_new_program_may_be_given_an_array_to_overwrite():
    values, x = fresh()
    for _ in range(3):
        x = jax.jit(lambda x: jnp.roll(x, 1) + 1, donate_argnums=0)(x)
    np.testing.assert_array_equal(x, np.roll(values, 3) + 3)


def test_threads_compile_and_read_at_once():
    def work(arrays):
        np.testing.assert_array_equal(chain(jnp, arrays[1]), chain(np, arrays[0]))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [fresh() for _ in range(9)]))


@pytest.mark.parametrize("context", [without_async_dispatch, lambda: observers.observing(lambda spans: None)])
def test_jaxs_setting_and_a_profiler_stop_it(context):
    (values, x), before = fresh(), queue.STATE.issued
    with context():
        np.testing.assert_array_equal(chain(jnp, x), chain(np, values))
    assert queue.STATE.issued == before
