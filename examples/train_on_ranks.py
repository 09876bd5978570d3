"""Data-parallel training: each rank has the weights and a part of the batch, and the gradients are summed.

mpiexec -n 2 python examples/train_on_ranks.py
"""

import itertools

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

import fusewright as fw

WIDTHS = (64, 256, 256, 10)
BATCH = 8192  # over all ranks
RATE = 0.5
AXES = ("data",)


def loss_of(weights, inputs, labels):
    for w, b in weights[:-1]:
        inputs = jax.nn.relu(inputs @ w + b)
    w, b = weights[-1]
    chosen = jax.nn.log_softmax(inputs @ w + b) * jax.nn.one_hot(labels, WIDTHS[-1])
    return jax.lax.pmean(-chosen.sum(axis=1).mean(), "data")


def descend(weights, batch):
    # in_specs says that all ranks have the same weights, so JAX sums their gradients.
    loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
    return jax.tree.map(lambda w, g: w - RATE * g, weights, gradients), loss


def training_step(mesh):
    return jax.shard_map(descend, mesh=mesh, in_specs=(P(), P("data")), out_specs=(P(), P()))


def first_weights():
    random = np.random.default_rng(0)
    return [
        (random.normal(0, fan_in**-0.5, (fan_in, fan_out)).astype(np.float32), np.zeros(fan_out, np.float32))
        for fan_in, fan_out in itertools.pairwise(WIDTHS)
    ]


def part_of_batch(rank, ranks, size=BATCH):
    """Made-up data, whose label is the largest of its first features. A real job would read only its own part."""
    inputs = np.random.default_rng(1).standard_normal((size, WIDTHS[0]), np.float32)
    inputs = inputs[rank * (size // ranks) :][: size // ranks]
    return inputs, inputs[:, : WIDTHS[-1]].argmax(axis=1).astype(np.int32)


def main():
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    step = fw.jit(training_step(jax.sharding.AbstractMesh((comm.size,), AXES)), comm=comm)
    weights, batch = first_weights(), part_of_batch(comm.rank, comm.size)
    for number in range(41):
        weights, loss = step(weights, batch)
        if comm.rank == 0 and number % 10 == 0:
            print(f"step {number:2}  loss {float(loss):.4f}")


if __name__ == "__main__":
    main()
