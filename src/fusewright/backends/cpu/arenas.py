"""The memory that calls borrow for their temporaries. All programs share it, so an idle one holds none.

Between calls it keeps one large block and a few small ones, which spares a call the page faults of fresh memory. Each
place for a block changes hands by one atomic step, so threads, calls from callbacks and forks need no lock.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_char, c_int64

from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import (
    Value,
    atomic_swap,
    bound,
    cast,
    compare_and_swap,
    each,
    function,
    leave,
    ret,
    select,
    when,
)

SMALL_BYTES = 8 << 20
_SMALL_BLOCKS = 4


class Block(Structure):
    _fields_ = (("size", c_int64), ("memory", c_char * 0))


_PLACES = (POINTER(Block) * (_SMALL_BLOCKS + 1))()  # the large one is last
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_PLACES))  # calls may outlast this module
_spare = bound("spare.blocks", _PLACES)


@contextmanager
def _each_place_for(size: Value) -> Iterator[Value]:
    is_large = size > SMALL_BYTES
    with each(cast(is_large, c_int64) + _SMALL_BLOCKS, start=select(is_large, _SMALL_BLOCKS, 0)) as number:
        yield _spare() + number


@function(POINTER(Block), c_int64)
def borrow(size: Value) -> Value:
    """Null if there is no memory. A block that is too small makes way for its successor."""
    with _each_place_for(size) as place, when(block := atomic_swap(place, None, "acquire")):
        with when(block.size >= size):
            ret(block)
        libc.free(block)
        leave()
    block = cast(libc.malloc(size + ctypes.sizeof(Block)), POINTER(Block))
    with when(block):
        block.size = size
    return block


@function(None, POINTER(Block))
def give_back(block: Value) -> None:
    with _each_place_for(block.size) as place, when(compare_and_swap(place, None, block)):
        ret()
    libc.free(block)


@function(None)
def free_large_block() -> None:
    libc.free(atomic_swap(_spare() + _SMALL_BLOCKS, None, "acquire"))
