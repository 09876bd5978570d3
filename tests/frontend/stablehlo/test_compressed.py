"""Dots whose factors have scales for their blocks, or leave out their zeros."""

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw

SPELLINGS = {"float32": "f32", "float64": "f64", "int8": "i8", "int32": "i32", "uint8": "ui8"}
SPELLINGS |= {"float8_e4m3fn": "f8E4M3FN", "float8_e8m0fnu": "f8E8M0FNU"}
RANDOM = np.random.default_rng(0)
A, B = (RANDOM.integers(-3, 4, dims).astype(np.float32) for dims in ((2, 16), (16, 3)))
SCALES, ZEROS = RANDOM.integers(1, 9, (2, 2, 6)).astype(np.float32)
SLOTS = RANDOM.integers(0, 4, (2, 4)).astype(np.uint8)
SPARSE = "num_non_zero = 1, block_size = 4, dimension = 1"


def program(arrays, configs, result="f32"):
    types = [f"tensor<{'x'.join(map(str, x.shape))}x{SPELLINGS[x.dtype.name]}>" for x in arrays]
    attributes = ", ".join(f"{kind}_config = #stablehlo.{kind}_config<{text}>" for kind, text in configs.items())
    more = ", ".join(f"%{n}" for n in range(2, len(arrays)))
    return f"""func.func @main({", ".join(f"%{n}: {each}" for n, each in enumerate(types))}) -> tensor<2x3x{result}> {{
      %r = stablehlo.dot_general %0, %1, [{more}], contracting_dims = [1] x [0] {{{attributes}}}
        : ({", ".join(types)}) -> tensor<2x3x{result}>
      return %r : tensor<2x3x{result}>
    }}"""


def product(*arrays, result="f32", **configs):
    got, interpreted = (fw.compile(program(arrays, configs, result), target=t)(*arrays) for t in ("cpu", "interpreter"))
    assert got.tolist() == interpreted.tolist()
    return got.tolist()


@pytest.mark.parametrize(
    ("count", "layout", "blocks"),
    [
        (4, "", "0000111122223333"),
        (1, "", "0000000000000000"),
        (4, ", strides = [0, 4], steps = [0, 2]", "0011001122332233"),
        (4, ", strides = [0, 4], steps = [0, 1]", "0123012301230123"),
        (6, ", block_sizes = [1, 5]", "0000011111222223"),
        (6, ", block_sizes = [1, 99]", "0000000000000000"),
        (5, ", strides = [0, 4], steps = [0, 2], block_sizes = [1, 4]", "0011001122332233"),
    ],
)
def test_each_element_takes_its_blocks_zero_and_scale(count, layout, blocks):
    at = list(map(int, blocks))
    got = product(
        A, B, SCALES[:, :count], ZEROS[:, :count], block_scaling=f"lhs = <scale_idx = 2, zero_idx = 3{layout}>"
    )
    assert got == ((A - ZEROS[:, at]) * SCALES[:, at] @ B).tolist()


def test_scaled_elements_need_not_fit_the_type_that_they_are_stored_in():
    left, right = 2.0 ** SCALES[:, :2] * 512, 2.0 ** -RANDOM.integers(0, 3, (4, 3))
    factors = (x.astype(ml_dtypes.float8_e4m3fn) for x in (A, B))
    scales = (x.astype(ml_dtypes.float8_e8m0fnu) for x in (left, right))
    got = product(*factors, *scales, block_scaling="lhs = <scale_idx = 2>, rhs = <scale_idx = 3>")
    assert got == (A * left.repeat(8, 1) @ (B * right.repeat(4, 0))).tolist()


@pytest.mark.parametrize(
    ("dtype", "result", "scale"), [(np.int32, "i32", 2**24 + 1), (np.float64, "f64", 1 + 2.0**-40)]
)
def test_integers_and_f64_stay_exact(dtype, result, scale):
    scales = np.full((2, 1), scale, dtype)
    got = product(A.astype(np.int8), B.astype(np.int8), scales, result=result, block_scaling="lhs = <scale_idx = 2>")
    assert got == (A.astype(dtype) * scales @ B.astype(dtype)).tolist()


@pytest.mark.parametrize(("stride", "firsts"), [(1, [0, 4, 8, 12]), (2, [0, 1, 8, 9])])
def test_a_sparse_factor_is_scaled_as_it_is_stored(stride, firsts):
    stored, dense = A[:, :4], np.zeros_like(A)
    np.put_along_axis(dense, firsts + stride * SLOTS, stored, 1)
    assert product(stored, B, SLOTS, sparsity=f"lhs = <{SPARSE}, stride = {stride}, idx = 2>") == (dense @ B).tolist()
    both = {"block_scaling": "lhs = <scale_idx = 2>", "sparsity": f"lhs = <{SPARSE}, stride = {stride}, idx = 3>"}
    assert product(stored, B, SCALES[:, :2], SLOTS, **both) == (dense * SCALES[:, :2].repeat(8, 1) @ B).tolist()


def test_a_sparse_factor_of_a_type_that_has_no_zero():
    stored, dense = 2.0 ** SCALES[:, :4], np.zeros_like(A)
    np.put_along_axis(dense, np.arange(0, 16, 4) + SLOTS, stored, 1)
    got = product(stored.astype(ml_dtypes.float8_e8m0fnu), B, SLOTS, sparsity=f"lhs = <{SPARSE}, stride = 1, idx = 2>")
    assert got == (dense @ B).tolist()


@pytest.mark.parametrize(
    ("more", "configs", "cause"),
    [
        (
            SCALES,
            {"block_scaling": "lhs = <scale_idx = 2>"},
            "cannot cover axis 1 of tensor<2x16xf32> with 6 blocks of 2",
        ),
        (SCALES[0], {"block_scaling": "lhs = <scale_idx = 2>"}, "to have the rank of"),
        (SCALES[:, :4], {"block_scaling": "lhs = <scale_idx = 2, strides = [0, 6], steps = [0, 2]>"}, "cannot cut"),
        (SCALES[:, :4], {"block_scaling": "lhs = <scale_idx = 2, steps = [2]>"}, "a size for each axis"),
        (SCALES[:, :4], {"block_scaling": "lhs = <scale_idx = 1>"}, "an operand after the two factors"),
        (SCALES[:, :4], {"block_scaling": "lhs = <scale_idx = 2, zero_index = 2>"}, "no attribute 'zero_index'"),
        (SCALES[:, :4], {}, "neither scales nor sparsity use number 2"),
        (SLOTS, {"sparsity": f"lhs = <{SPARSE}, stride = 1, idx = 2>"}, "an integer slot for each element"),
        (SLOTS, {"sparsity": f"lhs = <{SPARSE}, stride = 3, idx = 2>"}, "a divisor of 16"),
        (SLOTS, {"sparsity": f"lhs = <{SPARSE.replace('= 1,', '= 2,')}, stride = 1, idx = 2>"}, "no other sparsity"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_line(more, configs, cause):
    with pytest.raises(fw.Error, match=f"(?s):2:.*{cause}"):
        fw.parse(program([A, B, more], configs))
