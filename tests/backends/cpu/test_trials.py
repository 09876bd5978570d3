"""Whether short kernels are shared, on a made-up clock."""

from ctypes import CFUNCTYPE

import pytest

from fusewright.backends.cpu.extensions import Extension
from fusewright.backends.cpu.trials import Trials, begin_launch, end_launch

MICROSECOND = 1000


class Machine:
    def __init__(self):
        self.native = Extension([begin_launch, end_launch], None).load()
        self.begin, self.end = (
            CFUNCTYPE(function.returns, *function.params)(self.native.address(function.name))
            for function in (begin_launch, end_launch)
        )
        self.trials, self.now = Trials(), 1

    def run(self, kernels, trips, threads=2):
        """Each kernel takes so many microseconds shared, and alone. Gives those of an average trip."""
        start = self.now
        for _ in range(trips):
            for key, times in kernels.items():
                is_alone = self.begin(self.trials, key, threads, self.now)
                self.now += times[is_alone] * MICROSECOND
                self.end(self.trials, self.now)
        return (self.now - start) / trips / MICROSECOND


@pytest.mark.parametrize(
    ("kernels", "threads"),
    [
        ({16: (30, 10)}, 2),
        ({16: (6, 10)}, 2),
        ({16: (5, 60)}, 16),
        ({16: (30, 10), 32: (8, 12)}, 2),
        ({16: (11, 10), 32: (20, 38)}, 2),
    ],
)
def test_a_loop_takes_about_as_long_as_the_quicker_way(kernels, threads):
    best = min(map(sum, zip(*kernels.values(), strict=True)))
    assert Machine().run(kernels, 30_000, threads) < 1.03 * best


def test_the_way_follows_the_cores_as_they_move():
    machine = Machine()
    for shared in (6, 30, 6, 30):
        machine.run({16: (shared, 10)}, 12_000)
        assert machine.run({16: (shared, 10)}, 30_000) < 1.03 * min(shared, 10)


def test_a_long_kernel_is_shared_even_among_short_ones_that_are_not():
    assert Machine().run({16: (30, 10), 32: (500, 1000)}, 5000) < 1.02 * (10 + 500)


def test_a_kernel_that_grows_long_runs_alone_once_at_most():
    machine = Machine()
    machine.run({16: (30, 10)}, 1000)
    assert machine.run({16: (500, 1000)}, 10) <= 550
