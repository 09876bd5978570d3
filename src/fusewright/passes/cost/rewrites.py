"""When a graph is worth rewriting into other ops."""

from __future__ import annotations

import math

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.targets import GpuTarget, Target

SCAN_BLOCK = 32  # of a running total that is cut into blocks, each of which is a lane or a thread
RUN = 8  # neighbouring terms that a wide window first combines directly, so that its running totals fill vectors
_WIDEST_DIRECT = 20  # terms for each element, which take about as long as all the passes of a sliding window do


def scans_in_blocks(target: Target, length: int, rows: int) -> bool:
    """On a GPU, where a running total is one thread's, and it takes so many rows to fill the device."""
    return isinstance(target, GpuTarget) and length >= 512 and rows < 1 << 15


def slides(size: int, stride: int) -> bool:
    """Is a window along one axis quicker as running totals?"""
    return size > _WIDEST_DIRECT * stride


def separates(sizes: list[int], strides: list[int]) -> bool:
    """Is a window quicker one axis at a time? Each pass but the last stores what it finds."""
    overlaps = [size / stride for size, stride in zip(sizes, strides)]
    return math.prod(overlaps) > sum(overlaps) + 8 * (len(sizes) - 1)


def narrows_integers(target: Target, op: Instruction) -> bool:
    """A GPU has no more lanes for them, and may lack the types."""
    return not isinstance(target, GpuTarget) and op.shape.size >= 1 << 14


def top_k_block(length: int, k: int) -> int | None:
    """If a row is so long that most of its blocks hold none of its best: how long a block should be."""
    if length < 1 << 14 or length < 512 * k:
        return None
    return max(32, 1 << math.isqrt(length // k).bit_length())


def narrows(read: int, elements: int) -> bool:
    """Is so little of a value read that it is worth building again for that part?"""
    return elements >= 256 and 2 * read <= elements


def picks_first(read: int, elements: int, is_from_both: bool) -> bool:
    """Are the rows for a few elements of a product worth gathering? If both factors' are, neither is used again."""
    return elements >= 1024 and (32 if is_from_both else 2) * read <= elements


SHORTEST_DIAGONAL = 32  # that is worth gathering from its matrix


def selects(count: int, length: int) -> bool:
    """Is finding the first few, and then fetching them, quicker than sorting all?"""
    return 8 * count <= length < 2**31


def sorts_key_by_key(target: Target, length: int) -> bool:
    """A CPU sorts by one key with no comparisons. A GPU's network takes any comparator in its stride."""
    return not isinstance(target, GpuTarget) and length >= 16


def update_block(target: Target, length: int, byte_size: int) -> int | None:
    """How many of a scatter's updates to make at a time: enough for all threads, if that leaves several blocks."""
    block_bytes = 1 << 24 if isinstance(target, GpuTarget) else 1 << 21
    block = max(1, block_bytes * length // byte_size)
    return block if byte_size >= 4 * block_bytes and length >= 4 * block else None


def widens_scatter(updates: int, elements: int) -> bool:
    """To convert the whole array there and back must cost no more than the updates do."""
    return 4 * updates >= elements


WIDEST_CONCATENATE = 32  # operands, since code generators take more than linear time over a large kernel
UNROLLED_INSTRUCTIONS = 1000  # in all the trips of a loop


def unrolls(trips: int, elements: int) -> bool:
    """Written out, a few trips of elementwise work on large arrays make one pass over memory."""
    return 0 < trips <= 8 and elements >= 1 << 14


MOST_REBUILT = 4  # updates in a row, each of which is a choice in their reader


def is_worth_rebuilding(elements: int) -> bool:
    """A second pass over a smaller array stays in the caches."""
    return elements >= 1 << 16


def is_nearly_whole(updated: int, elements: int) -> bool:
    """Then the rest costs little to copy."""
    return 4 * updated >= 3 * elements


def convolves_by_phases(products: int, phases: int, taps: int) -> bool:
    """It takes more kernels, and a constant with an entry for each pair of a phase and a tap."""
    return products >= 1 << 20 and phases * taps <= 1 << 18


def triangle_block(size: int) -> int:
    """The largest that is not halved. Each block is a loop with code of its own, so there are eight at most."""
    return max(48, math.ceil(size / 8))


# Between ranks.
ROUND_BYTES = 1 << 16  # a round of messages takes as long as sending this many more does
JOINED_BYTES = 1 << 18  # above this, to copy an operand in beside others takes longer than a message of its own
BATCH_BYTES = 1 << 22  # of all that are joined, which the first of them waits for
