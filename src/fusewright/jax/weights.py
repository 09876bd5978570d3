"""The large arrays that a function captures. Its programs share one copy of each, in the layout that they read."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fusewright.runtime.binary import aligned_zeros

if TYPE_CHECKING:
    from fusewright.ir.graph.moves import Move

_SAMPLES = 64
_copies: weakref.WeakValueDictionary[Any, np.ndarray] = weakref.WeakValueDictionary()


def laid_out(value: np.ndarray | jax.Array, layout: Sequence[Move]) -> np.ndarray:
    """As in JAX, changing a NumPy array after it has been compiled in changes nothing."""
    array = np.asarray(value)
    if isinstance(value, jax.Array) and not layout:
        return array
    for move in layout:
        array = move(array)
    memory = aligned_zeros(array.nbytes)
    copy = memory.view(array.dtype).reshape(array.shape)
    copy[...] = array
    earlier = _copies.setdefault((copy.shape, copy.dtype, memory[:: memory.size // _SAMPLES + 1].tobytes()), copy)
    return earlier if earlier is copy or np.array_equal(earlier.reshape(-1).view(np.uint8), memory) else copy
