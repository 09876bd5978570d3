"""Shape rules of products, solvers and transforms."""

from __future__ import annotations

from typing import Any

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.attributes import ConvolutionDims, WindowDim
from fusewright.ir.graph.codecs import braces
from fusewright.ir.graph.dtypes import C64, C128, F32, F64, DType
from fusewright.ir.graph.ops.checks import Axes, check_array, check_axes, check_one_axis, check_same_type, windowed_dims
from fusewright.ir.graph.ops.table import AXES, FLAG, OPTIONAL_AXES, Attr, op, optional
from fusewright.ir.graph.shapes import Shape

_PRECISION = optional(codecs.list_of(codecs.one_of("default", "high", "highest", "packed_nibble")), ())
_GROUP_COUNT = optional(codecs.INTEGER, 1)


def _product_type(lhs: Shape, rhs: Shape, declared: Shape | None) -> DType:
    """The declared element type; without one, the wider of the operands'."""
    if lhs.dtype.richness != rhs.dtype.richness:
        check_same_type(lhs, rhs)
    if declared is None:
        return max(lhs.dtype, rhs.dtype, key=lambda dtype: dtype.bits)
    check_array(declared)
    return declared.dtype


def type_before_converting(lhs: DType, rhs: DType, result: DType) -> DType:
    """That in which a product is made: the result's, unless that is of a poorer kind, as an integer from floats."""
    wider = max(lhs, rhs, key=lambda dtype: dtype.bits)
    if result.richness >= wider.richness:
        return result
    return F32 if wider.is_float and wider.bits < 32 else wider


def _dot_dims(lhs: Shape, rhs: Shape, attrs: dict[str, Any], rhs_group_dims: Axes = ()) -> list[int]:
    free: list[int] = []
    for side, x, hidden in (("lhs", lhs, ()), ("rhs", rhs, rhs_group_dims)):
        batch, contracting = attrs[f"{side}_batch_dims"], attrs[f"{side}_contracting_dims"]
        check_axes(f"{side}_contracting_dims", contracting, x)
        check_axes(f"{side}_batch_dims", batch, x)
        used = batch + contracting + hidden
        check_axes(f"{side}_batch_dims with {side}_contracting_dims", used, x)
        free += [size for axis, size in enumerate(x.dims) if axis not in used]
    for role, verb in (("batch", "batches"), ("contracting", "contracts")):
        left, right = attrs[f"lhs_{role}_dims"], attrs[f"rhs_{role}_dims"]
        if len(left) != len(right):
            raise Error(f"has lhs_{role}_dims={braces(left)} and rhs_{role}_dims={braces(right)}, of different lengths")
        for i, j in zip(left, right):
            if lhs.dims[i] != rhs.dims[j]:
                raise Error(f"{verb} axis {i} of {lhs} with axis {j} of {rhs}, but {lhs.dims[i]} != {rhs.dims[j]}")
    return [lhs.dims[axis] for axis in attrs["lhs_batch_dims"]] + free


@op(
    "dot",
    lhs_batch_dims=OPTIONAL_AXES,
    lhs_contracting_dims=OPTIONAL_AXES,
    rhs_batch_dims=OPTIONAL_AXES,
    rhs_contracting_dims=OPTIONAL_AXES,
    operand_precision=_PRECISION,
    algorithm=optional(codecs.WORD),
)
def dot_shape(lhs: Shape, rhs: Shape, *, declared: Shape | None = None, **attrs: Any) -> Shape:
    dims = _dot_dims(lhs, rhs, attrs)
    if declared is not None and declared.rank < len(dims) and not attrs["lhs_contracting_dims"]:
        raise Error(f"needs lhs_contracting_dims and rhs_contracting_dims to give {declared} from {lhs} and {rhs}")
    return Shape(_product_type(lhs, rhs, declared), dims)


@op(
    "ragged-dot",
    lhs_batch_dims=OPTIONAL_AXES,
    lhs_contracting_dims=OPTIONAL_AXES,
    rhs_batch_dims=OPTIONAL_AXES,
    rhs_contracting_dims=OPTIONAL_AXES,
    lhs_ragged_dims=AXES,
    rhs_group_dims=OPTIONAL_AXES,
    operand_precision=_PRECISION,
)
def ragged_dot_shape(
    lhs: Shape, rhs: Shape, group_sizes: Shape, *, declared: Shape | None = None, **attrs: Any
) -> Shape:
    ragged = check_one_axis(attrs["lhs_ragged_dims"], lhs)
    group_axes, batch, contracting = attrs["rhs_group_dims"], attrs["lhs_batch_dims"], attrs["lhs_contracting_dims"]
    dims = _dot_dims(lhs, rhs, attrs, group_axes)
    leading = ragged_leading_axes(lhs.rank, ragged, batch, contracting)
    wanted = ((), tuple(lhs.dims[axis] for axis in leading))
    if not group_sizes.dtype.is_integer or not group_sizes.dims or group_sizes.dims[:-1] not in wanted:
        raise Error(f"cannot take {group_sizes} as the sizes of groups along axis {ragged} of {lhs}")
    groups = group_sizes.dims[-1]
    if [rhs.dims[axis] for axis in group_axes] != ([] if ragged in batch + contracting else [groups]):
        raise Error(f"has rhs_group_dims={braces(group_axes)} of {rhs}, which does not suit {groups} groups of {lhs}")
    return Shape(_product_type(lhs, rhs, declared), [groups, *dims] if ragged in contracting else dims)


def ragged_leading_axes(rank: int, ragged: int, batch: Axes, contracting: Axes) -> Axes:
    """The axes of a ragged dot's left operand along which the group sizes may vary."""
    if ragged in batch:
        return batch[: batch.index(ragged)]
    if ragged in contracting:
        return batch + contracting[: contracting.index(ragged)]
    return batch + tuple(axis for axis in range(rank) if axis < ragged and axis not in batch + contracting)


@op(
    "convolution",
    window=optional(codecs.WINDOW, ()),
    dim_labels=Attr(codecs.DIM_LABELS),
    feature_group_count=_GROUP_COUNT,
    batch_group_count=_GROUP_COUNT,
    operand_precision=_PRECISION,
    in_panels=FLAG,
)
def convolution_shape(
    lhs: Shape,
    rhs: Shape,
    *,
    window: tuple[WindowDim, ...],
    dim_labels: ConvolutionDims,
    feature_group_count: int,
    batch_group_count: int,
    operand_precision: tuple[str, ...],
    in_panels: bool,
    declared: Shape | None = None,
) -> Shape:
    """Rewrites make the form `in_panels`. Its kernel is a stack of kernels, each for the next few output features."""
    rank, panels = len(dim_labels.input_spatial) + 2, 1
    if in_panels and rhs.rank == rank + 1:
        panels, rhs = rhs.dims[0], Shape(rhs.dtype, rhs.dims[1:])
    elif in_panels:
        raise Error(f"with in_panels takes a kernel of rank {rank + 1}, but got {rhs}")
    if lhs.rank != rank or rhs.rank != rank:
        raise Error(f"has dim_labels for arrays of rank {rank}, but got {lhs} and {rhs}")
    sizes = [dim.size for dim in window]
    if sizes != [rhs.dims[axis] for axis in dim_labels.kernel_spatial]:
        raise Error(f"has a window of size {braces(sizes)}, which is not that of the kernel {rhs}")
    counts = f"feature_group_count={feature_group_count} and batch_group_count={batch_group_count}"
    if min(feature_group_count, batch_group_count) != 1:
        raise Error(f"needs one group count to be 1 and the other positive, but has {counts}")
    batch, features = lhs.dims[dim_labels.input_batch], lhs.dims[dim_labels.input_feature]
    inputs, outputs = rhs.dims[dim_labels.kernel_input], panels * rhs.dims[dim_labels.kernel_output]
    if features != inputs * feature_group_count:
        raise Error(
            f"gets {features} input features from {lhs}, but the kernel {rhs} takes {inputs}"
            f" with feature_group_count={feature_group_count}"
        )
    if batch % batch_group_count or outputs % (feature_group_count * batch_group_count):
        raise Error(f"cannot divide the batch of {lhs} and the output features of {rhs} by {counts}")
    dims = [outputs] * rank
    dims[dim_labels.output_batch] = batch // batch_group_count
    spatial = windowed_dims([lhs.dims[axis] for axis in dim_labels.input_spatial], window)
    for axis, size in zip(dim_labels.output_spatial, spatial):
        dims[axis] = size
    return Shape(_product_type(lhs, rhs, declared), dims)


def _check_square(a: Shape) -> None:
    if not (a.dtype.is_float or a.dtype.is_complex) or a.rank < 2 or a.dims[-1] != a.dims[-2]:
        raise Error(f"takes square matrices of floating-point or complex numbers, but got {a}")


@op("cholesky", lower=FLAG)
def cholesky_shape(a: Shape, *, lower: bool) -> Shape:
    _check_square(a)
    return a


@op(
    "triangular-solve",
    left_side=FLAG,
    lower=FLAG,
    unit_diagonal=FLAG,
    transpose_a=Attr(codecs.one_of("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), "NO_TRANSPOSE"),
)
def triangular_solve_shape(a: Shape, b: Shape, *, left_side: bool, **_: Any) -> Shape:
    _check_square(a)
    check_same_type(a, b)
    if a.rank != b.rank or a.dims[:-2] != b.dims[:-2] or a.dims[-1] != b.dims[-2 if left_side else -1]:
        raise Error(f"cannot solve for {b} with {a} on the {'left' if left_side else 'right'}")
    return b


@op("fft", fft_type=Attr(codecs.one_of("FFT", "IFFT", "RFFT", "IRFFT")), fft_length=AXES)
def fft_shape(x: Shape, *, fft_type: str, fft_length: Axes) -> Shape:
    types = (F32, F64) if fft_type == "RFFT" else (C64, C128)
    if x.dtype not in types:
        raise Error(f"takes {types[0]} or {types[1]} for fft_type={fft_type}, but got {x}")
    if not 1 <= len(fft_length) <= min(3, x.rank) or min(fft_length) < 0:
        raise Error(f"transforms one to three axes of {x}, but has fft_length={braces(fft_length)}")
    batch = x.dims[: -len(fft_length)]
    halved = (*fft_length[:-1], fft_length[-1] // 2 + 1 if fft_length[-1] else 0)
    if x.dims[len(batch) :] != (halved if fft_type == "IRFFT" else fft_length):
        raise Error(f"has fft_length={braces(fft_length)}, which does not suit {x} for fft_type={fft_type}")
    if fft_type == "RFFT":
        return Shape(C64 if x.dtype is F32 else C128, batch + halved)
    return Shape(x.dtype.real, batch + fft_length) if fft_type == "IRFFT" else x
