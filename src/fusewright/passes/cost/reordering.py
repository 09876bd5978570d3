"""Whether a CPU should keep arrays with their batch last. Sums may depend on that, so it leaves `threads` aside."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from fusewright.ir.kernel.contraction import Contraction
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost.contractions import is_slight, pays_to_tile
from fusewright.passes.cost.stencils import comes_from_memory

LEAST_USES = 1 << 16  # of elements in a call, for another order to be worth a look
FEWEST_ROWS = 16
_MOST_IN_A_BLOCK = 64
TRIES = 2  # of different batches, for each kernel
_CLEARLY_LESS = 0.88

_Changes = Collection[tuple[float, float]]  # the instructions of each step, before and after


def leaves_product(product: Contraction) -> bool:
    """To register tiles, which pack their own factors, and whose cost the lanes' count does not know."""
    return pays_to_tile(product, is_hot=True) and not is_slight(product)


def may_pay(awkward_uses: int, whole_work: int) -> bool:
    """Is it worth the time that it takes to find out?"""
    return awkward_uses >= max(LEAST_USES, whole_work // 64)


def repays_copies(buffer: Buffer, uses: int, copies: int) -> bool:
    """A large array is never doubled, since it may have been donated to save that very memory."""
    return not copies or (uses >= 4 * buffer.size * copies and buffer.byte_size <= 1 << 23)


def rows_together(rows: int, uses_in_step: int, uses: int) -> int:
    """A block of a few is one stream through memory. But a vector that is shifted along the batch would span two."""
    if 10 * uses_in_step < 9 * uses:
        return rows
    return next((size for size in range(FEWEST_ROWS, _MOST_IN_A_BLOCK + 1, 8) if not rows % size), rows)


def may_transpose(buffer: Buffer, rows: int, length: int) -> bool:
    """Unless it stays in cache, a matrix of many rows is a stream for each of their elements, and only few can be."""
    is_near = rows <= _MOST_IN_A_BLOCK or length <= 16 or rows * length * buffer.dtype.itemsize <= 1 << 18
    return is_near and not buffer.size % (rows * length)


def waiting(target: CpuTarget, touched_bytes: int) -> float:
    """For memory, in instructions, whatever the order."""
    return 0 if touched_bytes <= target.level2_bytes else touched_bytes / (2 if comes_from_memory(touched_bytes) else 8)


def transposing(target: CpuTarget, buffer: Buffer) -> float:
    """The instructions of such a copy."""
    return buffer.size / 2 + waiting(target, 2 * buffer.byte_size)


def least_work_to_count(works: Collection[int]) -> int:
    """The lightest kernels, which together do a tenth of the work, are most of the code and would decide nothing."""
    ordered, spare = sorted(works), sum(works) / 10
    return next((work for work, so_far in zip(ordered, itertools.accumulate(ordered)) if so_far > spare), 0)


def saving(changes: _Changes, longest_row: int) -> float:
    """Or 0 if it is not clear. The count is rough, so a loss counts twice. Of two axes, the inner one wins a tie."""
    before, after = sum(old for old, _ in changes), sum(new + max(0, new - old) for old, new in changes)
    return (before - after) * (1 - longest_row.bit_length() / 64) if after < _CLEARLY_LESS * before else 0


def gains_somewhere(changes: _Changes) -> bool:
    """Would it pay, if the steps that lose could stay as they are?"""
    return sum(map(min, changes)) < _CLEARLY_LESS * sum(old for old, _ in changes)
