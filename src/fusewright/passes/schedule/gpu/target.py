"""What the schedule knows of a GPU."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class GpuTarget:
    """Numbers of threads are powers of two."""

    subgroup_threads: int  # those that can shuffle values among themselves
    group_threads: int  # the most in one workgroup
    resident_threads: int  # about how many keep the whole device busy
    shared_bytes: int  # for one workgroup
    max_unroll: int | None = None  # the most elements for one thread at a time; None is `VECTOR_BYTES`' worth
    shared_itemsize: int = 1  # the fewest bytes that an element takes in shared memory
    torn_itemsizes: tuple[int, ...] = ()  # two stores to one such element at once may leave a mixture of both
    loop_trips: int | None = None  # how many a subgroup may take in one launch

    @property
    def usual_threads(self) -> int:
        """In a workgroup that has no reason to be larger."""
        return min(GROUP_THREADS, self.group_threads)


VECTOR_BYTES = 16
GROUP_THREADS = 256


def power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def power_below(count: int) -> int:
    """The greatest power of two that is at most `count`, or 1."""
    return 1 << max(count, 1).bit_length() - 1
