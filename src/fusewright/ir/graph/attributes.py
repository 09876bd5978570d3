"""Records for the attributes that are more than a number, a word or a list of numbers."""

from __future__ import annotations

from typing import NamedTuple


class SliceDim(NamedTuple):
    start: int
    limit: int
    stride: int = 1


class PadDim(NamedTuple):
    low: int
    high: int
    interior: int = 0


class WindowDim(NamedTuple):
    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1  # lhs_dilate
    window_dilation: int = 1  # rhs_dilate
    reversed: bool = False


class ConvolutionDims(NamedTuple):
    """A convolution's `dim_labels`: which axis of each array plays which part."""

    input_batch: int
    input_feature: int
    input_spatial: tuple[int, ...]
    kernel_input: int
    kernel_output: int
    kernel_spatial: tuple[int, ...]
    output_batch: int
    output_feature: int
    output_spatial: tuple[int, ...]
