"""When kernels over the rows of a grid should run together, as a wavefront. That changes no bit of any result."""

from __future__ import annotations

from fusewright.ir.targets import CpuTarget

SWEEP_WORK = 1 << 17  # a kernel with less only tends the edges
WAVEFRONT_CODE = 2400
WAVEFRONT_BUFFERS = 64
MOST_PUT_OFF = 16  # small kernels, each of which is compared with all that follow
SMALLEST_GRID = 1 << 14
SHORTEST_ROW = 128  # elements, since each row pays for a few branches and a remainder
_MOST_SWEEPS = 8
_ROWS_FOR_EACH_OF_A_SEAM = 4  # a seam's rows come from memory again


def leaves_cache(target: CpuTarget, touched_bytes: int) -> bool:
    """Would one kernel after another have to fetch the arrays again, even with each thread keeping to its own part?"""
    return touched_bytes > 2 * target.level2_bytes * target.threads


def comes_from_memory(touched_bytes: int) -> bool:
    """The last cache is about as quick as a stencil's loads, so only beyond it are more steps worth their code."""
    return touched_bytes >= 1 << 24


def trips_together(trips: int, sweeps: int) -> list[int]:
    """How many trips of a loop with so many large sweeps might share a wavefront. Those that leave none over first."""
    counts = [count for count in (4, 3, 2) if count * sweeps <= _MOST_SWEEPS and 2 * count <= trips]
    return sorted(counts, key=lambda count: trips % count > 0)


def bands(target: CpuTarget, rows: int, seam: int) -> int | None:
    """Into how many to cut the rows, if every thread can have one. Where seams cost little, each has two."""
    most = rows // (_ROWS_FOR_EACH_OF_A_SEAM * (seam + 1))
    if most < target.threads:
        return None
    return 2 * target.threads if target.threads > 1 and most >= 16 * target.threads else target.threads
