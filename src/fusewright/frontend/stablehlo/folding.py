"""The arithmetic with which a program works out its sizes, done as it is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.ir.graph import limits
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape

_MOST_ELEMENTS = 2 * limits.MAX_RANK  # a low and a high padding for each axis

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": lambda x, y: (x - np.fmod(x, y)) // y,  # towards zero
    "remainder": np.fmod,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "negate": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "select": np.where,
    "convert": np.asarray,
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def sizes_in(instruction: Instruction) -> np.ndarray | None:
    """Its values, if it is a constant that may be sizes, or truths about them."""
    return instruction.attrs["value"] if instruction.opcode == "constant" and _may_be_sizes(instruction.shape) else None


def fold(op: Instruction) -> np.ndarray | None:
    """Its values, if they may be sizes and follow from shapes and such constants."""
    if not _may_be_sizes(op.shape) or not op.operands:
        return None
    if op.opcode in ("call", "get-tuple-element"):
        return _returned(op)
    if op.opcode == "get-dimension-size":
        value = op.operands[0].shape.dims[op.attrs["dimensions"][0]]
    elif any(sizes_in(operand) is None for operand in op.operands):
        return None
    else:
        with np.errstate(all="ignore"):
            value = _evaluate(op, *(operand.attrs["value"] for operand in op.operands))
    return None if value is None else np.asarray(value).astype(op.shape.dtype.numpy).reshape(op.shape.dims)


def _may_be_sizes(shape: Shape) -> bool:
    return shape.is_array and shape.dtype.numpy.kind in "iub" and shape.size <= _MOST_ELEMENTS


def _returned(op: Instruction) -> np.ndarray | None:
    if op.opcode == "call":
        return sizes_in(op.attrs["to_apply"].root)
    whole = op.operands[0].attrs["to_apply"].root if op.operands[0].opcode == "call" else op.operands[0]
    return sizes_in(whole.operands[op.attrs["index"]]) if whole.opcode == "tuple" else None


def _evaluate(op: Instruction, *values: np.ndarray) -> Any:
    x, attrs = values[0], op.attrs
    match op.opcode:
        case "reshape":
            return x
        case "broadcast" if sorted(attrs["dimensions"]) == list(attrs["dimensions"]):
            new = [axis for axis in range(op.shape.rank) if axis not in attrs["dimensions"]]
            return np.broadcast_to(np.expand_dims(x, new), op.shape.dims)
        case "concatenate":
            return np.concatenate(values, attrs["dimensions"][0])
        case "slice":
            return x[tuple(slice(*bounds) for bounds in attrs["slice"])]
        case "divide" | "remainder" if not values[1].all():
            return None
        case "compare" if attrs["type"] is None:
            return _ELEMENTWISE[attrs["direction"]](*values)
    is_defined = x.dtype.kind != "b" or op.opcode in ("and", "or", "xor", "not", "select", "convert")
    return _ELEMENTWISE[op.opcode](*values) if op.opcode in _ELEMENTWISE and is_defined else None
