"""Convolutions of a dilated input, which is what a transposed one and the gradient of a strided one are.

Most taps would meet the zeros between the input's elements. But results whose positions are equal modulo the dilation,
a *phase*, all use the same taps. So the phases become features of a plain convolution, and are then interleaved.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.dtypes import F32, F64, PRED
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import depth_of
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, constant, tensors
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


class _Axis(NamedTuple):
    """With the kernel reversed, the result at `dilation * q + phase` sums `x[q - s] * kernel[dilation * s + phase]`."""

    dilation: int
    size: int  # of the kernel
    first: int  # the first position that is wanted
    wanted: int

    @property
    def periods(self) -> range:
        return range(self.first // self.dilation, (self.first + self.wanted - 1) // self.dilation + 1)

    @property
    def kinds(self) -> list[tuple[int, range]]:
        """Each number of taps, and the phases that have so many."""
        taps, longer = divmod(self.size, self.dilation)
        return [kind for kind in ((taps + 1, range(longer)), (taps, range(longer, self.dilation))) if kind[1]]


@rule("convolution", optional=True)
def convolve_by_phases(graph: Graph, convolution: Instruction) -> Tree | None:
    axes = _axes(convolution)
    if not _pays(convolution, axes):
        return None
    labels, window = convolution.attrs["dim_labels"], convolution.attrs["window"]
    x, kernel = (each.convert(convolution.shape.dtype) for each in tensors(graph, convolution.operands))
    kernel = kernel.transpose(*labels.kernel_spatial, labels.kernel_input, labels.kernel_output)
    rank = len(axes)
    for n in (n for n, dim in enumerate(window) if not dim.reversed):
        kernel = kernel.reverse(n)

    parts = [_phases(convolution, x, kernel, axes, kinds) for kinds in itertools.product(*(a.kinds for a in axes))]
    for n, axis in reversed(list(enumerate(axes))):
        if len(axis.kinds) == 2:
            parts = [first.join(1 + rank + n, second) for first, second in zip(parts[::2], parts[1::2])]
    (whole,) = parts
    whole += _products_of_zeros(kernel, axes)

    whole = whole.transpose(0, *(1 + n + side for n in range(rank) for side in (0, rank)), 1 + 2 * rank)
    whole = whole.reshape(whole.dims[0], *(len(axis.periods) * axis.dilation for axis in axes), whole.dims[-1])
    for n, axis in enumerate(axes, 1):
        whole = whole.slice(n, axis.first % axis.dilation, axis.first % axis.dilation + axis.wanted)
    order = [labels.output_batch, *labels.output_spatial, labels.output_feature]
    return whole.transpose(*map(order.index, range(whole.rank))).node


def _axes(convolution: Instruction) -> list[_Axis]:
    """A lone element amid padding may be taken to have any dilation, so it gets one that leaves each phase one tap."""
    labels, axes = convolution.attrs["dim_labels"], []
    for dim, source, result in zip(convolution.attrs["window"], labels.input_spatial, labels.output_spatial):
        first, wanted = dim.size - 1 - dim.low, convolution.shape.dims[result]
        is_alone = convolution.operands[0].shape.dims[source] == 1 < wanted
        axes.append(_Axis(max(dim.size, first + wanted) if is_alone else dim.base_dilation, dim.size, first, wanted))
    return axes


def _pays(convolution: Instruction, axes: Sequence[_Axis]) -> bool:
    attrs = convolution.attrs
    window, phases = attrs["window"], math.prod(axis.dilation for axis in axes)
    if phases == 1 or attrs["in_panels"] or any(dim.stride > 1 or dim.window_dilation > 1 for dim in window):
        return False
    if attrs["feature_group_count"] * attrs["batch_group_count"] > 1:
        return False
    dtype = convolution.shape.dtype
    if dtype not in (F32, F64) or any(x.shape.dtype.bits > dtype.bits for x in convolution.operands):
        return False
    products = convolution.shape.size * depth_of(convolution)
    return cost.convolves_by_phases(products, phases, math.prod(dim.size for dim in window))


def _phases(
    convolution: Instruction, x: Tensor, kernel: Tensor, axes: Sequence[_Axis], kinds: Sequence[tuple[int, range]]
) -> Tensor:
    """Those of one kind along each axis, as [batch, periods..., phases..., features]."""
    labels, rank = convolution.attrs["dim_labels"], len(axes)
    outer = (x.dims[labels.input_batch], *(len(axis.periods) for axis in axes))
    features = (*(len(phases) for _, phases in kinds), kernel.dims[-1])
    if not all(taps for taps, _ in kinds):
        return x.like(0).spread((*outer, *features))
    window = []
    for n, (axis, (taps, phases)) in enumerate(zip(axes, kinds)):
        # The axis becomes two, and so the next one is two further on.
        kernel = kernel.slice(2 * n, phases.start, axis.size).pad(
            2 * n, 0, taps * axis.dilation + phases.start - axis.size
        )
        kernel = kernel.reshape(*kernel.dims[: 2 * n], taps, axis.dilation, *kernel.dims[2 * n + 1 :])
        kernel = kernel.slice(2 * n + 1, 0, len(phases))
        low, high = taps - 1 - axis.periods.start, axis.periods.stop - x.dims[labels.input_spatial[n]]
        window.append(WindowDim(taps, low=low, high=high, reversed=True))
    kernel = kernel.transpose(*range(0, 2 * rank + 1, 2), *range(1, 2 * rank + 2, 2))
    spatial = tuple(range(rank))
    plain = labels._replace(kernel_spatial=spatial, kernel_input=rank, kernel_output=rank + 1)
    plain = plain._replace(output_batch=0, output_spatial=tuple(n + 1 for n in spatial), output_feature=rank + 1)
    attrs = {**convolution.attrs, "window": tuple(window), "dim_labels": plain}
    shape = Shape(x.dtype, (*outer, math.prod(features)))
    flat = x.apply("convolution", kernel.reshape(*kernel.dims[: rank + 1], -1), shape=shape, **attrs)
    return flat.reshape(*outer, *features)


def _products_of_zeros(kernel: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """What the taps that a phase leaves out would add to it: 0, or NaN if a weight is not finite."""
    dilations, sizes = [axis.dilation for axis in axes], [axis.size for axis in axes]
    phase_of_tap = np.ravel_multi_index(tuple(np.indices(sizes)), dilations, mode="wrap").ravel()
    is_left_out = np.arange(math.prod(dilations))[:, None] != phase_of_tap
    by_tap = (kernel * 0).reduce("add", 0, len(axes)).reshape(-1, kernel.dims[-1])
    terms = constant(kernel.maker, PRED, is_left_out[..., None]).select(by_tap, 0)
    return terms.reduce("add", 0, 1).reshape(*dilations, -1)
