"""Pickles programs for 1, 2 and 4 devices, with each device's arguments and the shards that XLA gives it."""

import os
import pickle
import sys
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))

import heat_on_ranks
import jax
import jax.numpy as jnp
import numpy as np
import train_on_ranks
from jax import lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

RANDOM = np.random.default_rng(0)


def normal(*dims):
    return RANDOM.standard_normal(dims, np.float32)


def each_collective(mesh):
    count, table = mesh.size, np.arange(8, dtype=np.float32)
    ring = [(n, (n + 1) % count) for n in range(count)]

    def body(x, large):
        halves = [list(range(count))[::2], list(range(count))[1::2]] if count > 1 else None

        def trip(carry, row):
            total = lax.psum(x[0], "d")  # the same in every trip
            return lax.ppermute(carry, "d", ring) * 0.5 + lax.psum(row, "d") + total, lax.pmax(carry, "d")

        return (
            lax.psum(x * table, "d"),
            lax.pmin(x.astype(jnp.int32), "d"),
            lax.psum(large, "d"),
            lax.all_gather(x, "d", axis=1, tiled=True),
            lax.all_gather(x > 0, "d", axis_index_groups=halves),
            lax.psum_scatter(x, "d", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "d", 0, 1, tiled=True),
            lax.all_to_all(x, "d", 1, 0, tiled=True),
            lax.ppermute(x, "d", ring[:-1]),
            lax.axis_index("d")[None],
            *lax.scan(trip, x[1], x),
        )

    function = jax.shard_map(body, mesh=mesh, in_specs=P("d"), out_specs=P("d"), check_vma=False)
    return function, [(normal(4 * count, 8), P("d")), (normal(70_001 * count), P("d"))]


def two_axes(mesh):
    def body(x, w):
        product = lax.psum(x @ w, "b")
        turned = lax.ppermute(x, "a", [(0, 1), (1, 0)]) + lax.axis_index("b")
        return product, lax.all_gather(x, ("b", "a")), lax.all_to_all(x, "a", 1, 0, tiled=True), turned

    specs = P("a", "b"), P("b")
    function = jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=(P("a"), P(("a", "b")), specs[0], specs[0]))
    return jax.jit(function), list(zip((normal(6, 8), normal(8, 5)), specs))  # a jit within a jit is a call


def training(mesh):
    arguments = [(train_on_ranks.first_weights(), P()), (train_on_ranks.part_of_batch(0, 1, 64), P("data"))]
    return train_on_ranks.training_step(mesh), arguments


def heat(mesh):
    return heat_on_ranks.simulation(mesh), [(heat_on_ranks.first_tile(0, (1, 1)), P(*heat_on_ranks.AXES))]


def record(make, sizes, axes):
    devices = jax.devices()[: np.prod(sizes)]
    mesh = Mesh(np.reshape(devices, sizes), axes)

    def shards(tree):
        leaves = [{part.device: np.asarray(part.data) for part in x.addressable_shards} for x in jax.tree.leaves(tree)]
        return [[leaf[device] for leaf in leaves] for device in devices]

    function, arguments = make(mesh)
    placed = [jax.device_put(value, NamedSharding(mesh, spec)) for value, spec in arguments]
    alone, _ = make(AbstractMesh(sizes, axes, mesh.axis_types))  # as a rank, which has one device, lowers it
    lowered = jax.jit(lambda *args: alone(*args)).trace(*(value for value, _ in arguments)).lower()
    texts = {"mlir": lowered.as_text(), "hlo": lowered.as_text("hlo")}
    return texts, shards(placed), shards(jax.jit(function)(*placed))


programs = {}
for count in map(int, sys.argv[2:]):
    grid = {1: (1, 1), 2: (2, 1), 4: (2, 2)}[count]
    programs[count] = {
        "each_collective": record(each_collective, (count,), ("d",)),
        "training": record(training, (count,), train_on_ranks.AXES),
        "heat": record(heat, grid, heat_on_ranks.AXES),
    }
    if count == 4:
        programs[count]["two_axes"] = record(two_axes, grid, ("a", "b"))
Path(sys.argv[1]).write_bytes(pickle.dumps(programs))
