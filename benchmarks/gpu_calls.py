"""What a call of a GPU program costs the host, in CPU time, with a driver that does nothing. It needs no GPU.

So this is our own Python alone: NVIDIA's bindings and driver add their time for each call that is counted here.
Each figure is the least of several batches of calls, each of which takes the last one's results.
"""

import argparse
import importlib.util
import itertools
import os
import sys
import time
from collections import Counter
from unittest import mock

import numpy as np

import fusewright as fw


def idle_driver(calls=None):
    """In the place of `cuda.bindings.driver`. Its functions succeed at once, and are counted if `calls` is given."""
    addresses = itertools.count(1 << 40, 1 << 30)
    pinned = []

    def host_alloc(size, flags):
        pinned.append(np.empty(size, np.uint8))
        return 0, pinned[-1].ctypes.data

    special = {
        "cuDeviceGetName": lambda *_: (0, b"an idle driver"),
        "cuDeviceGetAttribute": lambda *_: (0, 9),
        "cuDeviceTotalMem": lambda *_: (0, 1 << 36),
        "cuMemAllocFromPoolAsync": lambda *_: (0, next(addresses)),
        "cuMemHostAlloc": host_alloc,
    }

    class Driver:
        def __getattr__(self, name):
            function = special.get(name, lambda *_: (0, 1)) if name.startswith("cu") else mock.MagicMock()
            counted = calls is not None and name.startswith("cu")
            setattr(self, name, (lambda *args: calls.update([name]) or function(*args)) if counted else function)
            return getattr(self, name)

    return Driver()


def cases(client):
    """A name, and a function from a tuple of arrays to another like it, with the first such tuple."""
    for name, count, stages, donate in [
        ("one kernel", 1, 1, False),
        ("20 stages", 1, 20, False),
        ("200 arrays", 200, 1, False),
        ("200 arrays, donated", 200, 1, True),
    ]:
        b = fw.Builder("step")
        values = [b.parameter("f32[256,256]") for _ in range(count)]
        for n in range(stages):
            values = [x + (b.transpose(x, dimensions=(1, 0)) if n else x) for x in values]
        executable = client.compile(b.build(b.tuple(*values)), donate=range(count * donate))
        yield name, executable, client.put((np.zeros((256, 256), np.float32),) * count)


def jax_cases():
    """Through the plug-in, where most of the time is jaxlib's own."""
    os.environ.update(JAX_PLATFORMS="fusewright", FUSEWRIGHT_TARGET="cuda")
    import jax

    for name, count in [("JAX, one kernel", 1), ("JAX, 200 arrays", 200)]:
        arrays = jax.device_put([np.zeros((256, 256), np.float32)] * count)
        yield name, jax.jit(lambda *arrays: [x + x for x in arrays]), arrays


def microseconds(step, arrays, calls):
    times = []
    for _ in range(10):
        start = time.thread_time()
        for _ in range(calls):
            arrays = step(*arrays)
        times.append(time.thread_time() - start)
    return min(times) / calls * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200, help="in one batch")
    parser.add_argument("--count", action="store_true", help="count the driver's calls instead")
    options = parser.parse_args()
    calls = Counter() if options.count else None
    sys.modules["cuda.bindings.driver"] = idle_driver(calls)
    through_jax = jax_cases() if importlib.util.find_spec("jax") else ()
    for name, step, arrays in itertools.chain(cases(fw.Client("cuda")), through_jax):
        spent = microseconds(step, arrays, options.calls)
        for _ in range(8 * options.count):  # by the last, all addresses have been seen before
            calls.clear()
            arrays = step(*arrays)
        print(f"{name:22}", dict(calls) if options.count else f"{spent:8.1f} us")


if __name__ == "__main__":
    main()
