"""Types, and the arrays of a program under construction."""

import math

WIDE = ["f32", "f32", "f32", "s32", "s32", "f64", "s64", "s16", "s8"]
NARROW_FLOATS = ["bf16", "f16", "f8e4m3fn", "f8e5m2"]
COMPLEX = {"c64": "f32", "c128": "f64"}
UNSIGNED = ["u8", "u32", "u4"]
UNUSUAL = ["pred", "pred", "pred", "bf16", "c64", *NARROW_FLOATS, *COMPLEX, *UNSIGNED, "s4"]

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 31, 33, 64, 70]
LARGE_SIZES = [128, 250, 257, 512, 1030, 4096, 40_000]
MOST_ELEMENTS = 400_000


def listed(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


def shape_of(dims, dtype):
    return f"{dtype}[{','.join(map(str, dims))}]"


def tuple_shape(shapes):
    return f"({', '.join(shapes)})"


class Array:
    def __init__(self, name, dims, dtype):
        self.name, self.dims, self.dtype = name, tuple(dims), dtype
        self.rank, self.size, self.shape = len(self.dims), math.prod(self.dims), shape_of(dims, dtype)
