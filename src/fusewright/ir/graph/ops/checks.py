"""Checks that several shape rules share. Messages read on from the opcode."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.codecs import braces
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.shapes import Shape

Axes = tuple[int, ...]


def check_array(declared: Shape) -> None:
    if not declared.is_array:
        raise Error(f"gives an array, but is declared as {declared}")


def check_axes(name: str, axes: Sequence[int], shape: Shape) -> None:
    for axis in axes:
        if not 0 <= axis < shape.rank:
            raise Error(f"has axis {axis} in {name}={braces(axes)}, which is out of range for {shape}")
    if len(set(axes)) != len(axes):
        raise Error(f"repeats an axis of {shape} in {name}={braces(axes)}")


def check_one_axis(axes: Axes, shape: Shape) -> int:
    if len(axes) != 1:
        raise Error(f"needs one axis of {shape}, but has dimensions={braces(axes)}")
    check_axes("dimensions", axes, shape)
    return axes[0]


def check_per_axis(name: str, values: Sequence[object], shape: Shape) -> None:
    if len(values) != shape.rank:
        raise Error(f"needs one entry in {name} for each of the {shape.rank} axes of {shape}, but has {len(values)}")


def check_same_type(x: Shape, y: Shape) -> None:
    if x.dtype is not y.dtype:
        raise Error(f"needs operands of one element type, but got {x} and {y}")


def check_same_dims(shapes: Sequence[Shape]) -> None:
    for shape in shapes:
        if shape.dims != shapes[0].dims:
            raise Error(f"needs operands with the same dimensions, but got {shapes[0]} and {shape}")


def check_operand(role: str, shape: Shape, wanted: Shape) -> None:
    if not shape.matches(wanted):
        raise Error(f"needs {role} to be {wanted}, but got {shape}")


def check_call(computation: Computation, arguments: Sequence[Shape], result: Shape | None = None) -> None:
    parameters = computation.parameters
    if len(parameters) != len(arguments):
        raise Error(f"passes {len(arguments)} operands to '{computation.name}', which has {len(parameters)} parameters")
    for number, (parameter, argument) in enumerate(zip(parameters, arguments)):
        if not parameter.shape.matches(argument):
            raise Error(f"passes {argument} to parameter {number} of '{computation.name}', which is {parameter.shape}")
    if result is not None and not computation.root.shape.matches(result):
        raise Error(f"needs '{computation.name}' to return {result}, but it returns {computation.root.shape}")


def check_combiner(computation: Computation, inputs: Sequence[Shape]) -> None:
    elements = scalars(inputs)
    returns_tuple = len(elements) > 1 or computation.root.shape.is_tuple
    check_call(computation, elements * 2, Shape.tuple_of(elements) if returns_tuple else elements[0])


def scalars(shapes: Sequence[Shape]) -> list[Shape]:
    return [Shape(shape.dtype) for shape in shapes]


def one_or_tuple(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes)


def windowed_dims(dims: Sequence[int], window: Sequence[WindowDim]) -> list[int]:
    """How many places the window takes along each axis."""
    counts = []
    for size, dim in zip(dims, window):
        if min(dim.size, dim.stride, dim.base_dilation, dim.window_dilation) < 1:
            raise Error("needs each window size, stride and dilation to be at least 1")
        padded = max(0, (size - 1) * dim.base_dilation + 1) + dim.low + dim.high
        span = (dim.size - 1) * dim.window_dilation + 1
        counts.append(max(0, (padded - span) // dim.stride + 1))
    return counts
