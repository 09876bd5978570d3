"""The ops that only move an array's elements, done to an array that is known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import splat

MOVES = ("reshape", "transpose", "reverse", "slice", "pad")


class Move(NamedTuple):
    opcode: str
    dims: tuple[int, ...]
    attrs: Mapping[str, Any]
    filler: Any = None

    def __call__(self, array: np.ndarray) -> np.ndarray:
        match self.opcode:
            case "transpose":
                return array.transpose(self.attrs["dimensions"])
            case "reverse":
                return np.flip(array, self.attrs["dimensions"])
            case "slice":
                return array[tuple(slice(*dim) for dim in self.attrs["slice"])]
            case "pad":
                return np.pad(array, [dim[:2] for dim in self.attrs["padding"]], constant_values=self.filler)
        return array.reshape(self.dims)


def as_move(op: Instruction, growth: float) -> Move | None:
    """None if it is no such op, or makes the array more than `growth` times as large."""
    if op.opcode != "pad":
        return Move(op.opcode, op.shape.dims, op.attrs) if op.opcode in MOVES else None
    x, filler = op.operands[0], splat(op.operands[1])
    only_adds = all(min(low, high) >= 0 and not interior for low, high, interior in op.attrs["padding"])
    is_move = only_adds and filler is not None and op.shape.size <= growth * x.shape.size
    return Move(op.opcode, op.shape.dims, op.attrs, filler) if is_move else None
