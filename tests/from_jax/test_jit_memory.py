"""Memory is shared with JAX where that is safe, and nowhere else."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.jax import alignment

jax = pytest.importorskip("jax")
jnp = jax.numpy

LARGE = 1 << 16
each_size = pytest.mark.parametrize("size", [4, LARGE])


@pytest.fixture(scope="module")
def increment():
    return fw.jit(lambda x: x + 1, donate_argnums=0)


def aligned(size):
    """JAX takes such an array without a copy."""
    array = alignment.call_aligned(np.empty, size, np.float32)
    array[:] = 0
    assert jax.device_put(array).unsafe_buffer_pointer() == array.ctypes.data
    return array


@each_size
def test_a_donated_jax_array_is_deleted_and_no_other(size):
    x, y = jnp.zeros(size), jnp.ones(size)
    assert fw.jit(lambda x, y: x + y, donate_argnames="x")(x, y=y).min() == 1
    assert (x.is_deleted(), y.is_deleted()) == (True, False)
    with pytest.raises(RuntimeError, match="deleted"):
        fw.jit(jnp.sin)(x)


def test_a_donated_key_is_deleted():
    key = jax.random.key(0)
    fw.jit(lambda key: jax.random.fold_in(key, 1), donate_argnums=0)(key)
    assert key.is_deleted()


def test_a_donation_that_is_of_no_use_leaves_the_array():
    x = jnp.ones(5)
    with pytest.warns(UserWarning, match="not usable"):
        assert fw.jit(lambda x: x.sum(), donate_argnums=0)(x) == 5
    assert not x.is_deleted()


def test_a_large_state_is_updated_in_place(increment):
    x = increment(jnp.zeros(LARGE))
    address = x.unsafe_buffer_pointer()
    for _ in range(3):
        x = increment(x)
        assert x.unsafe_buffer_pointer() == address
    assert x.min() == x.max() == 4


@each_size
@pytest.mark.parametrize("share", [np.asarray, np.from_dlpack, lambda x: jax.device_put(np.asarray(x))])
def test_donating_changes_nothing_that_shares_the_memory(increment, size, share):
    x = increment(jnp.zeros(size))
    other = share(x)
    assert increment(x).min() == 2
    assert other.min() == other.max() == 1


def test_an_array_may_be_donated_and_read_at_once(increment):
    x = increment(jnp.arange(LARGE, dtype=np.float32))
    result = fw.jit(lambda x, y: x + y[::-1], donate_argnums=0)(x, x)
    assert result.min() == result.max() == LARGE + 1


@each_size
def test_donating_a_jax_array_spares_the_numpy_array_behind_it(increment, size):
    host = aligned(size)
    assert increment(jax.device_put(host)).min() == 1
    assert not host.any()


@each_size
def test_a_jax_result_shares_nothing_with_a_numpy_argument(size):
    host = aligned(size)
    results = fw.jit(lambda x, y, z: (x + y, z), donate_argnums=0)(host, jnp.ones(size), host)
    host[:] = 9
    assert [float(result.max()) for result in results] == [1, 0]


def test_a_numpy_result_is_not_its_argument():
    x = np.zeros(4, np.float32)
    assert not np.shares_memory(fw.jit(lambda x: x)(x), x)
    assert not np.shares_memory(fw.jit(lambda x: x, donate=0)(x), x)


@each_size
def test_a_donated_numpy_array_is_left_alone(increment, size):
    for call in (increment, increment.compile(jax.ShapeDtypeStruct((size,), np.float32))):
        x, snapshots = np.zeros(size, np.float32), []
        for _ in range(4):
            snapshots.append(jax.device_get(x))
            x = call(x)
        assert [snapshot.max() for snapshot in snapshots] == [0, 1, 2, 3]


def test_sparing_a_numpy_array_takes_no_copy(increment):
    x = increment(np.zeros(LARGE, np.float32))
    assert increment.compile(x).explain().memory.donated_bytes == 0
    assert increment.compile(jnp.asarray(x)).explain().memory.donated_bytes == x.nbytes


def test_large_results_reach_jax_without_a_copy(monkeypatch):
    from fusewright.jax import internals

    def put(aval, sharding, array, *args):
        made = original(aval, sharding, array, *args)
        shared.append(made.unsafe_buffer_pointer() == array[0].ctypes.data)
        return made

    shared, original = [], internals.put_on_devices
    monkeypatch.setattr(internals, "put_on_devices", put)
    fw.jit(lambda x: [x[n:] + n for n in range(6)])(jnp.zeros(LARGE))
    assert shared == [True] * 6
    assert np._core.multiarray.get_handler_name() == "default_allocator"
