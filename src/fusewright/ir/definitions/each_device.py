"""A call that runs one function for each of several devices, which have nothing to do with each other meanwhile.

Its first operand is a matrix with a row for each device. Each other operand holds one or more values for a parameter,
one after another, and the matrix says which of them the device gets. Each result holds those of all devices, likewise.
The parts of a long loop's batch count as devices here.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fusewright.errors import Error
from fusewright.ir.graph.dtypes import S32
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, Maker, Tensor, constant, tensors
from fusewright.ir.program.calls import EACH_DEVICE


def call_for_each(
    maker: Maker, function: Computation, rows: np.ndarray, operands: Sequence[Instruction], has_effects: bool = False
) -> list[Tensor]:
    """The results, each with a new first axis. Only sizes matter to the call, so no reshape need be stored for it."""
    shapes = function.root.shape.elements
    made = maker.make(
        "custom-call",
        constant(maker, S32, rows).node,
        *map(_before_reshapes, operands),
        shape=Shape.tuple_of(Shape(x.dtype, (len(rows) * (x.dims or (1,))[0], *x.dims[1:])) for x in shapes),
        custom_call_target=EACH_DEVICE,
        called_computations=(function,),
        custom_call_has_side_effect=has_effects,
    )
    return [x.reshape(len(rows), *shape.dims) for x, shape in zip(tensors(maker, made), shapes)]


def _before_reshapes(x: Instruction) -> Instruction:
    while x.opcode == "reshape" or (x.opcode == "transpose" and _keeps_order(x)):
        x = x.operands[0]
    return x


def _keeps_order(transpose: Instruction) -> bool:
    axes = [axis for axis, size in zip(transpose.attrs["dimensions"], transpose.shape.dims) if size != 1]
    return axes == sorted(axes)


def function_of(call: Instruction) -> Computation:
    """Once it is known to suit the call."""
    functions, (rows, *operands) = call.attrs["called_computations"], call.operands or [call]
    if (
        len(functions) == 1
        and rows.shape.is_array
        and (rows.shape.dtype, rows.shape.dims[1:]) == (S32, (len(operands),))
    ):
        function: Computation = functions[0]
        given, taken = [x.shape for x in operands], [x.shape for x in function.parameters]
        made, returned = call.shape.elements, function.root.shape.elements
        if (
            (len(given), len(made)) == (len(taken), len(returned))
            and all(
                x.is_array and y.is_array and x.dtype is y.dtype for x, y in zip([*given, *made], [*taken, *returned])
            )
            and all(x.size >= y.size and not x.size % (y.size or 1) for x, y in zip(given, taken))
            and all(x.size == y.size * rows.shape.dims[0] for x, y in zip(made, returned))
        ):
            return function
    cause = "needs one function, a matrix of s32, and arrays that hold that function's parameters and results"
    raise Error(cause, call.place)


def one_after_another(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    """The definition. A target may run the devices side by side instead."""
    made = loop_for_each(composer, function_of(call), operands)
    return [x.reshape(*shape.dims) for x, shape in zip(made, call.shape.elements)]


def loop_for_each(composer: Composer, function: Computation, operands: Sequence[Tensor]) -> list[Tensor]:
    """The same results as `call_for_each`. The first operand is the matrix."""
    count = operands[0].dims[0]
    results = [constant(composer, x.dtype, 0).spread((count, *x.dims)) for x in function.root.shape.elements]
    state = composer.add("tuple", *(x.node for x in (constant(composer, S32, 0), *operands, *results)))

    def test(inner: Composer, state: Instruction) -> Instruction:
        return (Tensor(inner, inner.add("get-tuple-element", state, index=0)) < count).node

    def step(inner: Composer, state: Instruction) -> list[Instruction]:
        device, rows, *rest = tensors(inner, inner.elements(state))
        stacks, results = rest[: len(operands) - 1], rest[len(operands) - 1 :]
        own, arguments = rows.at(0, device), []
        for n, (stack, parameter) in enumerate(zip(stacks, function.parameters)):
            dims = parameter.shape.dims
            if not parameter.shape.size:
                arguments.append(stack.like(0).spread(dims))
            elif stack.node.shape.size == parameter.shape.size:
                arguments.append(stack.reshape(*dims))
            else:
                arguments.append(stack.reshape(-1, *dims).at(0, own.slice(0, n, n + 1).reshape()))
        made = tensors(inner, inner.make("call", *(x.node for x in arguments), to_apply=function))
        updated = (result.put(0, device, x) for result, x in zip(results, made))
        return [x.node for x in (device + 1, rows, *stacks, *updated)]

    condition, body = (composer.function([state.shape], write) for write in (test, step))
    return tensors(composer, composer.make("while", state, condition=condition, body=body))[1 + len(operands) :]


def alone(call: Instruction) -> Computation:
    """The call as a program of its own."""

    def write(inner: Composer, *parameters: Instruction) -> Instruction:
        return inner.add("custom-call", *parameters, shape=call.shape, **call.attrs)

    return Composer(call).function([x.shape for x in call.operands], write)
