"""Tuples, tokens, loops, branches and custom calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.program.calls import Call
from fusewright.reference.graph.movement import from_memory
from fusewright.reference.graph.rules import Machine, Value, rule
from fusewright.runtime.arguments import TOKEN_VALUE, leaves_of, nest
from fusewright.runtime.host_calls import apply
from fusewright.runtime.peers import HostFunction


@rule("tuple")
def make_tuple(machine: Machine, instruction: Instruction, *elements: Value) -> Value:
    return elements


@rule("get-tuple-element")
def get_tuple_element(machine: Machine, instruction: Instruction, elements: Value) -> Value:
    return elements[instruction.attrs["index"]]


@rule("copy opt-barrier add-dependency domain")
def identity(machine: Machine, instruction: Instruction, x: Value, *predecessors: Value) -> Value:
    return x


@rule("copy-start")
def copy_start(machine: Machine, instruction: Instruction, x: Value) -> Value:
    return x, x, np.zeros((), np.uint32)


@rule("copy-done")
def copy_done(machine: Machine, instruction: Instruction, started: Value) -> Value:
    return started[0]


@rule("after-all")
def after_all(machine: Machine, instruction: Instruction, *predecessors: Value) -> Value:
    return TOKEN_VALUE


@rule("get-dimension-size")
def dimension_size(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    return np.array(x.shape[instruction.attrs["dimensions"][0]], np.int32)


@rule("while")
def loop(machine: Machine, instruction: Instruction, state: Value) -> Value:
    while machine.call(instruction.attrs["condition"], [state]):
        state = machine.call(instruction.attrs["body"], [state])
    return state


@rule("conditional")
def conditional(machine: Machine, instruction: Instruction, selector: np.ndarray, *arguments: Value) -> Value:
    index = int(not selector) if selector.dtype == np.bool_ else int(selector)
    if not 0 <= index < len(arguments):
        index = len(arguments) - 1
    return machine.call(instruction.attrs["branch_computations"][index], [arguments[index]])


@rule("map")
def map_elements(machine: Machine, instruction: Instruction, *arrays: np.ndarray) -> Value:
    return machine.map(instruction.attrs["to_apply"], arrays)[0]


@rule("scan")
def scan(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    attrs = instruction.attrs
    (axis,) = attrs["dimensions"]
    count = len(operands) - attrs["num_carries"]
    inputs, carries = operands[:count], list(operands[count:])
    shapes = list(instruction.shape.leaves())
    outputs = [np.empty(shape.dims, shape.dtype.numpy) for shape in shapes[: len(shapes) - len(carries)]]
    for position in range(inputs[0].shape[axis])[:: -1 if attrs["is_reverse"] else 1]:
        index: Any = (*[slice(None)] * axis, position, ...)
        results = leaves_of([machine.call(attrs["to_apply"], [x[index] for x in inputs] + carries)])
        for output, result in zip(outputs, results):
            output[index] = result
        carries = results[len(outputs) :]
    return nest(instruction.shape, iter(outputs + carries))


@rule("custom-call")
def custom_call(
    machine: Machine, instruction: Instruction, *operands: Value, call: Call, function: HostFunction
) -> Value:
    given = leaves_of(operands)
    if not call.is_typed:
        return nest(instruction.shape, iter(apply(call, function, given)))
    layouts = Shape.tuple_of(instruction.attrs["operand_layout_constraints"] or call.operands).leaves()
    laid_out = [
        x.transpose(shape.layout[::-1]).reshape(x.shape) if shape.is_array else x for x, shape in zip(given, layouts)
    ]
    made = zip(apply(call, function, laid_out), instruction.shape.leaves())
    return nest(instruction.shape, (from_memory(x, shape) if shape.is_array else x for x, shape in made))
