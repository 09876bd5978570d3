"""What the passes know of a machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.ir.graph.dtypes import DType

CACHE_LINE = 64  # bytes, on a CPU


@dataclass(frozen=True)
class CpuTarget:
    """`threads` decides only how work is shared out. Whatever decides the order of a sum leaves it aside."""

    vector_bytes: int
    vector_registers: int
    level1_bytes: int
    level2_bytes: int
    threads: int
    converts_f16: bool = False  # to and from f32, in one instruction
    # The narrow types, best first, of which one instruction multiplies a word by a word and sums in s32 or f32.
    word_products: tuple[tuple[DType, DType], ...] = ()
    hints_pay: bool = False  # on long runs through memory: stores that go past the caches, and prefetches
    orders_zeros: bool = False  # one instruction gives the maximum of two floats, with -0 below +0


@dataclass(frozen=True)
class GpuTarget:
    """Numbers of threads are powers of two."""

    subgroup_threads: int  # those that can shuffle values among themselves
    group_threads: int  # the most in one workgroup
    resident_threads: int  # about how many keep the whole device busy
    shared_bytes: int  # for one workgroup
    max_unroll: int | None = None  # the most elements for one thread at a time; None is one vector's worth
    shared_itemsize: int = 1  # the fewest bytes that an element takes in shared memory
    shared_atomic_itemsize: int = 8  # the most bytes of one that is updated atomically there
    torn_itemsizes: tuple[int, ...] = ()  # two stores to one such element at once may leave a mixture of both
    loop_trips: int | None = None  # how many a subgroup may take in one launch
    arena_bytes: int | None = None  # temporaries beyond this need another block of memory
    matrix_types: tuple[DType, ...] = ()  # of the factors that a subgroup multiplies as matrices; f32 stands for TF32


Target = CpuTarget | GpuTarget


def word_order(word_product: tuple[DType, DType], factors: Sequence[DType]) -> int:
    """1 if the instruction can take two such factors as they come, -1 if only the other way round, and 0 if not."""
    fitting = (step for step in (1, -1) if all(a is b or a.holds(b) for a, b in zip(word_product, factors[::step])))
    return next(fitting, 0)
