"""Finds the multiplies that may round once with the add that uses them.

Where both operands of an add are products, rounding only one would make a * a - a * a differ from zero, so both are
rounded. A product is still one after it has been moved, chosen or given another sign, or has crossed into a loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.dtypes import F32, F64
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import CHOOSERS, UPDATES, VIEWS
from fusewright.ir.graph.queries import result_list

_CONTRACTIONS = ("dot", "convolution")
_PICK = {"select", "minimum", "maximum", "real", "imag", "complex", "reduce"}  # a sum may have one term
_KEEP_DIGITS = VIEWS | CHOOSERS | UPDATES | _PICK | {"negate", "abs"}


def contractible(entry: Computation) -> set[Instruction]:
    """Contractions, and the multiplies whose product nothing sees but one sum."""
    found: set[Instruction] = set()
    _visit(entry, [False] * len(entry.parameters), found)
    return found


def _visit(computation: Computation, given: Sequence[bool], found: set[Instruction]) -> list[bool]:
    """Which results may hold products, if those of the parameters, or of the one parameter's elements, may."""
    uses = Counter(operand for instruction in computation.instructions for operand in instruction.operands)
    products: set[Instruction] = set()
    elements: dict[Instruction, Sequence[bool]] = {}
    for op in computation.instructions:
        opcode, operands = op.opcode, op.operands
        if opcode == "parameter":
            elements[op] = given
        elif opcode == "tuple":
            elements[op] = [x in products for x in operands]
        elif opcode == "opt-barrier":
            elements[op] = elements[operands[0]]
        elif opcode == "while":
            _visit(op.attrs["condition"], elements[operands[0]], found)
            elements[op] = _visit(op.attrs["body"], elements[operands[0]], found)
        elif opcode == "conditional":
            cases = [_visit(case, elements[x], found) for case, x in zip(op.called(), operands[1:])]
            elements[op] = [any(each) for each in zip(*cases)]
        elif opcode == "get-tuple-element":
            if operands[0] in elements and elements[operands[0]][op.attrs["index"]]:
                products.add(op)
        elif opcode == "multiply" or (opcode in _KEEP_DIGITS and not products.isdisjoint(operands)):
            products.add(op)
        elif opcode in _CONTRACTIONS:
            products.add(op)
            found.add(op)
        if op.shape.dtype in (F32, F64) and _adds(op) and not products.issuperset(operands):
            found.update(x for x in operands if x.opcode == "multiply" and uses[x] == 1)
    return [result in products for result in result_list(computation)]


def _adds(op: Instruction) -> bool:
    return op.opcode in ("add", "subtract") or (op.opcode == "reduce" and plain_opcode(op.attrs["to_apply"]) == "add")
