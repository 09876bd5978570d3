"""What pays in a CPU's schedule. Whatever decides the order of a sum leaves `threads` aside."""

from __future__ import annotations

import math
from collections.abc import Iterable

from fusewright.ir.targets import CACHE_LINE, CpuTarget
from fusewright.passes.cost.devices import ASSUMED_TRIPS
from fusewright.passes.cost.fusion import MANY_CORES

LARGE_WORK = 1 << 18  # from here on a kernel is worth waking other threads for
SPREAD_WORK = 2 * LARGE_WORK  # and a stage is worth a kernel of its own, for the sake of more tasks
CAREFUL_ELEMENTS = 1 << 10  # a smaller exponential is not worth the code that keeps subnormals from arithmetic

# Code takes time to compile, so each of these copies of a loop's body has a budget of instructions.
_UNROLLED_CODE = 96
_UNROLLED_REGISTERS = 32
GUARD_CODE = 1500  # for the pieces between a pad's or a concatenate's edges
GUARD_ROUNDS = 3  # each cuts along one more axis
FEW_WRAPS = 1  # of an index, each of which ends a piece
REPACKED_READS = 8  # of each element, from which a copy of an array in another order is considered


def is_hot(work: int, repeats: bool) -> bool:
    """Is a loop nest worth more code than the least?"""
    return work * (ASSUMED_TRIPS if repeats else 1) >= 1 << 16


def splits_guards(work: int, repeats: bool, has_loop: bool) -> bool:
    """A small grid is usually stepped many times, by a loop around its kernel or inside it."""
    return is_hot(work, repeats) if repeats or has_loop else work >= LARGE_WORK


def unswitches(choices: int, elements: int, is_outermost: bool) -> bool:
    """Is a choice for each run of so many elements worth a loop for each case? Tasks can share only the choices."""
    return elements >= 256 and (choices >= 16 or not is_outermost)


def fills_lanes(count: int, stride: int | None) -> bool:
    return count >= 16 and stride in (1, -1, 2)  # the parts of a complex number alternate


def has_room_for_cases(conditions: int, code: int) -> bool:
    return conditions <= 7 and code << conditions <= 8 * GUARD_CODE


def crowds_the_cache(target: CpuTarget, step_bytes: int, steps: int) -> bool:
    """Do lines that lie so far apart fall into too few of the first cache's sets to stay there?"""
    spacing = math.gcd(step_bytes, 4096)
    return spacing > CACHE_LINE and steps * spacing > target.level1_bytes


def repacked_element(target: CpuTarget, itemsize: int, shorter_row: int) -> float:
    """The instructions that copy one. They are few only if whole squares can be transposed in registers."""
    return 3 * itemsize / target.vector_bytes if shorter_row >= 32 else 2


def repacks(with_copies: float, without: float) -> bool:
    """By the lanes' count of instructions, which is rough."""
    return with_copies < 0.75 * without


def unrolled_steps(target: CpuTarget, code: int, lanes: int, folds: bool) -> int:
    """A vector of many registers is that many steps already, unless work `folds` once a step's number is known."""
    registers = 1 if folds else math.ceil(4 * lanes / target.vector_bytes) or 1
    return max(1, min(_UNROLLED_CODE // max(1, code), max(2, _UNROLLED_REGISTERS // registers)))


def waits_for_lines(elements: int, steps: Iterable[int]) -> bool:
    """Does fetching elements that lie so many bytes apart take as long as large work does?"""
    return elements >= 1 << 14 and any(step >= CACHE_LINE // 2 for step in steps)


def shares_in_a_loop(work: int, itemsize: int) -> bool:
    """Work on 8-byte elements takes twice as long, and a loop keeps the other threads awake."""
    return work * itemsize >= 4 * LARGE_WORK


def wanted_tasks(threads: int) -> int:
    """Enough that a thread which starts late, or is held up, keeps nobody waiting for long."""
    return 8 * threads


# Scatters.
TURNS = 4  # copies of a small target, or stretches of updates, so that an update need not wait for the one before
_PARTIAL_SHARE = 8
_PART_CYCLES = 1 << 15


def scatter_parts(points: int, elements: int, target_elements: int) -> int:
    """Into how many parts to cut a scatter whose points each update so many elements, if each has totals of its own.

    To fill those and add them up takes about a cycle an element, which should be a small share of the whole.
    """
    cycles = points * (6 + elements / 3)
    parts = min(MANY_CORES, int(cycles / max(_PARTIAL_SHARE * target_elements, _PART_CYCLES)))
    return 1 << max(parts, 1).bit_length() - 1


def takes_turns(points: int, target_elements: int) -> bool:
    """Would many of these updates of one element each fall where one just before them did?"""
    return points >= 1 << 16 and target_elements <= 256


def prepares_updates(points: int, repeats: bool) -> bool:
    """Is it worth the code to find their places and terms in vectors?"""
    return points * (ASSUMED_TRIPS if repeats else 1) >= 1 << 15


def padded(elements: int, itemsize: int) -> int:
    """So many that no two tasks write to one pair of cache lines."""
    step = 2 * CACHE_LINE // itemsize
    return math.ceil(elements / step) * step


def owned_rows(rows: int, row_bytes: int, threads: int) -> int | None:
    """If tasks should share a scatter by its rows: how many in a row each owns.

    Each looks at every update, so the rows that others take off it must be worth more than that.
    Threads contend for the lines where two runs meet.
    """
    if rows < 2 or row_bytes < CACHE_LINE // 2 or row_bytes * (threads - 1) < CACHE_LINE:
        return None
    return 1 << max(1, min(64 * CACHE_LINE // row_bytes, rows // wanted_tasks(threads))).bit_length() - 1


# Lanes. Costs count instructions.
LANE_CANDIDATES = 3  # the axes that are tried: the last, and the longest others
LOOP_STEP = 1
MOST_CHANNELS = 15
MOST_SCALAR_LANES = 16  # where each lane takes instructions of its own
LONG_CODE = 200  # a remainder then goes one element at a time, which is far less code than lanes that are loaded apart


def across_lanes(is_one_instruction: bool, fills_a_register: bool) -> int:
    """Combining a vector's lanes is a chain of shuffles and of combiners. A short one hides behind the next loads."""
    return (3 if fills_a_register else 12) if is_one_instruction else 40


def wait_for_total(row_cost: float) -> float:
    """By a loop after one whose lanes are combined. The next row's work fills that time only if a row is little."""
    return min(60, row_cost / 3)


def wait_for_stores(elements: int) -> int:
    """By a load that no one store can serve, until they have all reached the cache. A long row's first have by then."""
    return 60 if elements <= 32 else 0


def leaves_room(last: int, lanes: int) -> bool:
    """Does the last axis of a pixel leave much of a register empty?"""
    return last < lanes or (last < 8 and last % lanes > 0)


def takes_several_pixels(pixels: int, channels: int, lanes: int, code: int) -> bool:
    """A step then takes a register for each channel."""
    return pixels >= 2 * lanes and channels * code <= 2 * LONG_CODE


def widest_mask(target: CpuTarget) -> int:
    """LLVM takes a wider one apart into scalars wherever it is alive across a branch, or the top of a loop."""
    return max(32, target.vector_bytes)


def pixels_in_a_run(pixels: int, channels: int, lanes: int, code: int, mask_lanes: int | None) -> int | None:
    """A short row is one run. A pad's mask across wide pixels costs more than a scalar test of each."""
    if channels * code > 2 * LONG_CODE or (mask_lanes and channels > 4):
        return None
    if pixels < 2 * lanes and pixels * channels <= (mask_lanes or 64):
        return pixels
    most = mask_lanes or 256  # LLVM takes long over more
    return 1 << min(lanes, pixels, most // channels).bit_length() - 1


def finishes_rows_apart(rows: int, length: int, code: int) -> bool:
    """Is the work on each row's total too much for scalars, and the row too long to be transposed?"""
    return rows >= 64 and length >= 32 and code >= max(16, length / 64)


def copies_locals(target: CpuTarget, work: int, copies_bytes: int, is_serial: bool = False) -> bool:
    """Should each lane have its own? The rest is then mostly loaded lane by lane, which is much code.

    Work that `is_serial` can have no other lanes, and waits for itself longer than for the second cache.
    """
    room = target.level2_bytes if is_serial else target.level1_bytes
    return is_hot(work, repeats=False) and copies_bytes <= room // 2


_WINDOW_CODE = 80  # of a body whose steps a core still overlaps by itself
_LONG_LOOP = 1024  # elements


def vector_registers(target: CpuTarget, elements: int, code: int, chain: int, widest: int, accumulators: int) -> int:
    """For each value of a hot loop, so that independent chains hide each other's latency and still fit.

    If most of a long body is one `chain`, few values are alive at once, and a long loop repays the code for four. So
    it does if little of the code is in the `widest` type, by which registers are counted: the rest has half as many.
    """
    is_short = code <= (80 if target.vector_registers >= 32 else 16)
    is_long = code > _WINDOW_CODE and elements >= _LONG_LOOP
    registers = 4 if is_short or (is_long and (2 * chain >= code or 2 * widest <= code)) else 2
    while registers > 1 and registers * accumulators > target.vector_registers // 2:
        registers //= 2
    return registers


def vector_width(count: int, register_lanes: int, registers: int) -> int:
    """The lanes of one step of a loop: several registers, but fewer or more if that leaves no remainder."""
    width = register_lanes * registers
    if count <= width or 1.5 * width < count <= 2 * width:
        return count
    narrower = width // 2
    return narrower if count % width and narrower >= register_lanes and not count % narrower else width


def overlaps(count: int, width: int, register_lanes: int, code: int, has_scalar_work: bool) -> bool:
    """Is a last whole vector, which does some elements again, as quick as a remainder, which doubles the code?"""
    again = -count % width
    takes_no_longer = count % width > 1 and (8 * again <= count or not has_scalar_work)
    return code >= LIGHT_CODE and again < register_lanes and takes_no_longer


def overlaps_terms(count: int, register_lanes: int) -> bool:
    """Should a short reduction end on a whole vector that steps back, so that its lanes are combined only once?"""
    return count % register_lanes > 0 and register_lanes < count <= 8 * register_lanes


def reads_wide_strips(target: CpuTarget, code: int, whole_code: int, read_bytes: int) -> bool:
    """A matrix that the first cache cannot hold is best read as nearly in order as its sums' registers allow."""
    return code <= 6 and whole_code <= 80 and read_bytes > target.level1_bytes


def strip_width(target: CpuTarget, columns: int, register_lanes: int) -> int:
    registers = math.ceil(columns / register_lanes)
    strips = math.ceil(registers / (target.vector_registers // 2))
    return min(columns, math.ceil(registers / strips) * register_lanes)


def chains(target: CpuTarget, accumulator_bytes: int, code: int) -> int:
    """How many accumulators a light reduction takes turns on, so that eight vectors' sums are in flight."""
    return 1 if code > LIGHT_CODE else min(4, 8 // math.ceil(accumulator_bytes / target.vector_bytes)) or 1


# Streams. A prefetcher stops at the end of each page and follows only so many, so a few at once keep a core busy.
ROW_STREAMS = 4
LIGHT_CODE = 8  # a loop that takes more than this for each element waits for arithmetic, and not for memory


def rows_at_once(target: CpuTarget, sums: int) -> int:
    """Each has so many sums, which all take a register, as do either the rows' own factors or those they share."""
    fitting = (n for n in range(ROW_STREAMS, 2, -1) if n * sums + min(n, sums) < target.vector_registers)
    return next(fitting, 2)


def neighbours_at_once(target: CpuTarget, pixels: int, features: int, lanes: int, code: int) -> int:
    """Their sums take half of the registers. What they share costs about as much as two of them."""
    registers = math.ceil(vector_width(features, lanes, 2) / lanes)
    most = min(pixels, ROW_STREAMS, target.vector_registers // 2 // registers) if code <= 64 else 1
    return min(range(most, 0, -1), key=lambda count: math.ceil(pixels / count) * (count + 2))


def makes_streams(rows: int, length: int) -> bool:
    """Is it worth reducing a few at once, although the last may then be reduced twice?"""
    return rows >= 4 * ROW_STREAMS or (rows > 2 and length >= 4096)


def interleaves_rows(target: CpuTarget, rows: int, matrix_bytes: int, code: int, epilogue_code: int) -> bool:
    """Should a matrix that comes from memory have several distant rows reduced at once?"""
    return rows >= 64 and matrix_bytes > target.level2_bytes and code <= LIGHT_CODE and epilogue_code <= 64


# Long runs through memory. A store that goes past the caches need not first read the line that it fills.
LONG_RUNS_BYTES = 1 << 22
LONG_RUN_BYTES = 4096  # a line that is left part full is slow
BYPASSING_STREAMS = 4  # each needs a buffer in the core


def waits_for_memory(code: float) -> bool:
    """With more for each element, arithmetic hides the reading of a line."""
    return code <= 3 * LIGHT_CODE


def fetches_ahead(statements: int) -> bool:
    """Is a loop so long that the core looks too few steps ahead to keep memory busy, yet short enough to need that?"""
    return 8 <= statements <= 64


def empties_caches(touched_bytes: int) -> bool:
    """Is what a kernel wrote first gone from the last cache when it ends?"""
    return touched_bytes >= 40 << 20


def is_worth_reading_once(target: CpuTarget, matrix_bytes: int) -> bool:
    """For two kernels. A smaller one stays in the caches of a few cores."""
    return matrix_bytes > 4 * target.level2_bytes


def strips(columns: int, wanted: int) -> int:
    """Into how many equal strips to cut a sweep: the fewest that give so many, or else the most that fill vectors."""
    counts = [count for count in range(1, columns // 32 + 1) if columns % count == 0] or [1]
    return next((count for count in counts if count >= wanted), counts[-1])


# Transposes in registers.
_CACHED_TRANSPOSE_BYTES = 12 << 20  # the last cache holds such an array and its transpose
PAIRED_RUN = 256  # elements that are stored in a row, if a tile needs no room of its own
TRANSPOSED_LOADS = 4  # each has a tile of its own in the first cache


def tile_runs(array_bytes: int) -> tuple[int, int]:
    """The bytes that a tile takes from each distant place, and the least that it gives. Memory likes longer runs."""
    return (4 * CACHE_LINE, 4 * CACHE_LINE) if array_bytes > _CACHED_TRANSPOSE_BYTES else (2 * CACHE_LINE, 0)


def overlaps_tiles(columns: int, width: int) -> bool:
    """Should the last tile of a transpose step back and be whole? What it does again comes from the cache."""
    return 8 * (-columns % width) <= columns


def square_side(*extents: int) -> int:
    """That of the largest square that fits them all and the registers, or 0 if none would save anything."""
    side = 1 << min(16, *extents).bit_length() - 1
    return side if side >= 4 else 0


def is_short_row(pitch: int, length: int, itemsize: int) -> bool:
    """Rows of up to four elements are sorted out as they are loaded, and no two may share an element."""
    return pitch > 4 and length <= pitch and (itemsize >= 4 or length <= 16)


def is_far(step_bytes: int, steps: int, array_bytes: int) -> bool:
    """Would lanes be loaded one by one from beyond the first cache, or a line leave the second before its next use?"""
    return (step_bytes > 16 and array_bytes > 1 << 15) or (step_bytes > 4 and step_bytes * steps > 1 << 18)
