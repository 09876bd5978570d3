"""Turns each instruction of a function into a closure over slots of its registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.backends.cuda.simulator import integers, operations, warps
from fusewright.backends.cuda.simulator.accesses import MemoryOperation, memory_operation
from fusewright.backends.cuda.simulator.execution import Code, Frame
from fusewright.backends.cuda.simulator.flow import BARRIER, Block, basic_blocks, crossing_registers
from fusewright.backends.cuda.simulator.memory import OFFSET_BITS
from fusewright.backends.cuda.simulator.operations import Operation, Value
from fusewright.backends.cuda.simulator.syntax import (
    TYPES,
    Body,
    Function,
    Instruction,
    Operand,
    Register,
    Variable,
    number,
)
from fusewright.backends.cuda.simulator.threads import DISCARD, THREADS, Registers, Step

_WORD, _ADDRESS = TYPES["u32"], TYPES["u64"]

Callees = Callable[[Instruction], Code]


def decode(function: Function, body: Body, callee_of: Callees) -> Code:
    blocks = basic_blocks(body)
    crossing = crossing_registers(blocks, DISCARD + 1)
    decoder = _Decoder(crossing, callee_of)
    for block in blocks:
        decoder.decode(block)
    specials = {crossing[register]: name for register, name in body.specials.items() if register in crossing}
    return Code(function, blocks, decoder.registers, specials, list(decoder.variables))


class _Decoder:
    """Works backwards through a block, so that a register used only there holds a slot only while it is live."""

    def __init__(self, crossing: dict[Register, int], callee_of: Callees) -> None:
        self.registers: Registers = [None, None, *(register.dtype.type(0) for register in crossing)]
        self.variables: dict[Variable, None] = {}
        self._crossing = crossing
        self._callee_of = callee_of
        self._constants: dict[tuple[Operand, np.dtype[Any]], int] = {}
        self._temporaries: dict[Register, int] = {}
        self._free: list[int] = []

    def decode(self, block: Block) -> None:
        if isinstance(block.chooser, Register):
            block.chooser_slot = self._slot(block.chooser)
        block.steps = [self._step(instruction) for instruction in reversed(block.instructions)][::-1]

    def _new_slot(self, value: Value = None) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _slot(self, register: Register) -> int:
        slot = self._crossing.get(register) or self._temporaries.get(register)
        if slot is None:
            slot = self._temporaries[register] = self._free.pop() if self._free else self._new_slot()
        return slot

    def _outputs(self, instruction: Instruction) -> list[int]:
        slots = []
        for operand in instruction.outputs:
            if not isinstance(operand, Register):
                if operand != "_":
                    raise instruction.error(f"{operand} is not a declared register")
                slots.append(DISCARD)
            elif operand in self._temporaries:
                slots.append(self._temporaries.pop(operand))
                self._free.append(slots[-1])
            else:
                slots.append(self._crossing.get(operand, DISCARD))
        return slots

    def _input(self, instruction: Instruction, operand: Operand, dtype: np.dtype[Any]) -> int:
        if isinstance(operand, Register):
            if operand.dtype.itemsize != dtype.itemsize:
                raise instruction.error("an operand's register does not have the width of the instruction's type")
            return self._slot(operand)
        if (operand, dtype) not in self._constants:
            self._constants[operand, dtype] = self._new_slot(self._constant(instruction, operand, dtype))
        return self._constants[operand, dtype]

    def _constant(self, instruction: Instruction, operand: Variable | str, dtype: np.dtype[Any]) -> Value:
        if isinstance(operand, Variable):
            if dtype.itemsize != _ADDRESS.itemsize:
                raise instruction.error("the simulator knows only 64-bit addresses")
            self.variables[operand] = None
            return np.uint64(operand.number << OFFSET_BITS)
        try:
            return number(operand, dtype)
        except (ValueError, OverflowError):
            raise instruction.error(f"the simulator does not know the operand {operand}") from None

    def _step(self, instruction: Instruction) -> Step:
        mnemonic, inputs, outputs = instruction.mnemonic, instruction.inputs, instruction.outputs
        if mnemonic in ("call", "call.uni"):
            return self._call(instruction)
        slots = self._outputs(instruction)
        if mnemonic in ("mov.b32", "mov.b64") and (pieces := max(len(inputs), len(outputs))) in (2, 4):
            return self._compute(instruction, integers.repacking(int(mnemonic[-2:]), pieces, len(inputs) > 1), slots)
        if operation := operations.find(mnemonic):
            if mnemonic.startswith("cvt.") and len(operation.operands) == 1:
                operation = _between_registers(instruction, operation)
            return self._compute(instruction, operation, slots)
        if access := memory_operation(instruction, wants_result=any(slot != DISCARD for slot in slots)):
            return self._access(instruction, access, slots)
        if warps.is_shuffle(instruction):
            return self._shuffle(instruction, slots)
        if found := warps.LOAD_MATRICES.fullmatch(mnemonic):
            return self._load_matrices(instruction, bool(found[1]), slots)
        if found := warps.MULTIPLY_MATRICES.fullmatch(mnemonic):
            return self._multiply_matrices(instruction, found[1], found[2], slots)
        if BARRIER.fullmatch(mnemonic) and len(inputs) == 1:
            return _barrier(instruction)
        if mnemonic == "trap":
            return _trap(instruction)
        raise instruction.error(f"the simulator does not know the instruction {mnemonic}")

    def _compute(self, instruction: Instruction, operation: Operation, outputs: list[int]) -> Step:
        _check_counts(instruction, len(operation.operands), operation.results)
        inputs = [(self._input(instruction, x, t), t) for x, t in zip(instruction.inputs, operation.operands)]
        if len(outputs) == 1:
            return _one_result(operation.compute, inputs, outputs[0])
        return _several_results(operation.compute, inputs, outputs)

    def _shuffle(self, instruction: Instruction, outputs: list[int]) -> Step:
        _check_counts(instruction, 4, 1)
        inputs = [self._input(instruction, x, _WORD) for x in instruction.inputs[:2]]

        def step(registers: Registers) -> None:
            value, distance = (registers[slot].view(_WORD) for slot in inputs)
            registers[outputs[0]] = warps.shuffle(instruction, registers[THREADS], value, distance)

        return step

    def _load_matrices(self, instruction: Instruction, transposes: bool, outputs: list[int]) -> Step:
        _check_counts(instruction, 1, 4)
        address = self._input(instruction, instruction.inputs[0], _ADDRESS)
        load = memory_operation(instruction._replace(mnemonic="ld.shared.v4.b32"), wants_result=True)
        assert load

        def step(registers: Registers) -> None:
            rows = load.perform(registers[THREADS], registers[address], ())
            for slot, word in zip(outputs, warps.deal_matrices(instruction, registers[THREADS], rows, transposes)):
                registers[slot] = word

        return step

    def _multiply_matrices(self, instruction: Instruction, total: str, factor: str, outputs: list[int]) -> Step:
        _check_counts(instruction, 10, 4)
        inputs = [self._input(instruction, x, _WORD) for x in instruction.inputs]

        def step(registers: Registers) -> None:
            words = [registers[slot] for slot in inputs]
            for slot, x in zip(outputs, warps.multiply_matrices(instruction, registers[THREADS], words, total, factor)):
                registers[slot] = x

        return step

    def _access(self, instruction: Instruction, access: MemoryOperation, outputs: list[int]) -> Step:
        _check_counts(instruction, 1 + access.operands, access.results)
        address_slot = self._input(instruction, instruction.inputs[0], _ADDRESS)
        dtype, perform = access.dtype, access.perform
        inputs = [self._input(instruction, x, _held_as(instruction, x, dtype)) for x in instruction.inputs[1:]]
        results = [(slot, _held_as(instruction, x, dtype)) for slot, x in zip(outputs, instruction.outputs)]

        def step(registers: Registers) -> None:
            operands = [_narrowed(registers[slot], dtype) for slot in inputs] if inputs else ()
            for (slot, held), value in zip(results, perform(registers[THREADS], registers[address_slot], operands)):
                registers[slot] = value if held is dtype else value.astype(held)

        return step

    def _call(self, instruction: Instruction) -> Step:
        callee = self._callee_of(instruction)
        _check_counts(instruction, 1 + len(callee.function.params), len(callee.function.results))
        arguments, results = (
            [operand for operand in operands if isinstance(operand, Variable)]
            for operands in (instruction.inputs, instruction.outputs)
        )
        if len(arguments) + len(results) + 1 != len(instruction.inputs) + len(instruction.outputs):
            raise instruction.error("the simulator passes only .param variables to a function")
        self.variables.update(dict.fromkeys(callee.variables))

        def copy(registers: Registers, sources: list[Variable], targets: list[Variable]) -> None:
            threads = registers[THREADS]
            for pair in zip(sources, targets):
                source, target = (threads.batch.region(variable.number) for variable in pair)
                size = min(source.size, target.size)
                target.rows[threads.numbers, :size] = source.rows[threads.numbers, :size]

        def step(registers: Registers) -> None:
            copy(registers, arguments, callee.function.params)
            Frame(callee, registers[THREADS]).run()
            copy(registers, callee.function.results, results)

        return step


def _check_counts(instruction: Instruction, inputs: int, outputs: int) -> None:
    if (len(instruction.inputs), len(instruction.outputs)) != (inputs, outputs):
        raise instruction.error(f"the simulator knows {instruction.mnemonic} with {inputs + outputs} operands only")


def _held_as(instruction: Instruction, operand: Operand, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Loads, stores and conversions may keep an integer in a register that is wider than its type."""
    if not isinstance(operand, Register) or operand.dtype.itemsize == dtype.itemsize:
        return dtype
    if operand.dtype.itemsize < dtype.itemsize or dtype.kind not in "iu":
        raise instruction.error("an operand's register does not have the width of the instruction's type")
    return np.dtype(f"u{operand.dtype.itemsize}")


def _narrowed(value: Value, dtype: np.dtype[Any]) -> Value:
    if value.dtype is dtype:
        return value
    return value.view(dtype) if value.itemsize == dtype.itemsize else value.view(f"u{value.itemsize}").astype(dtype)


def _between_registers(instruction: Instruction, conversion: Operation) -> Operation:
    _check_counts(instruction, 1, 1)
    target, source = (TYPES[name] for name in instruction.mnemonic.split(".")[-2:])
    read, written = (
        _held_as(instruction, instruction.inputs[0], source),
        _held_as(instruction, instruction.outputs[0], target),
    )
    if read is source and written is target:
        return conversion
    return Operation(lambda x: conversion.compute(x.astype(source)).astype(written), (read,))


def _one_result(compute: Callable[..., Value], inputs: list[tuple[int, np.dtype[Any]]], output: int) -> Step:
    """A register keeps the type that last wrote it, so an operand is viewed as its own type only if that differs."""
    if len(inputs) == 1:
        ((a, a_type),) = inputs

        def unary(registers: Registers) -> None:
            x = registers[a]
            registers[output] = compute(x if x.dtype is a_type else x.view(a_type))

        return unary
    if len(inputs) == 2:
        (a, a_type), (b, b_type) = inputs

        def binary(registers: Registers) -> None:
            x, y = registers[a], registers[b]
            registers[output] = compute(
                x if x.dtype is a_type else x.view(a_type), y if y.dtype is b_type else y.view(b_type)
            )

        return binary

    def wider(registers: Registers) -> None:
        registers[output] = compute(*[x if (x := registers[at]).dtype is t else x.view(t) for at, t in inputs])

    return wider


def _several_results(
    compute: Callable[..., Value], inputs: list[tuple[int, np.dtype[Any]]], outputs: list[int]
) -> Step:
    def step(registers: Registers) -> None:
        for slot, value in zip(outputs, compute(*[registers[at].view(dtype) for at, dtype in inputs])):
            registers[slot] = value

    return step


def _barrier(instruction: Instruction) -> Step:
    def step(registers: Registers) -> None:
        threads = registers[THREADS]
        if not threads.fill_blocks:
            kernel = threads.batch.launch.kernel
            raise instruction.error(f"divergent barrier in kernel {kernel}: only part of a block reaches it")
        for detector in threads.batch.detectors.values():
            detector.barrier(None if threads.are_all else np.unique(threads.block))

    return step


def _trap(instruction: Instruction) -> Step:
    def step(registers: Registers) -> None:
        raise instruction.error(f"trap in {registers[THREADS].describe()}")

    return step
