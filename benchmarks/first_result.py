"""Times the wait for a first result on the plug-in and on XLA, each in a new process, and prints Markdown.

A ratio above 1 means that Fusewright's result comes sooner. `--only CASE` runs one case in this process, on the
platform that JAX_PLATFORMS names, as a profiler wants it.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
UNARY = """
    abs negative sign square sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh
    tanh floor ceil round isnan isfinite sum prod mean std var min max argmin argmax any all cumsum cumprod ravel
    transpose flip diff trace diagonal tril triu sort argsort median zeros_like nan_to_num count_nonzero
"""
BINARY = """
    add subtract multiply divide power maximum minimum mod floor_divide arctan2 hypot logaddexp equal less greater_equal
    isclose vdot inner kron append
"""


def normal(*shape: int) -> Any:
    return jax.device_put(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def first_op() -> Any:
    return jnp.asarray(np.arange(10, dtype=np.float32)) + 1


def small_calls() -> Any:
    x, y, v, picks = normal(6, 8), normal(6, 8), normal(8), jax.device_put(np.array([4, 0, 2]))
    return [
        *(getattr(jnp, name)(x) for name in UNARY.split()),
        *(getattr(jnp, name)(x, y) for name in BINARY.split()),
        *(getattr(jax.nn, name)(x) for name in ("relu", "gelu", "sigmoid", "softplus", "softmax", "log_softmax")),
        *(x[1], x[:, 2:5], x[::2, ::-1], x[picks], x.at[2].set(v), x.at[picks].add(1.0), x + v, x @ v),
        *(x.sum(0), x.max(1), x.reshape(4, 12), x.astype(jnp.int32), jnp.where(x > 0, x, y), jnp.clip(x, -1, 1)),
        *(jnp.stack([x, y]), jnp.concatenate([x, y], 1), jnp.pad(x, 1), jnp.roll(x, 3), jnp.tile(v, 3)),
        *(jnp.arange(12), jnp.linspace(0, 1, 9), jnp.eye(5), jnp.outer(v, v), jnp.linalg.norm(x)),
        *(jax.nn.one_hot(picks, 6), jax.random.uniform(key := jax.random.key(0), (8,)), jax.random.normal(key, (8,))),
    ]


def awaited_calls() -> Any:
    """Nothing can go on while their code is generated."""
    x, y = normal(6, 8), normal(6, 8)
    calls = [*((name, x) for name in UNARY.split()), *((name, x, y) for name in BINARY.split())]
    return [np.asarray(getattr(jnp, name)(*operands)) for name, *operands in calls]


def heavy_calls() -> Any:
    square, tall, batch, long = normal(320, 320), normal(1000, 100), normal(24, 64, 64), normal(100_000)
    images = normal(8, 16, 28, 28)
    return [
        square @ square,
        tall.T @ tall,
        batch @ batch,
        jax.lax.conv(images, normal(32, 16, 3, 3), (1, 1), "SAME"),
        jnp.convolve(long, normal(31), "same"),
        jnp.fft.fft(normal(128, 1024)),
        jnp.fft.rfft(long),
        jnp.fft.fft2(square),
        jnp.linalg.qr(tall),
        jnp.sort(long),
    ]


def layers(count: int) -> Any:
    """A transformer's, each with weights of its own."""

    def norm(x: Any) -> Any:
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    def model(weights: list[list[Any]], x: Any) -> Any:
        for into_heads, out_of_heads, up, down in weights:
            q, k, v = (part.reshape(64, 4, 32) for part in jnp.split(norm(x) @ into_heads, 3, axis=1))
            attention = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k) / 32**0.5)
            x += jnp.einsum("hqk,khd->qhd", attention, v).reshape(64, 128) @ out_of_heads
            x += jax.nn.gelu(norm(x) @ up) @ down
        return x

    one = [normal(128, 384), normal(128, 128), normal(128, 512), normal(512, 128)]
    return jax.jit(model)([one] * count, normal(64, 128))


class Case(NamedTuple):
    title: str
    work: Callable[[], Any]
    follows_an_op: bool = False  # what a process pays once is then left out


CASES = {
    "first": Case("the first op of a process", first_op),
    "small": Case("about 100 different eager calls on small arrays", small_calls),
    "awaited": Case("74 of those, each read at once", awaited_calls),
    "heavy": Case("ten eager products, convolutions, FFTs, a QR and a sort", heavy_calls),
    "layer": Case("a model of one layer, after a first op", partial(layers, 1), follows_an_op=True),
    "layers": Case("a model of 24 equal layers, after a first op", partial(layers, 24), follows_an_op=True),
}


class Times(NamedTuple):
    """In seconds, from the end of JAX's imports."""

    waited: float
    busy: float  # summed over all cores
    compiles: list[float]


def measure_here(case: Case) -> Times:
    if case.follows_an_op:
        first_op().block_until_ready()
    compiles: list[float] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiles.append(seconds) if event == COMPILE_EVENT else None
    )
    start, busy = time.perf_counter(), time.process_time()
    jax.block_until_ready(case.work())
    return Times(time.perf_counter() - start, time.process_time() - busy, compiles)


def measure(name: str, platform: str, cache: str, *, xla_caches: bool = False) -> Times:
    settings = {"JAX_PLATFORMS": platform, "FUSEWRIGHT_CACHE_DIR": cache, "JAX_COMPILATION_CACHE_DIR": cache}
    settings |= {"JAX_ENABLE_COMPILATION_CACHE": str(xla_caches), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = [sys.executable, __file__, "--only", name]
    return Times(*json.loads(subprocess.check_output(command, env=os.environ | settings)))


def with_empty_cache(name: str, platform: str) -> Times:
    with tempfile.TemporaryDirectory() as cache:
        return measure(name, platform, cache)


def with_full_cache(name: str, platform: str) -> Times:
    with tempfile.TemporaryDirectory() as cache:
        measure(name, platform, cache, xla_caches=True)
        return measure(name, platform, cache, xla_caches=True)


def race(run: Callable[[str], Times], rounds: int) -> tuple[Times, Times]:
    """XLA and Fusewright take turns, and each keeps its best round."""
    theirs, ours = map(min, zip(*((run("cpu"), run("fusewright")) for _ in range(rounds))))
    return theirs, ours


def row(title: str, theirs: Times, ours: Times) -> str:
    cells = [f"{theirs.waited:.2f}", f"{ours.waited:.2f}", f"{theirs.waited / ours.waited:.2f}", len(ours.compiles)]
    cells += [f"{ours.waited - sum(ours.compiles):.2f}"]
    cells += [f"{statistics.median(side.compiles) * 1e3:.1f}" for side in (theirs, ours)]
    return f"| {' | '.join(map(str, [title, *cells]))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only cases whose name matches, or cached")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=CASES)
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure_here(CASES[options.only])))
        return
    rows = {name: (case.title, partial(with_empty_cache, name)) for name, case in CASES.items()}
    rows["cached"] = "the 100 eager calls, all in the cache", partial(with_full_cache, "small")
    columns = "XLA, s | ours, s | ratio | programs | ours outside compiles, s | median compile: XLA, ms | ours, ms"
    print(f"| first result | {columns} |\n| --- |{' ---: |' * 7}")
    for name, (title, run) in rows.items():
        if re.search(options.match, name):
            print(row(title, *race(run, options.rounds)), flush=True)


if __name__ == "__main__":
    main()
