"""Four devices, beside four of XLA's. Run it with --xla_force_host_platform_device_count=4 in XLA_FLAGS."""

import gc
import threading
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax._src.lax import parallel
from jax.experimental import io_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.sharding import AxisType, Mesh, NamedSharding

import fusewright as fw

X = np.arange(64, dtype=np.float32).reshape(8, 8) / 16
SPECS = [P(), P("a"), P(None, "b"), P("b", "a"), P(("a", "b"))]

increment = jax.jit(lambda x: x + 1)
increment_in_place = jax.jit(lambda x: x + 1, donate_argnums=0)


def mesh_of(devices=None, kind=AxisType.Auto):
    """Its devices are out of order."""
    grid = np.array(devices or jax.devices())[[2, 0, 3, 1]].reshape(2, 2)
    return Mesh(grid, ("a", "b"), axis_types=(kind, kind))


def put(spec, x=X, mesh=None):
    return jax.device_put(x, NamedSharding(mesh or mesh_of(), spec))


def assert_alike(ours, theirs):
    """The same sharding, and the same values on each device."""
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (x.aval.str_short(), x.sharding.spec) == (y.aval.str_short(), y.sharding.spec)
        for a, b in zip(x.addressable_shards, y.addressable_shards, strict=True):
            assert (a.device.id, a.index) == (b.device.id, b.index)
            np.testing.assert_allclose(a.data, b.data, rtol=1e-5)


def test_each_device_keeps_what_is_computed_on_it():
    assert [(device.id, device.device_kind) for device in jax.devices()] == [(n, "fusewright") for n in range(4)]
    first, _, third, _ = jax.devices()
    y = increment(jax.device_put(X, third))
    moved = jax.device_put(y, first)
    assert (y.device, moved.device, moved.tolist()) == (third, first, (X + 1).tolist())
    with pytest.raises(ValueError, match="incompatible devices"):
        y + moved


def automatic(mesh):
    def function(x, y):
        constrained = lax.with_sharding_constraint(jnp.square(x), NamedSharding(mesh, P("b")))
        summed = jax.shard_map(lambda v: lax.psum(v, "a"), mesh=mesh, in_specs=P("a", "b"), out_specs=P(None, "b"))(x)
        looped = lax.fori_loop(0, 3, lambda _, v: v * 2 + 1, x)
        return x.T + y, x.sum(0), x.sum(), constrained, summed, looped, x.reshape(4, 16), lax.erf_inv(x / 9)

    return function, (put(P("a", "b"), mesh=mesh), X)


@pytest.mark.parametrize("jit", [jax.jit, fw.jit], ids=["jax.jit", "fw.jit"])
def test_automatic_axes_give_the_shardings_that_xla_gives(xla, jit):
    (ours, our_args), (theirs, their_args) = automatic(mesh_of()), automatic(mesh_of(xla))
    assert_alike(jit(ours)(*our_args), jax.jit(theirs)(*their_args))


def test_fw_jit_follows_each_calls_shardings():
    function = fw.jit(lambda x: x + 1)
    assert [function(put(spec)).sharding.spec for spec in SPECS * 2] == SPECS * 2


def test_explicit_axes_and_gradients(xla):
    def run(devices):
        with jax.set_mesh(mesh := mesh_of(devices, AxisType.Explicit)):
            x, w = put(P("a"), mesh=mesh), put(P(None, "b"), mesh=mesh)
            return jax.jit(jax.value_and_grad(lambda w: jnp.tanh(x @ w / 99).sum()))(w), jax.reshard(x * 2, P("b", "a"))

    assert_alike(run(jax.devices()), run(xla))


def test_terms_that_are_yet_to_be_summed():
    with jax.set_mesh(mesh := mesh_of(kind=AxisType.Explicit)):
        x, y = put(P("a", "b"), mesh=mesh), put(P("b"), mesh=mesh)
        terms = jnp.einsum("ij,jk->ik", x, y, out_sharding=P("a", None, unreduced={"b"}))
        np.testing.assert_allclose(jax.reshard(terms + terms, P()), 2 * X @ X, rtol=1e-6)


def test_pmap():
    centred = jax.pmap(lambda x: x - lax.pmean(x, "i") + lax.axis_index("i"), "i")(X[:4])
    np.testing.assert_allclose(centred, X[:4] - X[:4].mean(0) + np.arange(4)[:, None])
    assert [shard.device for shard in centred.addressable_shards] == jax.devices()


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_a_step_on_its_own_results_copies_nothing(spec):
    large = np.ones((512, 512), np.float32)
    x = increment_in_place(increment(put(spec, large)))
    tracemalloc.start()
    try:
        for _ in range(3):
            old, x = x, increment_in_place(x)
        assert tracemalloc.get_traced_memory()[1] < large.nbytes / 8
    finally:
        tracemalloc.stop()
    assert (old.is_deleted(), x.sharding.spec, np.unique(np.asarray(x)).tolist()) == (True, spec, [6])


def test_data_that_is_put_once_is_joined_once_and_never_goes_stale():
    total, large = jax.jit(jnp.sum), np.ones((2048, 2048), np.float32)
    x = put(P(("a", "b")), large)
    total(x)
    tracemalloc.start()
    try:
        assert float(total(x)) == large.size  # JAX's own comparison would be compiled, and counted
        assert tracemalloc.get_traced_memory()[1] < large.nbytes / 8
        parts = [increment_in_place(shard.data) for shard in x.addressable_shards]
        again = jax.make_array_from_single_device_arrays(x.shape, x.sharding, parts)
        assert float(total(again)) == 2 * large.size
        del x, parts, again
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < large.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_donation_spares_what_another_can_see(spec):
    x = increment(put(spec))
    first, *others = (shard.data for shard in x.addressable_shards)
    expected = [(X + 1)[shard.index].tolist() for shard in x.addressable_shards]
    np.testing.assert_array_equal(increment_in_place(first), np.add(expected[0], 1))
    assert [shard.tolist() for shard in others] == expected[1:]

    x = increment(put(spec))
    view = np.asarray(x.addressable_shards[3].data)
    np.testing.assert_array_equal(increment_in_place(x), X + 2)
    assert view.tolist() == expected[3]


def test_a_donation_that_is_of_no_use_ends_as_on_xla(xla):
    ours, theirs = put(P("a")), put(P("a"), mesh=mesh_of(xla))
    assert [jax.jit(jnp.sum, donate_argnums=0)(x).item() for x in (ours, theirs)] == [X.sum()] * 2
    assert ours.is_deleted() == theirs.is_deleted()


def test_programs_in_which_nothing_is_cut():
    everywhere = NamedSharding(mesh_of(), P())
    assert jax.jit(lambda x: None)(put(P("a"))) is None
    assert jax.jit(lambda: jnp.arange(2), out_shardings=everywhere)().tolist() == [0, 1]


def test_collectives_that_start_and_end_apart():
    def both_ways(x):
        calls = [
            ("all_gather", {"axis_name": "a", "axis": 1, "tiled": True}),
            ("psum", {"axis_name": "b"}),
            ("psum_scatter", {"axis_name": "a", "scatter_dimension": 1, "tiled": True}),
            ("all_to_all", {"axis_name": "b", "split_axis": 1, "concat_axis": 0, "tiled": True}),
            ("ppermute", {"axis_name": "a", "perm": [(0, 1)]}),
        ]
        futures = [getattr(parallel, f"{name}_start")(x, **how) for name, how in calls]
        return [future.done() for future in futures], [getattr(lax, name)(x, **how) for name, how in calls]

    started, plain = jax.jit(jax.shard_map(both_ways, mesh=mesh_of(), in_specs=P("a", "b"), out_specs=P(("a", "b"))))(X)
    assert_alike(started, plain)


if hasattr(lax, "dot_general_ext"):

    def test_a_dot_with_scales_and_sparsity_is_spread_like_a_plain_one():
        def product(stored, dense, scales):
            sparsity = lax.StructuredSparsity(jnp.zeros(stored.shape, np.uint8), n=1, m=2, dimension=1)
            how = {"lhs_sparsity": sparsity, "lhs_block_scaling": lax.BlockScaling(scales, scales - 1)}
            return lax.dot_general_ext(stored, dense, (([1], [0]), ([], [])), **how)

        got = jax.jit(product)(put(P("a"), X[:, :4]), put(P(None, "b")), put(P("a"), X[:, :1]))
        assert got.sharding.spec == P("a", "b")
        np.testing.assert_allclose(got, (X[:, :4] - X[:, :1] + 1) * X[:, :1] @ X[::2], rtol=1e-6)


def test_ordered_effects_in_a_map():
    seen = []

    @jax.jit
    @jax.shard_map(mesh=mesh_of(), in_specs=P(("a", "b")), out_specs=P(("a", "b")))
    def noting(x):
        io_callback(lambda first: seen.append(float(first)), None, x[0, 0], ordered=True)
        return x

    noting(noting(X))
    assert sorted(seen) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("size", [1, 1 << 16], ids=["in turns", "side by side"])
def test_callbacks_of_different_devices_may_wait_for_each_other(size):
    barrier, posted = threading.Barrier(4, timeout=60), {}

    def swap(device, value):
        posted[int(device)] = value
        barrier.wait()
        got = posted[(int(device) + 1) % 4]
        barrier.wait()
        return got

    @jax.jit
    @jax.shard_map(mesh=mesh_of(), in_specs=P(("a", "b")), out_specs=P(("a", "b")), check_vma=False)
    def passing(x):
        return lax.fori_loop(0, 3, lambda _, x: 2 * io_callback(swap, x, lax.axis_index(("a", "b")), x + 1), x)

    x = np.arange(4 * size, dtype=np.float32)
    np.testing.assert_array_equal(passing(x), np.roll(x, -3 * size) * 8 + 14)


def test_callbacks_on_other_threads_keep_64_bits():
    barrier = threading.Barrier(4, timeout=60)

    def halve(x):
        barrier.wait()
        return np.asarray(x) / 2

    mapped = jax.shard_map(
        lambda x: io_callback(halve, x, x),
        mesh=mesh_of(),
        in_specs=P(("a", "b")),
        out_specs=P(("a", "b")),
        check_vma=False,
    )
    with jax.enable_x64():
        assert jax.jit(mapped)(np.full(4, 0.1)).tolist() == [0.05] * 4


def test_a_callback_that_fails_on_one_device_fails_the_call_and_leaves_none_waiting():
    has_last_run, waits = threading.Event(), []

    def check(first):
        if first == 0:
            waits.append(has_last_run.wait(60))
        if first == 1:
            raise ValueError("the second device")
        if first == 3:
            has_last_run.set()

    def checking(x):
        io_callback(check, None, x[0, 0])
        return x

    mapped = jax.jit(jax.shard_map(checking, mesh=mesh_of(), in_specs=P(("a", "b")), out_specs=P(("a", "b"))))
    with pytest.raises(Exception, match="the second device"):
        mapped(X)
    assert waits == [True]
    np.testing.assert_array_equal(mapped(X + 4), X + 4)


def test_donating_some_copies_spares_the_rest():
    shards = [shard.data for shard in increment(put(P())).addressable_shards]
    pair = NamedSharding(Mesh([shard.device for shard in shards[:2]], "pair"), P())
    increment_in_place(jax.make_array_from_single_device_arrays(X.shape, pair, shards[:2]))
    np.testing.assert_array_equal(shards[3], X + 1)


def test_shards_in_another_order_are_another_array():
    x = increment(put(P(("a", "b"))))
    moved = [jax.device_put(s.data, t.device) for s, t in zip(x.addressable_shards, x.addressable_shards[::-1])]
    flipped = increment(jax.make_array_from_single_device_arrays(x.shape, x.sharding, moved))
    np.testing.assert_array_equal(flipped, (X + 2).reshape(4, 2, 8)[::-1].reshape(8, 8))


def test_keys_tokens_scalars_and_narrow_types(capsys):
    def function(keys, small, empty):
        jax.debug.print("{}", small.astype(int).sum())
        return jax.vmap(jax.random.bits)(keys), small + small, empty + 1, 7

    keys, small = jax.random.split(jax.random.key(0), 4), np.ones((4, 4), jnp.int4)
    bits, doubled, empty, seven = jax.jit(function)(put(P("a"), keys), put(P("b", "a"), small), put(P("a"), X[:, :0]))
    assert bits.tolist() == jax.vmap(jax.random.bits)(keys).tolist()
    assert (doubled.tolist(), empty.shape, seven, capsys.readouterr().out) == ([[2] * 4] * 4, (8, 0), 7, "16\n")


def test_inspecting_and_custom_partitioning():
    seen = []
    doubled = custom_partitioning(lambda x: x * 2)
    doubled.def_partition(partition=None, sharding_rule="... -> ...")

    def function(x):
        jax.debug.inspect_array_sharding(y := doubled(x).T, callback=seen.append)
        return y

    np.testing.assert_array_equal(jax.jit(function)(put(P("a", "b"))), 2 * X.T)
    assert [sharding.spec for sharding in seen] == [P("b", "a")]


def test_a_serialized_program_keeps_its_devices():
    for x in (put(P("b", "a")), jax.device_put(X, jax.devices()[2])):
        devices = list(x.sharding.mesh.devices.flat) if len(x.devices()) > 1 else list(x.devices())
        y = deserialize_and_load(*serialize(increment.lower(x).compile()), execution_devices=devices)(x)
        assert (y.sharding, y.tolist()) == (x.sharding, (X + 1).tolist())
