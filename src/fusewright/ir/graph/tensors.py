"""Array arithmetic that writes instructions, for the code that spells one op with others."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from fusewright.ir.graph.attributes import PadDim, SliceDim
from fusewright.ir.graph.dtypes import S32, S64, DType
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.shapes import Shape


class Maker(Protocol):
    """Where instructions go."""

    def make(self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any) -> Any:
        """An instruction, or a tuple of them for an op with several results."""

    def scalar_function(self, dtypes: Sequence[DType], write: Callable[..., Any]) -> Computation:
        """A combiner or comparator. `write` takes a new maker and the parameters."""


class Composer:
    """A maker that simplifies nothing. What it makes has the name, place and metadata of its `origin`."""

    def __init__(self, origin: Instruction) -> None:
        self.origin = origin
        self.instructions: list[Instruction] = []

    def add(self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any) -> Instruction:
        shape, attrs = infer(opcode, [operand.shape for operand in operands], attrs, shape)
        origin = self.origin
        self.instructions.append(
            Instruction(origin.name, opcode, shape, operands, attrs, origin.place, origin.metadata)
        )
        return self.instructions[-1]

    def make(self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any) -> Any:
        made = self.add(opcode, *operands, shape=shape, **attrs)
        return self.elements(made) if made.shape.is_tuple else made

    def elements(self, whole: Instruction) -> tuple[Instruction, ...]:
        return tuple(self.add("get-tuple-element", whole, index=n) for n in range(len(whole.shape.elements)))

    def function(self, shapes: Iterable[Shape], write: Callable[..., Any]) -> Computation:
        inner = Composer(self.origin)
        result = write(inner, *[inner.add("parameter", shape=shape, number=n) for n, shape in enumerate(shapes)])
        root = result if isinstance(result, Instruction) else inner.add("tuple", *result)
        return Computation(self.origin.name, inner.instructions, root)

    def scalar_function(self, dtypes: Sequence[DType], write: Callable[..., Any]) -> Computation:
        return self.function(map(Shape, dtypes), write)


def _operator(opcode: str, reflected: bool = False, **attrs: Any) -> Callable[[Tensor, Any], Tensor]:
    if reflected:
        return lambda x, other: x.like(other).op(opcode, x, **attrs)
    return lambda x, other: x.op(opcode, other, **attrs)


class Tensor:
    """An array's instruction. Elementwise ops take Python numbers, and broadcast scalars and axes of size 1."""

    __slots__ = ("dims", "dtype", "maker", "node", "rank")

    def __init__(self, maker: Maker, node: Instruction) -> None:
        self.maker = maker
        self.node = node
        self.dtype = node.shape.dtype
        self.dims = node.shape.dims
        self.rank = len(self.dims)

    __add__, __sub__, __mul__ = _operator("add"), _operator("subtract"), _operator("multiply")
    __rsub__, __truediv__, __mod__ = _operator("subtract", True), _operator("divide"), _operator("remainder")
    __rtruediv__ = _operator("divide", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift-left"), _operator("shift-right-logical")
    __lt__, __le__ = _operator("compare", direction="LT"), _operator("compare", direction="LE")
    __gt__, __ge__ = _operator("compare", direction="GT"), _operator("compare", direction="GE")
    equal = _operator("compare", direction="EQ")

    def __neg__(self) -> Tensor:
        return self.op("negate")

    def __abs__(self) -> Tensor:
        return self.op("abs")

    def like(self, value: Any) -> Tensor:
        """A tensor as it is, or a constant of this one's type."""
        return value if isinstance(value, Tensor) else constant(self.maker, self.dtype, value)

    def apply(self, opcode: str, *others: Tensor, shape: Shape | None = None, **attrs: Any) -> Tensor:
        """Any op that has one result, with this as its first operand."""
        nodes = [other.node for other in others]
        return Tensor(self.maker, self.maker.make(opcode, self.node, *nodes, shape=shape, **attrs))

    def op(self, opcode: str, *others: Any, **attrs: Any) -> Tensor:
        first, *rest = _broadcast_together([self, *map(self.like, others)])
        return first.apply(opcode, *rest, **attrs)

    def select(self, on_true: Any, on_false: Any) -> Tensor:
        typed = on_true if isinstance(on_true, Tensor) else on_false
        return self.op("select", typed.like(on_true), typed.like(on_false))

    def convert(self, dtype: DType) -> Tensor:
        return self if dtype is self.dtype else self.apply("convert", shape=Shape(dtype, self.dims))

    def bitcast(self, dtype: DType) -> Tensor:
        return self.apply("bitcast-convert", shape=Shape(dtype, self.dims))

    def conjugate(self) -> Tensor:
        return self.op("real").op("complex", -self.op("imag")) if self.dtype.is_complex else self

    def reshape(self, *dims: int) -> Tensor:
        """One size may be -1, for whatever is left."""
        rest = self.node.shape.size // max(1, math.prod(size for size in dims if size >= 0))
        return self.apply("reshape", shape=Shape(self.dtype, (rest if size < 0 else size for size in dims)))

    def transpose(self, *order: int) -> Tensor:
        return self.apply("transpose", dimensions=order)

    def move(self, axis: int, to: int) -> Tensor:
        order = [other for other in range(self.rank) if other != axis]
        return self.transpose(*order[:to], axis, *order[to:])

    def transposed_matrices(self) -> Tensor:
        return self.move(self.rank - 1, self.rank - 2)

    def spread(self, dims: Sequence[int], axes: Iterable[int] = ()) -> Tensor:
        """Broadcast, with this one's axes becoming the given ones."""
        return self.apply("broadcast", shape=Shape(self.dtype, dims), dimensions=tuple(axes))

    def slice(self, axis: int, start: int, limit: int, stride: int = 1) -> Tensor:
        bounds = (
            SliceDim(start, limit, stride) if n == axis else SliceDim(0, size) for n, size in enumerate(self.dims)
        )
        return self.apply("slice", slice=tuple(bounds))

    def pad(self, axis: int, low: int, high: int, fill: Any = 0) -> Tensor:
        """A negative amount cuts."""
        padding = tuple(PadDim(low, high) if n == axis else PadDim(0, 0) for n in range(self.rank))
        return self.apply("pad", self.like(fill), padding=padding)

    def reverse(self, axis: int) -> Tensor:
        return self.apply("reverse", dimensions=(axis,))

    def join(self, axis: int, *others: Tensor) -> Tensor:
        return self.apply("concatenate", *others, dimensions=(axis,))

    def at(self, axis: int, index: Tensor) -> Tensor:
        """What lies at one index of an axis, without that axis."""
        return self.window(axis, index, 1).reshape(*self.dims[:axis], *self.dims[axis + 1 :])

    def window(self, axis: int, start: Tensor, size: int) -> Tensor:
        sizes = (*self.dims[:axis], size, *self.dims[axis + 1 :])
        return self.apply("dynamic-slice", *self._corner(axis, start), dynamic_slice_sizes=sizes)

    def put(self, axis: int, index: Tensor, value: Tensor) -> Tensor:
        return self.overwrite(axis, index, value.reshape(*self.dims[:axis], 1, *self.dims[axis + 1 :]))

    def overwrite(self, axis: int, start: Tensor, piece: Tensor) -> Tensor:
        return self.apply("dynamic-update-slice", piece, *self._corner(axis, start))

    def _corner(self, axis: int, index: Tensor) -> list[Tensor]:
        return [index if n == axis else index.like(0) for n in range(self.rank)]

    def take(self, indices: Tensor) -> Tensor:
        """Along the first axis. Indices are clamped."""
        return self.apply(
            "gather",
            indices,
            offset_dims=tuple(range(indices.rank, indices.rank + self.rank - 1)),
            collapsed_slice_dims=(0,),
            start_index_map=(0,),
            index_vector_dim=indices.rank,
            slice_sizes=(1, *self.dims[1:]),
        )

    def combiner(self, opcode: str) -> Computation:
        return self.maker.scalar_function([self.dtype] * 2, lambda inner, a, b: inner.make(opcode, a, b))

    def reduce(self, opcode: str, initial: Any, *axes: int) -> Tensor:
        return self.apply("reduce", self.like(initial), dimensions=axes, to_apply=self.combiner(opcode))

    def dot(self, other: Tensor, own_axis: int, other_axis: int, batch: int = 0) -> Tensor:
        """The first `batch` axes of both are batch axes. It is part of another op, so no option may make it rough."""
        return self.apply(
            "dot",
            other,
            lhs_batch_dims=tuple(range(batch)),
            lhs_contracting_dims=(own_axis,),
            rhs_batch_dims=tuple(range(batch)),
            rhs_contracting_dims=(other_axis,),
            operand_precision=("highest", "highest"),
        )


def constant(maker: Maker, dtype: DType, value: Any) -> Tensor:
    array = np.asarray(value, dtype.numpy, order="C")
    return Tensor(maker, maker.make("constant", shape=Shape(dtype, array.shape), value=array))


def iota(maker: Maker, dtype: DType, dims: Sequence[int], axis: int = 0) -> Tensor:
    return Tensor(maker, maker.make("iota", shape=Shape(dtype, dims), iota_dimension=axis))


def changed_if(condition: Tensor, change: Callable[..., Tensor], x: Tensor, *more: Tensor) -> Tensor:
    """`change(x, *more)` if the scalar holds, and otherwise `x`, at no cost. The maker must be a `Composer`."""
    composer = x.maker
    assert isinstance(composer, Composer)
    given = composer.add("tuple", *(each.node for each in (x, *more)))
    branches = (
        composer.function([given.shape], lambda inner, whole: change(*tensors(inner, inner.elements(whole))).node),
        composer.function([x.node.shape], lambda inner, same: same),
    )
    return Tensor(composer, composer.add("conditional", condition.node, given, x.node, branch_computations=branches))


def tensors(maker: Maker, nodes: Iterable[Instruction]) -> list[Tensor]:
    return [Tensor(maker, node) for node in nodes]


def index_type(count: int) -> DType:
    return S32 if count < 2**31 else S64


def _broadcast_together(operands: Sequence[Tensor]) -> list[Tensor]:
    dims = np.broadcast_shapes(*(x.dims for x in operands))
    together = []
    for x in operands:
        if x.dims != dims:
            kept = [axis for axis, size in enumerate(x.dims, len(dims) - x.rank) if size == dims[axis]]
            x = (x if len(kept) == x.rank else x.reshape(*(dims[axis] for axis in kept))).spread(dims, kept)
        together.append(x)
    return together
