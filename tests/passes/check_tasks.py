"""Checks that every large kernel of some workloads has tasks for 64 cores. Takes the folder that has `workloads.py`."""

import sys

import jax

import fusewright as fw

CORES = 64
LARGE = 1 << 22  # bytes and operations together, which one core gets through in about a tenth of a millisecond


def starved(workload):
    """A whole loop whose trips each need the last is left aside."""
    function, args = workload.build()
    report = fw.compile(jax.jit(function).lower(*args).as_text("hlo"), threads=CORES, arch="haswell").explain()
    large = [kernel for kernel in report.kernels if kernel.bytes_moved + kernel.flops >= LARGE]
    return [kernel for kernel in large if kernel.tasks < CORES and "a whole loop" not in kernel.schedule]


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    from workloads import WORKLOADS

    found = [(name, kernel) for name, workload in WORKLOADS.items() for kernel in starved(workload)]
    for name, kernel in found:
        print(
            f"{name}: {kernel.name} has {kernel.tasks} tasks, for {kernel.bytes_moved:,} bytes and {kernel.flops:,} ops"
        )
    sys.exit(bool(found))
