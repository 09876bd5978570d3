"""The targets that a `custom-call` may name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fusewright.errors import Error, suggestion
from fusewright.hlo.graph import Instruction
from fusewright.hlo.shapes import Shape


class CustomCall(NamedTuple):
    run: Callable[[Instruction, list[np.ndarray]], list[np.ndarray]]  # the operands' leaves to the result's
    is_identity: bool = False  # the result's leaves are the operands', so there is no need to run it


def _pass_through(instruction: Instruction, operands: list[np.ndarray]) -> list[np.ndarray]:
    return operands


def _python_callback(instruction: Instruction, operands: list[np.ndarray]) -> list[np.ndarray]:
    raise Error(
        f"custom-call '{instruction.name}' reached a JAX Python callback"
        f" ({instruction.attrs['custom_call_target']}), whose function is not part of the program's text",
        instruction.place,
    )


_TARGETS = {
    target: CustomCall(_pass_through, is_identity=True)
    for target in ("Sharding", "xla.sdy.FuncResultSharding", "LayoutConstraint")
} | {
    f"xla_{interface}python_{device}_callback": CustomCall(_python_callback)
    for interface in ("", "ffi_", "ffi_partitioned_")
    for device in ("cpu", "gpu")
}


def lookup(instruction: Instruction) -> CustomCall:
    target = instruction.attrs["custom_call_target"]
    record = _TARGETS.get(target)
    if record is None:
        cause = f"custom-call '{instruction.name}' has the unknown target {target!r}{suggestion(target, _TARGETS)}"
        raise Error(cause, instruction.place)
    if record.is_identity:
        operands = Shape.tuple_of(operand.shape for operand in instruction.operands)
        if not Shape.tuple_of(operands.leaves()).matches(Shape.tuple_of(instruction.shape.leaves())):
            cause = f"custom-call '{instruction.name}' to {target} returns its operands, {operands}"
            raise Error(f"{cause}, but is declared as {instruction.shape}", instruction.place)
    return record
