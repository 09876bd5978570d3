"""What is worth computing while compiling, and keeping in the program. Work counts cheap ops on one element."""

from __future__ import annotations

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import CHEAP, VIEWS
from fusewright.ir.graph.queries import depth_of

_LEAST_TABLE_BYTES = 256
_LEAST_SEARCH = 256  # elements
_LEAST_WORK = 1 << 17  # tens of microseconds at each call, for some milliseconds of compiling
_MOST_WORK = 1 << 32  # about a second
_MOST_ELEMENTS = 1 << 24  # of any value on the way
_DOUBT = 16  # for so many times its work counts what is in a branch or a loop, which may never run
_FREE_BYTES = 16 << 20
_WORK_OF_A_LOAD = 4
_FOR_EACH_ELEMENT = {"sort": 64, "topk": 16, "fft": 32}
_PRODUCTS_IN_AN_OP = 8


def work_of(op: Instruction) -> int:
    if op.opcode in VIEWS or op.opcode == "get-tuple-element":
        return 0
    if op.opcode in ("dot", "convolution"):
        return _elements(op) + op.shape.size * depth_of(op) // _PRODUCTS_IN_AN_OP
    return _elements(op) * (1 if op.opcode in CHEAP else _FOR_EACH_ELEMENT.get(op.opcode, _WORK_OF_A_LOAD))


def makes_table(op: Instruction) -> bool:
    """A constant, or a search among positions, such as the one by which `jnp.triu_indices` finds them."""
    if op.opcode == "constant":
        return op.shape.byte_size >= _LEAST_TABLE_BYTES
    return op.opcode in ("scatter", "sort") and _elements(op) >= _LEAST_SEARCH


def is_worth_keeping(op: Instruction, work: int, is_table: bool) -> bool:
    return work >= max(_LEAST_WORK, _WORK_OF_A_LOAD * op.shape.size) and is_table


class Allowance:
    """The time that one module's compilation may spend, and the memory that it may keep."""

    def __init__(self, constant_bytes: int) -> None:
        self._work, self._bytes = _MOST_WORK, max(_FREE_BYTES, 2 * constant_bytes)

    def computes(self, op: Instruction, surely_runs: bool) -> bool:
        work = work_of(op) * (1 if surely_runs else _DOUBT)
        if fits := work <= self._work and _elements(op) <= _MOST_ELEMENTS:
            self._work -= work
        return fits

    def keeps(self, op: Instruction) -> bool:
        if fits := op.shape.byte_size <= self._bytes:
            self._bytes -= op.shape.byte_size
        return fits


def _elements(op: Instruction) -> int:
    return max(leaf.size for x in (op, *op.operands) for leaf in x.shape.leaves())
