"""Times the two ways in from JAX, and prints Markdown: what `fw.jit` and the plug-in add to a call."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from cpu import favour_xla, race
from workloads import WORKLOADS, Workload

import fusewright as fw

BATCH = 1024  # tiny calls that are timed together: so many that each batch pays for its own arrays
STEPS = 40


def shares_of_direct(workload: Workload, rounds: int) -> tuple[float, float, float]:
    """The direct call's seconds, and the share of its speed that `fw.jit` keeps with NumPy's arrays and with JAX's."""
    print(workload.name, file=sys.stderr)
    on_device = jax.device_put(workload.arguments())
    args = [np.asarray(x) for x in on_device]  # the same memory for all three
    direct = fw.compile(jax.jit(workload.function, keep_unused=True).lower(*args).as_text())
    jitted = fw.jit(workload.function)
    for given in (args, on_device):
        for got, wanted in zip(jax.tree.leaves(jitted(*given)), jax.tree.leaves(direct(*args)), strict=True):
            np.testing.assert_array_equal(got, wanted, err_msg=workload.name)
    calls = [partial(direct, *args), partial(jitted, *args), lambda: jax.block_until_ready(jitted(*on_device))]
    alone, with_numpy, with_jax = race(calls, rounds)
    return alone, alone / with_numpy, alone / with_jax


def tiny_calls(rounds: int) -> None:
    def function(x: Any) -> Any:
        return 2 * x + 1

    def batch(call: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: [call() for _ in range(BATCH)]

    x = np.ones(10, np.float32)
    on_cpu, on_ours = (jax.device_put(x, jax.devices(platform)[0]) for platform in ("cpu", "fusewright"))
    theirs, ours = jax.jit(function), fw.jit(function)
    pairs = {
        "`fw.jit`, NumPy in and out": (lambda: ours(x), lambda: np.asarray(theirs(x))),
        "`fw.jit`, JAX arrays": (lambda: ours(on_cpu).block_until_ready(), lambda: theirs(on_cpu).block_until_ready()),
        "the plug-in": (lambda: theirs(on_ours).block_until_ready(), lambda: theirs(on_cpu).block_until_ready()),
    }
    print("| a call on ten floats | ours, µs | `jax.jit` on XLA, µs | ours over XLA's |\n| --- | ---: | ---: | ---: |")
    for name, calls in pairs.items():
        np.testing.assert_array_equal(calls[0](), function(x))
        mine, xla = (seconds / BATCH * 1e6 for seconds in race([batch(call) for call in calls], rounds))
        print(f"| {name} | {mine:.1f} | {xla:.1f} | {mine / xla:.2f} |")


def training_loops(rounds: int) -> None:
    """Each step's batch is made by the script, which can do so while the step before it runs."""
    rng = np.random.default_rng(0)
    images = rng.standard_normal((4096, 784), np.float32)
    first = [rng.standard_normal(shape, np.float32) / 30 for shape in ((784, 256), (256, 784))]

    @jax.jit
    def step(weights: Any, x: Any) -> Any:
        slopes = jax.grad(lambda weights: ((jax.nn.relu(x @ weights[0]) @ weights[1] - x) ** 2).mean())(weights)
        return [each - 0.01 * slope for each, slope in zip(weights, slopes)]

    def train(platform: str, next_batch: Callable[[], Any]) -> None:
        weights = jax.device_put(first, jax.devices(platform)[0])
        for _ in range(STEPS):
            weights = step(weights, next_batch())
        jax.block_until_ready(weights)

    def pick() -> Any:
        return images[rng.integers(len(images), size=128)]

    def read_slowly() -> Any:
        time.sleep(0.002)
        return pick()

    loaders = {
        "picked from an array": pick,
        "given noise by NumPy": lambda: pick() + rng.standard_normal((128, 784), np.float32),
        "waited for, 2 ms each": read_slowly,
    }
    print("| a training step whose batches are | plug-in, ms | XLA, ms | ratio |\n| --- | ---: | ---: | ---: |")
    for name, loader in loaders.items():
        mine, xla = race([partial(train, platform, loader) for platform in ("fusewright", "cpu")], rounds)
        print(f"| {name} | {mine / STEPS * 1e3:.2f} | {xla / STEPS * 1e3:.2f} | {xla / mine:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only workloads whose name or group matches")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--training", action="store_true", help="time training loops instead, at JAX's defaults")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu,fusewright")
    if options.training:
        training_loops(options.rounds)
        return
    favour_xla()
    chosen = [workload for workload in WORKLOADS if re.search(options.match, f"{workload.name} {workload.group}")]
    results = [shares_of_direct(workload, options.rounds) for workload in chosen]
    print("| workload | direct call, ms | share of its speed that `fw.jit` keeps | with JAX arrays |")
    print("| --- | ---: | ---: | ---: |")
    for workload, (seconds, with_numpy, with_jax) in zip(chosen, results):
        print(f"| {workload.name} | {seconds * 1e3:.2f} | {with_numpy:.0%} | {with_jax:.0%} |")
    print()
    tiny_calls(options.rounds)


if __name__ == "__main__":
    main()
