"""What pays in a GPU's schedule. Numbers of threads are powers of two."""

from __future__ import annotations

from fusewright.ir.kernel.ir import MATRIX_SIDE
from fusewright.ir.targets import GpuTarget

LARGE_WORK = 1 << 15  # less than this is done by one workgroup sooner than another kernel starts
GROUP_THREADS = 256  # enough to hide latency, and few enough that several workgroups share a core


def usual_threads(target: GpuTarget) -> int:
    """In a workgroup that has no reason to be larger."""
    return min(GROUP_THREADS, target.group_threads)


def trips_in_a_launch(work: int) -> int:
    """Of a user's loop. Each launch is long beside starting it, and short beside a display's watchdog."""
    return min(4096, 1 + (1 << 24) // (1 + work))


# One thread.
UNROLLED_CODE = 64
REGISTER_BYTES = 256  # a local beyond this does not stay in its registers
PRIVATE_BYTES = 2048  # the driver sets private memory aside for as many threads as the device could ever hold

# A team of threads, which share one point of a loop. Costs count instructions.
ROW_TEAM = GROUP_THREADS
COLUMN_TEAM = 16
COLUMNS = 32  # side by side in a workgroup, so that each step reads whole cache lines
FAR_APART = 8  # elements, from which neighbouring threads no longer share a transaction
STEPS_ALONG_A_ROW = 8  # for each thread, to make up for combining the team's totals
READ_IN_TURN = 32  # subgroups' totals that are read with no loop
BARRIER_COST = 16
SCATTERED_COST = 4  # times as long, if neighbouring threads read far apart

# A long reduction, cut into blocks so that there are enough workgroups.
STEPS_IN_A_BLOCK = 16  # for each thread, at least
FEWEST_BLOCKS = 4  # fewer do not pay for the kernel that combines them
FEW_POINTS = 128  # a workgroup for each would leave much of a device idle

# Tiles in shared memory.
TRANSPOSE_TILE = 32  # one cache line of f32 each way
TRANSPOSED_LOADS = 4  # each has a tile of its own
SORT_TILE_BYTES = 16 << 10  # what every device has, with room for a second workgroup on most
SMALLEST_SORT_TILE = GROUP_THREADS

# A contraction's tiles.
TILE_SIDE = MATRIX_SIDE  # with no tensor cores, a workgroup is such a square of threads
SLAB = 16  # terms that are fetched between two barriers
SUM_BYTES = 32  # of a thread's sums, along one side
SHALLOWEST_BLOCK = 128  # terms, beside which storing a tile of partial sums takes little
UNROLLED_EPILOGUE = 256
SLAB_WORDS = 16  # of each point's terms, where tensor cores multiply
TILE_SUBGROUPS = 8  # at most, which share out a tile's squares


def columns_for_a_thread(target: GpuTarget, terms: int) -> int:
    """At most, of a reduction of so many terms in all, if there is still to be work for every thread."""
    return min(8, terms // (STEPS_IN_A_BLOCK * target.resident_threads))


def has_leftovers(target: GpuTarget, elements: int) -> bool:
    """May threads take vectors that do not divide the elements? What is left over needs code of its own."""
    return target.max_unroll is None and elements >= 4 * target.resident_threads


def transpose_tile(target: GpuTarget, shorter_side: int, elements: int, tiled_bytes: int) -> int:
    """A thread of the larger has four times the loads under way. `tiled_bytes` are those of one point."""
    is_large = shorter_side >= 2 * TRANSPOSE_TILE and elements >= 16 * target.resident_threads
    fits = tiled_bytes * (2 * TRANSPOSE_TILE + 1) ** 2 <= target.shared_bytes // 2
    return 2 * TRANSPOSE_TILE if is_large and fits else TRANSPOSE_TILE


def tiles_pay(rows: int, columns: int, depth: int, products: int) -> bool:
    """A thinner tile would mostly hold padding."""
    return min(rows, columns, depth) >= TILE_SIDE // 2 and products >= 1 << 18


def wanted_tiles(target: GpuTarget) -> int:
    """Tiles use many registers, so few of them fill a device."""
    return target.resident_threads // 1024


def scatter_copies(updates: int, elements: int) -> int:
    """Of the target of a long sum. To clear them and add them up takes little beside the atomic updates."""
    return max(1, min(updates // 4, 1 << 19) // elements)
