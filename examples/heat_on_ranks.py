"""Heat spreading over a plate. Each rank has a tile of it, and gets its neighbours' edges at every step.

mpiexec -n 4 python examples/heat_on_ranks.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import fusewright as fw

SIDE = 240
STEPS = 200
AXES = ("rows", "columns")


def halos(first, last, axis):
    """The edges that touch this tile's first and last. Past the plate's rim no rank sends one, so they are zero."""
    onward = [(n, n + 1) for n in range(jax.lax.axis_size(axis) - 1)]
    return jax.lax.ppermute(last, axis, onward), jax.lax.ppermute(first, axis, [(b, a) for a, b in onward])


def diffuse(tile, _):
    above, below = halos(tile[:1], tile[-1:], "rows")
    left, right = halos(tile[:, :1], tile[:, -1:], "columns")
    vertical = jnp.vstack([above, tile[:-1]]) + jnp.vstack([tile[1:], below])
    horizontal = jnp.hstack([left, tile[:, :-1]]) + jnp.hstack([tile[:, 1:], right])
    return tile + 0.2 * (vertical + horizontal - 4 * tile), None


def advance(tile):
    tile, _ = jax.lax.scan(diffuse, tile, length=STEPS)
    return tile, jax.lax.psum(tile.sum(), AXES), jax.lax.pmax(tile.max(), AXES)


def simulation(mesh):
    return jax.shard_map(advance, mesh=mesh, in_specs=P(*AXES), out_specs=(P(*AXES), P(), P()))


def first_tile(rank, grid):
    """Of a cold plate with a hot disc off its centre. Ranks fill the mesh row by row."""
    y, x = (np.split(np.arange(SIDE), count)[n] for n, count in zip(np.unravel_index(rank, grid), grid))
    return (np.hypot(y[:, None] - 0.45 * SIDE, x - 0.55 * SIDE) < 0.1 * SIDE).astype(np.float32)


def main():
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    grid = tuple(MPI.Compute_dims(comm.size, 2))
    simulate = fw.jit(simulation(jax.sharding.AbstractMesh(grid, AXES)), comm=comm)
    tile = first_tile(comm.rank, grid)
    for number in range(1, 6):
        tile, heat, hottest = simulate(tile)
        if comm.rank == 0:
            print(f"step {number * STEPS:4}  heat {float(heat):.1f}  hottest {float(hottest):.4f}")


if __name__ == "__main__":
    main()
