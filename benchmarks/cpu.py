"""Times Fusewright beside XLA on the CPU, and prints Markdown. A ratio above 1 means that Fusewright is quicker."""

from __future__ import annotations

import argparse
import ctypes
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import chart
import jax
import numpy as np
from workloads import WORKLOADS, Workload

import fusewright as fw
from fusewright.backends.cpu.limits import bytes_per_second, flops_per_second
from fusewright.runtime.cores import usable_cores

EXAMPLES = Path(__file__).parents[1] / "examples"
JAX_SCRIPT = """
import jax, numpy as np
from dump_from_jax import PROGRAMS, mlp_train_step
print(jax.jit(mlp_train_step)(*(np.ones(x.shape, x.dtype) for x in PROGRAMS[mlp_train_step]))[0])
"""


def favour_xla() -> None:
    """Without this XLA pays for page faults on its large buffers, and for handing each call to another thread."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    if sys.platform == "linux":
        for parameter, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def race(calls: Sequence[Callable[[], Any]], rounds: int = 5, seconds: float = 0.1) -> list[float]:
    """The calls take turns, and each keeps the median of its best round."""

    def one_round(call: Callable[[], Any]) -> float:
        time.sleep(0.03)  # lets the other's workers go to sleep
        call()
        deadline, times = time.perf_counter() + seconds, []
        while len(times) < 3 or time.perf_counter() < deadline:
            times.append(timed(call)[0])
        return statistics.median(times)

    return [min(column) for column in zip(*([one_round(call) for call in calls] for _ in range(rounds)))]


@dataclass(frozen=True)
class Result:
    workload: Workload
    their_run: float
    our_run: float
    their_compile: float
    our_compile: float
    bytes_moved: int
    flops: float

    @property
    def ratio(self) -> float:
        return self.their_run / self.our_run

    def row(self, bandwidth: float, peak: float) -> str:
        cells = [self.workload.name, self.workload.group, f"{self.their_run * 1e3:.2f}", f"{self.our_run * 1e3:.2f}"]
        cells += [f"{self.ratio:.2f}", f"{self.bytes_moved / self.our_run / bandwidth:.0%}"]
        cells += [f"{self.flops / self.our_run / peak:.0%}", f"{self.their_compile / self.our_compile:.1f}"]
        return f"| {' | '.join(cells)} |"


def compare(workload: Workload) -> Result:
    print(workload.name, file=sys.stderr)
    args = workload.arguments()
    lowered = jax.jit(workload.function).lower(*args)
    their_compile, theirs = timed(lowered.compile)
    our_compile, ours = timed(partial(fw.compile, lowered.as_text(dialect="hlo"), cache=False))
    on_device = jax.device_put(args)
    expected = jax.tree.leaves(theirs(*on_device))
    for got, wanted in zip(jax.tree.leaves(ours(*args)), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-3 * np.abs(wanted).max(), err_msg=workload.name)
    their_run, our_run = race([lambda: jax.block_until_ready(theirs(*on_device)), partial(ours, *args)])
    flops = theirs.cost_analysis()["flops"] * workload.trips  # XLA counts one trip of a loop
    moved = sum(array.nbytes for array in (*args, *expected))
    return Result(workload, their_run, our_run, their_compile, our_compile, moved, flops)


def overheads() -> None:
    x = np.ones(10, np.float32)
    jitted = jax.jit(lambda x: 2 * x + 1)
    ours = fw.compile(jitted.lower(x).as_text(dialect="hlo"), cache=False)
    theirs, mine = race([lambda: [np.asarray(jitted(x)) for _ in range(100)], lambda: [ours(x) for _ in range(100)]])
    print(
        f"One call on ten floats: {mine * 1e4:.2f} us, and {theirs * 1e4:.1f} us with jax.jit ({theirs / mine:.0f}x)."
    )
    commands = ["-c", JAX_SCRIPT], ["-m", "fusewright", "run", "--no-cache", "mlp_train_step.hlo"]
    run = partial(subprocess.run, cwd=EXAMPLES, check=True, capture_output=True)
    theirs, mine = race([partial(run, [sys.executable, *command]) for command in commands], rounds=2, seconds=0)
    print(f"A whole process, with no cache: {mine:.2f} s, and {theirs:.2f} s with JAX ({theirs / mine:.1f}x).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only workloads whose name or group matches")
    parser.add_argument("--stock", action="store_true", help="leave XLA and malloc at their defaults")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    options = parser.parse_args()
    if not options.stock:
        favour_xla()
    jax.jit(lambda x: x + 1)(0)
    fw.compile(EXAMPLES / "attention.hlo", cache=False)  # each has now paid for its start
    results, limits = [], []
    chosen = [workload for workload in WORKLOADS if re.search(options.match, f"{workload.name} {workload.group}")]
    for number, workload in enumerate(chosen):
        results.append(compare(workload))
        if number % 4 == 0:  # several times, since a shared machine is not always all ours
            limits.append((bytes_per_second(usable_cores()), flops_per_second(usable_cores())))
    bandwidth, peak = map(max, zip(*limits))
    print(f"This machine copies {bandwidth / 1e9:.0f} GB/s and peaks at {peak / 1e9:.0f} GFLOP/s.\n")
    print("| workload | group | XLA, ms | ours, ms | ratio | of bandwidth | of peak FLOPs | compile ratio |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    print("\n".join(result.row(bandwidth, peak) for result in results))
    mean = statistics.geometric_mean(min(result.ratio, 5) for result in results)
    compiling = sum(result.their_compile for result in results) / sum(result.our_compile for result in results)
    print(f"\nGeometric mean {mean:.2f}, each ratio counting for 5 at most. Compiling: {compiling:.2f}.")
    if options.chart:
        ratios = {result.workload.name: result.ratio for result in results}
        options.chart.write_text(chart.bars("XLA's time over Fusewright's", ratios))
    if not options.match:
        overheads()


if __name__ == "__main__":
    main()
