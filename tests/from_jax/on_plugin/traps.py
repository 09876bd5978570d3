"""Ordinary uses of JAX that crash, hang or misread a plug-in made of Python callbacks. Name one, and it prints ok."""

import atexit
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import ml_dtypes
import numpy as np
import pytest

SMALL, LARGE = np.ones(4, np.float32), np.ones(1 << 16, np.float32)
THREADS = 4
KEPT = []

increment = jax.jit(lambda x: x + 1)


def pending_exception():
    """Arrays and an executable are destroyed while an exception unwinds the stack."""
    for x in (SMALL, LARGE) * 20:
        with pytest.raises(ZeroDivisionError):
            [increment(x), np.asarray(increment(x)), 1 / 0]
    with pytest.raises(ZeroDivisionError):
        [jax.jit(lambda x: x + 1).lower(SMALL).compile(), 1 / 0]
    assert increment(SMALL).tolist() == [2] * 4


def exiting():
    """Arrays are destroyed, read and made while the interpreter is being taken apart. This prints a second ok."""

    class Late:
        def __init__(self):
            self.x = increment(LARGE)
            self.read, self.expected, self.write = memoryview, (LARGE + 1).tobytes(), os.write

        def __del__(self):
            self.write(1, b"ok\n" if self.read(self.x).tobytes() == self.expected else b"wrong\n")

    KEPT.extend([increment(SMALL), increment(LARGE), np.asarray(increment(LARGE)), Late()])
    np.kept = jax.kept = increment(LARGE)
    atexit.register(lambda: increment(SMALL).block_until_ready())


def interrupts():
    """Ctrl-C arrives as KeyboardInterrupt, inside the `try`, whatever the call was doing."""
    gc.disable()  # Python drops an interrupt that lands in JAX's hook on the collector, on any platform
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    x = increment(increment(SMALL))
    forever = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] > 0, lambda x: x * 1.0001 % 1 + 1, x))
    forever(-np.asarray(x))

    def repeat(call):
        """Apart from the `try`, since Python 3.13.0 lets an interrupt at the end of a loop escape one around it."""
        for _ in range(100_000):
            assert call()[0] == 4

    def interrupt(call, after):
        try:
            signal.setitimer(signal.ITIMER_REAL, after)
            repeat(call)
        except KeyboardInterrupt:
            return
        pytest.fail("the interrupt was lost")

    for n in range(200):
        interrupt(lambda: np.asarray(increment(x if n % 2 else SMALL * 3)), after=(n + 20) * 5e-6)  # noqa: B023
    interrupt(lambda: forever(x), after=0.05)

    def give_up(*_):
        raise TimeoutError("a handler's own")

    signal.signal(signal.SIGALRM, give_up)
    with pytest.raises(TimeoutError, match="a handler's own"):
        interrupt(lambda: forever(x), after=0.05)
    assert increment(x).tolist() == [4] * 4


def _together(work, arrays):
    """Several threads work on each array at once, and all of our Python gives up the GIL as it starts."""

    def sleep_in_ours(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("fusewright"):
            time.sleep(1e-4)

    barrier = threading.Barrier(THREADS)

    def each(_):
        sys.setprofile(sleep_in_ours)
        return [(barrier.wait(), work(x))[1] for x in arrays]

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(each, range(THREADS)))


def deadlock():
    """jaxlib holds an array's lock while it asks for the dimensions."""
    arrays = [increment(SMALL * n) for n in range(100)]
    increment(SMALL) + arrays[0]
    for results in _together(lambda x: increment(jax.device_get(x)) + x, arrays):
        assert [y.tolist() for y in results] == [[2 * n + 3] * 4 for n in range(100)]


def wrong_data():
    """Each thread that finds no host copy of an array starts its own. NumPy cannot view four-bit ones in place."""
    given = [np.full(20_000, n % 7 + 1, ml_dtypes.int4) for n in range(100)]
    for results in _together(lambda x: np.asarray(x).tobytes(), jax.device_put(given)):
        assert results == [x.tobytes() for x in given]


def leaving_work():
    """The process ends while calls are in the queue."""
    step, x = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: jax.numpy.sin(x), x)), LARGE
    for _ in range(8):
        time.sleep(0.001)
        x = step(x)
    atexit.register(lambda: [step(x) for _ in range(3)])


if __name__ == "__main__":
    faulthandler.dump_traceback_later(240, exit=True)
    assert jax.devices()[0].device_kind == "fusewright"
    globals()[sys.argv[1]]()
    print("ok")
