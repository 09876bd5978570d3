"""The computation that a reduce, a window or a scatter combines elements with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.instructions import Computation
from fusewright.reference.graph.numbers import convert, flush, order_key, widen
from fusewright.reference.graph.rules import Machine

Arrays = Sequence[np.ndarray]

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_MAGNITUDE = np.iinfo(np.int64).max


class Combiner:
    """Combines values between `enter` and `leave`.

    One that is a single known op has a `ufunc`, and works in the widest type, so that a sum rounds once.
    """

    def __init__(self, machine: Machine, computation: Computation) -> None:
        self._machine = machine
        self._computation = computation
        self.ufunc = _UFUNCS.get(plain_opcode(computation) or "")
        self._dtype = computation.root.shape.dtype
        # NumPy's maximum does not put -0 below +0, so floats are compared by their keys.
        self._by_key = self._dtype.is_float and self.ufunc in (np.maximum, np.minimum)

    def enter(self, arrays: Arrays) -> list[np.ndarray]:
        if not self.ufunc:
            return list(arrays)
        x = widen(flush(arrays[0], self._machine.ftz))
        if self._by_key:
            return [order_key(np.where(np.isnan(x), np.copysign(x, 1 if self.ufunc is np.maximum else -1), x))]
        return [x]

    def __call__(self, left: Arrays, right: Arrays) -> list[np.ndarray]:
        if self.ufunc:
            return [np.asarray(self.ufunc(left[0], right[0]))]
        return self._machine.map(self._computation, [*left, *right])

    def leave(self, arrays: Arrays) -> list[np.ndarray]:
        if not self.ufunc:
            return list(arrays)
        (x,) = arrays
        if self._by_key:
            x = np.where(x < 0, x ^ _MAGNITUDE, x).view(np.float64)
        return [flush(convert(x, self._dtype), self._machine.ftz)]
