"""Times the workloads of `cpu.py` beside XLA on 1, 2, 4 and all cores, each in a process that has only those."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from fusewright.runtime.cores import allowed_cores, usable_cores


def measure(match):
    """Prints a line for each workload: its name, XLA's seconds and ours."""
    import jax
    import numpy as np
    from cpu import favour_xla, race
    from workloads import WORKLOADS

    import fusewright as fw

    favour_xla()
    for workload in WORKLOADS:
        if re.search(match, f"{workload.name} {workload.group}"):
            args = workload.arguments()
            lowered, on_device = jax.jit(workload.function).lower(*args), jax.device_put(args)
            theirs, ours = partial(lowered.compile(), *on_device), partial(fw.compile(lowered.as_text()), *args)
            for got, wanted in zip(jax.tree.leaves(ours()), jax.tree.leaves(theirs()), strict=True):
                np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-3 * np.abs(wanted).max(), err_msg=workload.name)
            times = race([lambda call=theirs: jax.block_until_ready(call()), ours], rounds=2, seconds=0.05)
            print(json.dumps([workload.name, *times]), flush=True)


def whole_cores_first():
    """So that two of them are not the two threads of one core."""

    def place(core):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return siblings.exists() and int(re.split("[,-]", siblings.read_text())[0]) != core, core

    return sorted(allowed_cores(), key=place)


def print_table(times):
    counts = sorted(count for count in times if times[count])
    print("Our milliseconds, and XLA's time over ours.\n")
    print("| workload |", *(f"on {count} | ratio |" for count in counts))
    print("| --- |" + " ---: | ---: |" * len(counts))
    for name in dict.fromkeys(name for count in counts for name in times[count]):
        pairs = [times[count].get(name) for count in counts]
        print(f"| {name} |", *(f"{pair[1] * 1e3:.2f} | {pair[0] / pair[1]:.2f} |" if pair else "| |" for pair in pairs))
    means = [statistics.geometric_mean(min(theirs / ours, 5) for theirs, ours in times[n].values()) for n in counts]
    print("| geometric mean, each ratio 5 at most |", *(f"| {mean:.2f} |" for mean in means))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only workloads whose name or group matches")
    parser.add_argument("--on", type=int, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.on:
        os.sched_setaffinity(0, options.on)  # before XLA counts its cores
        return measure(options.match)
    cores, times, failed = whole_cores_first()[: usable_cores()], {}, False
    try:
        for count in sorted({min(n, len(cores)) for n in (1, 2, 4, len(cores))}, reverse=True):
            command = [sys.executable, __file__, f"--match={options.match}", "--on", *map(str, cores[:count])]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
                times[count] = {}
                for name, *pair in map(json.loads, child.stdout):
                    times[count][name] = pair
            failed |= bool(child.returncode)
    finally:  # what there is, if Ctrl-C came
        print_table(times)
    return failed


if __name__ == "__main__":
    sys.exit(main())
