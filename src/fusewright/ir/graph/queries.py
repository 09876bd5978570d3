"""Questions that several passes ask of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops import OPS

# Ops whose element at a position comes from their operands' there. Rewrites expand a bitcast-convert that does not.
POINTWISE = frozenset({"map", "bitcast-convert", *(opcode for opcode, op in OPS.items() if op.elementwise)})
# What rewrites leave of the ops between devices. Each is a step of the program, which only moves bytes.
EXCHANGES = frozenset({"all-gather", "all-to-all", "collective-permute", "collective-broadcast", "replica-id"})


def has_effects(instruction: Instruction) -> bool:
    """Must it run once, in its turn, whether or not its result is used?"""
    if instruction.opcode in ("while", "conditional"):
        return any(has_effects(inner) for called in instruction.called() for inner in called.instructions)
    if instruction.opcode == "custom-call":
        return bool(instruction.attrs.get("custom_call_has_side_effect"))
    return OPS[instruction.opcode].has_effects


def live(instructions: Sequence[Instruction], roots: Iterable[Instruction]) -> list[Instruction]:
    """Those that the roots need, with the parameters and whatever has effects, in their order."""
    needed = set(roots)
    kept = []
    for instruction in reversed(instructions):
        if instruction in needed or instruction.opcode == "parameter" or has_effects(instruction):
            kept.append(instruction)
            needed.update(instruction.operands)
    return kept[::-1]


def result_list(computation: Computation) -> tuple[Instruction, ...]:
    """The results of a computation whose root is an array or a flat `tuple`."""
    root = computation.root
    return root.operands if root.opcode == "tuple" else (root,)


def splat(instruction: Instruction) -> np.ndarray[Any, Any] | None:
    """The one value of a scalar constant or of its broadcast."""
    if instruction.opcode == "broadcast":
        instruction = instruction.operands[0]
    if instruction.opcode == "constant" and not instruction.shape.dims:
        value: np.ndarray[Any, Any] = instruction.attrs["value"]
        return value
    return None


def scan_axis(window_op: Instruction) -> tuple[int, bool] | None:
    """If a reduce-window is a running total: its axis, and whether it runs from the end."""
    window = window_op.attrs["window"]
    long = [axis for axis, dim in enumerate(window) if dim[:6] != (1, 1, 0, 0, 1, 1)]
    if len(long) != 1:
        return None
    length = window_op.operands[0].shape.dims[long[0]]
    size, stride, low, high, base_dilation, window_dilation = window[long[0]][:6]
    if size < length or (stride, base_dilation, window_dilation) != (1, 1, 1) or sorted((low, high)) != [0, size - 1]:
        return None
    # Padding counts as so many copies of the initial value, which matters unless that changes nothing.
    opcode = window_op.attrs["to_apply"].root.opcode
    if opcode in ("add", "multiply", "xor") and splat(window_op.operands[-1]) != int(opcode == "multiply"):
        return None
    return long[0], high > 0
