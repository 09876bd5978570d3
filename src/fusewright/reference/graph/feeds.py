"""Infeed and outfeed."""

from __future__ import annotations

from fusewright.ir.graph.instructions import Instruction
from fusewright.reference.graph.rules import Machine, Value, rule
from fusewright.runtime.arguments import TOKEN_VALUE, leaves_of, nest
from fusewright.runtime.host_calls import describe


@rule("infeed")
def infeed(machine: Machine, instruction: Instruction, *token: Value) -> Value:
    return nest(instruction.shape, iter([*machine.feeds.receive(describe(instruction)).leaves, TOKEN_VALUE]))


@rule("outfeed")
def outfeed(machine: Machine, instruction: Instruction, *operands: Value) -> Value:
    machine.feeds.send(describe(instruction), leaves_of(operands))
    return nest(instruction.shape, iter([TOKEN_VALUE]))
