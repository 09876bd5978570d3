"""Collectives, in which the one device exchanges values with itself."""

from __future__ import annotations

import numpy as np

from fusewright.hlo.graph import Instruction
from fusewright.interpreter.rules import Machine, Value, rule
from fusewright.runtime.arguments import nest


@rule("partition-id replica-id")
def device_id(machine: Machine, instruction: Instruction) -> Value:
    return np.zeros((), np.uint32)


@rule("all-reduce all-gather all-to-all reduce-scatter collective-broadcast")
def exchange(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    return nest(instruction.shape, iter(operands))


@rule("collective-permute")
def permute(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    """A device that is no pair's target gets zeros."""
    is_target = bool(instruction.attrs["source_target_pairs"])
    return nest(instruction.shape, (x if is_target else np.full(x.shape, 0, x.dtype) for x in operands))
