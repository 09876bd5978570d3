"""Copies a module with each defined op replaced by its definition."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from fusewright.errors import Error
from fusewright.ir.definitions import random, running, targets
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, tensors
from fusewright.ir.graph.verifier import in_instruction

Kept = Callable[[Instruction], bool]

_OPCODES = random.OPCODES | {"custom-call", "scan"}  # that may have a definition


def define(module: Module, seed: int | None = None, kept: Kept = lambda call: False) -> Module:
    """A module with nothing to define is returned as it is.

    With no `seed`, each run takes a new one. The `kept` custom calls are left for the back end.
    """
    new: dict[Computation, Computation] = {}
    keyed: set[Computation] = set()  # the new computations that take a random key as their last parameter
    for old in module.computations():
        has_any = old.opcodes & _OPCODES and any(_is_defined(each, kept) for each in old.instructions)
        if has_any or not new.keys().isdisjoint(old.callees):
            new[old] = _copy(old, new, keyed, old is module.entry, seed, kept)
    return Module(module.name, new[module.entry], module.devices) if new else module


def with_fixed_draws(module: Module) -> Module:
    """A module whose every run, on every target, draws the same random numbers, so that two can be compared."""
    draws = any(part.opcodes.intersection(random.OPCODES) for part in module.computations())
    return define(module, seed=0) if draws else module


def _is_defined(instruction: Instruction, kept: Kept) -> bool:
    if instruction.opcode == "custom-call":
        return instruction.attrs["custom_call_target"] in targets.DEFINITIONS and not kept(instruction)
    return instruction.opcode in random.OPCODES or running.is_running_sum(instruction)


def _copy(
    old: Computation,
    new: Mapping[Computation, Computation],
    keyed: set[Computation],
    is_entry: bool,
    seed: int | None,
    kept: Kept,
) -> Computation:
    composer = Composer(old.root)
    values: dict[Instruction, Instruction] = {}
    key = None
    for position, original in enumerate(old.instructions):
        operands = tuple(values[operand] for operand in original.operands)
        attrs = {name: _renamed(value, new) for name, value in original.attrs.items()}
        op = Instruction(
            original.name, original.opcode, original.shape, operands, attrs, original.place, original.metadata
        )
        composer.origin = op
        try:
            if op.opcode in random.OPCODES or not keyed.isdisjoint(op.called()):
                key = key or random.first_key(composer, None if is_entry else len(old.parameters), seed)
                op = random.with_key(composer, op, random.derive(key, position), keyed)
            elif running.is_running_sum(op):
                op = running.running_sum(composer, op)
            elif _is_defined(op, kept):
                op = _custom_call(composer, op)
            else:
                composer.instructions.append(op)
        except Error as error:
            raise in_instruction(error.cause, op.name, op.place) from None
        values[original] = op
    computation = Computation(old.name, composer.instructions, values[old.root])
    if key:
        keyed.add(computation)
    return computation


def _renamed(value: Any, new: Mapping[Computation, Computation]) -> Any:
    if type(value) is tuple and value and isinstance(value[0], Computation):
        return tuple(new.get(each, each) for each in value)
    return new.get(value, value) if isinstance(value, Computation) else value


def _custom_call(composer: Composer, call: Instruction) -> Instruction:
    target = call.attrs["custom_call_target"]
    try:
        if not all(shape.is_array for shape in (*(x.shape for x in call.operands), *call.shape.leaves())):
            raise Error("takes and gives only arrays")
        nodes = [x.node for x in targets.DEFINITIONS[target](composer, call, tensors(composer, call.operands))]
        shape = nodes[0].shape if len(nodes) == 1 and call.shape.is_array else Shape.tuple_of(x.shape for x in nodes)
        if not shape.matches(call.shape):
            raise Error(f"gives {shape.logical()}, but is declared as {call.shape.logical()}")
    except Error as error:
        raise Error(f"custom-call to {target} {error.cause}") from None
    return composer.add("tuple" if shape.is_tuple else "copy", *nodes, shape=call.shape)  # a bitcast reads its layout
