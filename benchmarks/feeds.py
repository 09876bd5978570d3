"""Feed throughput beside `np.copy`, and what the cache saves a second process."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import fusewright as fw

# What the first use of `fw.compile` imports is part of its time. NumPy is not, since its caller has that already.
COMPILE_ONCE = """
import pathlib, sys, time, numpy, fusewright as fw
start = time.perf_counter()
fw.compile(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - start)
"""


def feeds(megabytes: float, repeats: int) -> None:
    value = np.random.default_rng(0).random(int(megabytes * 2**20) // 4, np.float32)
    shape = f"f32[{value.size}]"
    receiver, sender = fw.Builder("receive"), fw.Builder("send")
    with fw.Client() as client:
        receive = client.compile(receiver.build(receiver.infeed(shape)), cache=False)
        send = client.compile(sender.build(sender.outfeed(sender.parameter(shape))), cache=False)

        def infeed() -> np.ndarray:
            client.transfer_to_infeed(value)
            return receive()

        def outfeed() -> np.ndarray:
            send(value)
            return client.transfer_from_outfeed()

        ways: dict[str, Callable[[], np.ndarray]] = {"np.copy": value.copy, "infeed": infeed, "outfeed": outfeed}
        for name, way in ways.items():
            if not np.array_equal(way(), value):
                sys.exit(f"{name} changed the value")
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(repeats):  # in turns, so that all meet the same disturbances
            for name, way in ways.items():
                start = time.perf_counter()
                way()
                times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each) for name, each in times.items()}
    print(f"{megabytes:g} MiB, median of {repeats}")
    for name, seconds in medians.items():
        print(f"  {name:8} {value.nbytes / seconds / 1e9:6.2f} GB/s  {medians['np.copy'] / seconds:.2f} of np.copy")


def cache(program: Path, repeats: int) -> None:
    first, second = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"FUSEWRIGHT_CACHE_DIR": folder}
            for times in (first, second):
                times.append(
                    float(subprocess.check_output([sys.executable, "-c", COMPILE_ONCE, program], env=environment))
                )
    cold, warm = statistics.median(first), statistics.median(second)
    print(f"{program.name}, median of {repeats}")
    print(f"  first process {cold:.3f} s, second {warm:.3f} s: {warm / cold:.2f} of the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=32, help="the size of the value that is fed")
    parser.add_argument("--repeats", type=int, default=31, help="of each transfer")
    parser.add_argument("--cache", type=Path, metavar="FILE", help="also compile this program in two processes")
    parser.add_argument("--cache-repeats", type=int, default=5, help="of each pair of processes")
    args = parser.parse_args()
    feeds(args.megabytes, args.repeats)
    if args.cache:
        cache(args.cache, args.cache_repeats)


if __name__ == "__main__":
    main()
