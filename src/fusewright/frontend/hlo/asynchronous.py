"""XLA's asynchronous spellings, as ordinary instructions: the work is done at `-start`, and `-done` picks it up."""

from __future__ import annotations

import numpy as np

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops import OPS, Attr, Op, find_op
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer

_NEVER_STARTED = ("parameter", "constant")
# Their handle holds a lone operand as it is, where any other's has a tuple of one.
_BARE_OPERAND = ("all-gather", "collective-permute")


def find_phase(opcode: str) -> tuple[Op, str]:
    """The op whose attributes follow an opcode, and "start", "update", "done", or nothing for an op of the table."""
    wrapped, _, phase = opcode.rpartition("-")
    if opcode in OPS or phase not in ("start", "update", "done") or wrapped in _NEVER_STARTED:
        return find_op(opcode), ""
    if wrapped == "async":
        calls = Attr(codecs.COMPUTATION, None, optional=phase != "start")
        return OPS["call"]._replace(attrs={"calls": calls}), phase
    if wrapped not in OPS:
        return find_op(opcode), ""
    return (OPS[wrapped] if phase == "start" else OPS[wrapped]._replace(attrs={})), phase


def spell_out(written: Instruction, phase: str, declared: Shape | None) -> list[Instruction]:
    """Instructions, of which the last has the value of one phase of the op that is `written`."""
    composer = Composer(written)
    opcode, operands, attrs = written.opcode, written.operands, dict(written.attrs)
    if phase == "start" and "calls" in attrs and opcode == "call":
        attrs = {"to_apply": attrs["calls"]}
    if phase != "start":
        if len(operands) != 1:
            raise Error(f"{opcode}-{phase} takes 1 operand, but has {len(operands)}")
        if phase == "update" or opcode == "all-reduce":
            composer.add("copy", *operands, shape=declared)
        else:
            composer.add("get-tuple-element", *operands, shape=declared, index=1)
    elif opcode == "all-reduce":
        composer.add(opcode, *operands, shape=declared, **attrs)
    else:
        if declared is None or len(declared.elements) < 2:
            raise Error(f"{opcode}-start needs a tuple before it, of its operands' shapes and then its result's")
        given = operands[0] if len(operands) == 1 and opcode in _BARE_OPERAND else composer.add("tuple", *operands)
        result = composer.add(opcode, *operands, shape=declared.elements[1], **attrs)
        context = [
            composer.add("constant", shape=shape, value=np.zeros((), shape.dtype.numpy))
            for shape in declared.elements[2:]
        ]
        composer.add("tuple", given, result, *context, shape=declared)
    return composer.instructions
