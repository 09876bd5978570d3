"""Shape rules of the ops that combine or order elements."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.dtypes import PRED, S32
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.ops.checks import (
    Axes,
    check_axes,
    check_call,
    check_combiner,
    check_one_axis,
    check_operand,
    check_per_axis,
    check_same_dims,
    one_or_tuple,
    scalars,
    windowed_dims,
)
from fusewright.ir.graph.ops.table import AXES, COMPUTATION, FLAG, INTEGER, OPTIONAL_AXES, Attr, op, optional
from fusewright.ir.graph.ops.traits import (
    POINTWISE,
)
from fusewright.ir.graph.shapes import Shape

_WINDOW = optional(codecs.WINDOW, ())
_EPSILON = Attr(codecs.REAL)


def _reduced_inputs(operands: Sequence[Shape], combiner: Computation) -> Sequence[Shape]:
    if not operands or len(operands) % 2:
        raise Error(f"takes arrays and then an initial value for each, but has {len(operands)} operands")
    inputs = operands[: len(operands) // 2]
    check_same_dims(inputs)
    for x, initial in zip(inputs, operands[len(inputs) :]):
        check_operand(f"the initial value for {x}", initial, Shape(x.dtype))
    check_combiner(combiner, inputs)
    return inputs


@op("reduce", dimensions=AXES, to_apply=COMPUTATION)
def reduce_shape(*operands: Shape, dimensions: Axes, to_apply: Computation) -> Shape:
    inputs = _reduced_inputs(operands, to_apply)
    check_axes("dimensions", dimensions, inputs[0])
    dims = [size for axis, size in enumerate(inputs[0].dims) if axis not in dimensions]
    return one_or_tuple([Shape(x.dtype, dims) for x in inputs])


@op("reduce-window", window=_WINDOW, to_apply=COMPUTATION)
def reduce_window_shape(*operands: Shape, window: tuple[WindowDim, ...], to_apply: Computation) -> Shape:
    inputs = _reduced_inputs(operands, to_apply)
    check_per_axis("window", window, inputs[0])
    dims = windowed_dims(inputs[0].dims, window)
    return one_or_tuple([Shape(x.dtype, dims) for x in inputs])


@op("select-and-scatter", window=_WINDOW, select=COMPUTATION, scatter=COMPUTATION)
def select_and_scatter_shape(
    x: Shape, source: Shape, initial: Shape, *, window: tuple[WindowDim, ...], select: Computation, scatter: Computation
) -> Shape:
    check_per_axis("window", window, x)
    check_operand("its source", source, Shape(x.dtype, windowed_dims(x.dims, window)))
    check_operand("its initial value", initial, Shape(x.dtype))
    check_call(select, [initial, initial], Shape(PRED))
    check_combiner(scatter, [x])
    return x


@op("map", POINTWISE, dimensions=OPTIONAL_AXES, to_apply=COMPUTATION)
def map_shape(first: Shape, *rest: Shape, dimensions: Axes, to_apply: Computation) -> Shape:
    check_same_dims((first, *rest))
    if dimensions not in ((), tuple(range(first.rank))):
        raise Error(f"needs dimensions={codecs.braces(dimensions)} to list every axis of {first} in order")
    check_call(to_apply, scalars((first, *rest)))
    result = to_apply.root.shape
    if result.dims or not result.is_array:
        raise Error(f"needs '{to_apply.name}' to return a scalar, but it returns {result}")
    return Shape(result.dtype, first.dims)


@op(
    "scan",
    dimensions=AXES,
    num_carries=INTEGER,
    is_reverse=FLAG,
    is_associative=optional(codecs.FLAG),
    to_apply=COMPUTATION,
)
def scan_shape(*operands: Shape, dimensions: Axes, num_carries: int, to_apply: Computation, **_: bool | None) -> Shape:
    if not 0 <= num_carries < len(operands):
        raise Error(f"needs an input before its {num_carries} carries, but has {len(operands)} operands")
    inputs, carries = operands[: len(operands) - num_carries], operands[len(operands) - num_carries :]
    for x in inputs:
        axis = check_one_axis(dimensions, x)
        if x.dims[axis] != inputs[0].dims[axis]:
            raise Error(f"needs inputs of one length along axis {axis}, but got {inputs[0]} and {x}")
    check_call(to_apply, [*(Shape(x.dtype, x.dims[:axis] + x.dims[axis + 1 :]) for x in inputs), *carries])
    result = to_apply.root.shape
    parts = result.elements if result.is_tuple else (result,)
    outputs = parts[: max(0, len(parts) - num_carries)]
    if not Shape.tuple_of((*outputs, *carries)).matches(Shape.tuple_of(parts)) or not all(
        output.is_array and output.rank >= axis for output in outputs
    ):
        raise Error(f"needs '{to_apply.name}' to return its outputs and then its carries, but it returns {result}")
    stacked = [Shape(y.dtype, (*y.dims[:axis], inputs[0].dims[axis], *y.dims[axis:])) for y in outputs]
    return Shape.tuple_of((*stacked, *carries)) if result.is_tuple else (*stacked, *carries)[0]


@op("sort", dimensions=AXES, is_stable=FLAG, to_apply=COMPUTATION)
def sort_shape(first: Shape, *rest: Shape, dimensions: Axes, is_stable: bool, to_apply: Computation) -> Shape:
    operands = (first, *rest)
    check_same_dims(operands)
    check_one_axis(dimensions, first)
    check_call(to_apply, [element for element in scalars(operands) for _ in range(2)], Shape(PRED))
    return one_or_tuple(operands)


@op("topk", k=INTEGER, largest=optional(codecs.FLAG, True), is_stable=optional(codecs.FLAG, True))
def topk_shape(x: Shape, *, k: int, largest: bool, is_stable: bool) -> Shape:
    if x.dtype.is_complex:
        raise Error(f"cannot order {x}: complex numbers have no order")
    if not x.dims or not 0 <= k <= x.dims[-1]:
        raise Error(f"cannot take k={k} elements from the last axis of {x}")
    dims = (*x.dims[:-1], k)
    return Shape.tuple_of((Shape(x.dtype, dims), Shape(S32, dims)))


def _check_features(x: Shape, feature_index: int, *vectors: Shape) -> Shape:
    if not x.dtype.is_float:
        raise Error(f"takes floating-point operands, but got {x}")
    check_axes("feature_index", (feature_index,), x)
    features = Shape(x.dtype, (x.dims[feature_index],))
    for vector in vectors:
        check_operand("each operand that has a value for each feature", vector, features)
    return features


@op("batch-norm-inference", epsilon=_EPSILON, feature_index=INTEGER)
def batch_norm_inference_shape(
    x: Shape, scale: Shape, offset: Shape, mean: Shape, variance: Shape, *, epsilon: float, feature_index: int
) -> Shape:
    _check_features(x, feature_index, scale, offset, mean, variance)
    return x


@op("batch-norm-training", epsilon=_EPSILON, feature_index=INTEGER)
def batch_norm_training_shape(x: Shape, scale: Shape, offset: Shape, *, epsilon: float, feature_index: int) -> Shape:
    features = _check_features(x, feature_index, scale, offset)
    return Shape.tuple_of((x, features, features))


@op("batch-norm-grad", epsilon=_EPSILON, feature_index=INTEGER)
def batch_norm_grad_shape(
    x: Shape, scale: Shape, mean: Shape, variance: Shape, gradient: Shape, *, epsilon: float, feature_index: int
) -> Shape:
    features = _check_features(x, feature_index, scale, mean, variance)
    check_operand("the gradient", gradient, x)
    return Shape.tuple_of((x, features, features))
