"""What pays for the steps of a program, and in tidying its kernels, on any target."""

from __future__ import annotations

from fusewright.passes.cost.cpu import LARGE_WORK
from fusewright.passes.cost.fusion import SMALL_WORK

SMALL_LOOP_WORK = SMALL_WORK  # in each step of a loop that becomes one kernel, which one thread or workgroup runs
SMALL_LOOP_CODE = 4000
STATE_BYTES = 256  # of an array that such a loop keeps in registers

SHARED_COPY_ELEMENTS = LARGE_WORK // 2  # a load and a store for each
SWAPPED_BYTES = 8192  # below this a copy is quicker than reaching the buffer through a pointer that changes

TINY_LOOP = 4  # iterations, too few to be lanes
TINY_LOOP_CODE = 600  # once they are written out
SPLIT_ROUNDS = 6  # each takes one level of division out of an index
