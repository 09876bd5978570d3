"""The data-parallel training example on one rank and on two, beside XLA on two host devices, and the bytes it sends."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

# The network of the prediction: 25 Gbit/s Ethernet, on which a rank is taken to send its messages one after another.
MACHINES, BYTES_PER_SECOND, SECONDS_PER_MESSAGE = 64, 25e9 / 8, 10e-6


def median_step(step: Callable[[Any], Any], state: Any, goes_on: Callable[[float], bool]) -> float:
    for _ in range(3):
        state = step(state)
    times: list[float] = []
    while len(times) < 3 or goes_on(sum(times)):
        start = time.perf_counter()
        state = step(state)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def on_ranks(batch_size: int, seconds: float) -> None:
    import jax
    import train_on_ranks as example
    from mpi4py import MPI

    import fusewright as fw

    comm = MPI.COMM_WORLD
    step = fw.jit(example.training_step(jax.sharding.AbstractMesh((comm.size,), example.AXES)), comm=comm, threads=1)
    batch = example.part_of_batch(comm.rank, comm.size, batch_size)
    median = median_step(lambda w: step(w, batch)[0], example.first_weights(), lambda t: comm.bcast(t < seconds))
    slowest = max(comm.allgather(median))
    if comm.rank == 0:
        print(slowest)


def on_xla(batch_size: int, seconds: float) -> None:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax
    import train_on_ranks as example
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh = Mesh(jax.devices("cpu"), example.AXES)
    step = jax.jit(example.training_step(mesh))
    weights = jax.device_put(example.first_weights(), NamedSharding(mesh, PartitionSpec()))
    batch = jax.device_put(example.part_of_batch(0, 1, batch_size), NamedSharding(mesh, PartitionSpec(*example.AXES)))
    print(median_step(lambda w: jax.block_until_ready(step(w, batch))[0], weights, lambda t: t < seconds))


def traffic(ranks: int) -> tuple[int, int]:
    """The bytes and the messages that one rank sends in a step, counted from the program as it is compiled."""
    import jax
    import train_on_ranks as example

    import fusewright as fw
    from fusewright.backends.cpu.processors import find_processor
    from fusewright.options import Options
    from fusewright.passes.rewrites.normalize import normalize

    step = example.training_step(jax.sharding.AbstractMesh((ranks,), example.AXES, (jax.sharding.AxisType.Auto,)))
    text = jax.jit(step).trace(example.first_weights(), example.part_of_batch(0, 1, ranks)).lower().as_text()
    normal = normalize(fw.parse(text), find_processor(Options()).target)
    exchanges = [op for op in normal.entry.instructions if op.opcode in ("all-gather", "all-to-all")]
    return sum(op.shape.byte_size // ranks * (ranks - 1) for op in exchanges), len(exchanges) * (ranks - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8192, help="over all ranks")
    parser.add_argument("--seconds", type=float, default=2, help="of steps in each round")
    parser.add_argument("--rounds", type=int, default=3, help="the best median of so many is reported")
    parser.add_argument("--worker", choices=["ranks", "xla"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        (on_ranks if options.worker == "ranks" else on_xla)(options.batch, options.seconds)
        return
    if hasattr(os, "sched_setaffinity"):  # XLA would otherwise use more cores than the two ranks do
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ["JAX_PLATFORMS"] = "cpu"
    launcher = [sys.executable, str(Path(__file__).parents[1] / "scripts" / "run_ranks.py")]
    worker = [__file__, f"--batch={options.batch}", f"--seconds={options.seconds}", "--worker"]
    commands = [
        [*launcher, "1", *worker, "ranks"],
        [*launcher, "2", *worker, "ranks"],
        [sys.executable, *worker, "xla"],
    ]
    rounds = [[float(subprocess.check_output(command)) for command in commands] for _ in range(options.rounds)]
    one, two, xla = map(min, zip(*rounds))
    print(f"A training step with a batch of {options.batch:,}")
    print(f"  1 rank of 1 thread     {one * 1e3:7.2f} ms")
    print(f"  2 ranks of 1 thread    {two * 1e3:7.2f} ms  {one / two:.2f} times as fast as 1 rank")
    print(f"  XLA on 2 host devices  {xla * 1e3:7.2f} ms  2 ranks are {xla / two:.2f} times as fast")
    for ranks in (2, MACHINES):
        sent, messages = traffic(ranks)
        print(f"  on {ranks} ranks, each sends {sent:,} bytes in {messages} message{'s' * (messages != 1)}")
    waiting = sent / BYTES_PER_SECOND + messages * SECONDS_PER_MESSAGE
    print(f"  predicted for {MACHINES} machines, and not measured: {waiting * 1e3:.2f} ms of exchanges in a step, so")
    print(f"    {MACHINES * one / (one + waiting):.0f} times the examples in a second, with this batch on each")
    print(f"    {one / (one / MACHINES + waiting):.1f} times as fast, with this batch shared among them")


if __name__ == "__main__":
    main()
