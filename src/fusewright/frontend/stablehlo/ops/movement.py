"""The ops that make tensors or move their elements."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.frontend.stablehlo.ops.operands import (
    check_one_each,
    check_tensors,
    constant_integers,
    constant_value,
    sized,
)
from fusewright.frontend.stablehlo.scope import Made, Scope, rule
from fusewright.frontend.stablehlo.tree import Operation
from fusewright.frontend.stablehlo.types import fits, spell
from fusewright.ir.graph import tensors
from fusewright.ir.graph.attributes import PadDim, SliceDim
from fusewright.ir.graph.dtypes import BY_NUMPY, PRED, unsigned
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor


@rule("constant chlo.constant sdy.constant arith.constant", 0)
def constant(scope: Scope, op: Operation) -> Made:
    value = op.attributes.array("value")
    dtype = BY_NUMPY[value.dtype]
    if value.size <= 1 or any(value.strides):
        return scope.emit("constant", op, value=value)
    scalar = scope.add("constant", shape=Shape(dtype), value=value[(0,) * value.ndim + (...,)])
    return scope.add("broadcast", scalar, shape=Shape(dtype, value.shape))


def _result_dims(op: Operation, sizes: Sequence[Tensor]) -> tuple[int, ...]:
    """The `dynamic_` form of an op has them as an operand."""
    return (sized(op.results[0].shape, *sizes) if sizes else op.results[0].shape).dims


@rule("iota", 0)
@rule("dynamic_iota", 1)
def iota(scope: Scope, op: Operation, *sizes: Tensor) -> Made:
    return scope.emit("iota", op, dims=_result_dims(op, sizes), iota_dimension=op.attributes.integer("iota_dimension"))


@rule("reshape", 1)
@rule("dynamic_reshape", 2)
def reshape(scope: Scope, op: Operation, x: Tensor, *sizes: Tensor) -> Made:
    return scope.emit("reshape", op, x, dims=_result_dims(op, sizes))


def broadcast(x: Tensor, dims: Sequence[int], axes: Sequence[int]) -> Tensor:
    """Unlike HLO's, it may stretch an axis of size 1."""
    check_tensors(x)
    check_one_each(x.rank, broadcast_dimensions=axes)
    if len(set(axes)) != len(axes) or not all(0 <= axis < len(dims) for axis in axes):
        raise Error(f"cannot send the axes of {spell(x.node.shape)} to {list(axes)} in a result of rank {len(dims)}")
    kept = [at for at, axis in enumerate(axes) if x.dims[at] != 1 or dims[axis] == 1]
    if len(kept) < x.rank:
        x = x.reshape(*(x.dims[at] for at in kept))
    return x.spread(dims, (axes[at] for at in kept))


@rule("broadcast_in_dim", 1)
@rule("dynamic_broadcast_in_dim", 2)
def broadcast_in_dim(scope: Scope, op: Operation, x: Tensor, *sizes: Tensor) -> Made:
    op.attributes.ignore("known_expanding_dimensions", "known_nonexpanding_dimensions")
    return broadcast(x, _result_dims(op, sizes), op.attributes.integers("broadcast_dimensions"))


@rule("broadcast", 1)
def broadcast_leading(scope: Scope, op: Operation, x: Tensor) -> Made:
    sizes = op.attributes.integers("broadcast_sizes")
    if min(sizes, default=0) < 0 or not fits(Shape(op.results[0].shape.dtype, sizes + x.dims), op.results[0].shape):
        raise Error(f"puts {list(sizes)} before {spell(x.node.shape)}, but is declared as {spell(op.results[0].shape)}")
    return scope.emit("broadcast", op, x, dims=sizes + x.dims, dimensions=tuple(range(len(sizes), len(sizes) + x.rank)))


@rule("bitcast_convert", 1)
def bitcast_convert(scope: Scope, op: Operation, x: Tensor) -> Made:
    """A truth value is one bit to StableHLO. HLO does not cast those, so they are packed by hand, lowest first."""
    target = op.results[0].shape.dtype
    other = target if x.dtype is PRED else x.dtype
    if PRED not in (x.dtype, target) or not (other.is_integer or other.is_float):
        declared = op.results[0].shape.dims  # a last axis may come or go
        return scope.emit("bitcast-convert", op, x, dims=(*x.dims, *declared[x.rank :])[: len(declared)])
    word = unsigned(other.bits)
    positions = tensors.iota(scope, word, (word.bits,))
    if target is PRED:
        return (x.bitcast(word).spread((*x.dims, word.bits), range(x.rank)) >> positions & 1).equal(1)
    if x.dims[-1:] != (word.bits,):
        raise Error(f"needs the last axis of {spell(x.node.shape)} to have size {word.bits}")
    return (x.convert(word) << positions).reduce("or", 0, x.rank - 1).bitcast(target)


@rule("dynamic_update_slice tuple")
def without_attributes(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    return scope.emit(op.opcode, op, *operands)


@rule("get_tuple_element", 1)
def get_tuple_element(scope: Scope, op: Operation, x: Tensor) -> Made:
    return scope.emit("get-tuple-element", op, x, index=op.attributes.integer("index"))


@rule("transpose", 1)
def transpose(scope: Scope, op: Operation, x: Tensor) -> Made:
    return scope.emit("transpose", op, x, dimensions=op.attributes.integers("permutation"))


@rule("reverse", 1)
def reverse(scope: Scope, op: Operation, x: Tensor) -> Made:
    return scope.emit("reverse", op, x, dimensions=op.attributes.integers("dimensions"))


@rule("concatenate get_dimension_size")
def along_one_axis(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    return scope.emit(op.opcode, op, *operands, dimensions=(op.attributes.integer("dimension"),))


def _per_axis(op: Operation, x: Tensor, operands: Sequence[Tensor], *names: str) -> list[tuple[int, ...]]:
    """For each axis, its entry in those lists: the op's attributes, or in its `dynamic_` form its operands."""
    values = map(constant_integers, operands, names) if operands else map(op.attributes.integers, names)
    lists = dict(zip(names, values))
    check_one_each(x.rank, **lists)
    return list(zip(*lists.values()))


@rule("slice", 1)
@rule("real_dynamic_slice", 4)
def slice_(scope: Scope, op: Operation, x: Tensor, *bounds: Tensor) -> Made:
    if bounds and (sizes := _sizes_from_any_start(*bounds)) is not None:
        starts = [bounds[0].slice(0, axis, axis + 1).reshape() for axis in range(len(sizes))]
        return scope.emit("dynamic-slice", op, x, *starts, dynamic_slice_sizes=sizes)
    ranges = _per_axis(op, x, bounds, "start_indices", "limit_indices", "strides")
    return scope.emit("slice", op, x, slice=tuple(SliceDim(*each) for each in ranges))


def _sizes_from_any_start(start: Tensor, limit: Tensor, strides: Tensor) -> tuple[int, ...] | None:
    """A slice whose start is a value has fixed sizes if it ends a constant after that, with no stride."""
    if limit.rank != 1 or limit.node.opcode != "add" or start.node not in limit.node.operands:
        return None
    extent = Tensor(limit.maker, limit.node.operands[limit.node.operands[0] is start.node])
    if constant_value(start.node) is not None or set(constant_integers(strides, "strides")) - {1}:
        return None
    return constant_integers(extent, "sizes")


@rule("pad", 2)
@rule("dynamic_pad", 5)
def pad(scope: Scope, op: Operation, x: Tensor, value: Tensor, *amounts: Tensor) -> Made:
    padding = _per_axis(op, x, amounts, "edge_padding_low", "edge_padding_high", "interior_padding")
    return scope.emit("pad", op, x, value, padding=tuple(PadDim(*each) for each in padding))


@rule("dynamic_slice")
def dynamic_slice(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    return scope.emit("dynamic-slice", op, *operands, dynamic_slice_sizes=op.attributes.integers("slice_sizes"))


@rule("gather", 2)
@rule("dynamic_gather", 3)
def gather(scope: Scope, op: Operation, x: Tensor, indices: Tensor, *sizes: Tensor) -> Made:
    numbers = op.attributes.record("dimension_numbers")
    names = "offset_dims collapsed_slice_dims start_index_map operand_batching_dims start_indices_batching_dims"
    return scope.emit(
        "gather",
        op,
        x,
        indices,
        **{name: numbers.integers(name, ()) for name in names.split()},
        index_vector_dim=numbers.integer("index_vector_dim", 0),
        slice_sizes=constant_integers(sizes[0], "slice_sizes") if sizes else op.attributes.integers("slice_sizes"),
        indices_are_sorted=op.attributes.flag("indices_are_sorted"),
    )


@rule("torch_index_select", 2)
def torch_index_select(scope: Scope, op: Operation, x: Tensor, indices: Tensor) -> Made:
    axis, batch = op.attributes.integer("dim"), op.attributes.integer("batch_dims")
    axis, batch = axis + x.rank * (axis < 0), batch + indices.rank * (batch < 0)
    if not 0 <= batch <= min(axis, indices.rank) or axis >= x.rank:
        raise Error(f"cannot take dim = {axis} of {spell(x.node.shape)} with batch_dims = {batch}")
    after = axis + indices.rank - batch
    return scope.emit(
        "gather",
        op,
        x,
        indices,
        offset_dims=(*range(batch, axis), *range(after, after + x.rank - axis - 1)),
        collapsed_slice_dims=(axis,),
        start_index_map=(axis,),
        operand_batching_dims=tuple(range(batch)),
        start_indices_batching_dims=tuple(range(batch)),
        index_vector_dim=indices.rank,
        slice_sizes=tuple(min(size, 1) if at < batch or at == axis else size for at, size in enumerate(x.dims)),
    )


@rule("rng", 3)
def rng(scope: Scope, op: Operation, a: Tensor, b: Tensor, sizes: Tensor) -> Made:
    distribution = op.attributes.word("rng_distribution", ("UNIFORM", "NORMAL"))
    return scope.emit("rng", op, a, b, dims=_result_dims(op, [sizes]), distribution=f"rng_{distribution.lower()}")


@rule("rng_bit_generator", 1, results=2)
@rule("dynamic_rng_bit_generator", 2, results=2)
def rng_bit_generator(scope: Scope, op: Operation, state: Tensor, *sizes: Tensor) -> Made:
    after, bits = (result.shape for result in op.results)
    shape = Shape.tuple_of((after, sized(bits, *sizes) if sizes else bits))
    algorithm = op.attributes.word("rng_algorithm", ("DEFAULT", "THREE_FRY", "PHILOX"))
    return scope.add("rng-bit-generator", state.node, shape=shape, algorithm=f"rng_{algorithm.lower()}")
