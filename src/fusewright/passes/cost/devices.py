"""Whether the devices of one process should each have a thread, or take turns with all the threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

ASSUMED_TRIPS = 64  # of a loop among the steps
_SHARING_WORK = 1 << 14  # to hand tasks to other threads and wait for them takes a microsecond or two


class Launches(NamedTuple):
    """Of one kernel, on one device."""

    runs: int
    work: int  # of each
    tasks: int


def runs_side_by_side(kernels: Sequence[Launches], devices: int, threads: int, may_be_long: bool) -> bool:
    """A loop that `may_be_long` is worth a thread however little one trip does."""

    def time(threads: int) -> float:
        return sum(
            runs * (work / min(threads, tasks) + _SHARING_WORK * (min(threads, tasks) > 1))
            for runs, work, tasks in kernels
        )

    return -(-devices // threads) * time(1) + (0 if may_be_long else _SHARING_WORK) <= devices * time(threads)
