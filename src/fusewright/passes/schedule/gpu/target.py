"""Sizes of vectors and workgroups."""

from __future__ import annotations

from fusewright.ir.targets import GpuTarget

VECTOR_BYTES = 16
GROUP_THREADS = 256


def usual_threads(target: GpuTarget) -> int:
    """In a workgroup that has no reason to be larger."""
    return min(GROUP_THREADS, target.group_threads)


def power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def power_below(count: int) -> int:
    """The greatest power of two that is at most `count`, or 1."""
    return 1 << max(count, 1).bit_length() - 1
