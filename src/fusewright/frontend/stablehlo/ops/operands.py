"""Checks and conversions that several rules share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fusewright.errors import Error
from fusewright.frontend.stablehlo.attributes import Attributes
from fusewright.frontend.stablehlo.types import fits, is_symbolic, spell
from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor

_LONGEST_SHAPE_OPERAND = 1024


def check_tensors(*operands: Tensor) -> None:
    for x in operands:
        if not x.node.shape.is_array:
            raise Error(f"takes tensors, but one operand is {spell(x.node.shape)}")


def check_one_each(count: int, **lists: Sequence[object]) -> None:
    for name, values in lists.items():
        if len(values) != count:
            raise Error(f"needs {count} entries in {name}, but has {len(values)}")


def constant_value(instruction: Instruction) -> np.ndarray | None:
    """The values, if the text gave them as a constant."""
    if instruction.opcode == "broadcast" and not instruction.operands[0].shape.dims:
        scalar = instruction.operands[0]
        return np.broadcast_to(scalar.attrs["value"], instruction.shape.dims) if scalar.opcode == "constant" else None
    return instruction.attrs["value"] if instruction.opcode == "constant" else None


def constant_integers(x: Tensor, role: str) -> tuple[int, ...]:
    """An operand that decides a shape, flattened."""
    value = constant_value(x.node)
    if value is None:
        raise Error(f"takes its {role} from values, but sizes must follow from constants and the arguments' sizes")
    if not x.dtype.is_integer or value.size > _LONGEST_SHAPE_OPERAND:
        raise Error(f"cannot take its {role} from {spell(x.node.shape)}")
    return tuple(map(int, value.ravel().tolist()))


def sized(declared: Shape, sizes: Tensor) -> Shape:
    """The type of a result that an operand gives the sizes of. Where the text has them all, that can only agree."""
    if not is_symbolic(declared) and constant_value(sizes.node) is None:
        return declared
    shape = Shape(declared.dtype, dims := constant_integers(sizes, "shape"))
    if not declared.is_array or min(dims, default=0) < 0 or not fits(shape, declared):
        raise Error(f"is given the shape {list(dims)}, but is declared as {spell(declared)}")
    return shape


def window(
    attributes: Attributes, sizes: Sequence[int], *names: str, padding: Sequence[Sequence[int]] | None = None
) -> tuple[WindowDim, ...]:
    """`names` are the attributes that the op has for base dilation, window dilation and reversal."""
    count = len(sizes)
    lists = {"window_strides": attributes.integers("window_strides", (1,) * count)}
    for name, usual in zip(names, (1, 1, False)):
        lists[name] = attributes.integers(name, (usual,) * count)
    padding = padding or attributes.rows("padding") or [(0, 0)] * count
    check_one_each(count, **lists, padding=padding)
    if any(len(pair) != 2 for pair in padding):
        raise attributes.wrong("padding", "a pair, low and high, for each axis")
    dims = [WindowDim(size, stride, *pair, *rest) for size, pair, stride, *rest in zip(sizes, padding, *lists.values())]
    return tuple(dim._replace(reversed=bool(dim.reversed)) for dim in dims)


def pairs(amounts: Sequence[int]) -> list[Sequence[int]]:
    """Padding that an operand gave, by axis."""
    return [amounts[at : at + 2] for at in range(0, len(amounts), 2)]
