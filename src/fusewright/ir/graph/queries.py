"""Questions that several passes ask of a graph."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import EFFECTFUL

# One product of operands that have no more bits than TF32 has. Several, as in `_x3`, are there to gain bits.
_ROUGH_ALGORITHM = r"dot_((tf32|bf16|f16|any_f8)_){2}(f32|bf16|f16)(_fast_accum)?"


def has_effects(instruction: Instruction) -> bool:
    """Must it run once, in its turn, whether or not its result is used?"""
    if instruction.opcode in ("while", "conditional"):
        return any(any(map(has_effects, called.instructions)) for called in instruction.called())
    if instruction.opcode == "custom-call":
        return bool(instruction.attrs.get("custom_call_has_side_effect"))
    return instruction.opcode in EFFECTFUL


def live(instructions: Sequence[Instruction], roots: Iterable[Instruction]) -> list[Instruction]:
    """Those that the roots need, with the parameters and whatever has effects, in their order."""
    needed = set(roots)
    kept = []
    for instruction in reversed(instructions):
        if instruction in needed or instruction.opcode == "parameter" or has_effects(instruction):
            kept.append(instruction)
            needed.update(instruction.operands)
    return kept[::-1]


def count_uses(computation: Computation) -> Counter[Instruction]:
    return Counter([operand for instruction in computation.instructions for operand in instruction.operands])


def only_result(computation: Computation, result: Instruction) -> Computation:
    """The function of the same parameters that gives one of its values."""
    return Computation(computation.name, live(computation.instructions, [result]), result)


def result_list(computation: Computation) -> tuple[Instruction, ...]:
    """The results of a computation whose root is an array or a flat `tuple`."""
    root = computation.root
    return root.operands if root.opcode == "tuple" else (root,)


def depth_of(product: Instruction) -> int:
    """How many terms each sum of a dot or a convolution has."""
    if product.opcode == "dot":
        return math.prod(product.operands[0].shape.dims[axis] for axis in product.attrs["lhs_contracting_dims"])
    return product.operands[1].shape.size // int(product.shape.dims[product.attrs["dim_labels"].output_feature])


def splat(instruction: Instruction) -> np.ndarray[Any, Any] | None:
    """The one value of a scalar constant or of its broadcast."""
    if instruction.opcode == "broadcast":
        instruction = instruction.operands[0]
    if instruction.opcode == "constant" and not instruction.shape.dims:
        value: np.ndarray[Any, Any] = instruction.attrs["value"]
        return value
    return None


def is_content_with_tf32(product: Instruction) -> bool:
    """Of a dot or a convolution."""
    algorithm = product.attrs.get("algorithm")
    if algorithm not in (None, "unset"):
        return bool(re.fullmatch(_ROUGH_ALGORITHM, algorithm))
    return "highest" not in str(product.attrs["operand_precision"]).lower()
